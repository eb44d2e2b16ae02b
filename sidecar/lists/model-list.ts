import type { Listing } from '../../core/upstream/ollama-api.ts';
import type { Description } from '../../proxy/dialects/openai/models.ts';
import type { ModelInfo, ModelInfoCache } from '../../proxy/pipeline/model-info.ts';
import { PinnedConnection, verifyListed } from '../../proxy/pipeline/pinned-connection.ts';
import type { ModelEndpoint } from '../../proxy/routing/model-endpoint.ts';
import type { Route, RouteTable } from '../../proxy/routing/route-table.ts';
import type { Router } from '../routing/router.ts';
import { endpointsOf, SURVEY_MS, shownDigest, survey } from './inventory.ts';

interface Row {
  listing: Listing;
  runtime: string;
}

/** Describes the pinned models for the routes that list them. A list stays the same when a backend goes down. */
export class ModelList {
  readonly #router: Router;
  readonly #info: ModelInfoCache;
  #rows = new Map<string, Row>();

  constructor(router: Router, info: ModelInfoCache) {
    this.#router = router;
    this.#info = info;
  }

  /** What is known of each of the `wanted` models, where some backend has ever shown it. */
  async describe(
    { routes }: RouteTable,
    wanted = routes,
  ): Promise<(route: Route) => Description & { listing: Listing | undefined }> {
    const isPinned = (route: Route, row?: Row) => row !== undefined && row.listing.digest === shownDigest(route);
    // A digest's contents never change, so the pinned one is asked for only until it is known in full.
    const open = wanted.filter((route) => {
      const row = this.#rows.get(keyOf(route));
      return !row || !isPinned(route, row) || !this.#infoOf(row);
    });
    const inventories = await survey(
      this.#router,
      open.flatMap(({ targets }) => targets).filter(({ backend }) => backend.protocol === 'Ollama'),
    );

    const reads = open.map((route) => {
      const all = endpointsOf(this.#router, route.targets).flatMap((endpoint) => {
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
      const { capabilities = row?.listing.capabilities, trainedTokens = Number.POSITIVE_INFINITY } =
        (row && this.#infoOf(row)) ?? {};
      return { listing: row?.listing, capabilities, window: Math.min(route.model.context.tokens, trainedTokens) };
    };
  }

  #infoOf({ listing, runtime }: Row): ModelInfo | undefined {
    return this.#info.listed(listing, runtime);
  }

  #readCard(digest: string, endpoint: ModelEndpoint): Promise<unknown> {
    const { signal } = new AbortController();
    return this.#info.readForList(digest, endpoint.server, SURVEY_MS, () =>
      PinnedConnection.run(endpoint, signal, verifyListed, (connection) => this.#info.card(connection)),
    );
  }
}

function keyOf(route: Route): string {
  return shownDigest(route) ?? JSON.stringify(route.model.targets.map(({ backend, model }) => [backend, model]));
}
