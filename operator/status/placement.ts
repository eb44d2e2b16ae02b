// How much of a model each replica has in GPU memory, and has had.

import type { Backend, Target } from '../../core/table/table.ts';
import { hasLeftGpu, shortfall } from '../../core/upstream/placement.ts';
import type { ModelStatus, ReplicaStatus } from '../../crds/src/status.ts';
import type { ProbeResult } from '../probes/probe.ts';
import { listed, unusable } from './health.ts';

export const BELOW_MIN_GPU = 'BelowMinGpu';

/** Adds a replica's placement. `stored` is the last status of this generation, and the only memory of the peak. */
export function withPlacement(
  replica: ReplicaStatus,
  result: ProbeResult,
  { target, backend }: { target: Target; backend: Backend },
  stored: ModelStatus | undefined,
): ReplicaStatus {
  const gpuPercent = result.state === 'Listed' ? result.gpuPercents?.get(replica.digest ?? '') : undefined;
  const before = stored?.targets
    ?.find((each) => each.backend === backend.name && each.model === target.model)
    ?.replicas?.find(({ name }) => name === replica.name);
  // A model that is told to stay on the CPU has not lost its GPU.
  const earlier = target.runnerOptions?.num_gpu === 0 ? undefined : before?.peakGpuPercent;
  const peakGpuPercent = Math.max(earlier ?? 0, gpuPercent ?? 0) || undefined;
  const placed = { ...replica, gpuPercent, peakGpuPercent };

  const { minGpuPercent = 0 } = backend;
  if (!replica.usable || gpuPercent === undefined || gpuPercent >= minGpuPercent) return placed;
  const message = shortfall(target.model, gpuPercent, minGpuPercent);
  return { ...placed, ...unusable({ reason: BELOW_MIN_GPU, message }) };
}

/** Undefined unless the model has left the GPU on some replica. */
export function describeLeftGpu(replicas: readonly ReplicaStatus[] = []): string | undefined {
  const left = replicas.flatMap(({ name, gpuPercent, peakGpuPercent = 0 }) =>
    gpuPercent !== undefined && hasLeftGpu(peakGpuPercent, gpuPercent)
      ? `${name} (${gpuPercent}%, down from ${peakGpuPercent}%)`
      : [],
  );
  if (left.length === 0) return undefined;
  return `the model has left the GPU on ${listed(left)}: check the GPU and what else uses it, then unload the model`;
}
