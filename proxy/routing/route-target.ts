import { canonicalName } from '../../core/table/model-name.ts';
import type { Backend, Target } from '../../core/table/table.ts';
import type { Listing } from '../../core/upstream/ollama-api.ts';
import type { TargetStats } from './target-stats.ts';

/** One model on one backend. It lasts from table to table for as long as the pin and the address are the same. */
export class RouteTarget {
  readonly spec: Target;
  /** As the newest table has it. */
  backend: Backend;
  /** Equal for targets that can share connections. */
  readonly upstreamKey: string;
  /** The model's canonical name on the server. */
  readonly serverName: string;
  readonly stats: TargetStats;

  constructor(spec: Target, backend: Backend, upstreamKey: string, stats: TargetStats) {
    this.spec = spec;
    this.backend = backend;
    this.upstreamKey = upstreamKey;
    this.serverName = canonicalName(spec.model);
    this.stats = stats;
  }

  /** Lower goes first: the backend that the caller prefers, and then by priority. */
  rank(prefer: string | undefined): number {
    return this.backend.name === prefer ? -1 : this.spec.priority;
  }

  /** Whether a row of a server's list would answer for it. */
  matches({ digest, name }: Listing): boolean {
    return this.spec.digests?.includes(digest) ?? canonicalName(name) === this.serverName;
  }
}
