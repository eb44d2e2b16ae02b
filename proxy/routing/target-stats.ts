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

/** Until a model has answered, a token is taken to be four bytes, as in English. */
const FIRST_GUESS = { bytes: 4, promptTokens: 1, ms: 1, outputTokens: 0 };
/** One long input that the server cut short would otherwise make every later estimate 0. */
const MAX_BYTES_PER_TOKEN = 8;

/** A server counts tokens only at the end of an answer. Those of a call that ends early follow from earlier calls. */
class TokenRates {
  readonly #sums = { ...FIRST_GUESS };

  add(call: typeof FIRST_GUESS): void {
    const sums = this.#sums;
    sums.bytes += call.bytes;
    sums.promptTokens += call.promptTokens;
    sums.ms += call.ms;
    sums.outputTokens += call.outputTokens;
  }

  promptTokens(bytes: number): number {
    return Math.ceil(Math.max((bytes * this.#sums.promptTokens) / this.#sums.bytes, bytes / MAX_BYTES_PER_TOKEN));
  }

  outputTokens(ms: number): number {
    return Math.round((ms * this.#sums.outputTokens) / this.#sums.ms);
  }
}

/** What has happened to one pin on one backend. */
export class TargetStats {
  readonly failures = new Tally<UpstreamErrorKind>();
  readonly tokens = new Tally<'prompt' | 'output'>();
  readonly rates = new TokenRates();
  /** The key is empty for an unverified backend. */
  readonly digests = new Map<string, DigestStats>();

  of(digest: string): DigestStats {
    const stats = this.digests.get(digest) ?? new DigestStats();
    this.digests.set(digest, stats);
    return stats;
  }
}
