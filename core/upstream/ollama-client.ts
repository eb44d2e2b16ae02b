import { digestInName } from '../table/model-name.ts';
import { shared } from '../util/shared.ts';
import { Connection } from './connection.ts';
import { ConnectionPool } from './connection-pool.ts';
import { createDialer } from './dialer.ts';
import { type LoadedModel, readLoaded, readTagList, readVersion, type TagList } from './ollama-api.ts';

/**
 * One Ollama, for everything but pinned prompts. Concurrent callers share a question, but none gets an answer to one
 * that was sent before it asked. Failures are UpstreamErrors.
 */
export class OllamaClient extends ConnectionPool<Connection> {
  readonly version = shared(() => this.use(readVersion));
  readonly tags = shared(async () => {
    this.#list = await this.use((connection) => readTagList(connection, this.#list));
    return this.#list.tags;
  });
  readonly loaded = shared(() => this.#loadedByName());
  #list: TagList | undefined;

  constructor(url: string, dial = createDialer()) {
    super(url, () => new Connection(dial, { url }));
  }

  /** Ollama lists a model that was asked for by digest under that digest. Here it has a row for each of its names. */
  async #loadedByName(): Promise<LoadedModel[]> {
    const loaded = await this.use(readLoaded);
    const isByDigest = ({ name, digest }: LoadedModel) => digestInName(name) === digest;
    const listed = loaded.some(isByDigest) ? [...(await this.tags()).values()].flat() : [];
    return loaded.flatMap((row) =>
      isByDigest(row)
        ? listed.filter(({ digest }) => digest === row.digest).map(({ name }) => ({ ...row, name }))
        : row,
    );
  }
}
