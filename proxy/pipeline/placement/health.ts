import { UpstreamError } from '../../../core/upstream/error.ts';
import type { Launches } from '../../../core/upstream/launches.ts';
import { shortfall } from '../../../core/upstream/placement.ts';
import type { PinnedConnection } from '../pinned-connection.ts';
import { measure } from './measure.ts';

/** For a health check, which loads nothing: fails only for a model that is loaded below `minGpuPercent`. */
export async function checkPlacement(pinned: PinnedConnection, launches: Launches): Promise<void> {
  const { minGpuPercent } = pinned.backend;
  if (!minGpuPercent) return;
  const percent = await measure(pinned, launches).catch((error: unknown) =>
    error instanceof UpstreamError ? undefined : Promise.reject(error),
  );
  if (percent !== undefined && percent < minGpuPercent) {
    throw new UpstreamError('drift', shortfall(pinned.check.model, percent, minGpuPercent));
  }
}
