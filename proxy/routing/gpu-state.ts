import { hasLeftGpu } from '../../core/upstream/placement.ts';
import { type Backoff, backoffDelay } from '../../core/util/backoff.ts';

/** Each unload costs a load, which a large model on the CPU makes slow. */
const UNLOAD_BACKOFF: Backoff = { firstMs: 5000, maxMs: 120_000 };
/** Behind a ClusterIP, requests may take turns between a good replica and a bad one. */
const WARN_EVERY_MS = 60_000;
/** An idle process must not go on reporting a fault that may have been mended. */
const REPORTED_MS = 10 * 60_000;

/** A measurement that later answers may reuse. */
export interface Measurement {
  digest: string | undefined;
  percent: number | undefined;
  freshUntil: number;
  /** The server did not answer, so `percent` is an earlier one. */
  failed?: boolean;
}

/** How much of a model one server has had in GPU memory. */
export class GpuState {
  /** The most that has been seen. */
  peak = 0;
  /** By the server or, where each connection may reach another replica, by the connection. */
  readonly measurements = new WeakMap<object, Measurement>();
  #last: { percent: number; at: number } | undefined;
  #warnedAt = Number.NEGATIVE_INFINITY;
  #unloads = 0;
  #unloadAt: number | undefined;

  /** Returns whether to warn that the model has left the GPU. */
  record(percent: number, now: number): boolean {
    const fell = hasLeftGpu(this.peak, percent) && percent < (this.#last?.percent ?? 0);
    this.#last = { percent, at: now };
    this.peak = Math.max(this.peak, percent);
    if (!fell || now - this.#warnedAt < WARN_EVERY_MS) return false;
    this.#warnedAt = now;
    return true;
  }

  recent(now: number): number | undefined {
    return this.#last && now - this.#last.at < REPORTED_MS ? this.#last.percent : undefined;
  }

  /** Too little of the model is in GPU memory. A load right now would most likely end the same way. */
  startBackoff(now: number): void {
    this.#unloadAt ??= now + backoffDelay(this.#unloads + 1, UNLOAD_BACKOFF);
  }

  /** Whether it is time to unload the model, so that it is placed anew. Only one caller is told so. */
  takeUnload(now: number): boolean {
    if (this.#unloadAt === undefined || now < this.#unloadAt) return false;
    this.#unloads += 1;
    this.#unloadAt = undefined;
    return true;
  }

  endBackoff(): void {
    this.#unloads = 0;
    this.#unloadAt = undefined;
  }
}
