import { gauge, type Sample } from '../../core/util/metrics.ts';
import type { Endpoint } from '../routing/endpoint.ts';
import { ModelEndpoint } from '../routing/model-endpoint.ts';
import type { Route } from '../routing/route-table.ts';
import type { RouteTarget } from '../routing/route-target.ts';

export function gpuMetrics(
  routes: readonly Route[],
  backends: { endpointsOf(target: RouteTarget): readonly Endpoint[] },
): string {
  const now = performance.now();
  const measured = (target: RouteTarget) =>
    backends.endpointsOf(target).flatMap((server) => ModelEndpoint.of(target, server).gpu.recent(now) ?? []);
  const samples = routes.flatMap(({ model, targets }) =>
    [...Map.groupBy(targets, ({ spec }) => spec.backend)].flatMap(([backend, same]): Sample[] => {
      const percents = same.flatMap(measured);
      return percents.length > 0 ? [[{ model: model.resource, backend }, Math.min(...percents)]] : [];
    }),
  );
  return gauge('modelpin_gpu_percent', "The least of a model in GPU memory among a backend's addresses.", samples);
}
