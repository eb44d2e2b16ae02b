import type { PinReport } from '../../core/table/delivery.ts';
import { shared } from '../../core/util/shared.ts';
import { settledWithin, startTimeout } from '../../core/util/wait.ts';
import type { Reconciler } from '../../delivery/reconciler.ts';
import type { Preload } from './options.ts';
import { JOB_WAIT_MS } from './options.ts';
import { Preloading } from './preloading.ts';

/** One name in a gate: when its passes run, what requests wait for, and its preloading. */
export class DeliveredModel {
  readonly reconciler: Reconciler;
  /** Resolves at the end of a pass that began after the call. It never rejects. */
  readonly reconcile = shared(() => this.#pass());
  readonly #preloading: Preloading;
  /** As it was at the end of the last pass, by when a preload or a fallback has begun. */
  #settled = false;
  readonly #watched = new WeakSet<Promise<void>>();
  #timer: NodeJS.Timeout | undefined;
  #stopped = false;

  constructor(reconciler: Reconciler, preload: Preload) {
    this.reconciler = reconciler;
    this.#preloading = new Preloading(preload);
  }

  /** True once this model no longer blocks readiness. */
  get settled(): boolean {
    return this.#settled && this.#preloading.settled;
  }

  /** Resolves when the model has been put right, or when waiting longer is not worth a request's while. */
  async repair(): Promise<void> {
    const { state } = this.reconciler;
    for (;;) {
      await this.reconcile();
      const { running, holds } = state;
      if (holds || !running || running.isRetry) return;
      const leftMs = running.startedAt + JOB_WAIT_MS - performance.now();
      if (leftMs <= 0) return;
      if (!(await settledWithin(running.ended, leftMs))) return;
    }
  }

  reports(): PinReport[] {
    const { warning } = this.#preloading;
    return this.reconciler
      .reports()
      .map((report) => (warning && !report.error ? { ...report, error: warning } : report));
  }

  stop(): void {
    this.#stopped = true;
    this.reconciler.cancel();
    clearTimeout(this.#timer);
  }

  async #pass(): Promise<void> {
    await this.reconciler.pass();
    if (this.#stopped) return;
    const { download, finishing, retryAt, holds, failedForGood, converged, wanted } = this.reconciler.state;
    clearTimeout(this.#timer);
    if (retryAt) this.#timer = startTimeout(this.reconcile, Math.max(0, retryAt - performance.now()) + 1);
    for (const { ended } of [download ?? [], finishing ?? []].flat()) {
      if (!this.#watched.has(ended)) void ended.then(this.reconcile);
      this.#watched.add(ended);
    }
    this.#preloading.follow(converged ? wanted?.pins.find(({ delivery }) => delivery.preload) : undefined);
    this.#settled = holds || failedForGood;
  }
}
