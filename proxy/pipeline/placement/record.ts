import type { Attempt } from '../attempt.ts';

/** Keeps a measurement for the metric, and warns if the model has left the GPU. */
export function recordGpuPercent({ context, connection, route }: Attempt, gpuPercent: number | undefined): void {
  const { gpu, server, target } = connection.endpoint;
  if (gpuPercent === undefined || !gpu.record(gpuPercent, performance.now())) return;
  const where = { model: route.model.resource, backend: target.backend.name, address: server.label };
  context.state.log.warn({ ...where, gpuPercent, peakGpuPercent: gpu.peak }, 'the model has left the GPU');
}
