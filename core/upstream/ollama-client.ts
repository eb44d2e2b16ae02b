import { digestInName } from '../table/model-name.ts';
import type { Signal } from '../util/abort.ts';
import { shared } from '../util/shared.ts';
import { Connection } from './connection.ts';
import { createDialer, type Dialer } from './dialer.ts';
import { type LoadedModel, readLoaded, readTagList, readVersion, type TagList } from './ollama-api.ts';

const IDLE_CONNECTIONS = 8;

/**
 * One Ollama, for everything but pinned prompts. Concurrent callers share a question, but none gets an answer to one
 * that was sent before it asked. Failures are UpstreamErrors.
 */
export class OllamaClient {
  readonly url: string;
  readonly version = shared(() => this.use(readVersion));
  readonly tags = shared(async () => {
    this.#list = await this.use((connection) => readTagList(connection, this.#list));
    return this.#list.tags;
  });
  readonly loaded = shared(() => this.#loadedByName());
  readonly #dial: Dialer;
  #idle: Connection[] = [];
  #list: TagList | undefined;

  constructor(url: string, dial = createDialer()) {
    this.url = url;
    this.#dial = dial;
  }

  /** A connection that its caller closes. */
  connect(): Connection {
    return new Connection(this.#dial, { url: this.url });
  }

  async use<T>(work: (connection: Connection) => Promise<T>, signal?: Signal): Promise<T> {
    signal?.throwIfAborted();
    this.#idle = this.#idle.filter(({ closed }) => !closed);
    const connection = this.#idle.pop() ?? this.connect();
    const abort = (): void => connection.close(signal?.reason);
    signal?.addEventListener('abort', abort);
    try {
      return await work(connection);
    } finally {
      signal?.removeEventListener('abort', abort);
      if (connection.busy || this.#idle.length >= IDLE_CONNECTIONS) connection.close();
      else this.#idle.push(connection);
    }
  }

  close(): void {
    for (const connection of this.#idle.splice(0)) connection.close();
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
