import type { Signal } from './abort.ts';
import { startTimeout } from './wait.ts';

/** A backoff or a hold ends with no event to say so, so the list's owner looks again this often. */
const RECHECK_MS = 100;

export interface Deadline {
  ms: number;
  error(): Error;
}

export interface WaitingListOwner<W> {
  recheck(): void;
  /** Called when a waiter leaves without what it waited for. */
  refused?(waiter: W): void;
}

/** Requests that wait, in order of arrival. Each leaves once: granted, refused, aborted or at its deadline. */
export class WaitingList<W, Grant> {
  readonly #owner: WaitingListOwner<W>;
  readonly #entries = new Map<W, PromiseWithResolvers<Grant> & { stopWatching(): void }>();
  #timer: NodeJS.Timeout | undefined;

  constructor(owner: WaitingListOwner<W>) {
    this.#owner = owner;
  }

  get size(): number {
    return this.#entries.size;
  }

  waiters(): IterableIterator<W> {
    return this.#entries.keys();
  }

  wait(waiter: W, signal: Signal, deadline: Deadline | undefined): Promise<Grant> {
    const abort = (): void => this.refuse(waiter, signal.reason);
    const timer = deadline && startTimeout(() => this.refuse(waiter, deadline.error()), deadline.ms);
    signal.addEventListener('abort', abort);
    const stopWatching = (): void => {
      clearTimeout(timer);
      signal.removeEventListener('abort', abort);
    };
    const entry = { stopWatching, ...Promise.withResolvers<Grant>() };
    this.#entries.set(waiter, entry);
    this.#timer ??= setInterval(() => this.#owner.recheck(), RECHECK_MS);
    return entry.promise;
  }

  grant(waiter: W, grant: Grant): void {
    this.#remove(waiter)?.resolve(grant);
  }

  refuse(waiter: W, reason: unknown): void {
    const entry = this.#remove(waiter);
    entry?.reject(reason);
    if (entry) this.#owner.refused?.(waiter);
  }

  #remove(waiter: W): PromiseWithResolvers<Grant> | undefined {
    const entry = this.#entries.get(waiter);
    entry?.stopWatching();
    this.#entries.delete(waiter);
    if (this.#entries.size === 0) {
      clearInterval(this.#timer);
      this.#timer = undefined;
    }
    return entry;
  }
}
