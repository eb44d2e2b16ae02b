import type { Signal } from './abort.ts';

/** Lets a few pieces of work run at once. The lowest rank goes first, and equals go in the order that they came. */
export class Turns {
  readonly #limit: number;
  readonly #holdMs: number | undefined;
  readonly #waiting: { rank: number; start(): void }[] = [];
  #running = 0;

  /** Work that has run for `holdMs` goes on, but no longer counts, so that it cannot hold up the rest. */
  constructor(limit: number, holdMs?: number) {
    this.#limit = limit;
    this.#holdMs = holdMs;
  }

  /** Resolves with what ends the turn, which may be called more than once. An abort ends the wait. */
  take(rank = 0, signal?: Signal): Promise<() => void> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const leave = (): void => {
        this.#waiting.splice(this.#waiting.indexOf(waiter), 1);
        reject(signal?.reason);
      };
      const start = (): void => {
        signal?.removeEventListener('abort', leave);
        resolve(this.#begin());
      };
      const waiter = { rank, start };
      signal?.addEventListener('abort', leave);
      this.#waiting.splice(this.#waiting.findLastIndex((other) => other.rank <= rank) + 1, 0, waiter);
      this.#next();
    });
  }

  async run<T>(work: () => Promise<T>, rank = 0, signal?: Signal): Promise<T> {
    const end = await this.take(rank, signal);
    return work().finally(end);
  }

  #begin(): () => void {
    let running = true;
    const end = (): void => {
      if (!running) return;
      running = false;
      clearTimeout(timer);
      this.#running -= 1;
      this.#next();
    };
    const timer = this.#holdMs === undefined ? undefined : setTimeout(end, this.#holdMs).unref();
    this.#running += 1;
    return end;
  }

  #next(): void {
    if (this.#running < this.#limit) this.#waiting.shift()?.start();
  }
}

/** Runs `work` on each item, `limit` at once. After a failure it starts no more, and throws once the rest have ended. */
export async function eachAtOnce<T>(items: readonly T[], limit: number, work: (item: T) => Promise<void>) {
  const waiting = items.values();
  const errors: unknown[] = [];
  const worker = async (): Promise<void> => {
    for (const item of waiting) {
      await work(item).catch((error: unknown) => errors.push(error));
      if (errors.length > 0) return;
    }
  };
  await Promise.all(Array.from({ length: Math.min(limit, items.length) }, worker));
  if (errors.length > 0) throw errors[0];
}
