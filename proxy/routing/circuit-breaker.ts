import { type Backoff, backoffDelay } from '../../core/util/backoff.ts';

const BACKOFF: Backoff = { firstMs: 500, maxMs: 10_000 };

/**
 * After a failure a server is down for a growing while; then one request at a time may try it, so that
 * a server that hangs costs one caller a delay and not all of them.
 */
export class CircuitBreaker {
  #failures = 0;
  #failedAt = Number.NEGATIVE_INFINITY;
  #retryAt = 0;
  #attempts = 0;
  /** Why it last failed, until it has answered again. */
  reason: string | undefined;

  isUp(now: number): boolean {
    return this.#failures === 0 || (now >= this.#retryAt && this.#attempts === 0);
  }

  /** Marks an attempt as begun. Call what it returns when the attempt is over. */
  begin(): (() => void) | undefined {
    if (this.#failures === 0) return undefined;
    this.#attempts += 1;
    return () => {
      this.#attempts -= 1;
    };
  }

  fail(reason: string, now: number): void {
    this.reason = reason;
    this.#failedAt = now;
    // The requests that were under way together fail together; that is one failure.
    if (now < this.#retryAt) return;
    this.#failures += 1;
    this.#retryAt = now + backoffDelay(this.#failures, BACKOFF);
  }

  /** Only an attempt that began after the last failure counts: a server that turns all others away still streams. */
  succeed(startedAt: number): void {
    if (startedAt < this.#failedAt) return;
    this.#failures = 0;
    this.#retryAt = 0;
    this.reason = undefined;
  }
}
