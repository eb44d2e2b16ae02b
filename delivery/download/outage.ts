import { setTimeout as sleep } from 'node:timers/promises';
import { backoffDelay } from '../../core/util/backoff.ts';

export interface OutageTimes {
  /** How long a transfer that has begun may go without progress. */
  outageMs: number;
  /** The wait between tries doubles from the first of these to the second. */
  firstRetryMs: number;
  maxRetryMs: number;
}

const OUTAGE_TIMES: OutageTimes = { outageMs: 600_000, firstRetryMs: 500, maxRetryMs: 15_000 };

/** Spaces the tries of one transfer while it makes no progress, and says when to give up. */
export class Outage {
  readonly #times: OutageTimes;
  #since: number | undefined;
  #waits = 0;
  #furthest = 0;

  constructor(times: Partial<OutageTimes> = {}) {
    this.#times = { ...OUTAGE_TIMES, ...times };
  }

  /** Only bytes beyond the most that any try has reached are progress, and end an outage. */
  reached(offset: number): void {
    if (offset <= this.#furthest) return;
    this.#furthest = offset;
    this.#since = undefined;
    this.#waits = 0;
  }

  /** Whether there is time for another try, after the wait that the server asked for. */
  allows(askedMs = 0): boolean {
    this.#since ??= performance.now();
    return performance.now() - this.#since + askedMs < this.#times.outageMs;
  }

  async wait(signal: AbortSignal, askedMs = 0): Promise<void> {
    const { firstRetryMs: firstMs, maxRetryMs: maxMs } = this.#times;
    const ms = Math.max(askedMs, backoffDelay(++this.#waits, { firstMs, maxMs }));
    await sleep(ms, undefined, { signal }).catch(() => signal.throwIfAborted());
  }
}
