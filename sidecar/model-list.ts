import type { Listing } from '../core/upstream/ollama-api.ts';
import { settledWithin } from '../core/util/wait.ts';
import { Attempt } from '../proxy/pipeline/attempt.ts';
import type { ModelInfo, ModelInfoCache } from '../proxy/pipeline/model-info.ts';
import type { Endpoint } from '../proxy/routing/endpoint.ts';
import type { Route, RouteTable } from '../proxy/routing/route-table.ts';
import { endpointsOf, type ModelEndpoint } from '../proxy/routing/route-target.ts';
import { SURVEY_MS, shownDigest, survey } from './routing/inventory.ts';

/** A server that fails to describe a model is not asked again for every list. */
const RETRY_MS = 30_000;

export interface Description {
  listing: Listing | undefined;
  capabilities: readonly string[] | undefined;
  /** The pin's, or the trained length where Ollama lowers it to that. */
  window: number;
}

interface Row {
  listing: Listing;
  runtime: string;
}

/** Describes the pinned models for the routes that list them. A list stays the same when a backend goes down. */
export class ModelList {
  readonly #info: ModelInfoCache;
  #rows = new Map<string, Row>();
  /** By digest. Shared, so that only the lists that come in a read's first moments wait for a slow server. */
  readonly #reads = new Map<string, Promise<unknown>>();
  /** Each card costs the server a read of the model's file, so it is asked for one at a time. */
  readonly #queues = new WeakMap<Endpoint, Promise<unknown>>();

  constructor(info: ModelInfoCache) {
    this.#info = info;
  }

  /** What is known of each of the `wanted` models, where some backend has ever shown it. */
  async describe({ routes }: RouteTable, wanted = routes): Promise<(route: Route) => Description> {
    const isPinned = (route: Route, row?: Row) => row !== undefined && row.listing.digest === shownDigest(route);
    // What a digest is made of never changes, so the pinned one is asked for only until it is known in full.
    const open = wanted.filter((route) => {
      const row = this.#rows.get(keyOf(route));
      return !row || !isPinned(route, row) || !this.#infoOf(row);
    });
    const inventories = await survey(
      open.flatMap(({ targets }) => targets).filter(({ backend }) => backend.protocol === 'Ollama'),
    );

    const reads = open.map((route) => {
      const all = endpointsOf(route.targets).flatMap((endpoint) => {
        const { tags = [], runtime = '' } = inventories.get(endpoint.server) ?? {};
        const listings = [...tags.values()].flat().filter((listing) => endpoint.target.matches(listing));
        return listings.map((listing) => ({ row: { listing, runtime }, endpoint }));
      });
      const found = all.find(({ row }) => isPinned(route, row)) ?? all[0];
      if (!found) return undefined;
      const key = keyOf(route);
      if (isPinned(route, found.row) || !isPinned(route, this.#rows.get(key))) this.#rows.set(key, found.row);
      return this.#infoOf(found.row) ? undefined : this.#readCard(found.row.listing.digest, found.endpoint);
    });
    await Promise.all(reads);

    const keys = new Set(routes.map(keyOf));
    this.#rows = new Map([...this.#rows].filter(([key]) => keys.has(key)));
    return (route) => {
      const row = this.#rows.get(keyOf(route));
      const { capabilities, trainedTokens = Number.POSITIVE_INFINITY } = (row && this.#infoOf(row)) ?? {};
      return { listing: row?.listing, capabilities, window: Math.min(route.model.context.tokens, trainedTokens) };
    };
  }

  /** Ollama lists this from 0.30, and before that tells it only in /api/show. */
  #infoOf({ listing: { digest, capabilities, details, trained_tokens }, runtime }: Row): ModelInfo | undefined {
    if (!capabilities) return this.#info.known(digest, runtime);
    const listed = trained_tokens ?? details?.context_length;
    return { capabilities, trainedTokens: typeof listed === 'number' && listed > 0 ? listed : undefined };
  }

  /** A read that is too slow for this list goes on, and a later list uses its result. */
  #readCard(digest: string, endpoint: ModelEndpoint): Promise<unknown> {
    const begun = this.#reads.get(digest);
    if (begun) return begun;
    const reading = Promise.resolve(this.#queues.get(endpoint.server))
      .then(() => Attempt.run(endpoint, new AbortController().signal, (attempt) => this.#info.card(attempt)))
      .then(
        () => this.#reads.delete(digest),
        () => setTimeout(() => this.#reads.delete(digest), RETRY_MS).unref(),
      );
    const wait = settledWithin(reading, SURVEY_MS);
    this.#queues.set(endpoint.server, reading);
    this.#reads.set(digest, wait);
    return wait;
  }
}

function keyOf(route: Route): string {
  return shownDigest(route) ?? JSON.stringify(route.model.targets.map(({ backend, model }) => [backend, model]));
}
