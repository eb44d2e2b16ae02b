import type { UpstreamErrorKind } from '../../core/upstream/error.ts';
import { Histogram, Tally } from '../../core/util/metrics.ts';

/** From a cached prompt on a GPU to a cold load behind a full queue. */
export const FIRST_TOKEN_SECONDS = [0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300];
/** From one embedding to a pin's default timeout. */
export const DURATION_SECONDS = [0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 1200];

/** The attempts on one digest, by which a canary is compared with the rest. */
export class DigestStats {
  readonly outcomes = new Tally<UpstreamErrorKind | 'ok'>(['ok']);
  readonly firstToken = new Histogram(FIRST_TOKEN_SECONDS);
  readonly duration = new Histogram(DURATION_SECONDS);
}

/** What has happened to one pin on one backend. */
export class TargetStats {
  readonly failures = new Tally<UpstreamErrorKind>();
  readonly tokens = new Tally<'prompt' | 'output'>();
  /** The key is empty for an unverified backend. */
  readonly digests = new Map<string, DigestStats>();

  of(digest: string): DigestStats {
    const stats = this.digests.get(digest) ?? new DigestStats();
    this.digests.set(digest, stats);
    return stats;
  }
}
