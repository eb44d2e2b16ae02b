import { type Backoff, backoffDelay } from '../../core/util/backoff.ts';
import { messageOf } from '../../core/util/errors.ts';
import type { Logger } from '../../core/util/log.ts';
import { Histogram } from '../../core/util/metrics.ts';
import { retryAfterMs } from './api.ts';

/** From finding nothing to do, to waiting out a server that does not answer. */
const RECONCILE_SECONDS = [0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30];

/** Brings one object up to date. It may ask to run again after some milliseconds; if it throws, it is retried. */
export type Reconcile = (key: string) => Promise<number | undefined>;

/** The keys that are due, in the order in which they start. */
export interface ReadyKeys extends Iterable<string> {
  readonly size: number;
  has(key: string): boolean;
  /** Also called for a key that is here, whose place may have changed. */
  add(key: string): void;
  delete(key: string): void;
  clear(): void;
}

export interface QueueOptions {
  workers: number;
  log: Logger;
  /** How long a key waits after `add`, so that a burst of changes costs one run. Default 0. */
  gatherMs?: number;
  /** Default 100 ms, doubling to 30 s. */
  backoff?: Backoff;
  /** Default first in, first out. */
  ready?: ReadyKeys | undefined;
}

/** A queue of names. A name waits at most once and never runs twice at a time. The queue starts paused. */
export class WorkQueue {
  readonly counts = { runs: 0, errors: 0, seconds: new Histogram(RECONCILE_SECONDS) };
  readonly #reconcile: Reconcile;
  readonly #options: Required<Omit<QueueOptions, 'ready'>>;
  readonly #delayed = new Map<string, { due: number; timer: NodeJS.Timeout }>();
  readonly #ready: ReadyKeys;
  readonly #running = new Map<string, Promise<void>>();
  readonly #failures = new Map<string, number>();
  #paused = true;
  #stopped = false;

  constructor(reconcile: Reconcile, options: QueueOptions) {
    this.#reconcile = reconcile;
    this.#ready = options.ready ?? new Set<string>();
    this.#options = { gatherMs: 0, backoff: { firstMs: 100, maxMs: 30_000 }, ...options };
  }

  /** The keys that are due and have not started. */
  get depth(): number {
    return this.#ready.size;
  }

  /** A key that is added twice keeps the earlier due time, so a stream of changes cannot put it off for ever. */
  add(key: string, delayMs = this.#options.gatherMs): void {
    if (this.#ready.has(key)) this.#ready.add(key);
    const due = performance.now() + delayMs;
    const earlier = this.#delayed.get(key);
    if (this.#stopped || this.#ready.has(key) || (earlier && earlier.due <= due)) return;
    clearTimeout(earlier?.timer);
    const timer = setTimeout(() => {
      this.#delayed.delete(key);
      this.#ready.add(key);
      this.#dispatch();
    }, delayMs);
    this.#delayed.set(key, { due, timer });
  }

  /** While paused, keys gather and nothing new starts. */
  setPaused(paused: boolean): void {
    this.#paused = paused;
    this.#dispatch();
  }

  /** Drops what waits, and resolves once what is running has finished. */
  async stop(): Promise<void> {
    this.#stopped = true;
    for (const { timer } of this.#delayed.values()) clearTimeout(timer);
    this.#ready.clear();
    await Promise.all(this.#running.values());
  }

  #dispatch(): void {
    for (const key of this.#ready) {
      if (this.#paused || this.#running.size >= this.#options.workers) return;
      if (this.#running.has(key)) continue;
      this.#ready.delete(key);
      const run = this.#run(key).then(() => {
        this.#running.delete(key);
        this.#dispatch();
      });
      this.#running.set(key, run);
    }
  }

  async #run(key: string): Promise<void> {
    const startedAt = performance.now();
    try {
      const againMs = await this.#reconcile(key);
      this.#failures.delete(key);
      if (againMs !== undefined) this.add(key, againMs);
    } catch (error) {
      if (this.#stopped) return;
      this.counts.errors += 1;
      const failures = (this.#failures.get(key) ?? 0) + 1;
      this.#failures.set(key, failures);
      this.#options.log.warn({ key, failures, error: messageOf(error) }, 'reconcile failed; retrying');
      this.add(key, Math.max(backoffDelay(failures, this.#options.backoff), retryAfterMs(error)));
    } finally {
      this.counts.runs += 1;
      this.counts.seconds.observe((performance.now() - startedAt) / 1000);
    }
  }
}
