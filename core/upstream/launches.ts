import { LruMap } from 'toad-cache';
import { canonicalName, digestInName } from '../table/model-name.ts';
import { UpstreamError } from './error.ts';
import { type Launch, launchOf } from './launch.ts';
import { type Listing, type LoadedModel, readCard, readTags, type Tags } from './ollama-api.ts';
import type { HttpClient } from './short-reply.ts';

const MAX_ENTRIES = 1000;

/** How models launch their runners, asked once for each digest. A `scope` stands for servers that choose alike. */
export class Launches {
  /** Null for a model that shares no runner. */
  readonly #known = new LruMap<Launch | null>(MAX_ENTRIES);

  /** Undefined if it has not been asked. */
  known(scope: string, digest: string): Launch | null | undefined {
    return this.#known.get(`${scope} ${digest}`);
  }

  /** `rows` are those of one name. Among several, Ollama picks as for a prompt: by `runner`, or else by its platform. */
  async ofName(client: HttpClient, scope: string, rows: readonly Listing[], runner?: string): Promise<Launch | null> {
    const choice = rows.length > 1 ? runner : undefined;
    const key = `${scope} ${digestsOf(rows)}${choice ?? ''}`;
    const known = this.#known.get(key);
    if (known !== undefined) return known;
    const name = rows[0]?.name ?? '';
    const launch = launchOf((await readCard(client, name, { runner: choice })).reply) ?? null;
    // A card goes by name, so it counts only if the name has not moved.
    if (digestsOf((await readTags(client)).get(canonicalName(name)) ?? []) !== digestsOf(rows)) {
      throw new UpstreamError('drift', `${name} was re-pointed while it was read`);
    }
    return this.#keep(key, launch);
  }

  /** A runner is listed as the model that launched it. Undefined if no name has that model now, or none can be read. */
  async ofRunner(client: HttpClient, scope: string, { digest }: LoadedModel, tags: Tags) {
    for (const rows of tags.values()) {
      const row = rows.find((each) => each.digest === digest);
      // A name that reads as a digest may give another model's card.
      if (!row || digestInName(row.name)) continue;
      const { runner } = row.details ?? {};
      try {
        const launch = await this.ofName(client, scope, rows, typeof runner === 'string' ? runner : undefined);
        return this.#keep(`${scope} ${digest}`, launch);
      } catch (error) {
        if (!(error instanceof UpstreamError) || error.kind === 'unreachable') throw error;
      }
    }
    return undefined;
  }

  #keep(key: string, launch: Launch | null): Launch | null {
    this.#known.set(key, launch);
    return launch;
  }
}

function digestsOf(rows: readonly Listing[]): string {
  return rows
    .map(({ digest }) => digest)
    .sort()
    .join();
}
