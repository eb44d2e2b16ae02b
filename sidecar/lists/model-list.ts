import { reportsDigests } from '../../core/table/schema.ts';
import type { Listing } from '../../core/upstream/ollama-api.ts';
import type { Description } from '../../proxy/dialects/openai/models.ts';
import type { ModelInfoCache } from '../../proxy/pipeline/model-info.ts';
import { PinnedConnection, verifyListed } from '../../proxy/pipeline/pinned-connection.ts';
import type { ModelEndpoint } from '../../proxy/routing/model-endpoint.ts';
import type { Route, RouteTable } from '../../proxy/routing/route-table.ts';
import type { Router } from '../../router/router.ts';
import { SURVEY_MS, shownDigest, survey } from './inventory.ts';

interface Row {
  listing: Listing;
  runtime: string;
}

/** Describes the pinned models for the routes that list them. A list stays the same when a backend goes down. */
export function modelList(router: Router, info: ModelInfoCache) {
  let rows = new Map<string, Row>();
  const infoOf = ({ listing, runtime }: Row) => info.listed(listing, runtime);

  function readCard(digest: string, endpoint: ModelEndpoint): Promise<unknown> {
    const { signal } = new AbortController();
    return info.readForList(digest, endpoint.server, SURVEY_MS, () =>
      PinnedConnection.run(endpoint, signal, verifyListed, (connection) => info.card(connection)),
    );
  }

  function describe(route: Route): Description & { listing: Listing | undefined } {
    const row = rows.get(keyOf(route));
    const { capabilities = row?.listing.capabilities, trainedTokens = Number.POSITIVE_INFINITY } =
      (row && infoOf(row)) ?? {};
    return { listing: row?.listing, capabilities, window: Math.min(route.model.context.tokens, trainedTokens) };
  }

  /** Asks the backends about those of the `wanted` models that are not yet known, and resolves with `describe`. */
  return async ({ routes }: RouteTable, wanted = routes): Promise<typeof describe> => {
    // A digest's contents never change, so the pinned one is asked for only until it is known in full.
    const open = wanted.filter((route) => {
      const row = rows.get(keyOf(route));
      return !row || !isPinned(route, row) || !infoOf(row);
    });
    const listing = open.flatMap(({ targets }) => targets).filter(({ backend }) => reportsDigests(backend.protocol));
    const inventories = await survey(router, listing);

    const reads = open.map((route) => {
      const all = router.modelEndpoints(route.targets).flatMap((endpoint) => {
        const { tags = [], runtime = '' } = inventories.get(endpoint.server) ?? {};
        const listings = [...tags.values()].flat().filter((listing) => endpoint.target.matches(listing));
        return listings.map((listing) => ({ row: { listing, runtime }, endpoint }));
      });
      const found = all.find(({ row }) => isPinned(route, row)) ?? all[0];
      if (!found) return undefined;
      const key = keyOf(route);
      if (isPinned(route, found.row) || !isPinned(route, rows.get(key))) rows.set(key, found.row);
      return infoOf(found.row) ? undefined : readCard(found.row.listing.digest, found.endpoint);
    });
    await Promise.all(reads);

    const keys = new Set(routes.map(keyOf));
    rows = new Map([...rows].filter(([key]) => keys.has(key)));
    return describe;
  };
}

function isPinned(route: Route, row: Row | undefined): boolean {
  return row !== undefined && row.listing.digest === shownDigest(route);
}

function keyOf(route: Route): string {
  return shownDigest(route) ?? JSON.stringify(route.model.targets.map(({ backend, model }) => [backend, model]));
}
