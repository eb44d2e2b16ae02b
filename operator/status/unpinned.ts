import type { UnpinnedStatus } from '../../crds/src/status.ts';
import { compare } from '../compile/claims.ts';
import type { ProbeResult } from '../probes/probe.ts';
import { MAX_LISTED } from './health.ts';

/** What takes room on a backend's replicas and is no longer pinned. The order is total, so a status at rest is stable. */
export function listUnpinned(results: readonly ProbeResult[]): UnpinnedStatus[] | undefined {
  const models = results
    .flatMap((result) =>
      result.state === 'Listed' ? (result.unpinned ?? []).map((model) => ({ replica: result.name, ...model })) : [],
    )
    .sort((a, b) => (b.bytes ?? 0) - (a.bytes ?? 0) || compare(a.name, b.name) || compare(a.replica, b.replica));
  return models.length > 0 ? models.slice(0, MAX_LISTED) : undefined;
}
