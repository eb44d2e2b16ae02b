import type { LoadedModel } from '../../core/upstream/ollama-api.ts';
import { settledWithin } from '../../core/util/wait.ts';
import type { Inventory } from '../../proxy/protocols/protocol.ts';
import type { Endpoint } from '../../proxy/routing/endpoint.ts';
import type { Route, RouteTable } from '../../proxy/routing/route-table.ts';
import type { RouteTarget } from '../../proxy/routing/route-target.ts';
import type { Router } from '../../router/router.ts';

/** How long a list waits for a server before it leaves out that server's details. */
export const SURVEY_MS = 1000;

/** The inventories of those of the targets' servers that answer in time. */
export async function survey(
  router: Router,
  targets: readonly RouteTarget[],
  wanted: (server: Endpoint) => boolean = () => true,
): Promise<Map<Endpoint, Inventory>> {
  await router.refresh(targets);
  const inventories = new Map<Endpoint, Inventory>();
  const servers = [...new Set(targets.flatMap((target) => router.endpointsOf(target)))].filter(wanted);
  const visits = servers.map(async (server) => inventories.set(server, await server.inventory()));
  await settledWithin(Promise.allSettled(visits), SURVEY_MS);
  return inventories;
}

/** The models that some backend has in memory now. */
export async function loadedModels(router: Router, { routes }: RouteTable): Promise<[Route, LoadedModel][]> {
  const targets = routes.flatMap((route) => route.targets);
  const inventories = await survey(router, targets);
  return routes.flatMap((route) => {
    const running = router
      .modelEndpoints(route.targets)
      .flatMap(({ server, target }) => inventories.get(server)?.loaded.filter((row) => target.matches(row)) ?? []);
    return running.slice(0, 1).map((row): [Route, LoadedModel] => [route, row]);
  });
}

export async function lowestRuntime(router: Router, { routes }: RouteTable): Promise<string> {
  const targets = routes.flatMap((route) => route.targets).filter(({ backend }) => !backend.suspend);
  await survey(router, targets, (server) => server.runtime === undefined);
  return router.lowestRuntime(targets);
}

/** The digest that stands for a model in a list. Undefined if every backend is unverified. */
export function shownDigest({ model }: Route): string | undefined {
  const pinned = model.targets.flatMap(({ digests }) => digests?.slice(0, 1) ?? []);
  return pinned.find((digest) => digest === model.digest) ?? pinned[0];
}
