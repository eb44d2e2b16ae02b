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

interface Entry<W, Grant> {
  waiter: W;
  outcome: PromiseWithResolvers<Grant>;
  stopWatching(): void;
}

/** Requests that wait, in order of arrival. Each leaves once: granted, refused, aborted or at its deadline. */
export class WaitingList<W, Grant> {
  readonly #owner: WaitingListOwner<W>;
  /** Not a Map, whose discarded tables would keep each request alive until a full garbage collection. */
  readonly #entries: Entry<W, Grant>[] = [];
  #timer: NodeJS.Timeout | undefined;

  constructor(owner: WaitingListOwner<W>) {
    this.#owner = owner;
  }

  get size(): number {
    return this.#entries.length;
  }

  waiters(): W[] {
    return this.#entries.map(({ waiter }) => waiter);
  }

  wait(waiter: W, signal: Signal, deadline: Deadline | undefined): Promise<Grant> {
    const abort = (): void => this.refuse(waiter, signal.reason);
    const timer = deadline && startTimeout(() => this.refuse(waiter, deadline.error()), deadline.ms);
    signal.addEventListener('abort', abort);
    const stopWatching = (): void => {
      clearTimeout(timer);
      signal.removeEventListener('abort', abort);
    };
    const outcome = Promise.withResolvers<Grant>();
    this.#entries.push({ waiter, outcome, stopWatching });
    this.#timer ??= setInterval(() => this.#owner.recheck(), RECHECK_MS);
    return outcome.promise;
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
    const at = this.#entries.findIndex((entry) => entry.waiter === waiter);
    const [entry] = at < 0 ? [] : this.#entries.splice(at, 1);
    entry?.stopWatching();
    if (this.#entries.length === 0) {
      clearInterval(this.#timer);
      this.#timer = undefined;
    }
    return entry?.outcome;
  }
}
