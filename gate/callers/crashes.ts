// Finds the caller whose prompts crash a model's runner. All who ran at the time are suspects, and run alone for a while.
import { LruMap } from 'toad-cache';
import { type Backoff, backoffDelay } from '../../core/util/backoff.ts';
import { formatDuration } from '../../core/util/duration.ts';
import { ProxyError } from '../../proxy/errors.ts';
import type { Work } from '../queue/next.ts';

const SUSPECT_MS = 60_000;
/** A runner can also be killed from outside, so crashes that were not repeated on purpose take this many. */
const CRASHES_ALLOWED = 4;
const BACKOFF: Backoff = { firstMs: 60_000, maxMs: 3_600_000 };
const REMEMBERED_MS = 10 * 60_000;
const MAX_RECORDS = 4096;

interface CrashRecord {
  suspectUntil: number;
  /** Under a request that ran alone. */
  crashes: number;
  stops: number;
  stoppedUntil: number;
  /** Smaller prompts are still served, since one caller may stand for many people. */
  fromBytes: number;
}

/** By caller and model. */
export class Crashes {
  readonly #records = new LruMap<CrashRecord>(MAX_RECORDS);
  readonly #crashedAt = new LruMap<number>(MAX_RECORDS);

  /** Tags with the same weights share a runner. Which those are shows in their crashing together. */
  mayShareRunner(model: string, other: string): boolean {
    const hasCrashed = (name: string) =>
      performance.now() < (this.#crashedAt.get(name) ?? Number.NEGATIVE_INFINITY) + REMEMBERED_MS;
    return model === other || (hasCrashed(model) && hasCrashed(other));
  }

  /** `beside` are the models of the requests that ran at the same time. */
  wasAlone(model: string, beside: ReadonlySet<string>): boolean {
    return ![...beside].some((other) => this.mayShareRunner(model, other));
  }

  isSuspect(caller: string, model: string): boolean {
    return this.#records.size > 0 && performance.now() < (this.#find(caller, model)?.suspectUntil ?? 0);
  }

  keepsApart(a: Work, b: Work): boolean {
    const isSuspect = ({ caller, model }: Work) => this.isSuspect(caller.name, model);
    return (isSuspect(a) || isSuspect(b)) && this.mayShareRunner(a.model, b.model);
  }

  /** Throws if a prompt of this size may not run. */
  check(caller: string, model: string, bytes: () => number): void {
    const record = this.#records.size > 0 ? this.#find(caller, model) : undefined;
    const leftMs = (record?.stoppedUntil ?? 0) - performance.now();
    if (!record || leftMs <= 0 || bytes() < record.fromBytes) return;
    throw new ProxyError(
      'crashes_backend',
      `this caller's prompts keep crashing the model's runner, so none of ${record.fromBytes} bytes or more is sent to it ` +
        `for ${formatDuration(Math.ceil(leftMs / 1000) * 1000)}`,
    );
  }

  /** The runner died while it had a request of this caller's. */
  suspect(caller: string, model: string): void {
    const fresh = { suspectUntil: 0, crashes: 0, stops: 0, stoppedUntil: 0, fromBytes: Number.POSITIVE_INFINITY };
    const record = this.#find(caller, model) ?? fresh;
    record.suspectUntil = performance.now() + SUSPECT_MS;
    this.#crashedAt.set(model, performance.now());
    this.#records.set(`${caller} ${model}`, record);
  }

  /** That request ran alone. With `again`, the runner had died under it once before, which leaves no doubt. */
  charge(caller: string, model: string, bytes: number, again: boolean): void {
    const record = this.#find(caller, model);
    if (!record || (++record.crashes <= CRASHES_ALLOWED && !again)) return;
    record.stoppedUntil = performance.now() + backoffDelay(++record.stops, BACKOFF);
    record.suspectUntil = record.stoppedUntil + SUSPECT_MS;
    record.fromBytes = Math.min(record.fromBytes, Math.floor(bytes / 2));
  }

  /** The request was answered at its second try, so it was not the cause. */
  clear(caller: string, model: string): void {
    if (this.#find(caller, model)?.stops === 0) this.#records.delete(`${caller} ${model}`);
  }

  #find(caller: string, model: string): CrashRecord | undefined {
    const record = this.#records.get(`${caller} ${model}`);
    if (!record || performance.now() < record.suspectUntil + REMEMBERED_MS) return record;
    this.#records.delete(`${caller} ${model}`);
    return undefined;
  }
}
