// When a step that failed is tried again, and how often a model is repaired.
import type { FailureReason } from '../core/table/delivery.ts';
import { type Backoff, backoffDelay } from '../core/util/backoff.ts';
import { DeliveryError } from './error.ts';

const BACKOFF: Backoff = { firstMs: 1000, maxMs: 60_000 };
/** A trial may evict the model that serves. */
const TRIAL_BACKOFF: Backoff = { firstMs: 5000, maxMs: 900_000 };
/** About seven seconds' worth, in which a peer may yet get the table. */
const FAILURES_FOR_GOOD = 4;
/** A gate that waited out every outage would keep its other models out of the Service. */
const OUTAGE_MS = 120_000;
const OUTAGES: readonly FailureReason[] = [
  'SourceUnreachable',
  'SourceStalled',
  'SourceError',
  'RateLimited',
  'OllamaError',
  'ServerError',
];
/** Only a person can end these. */
const LASTING: readonly FailureReason[] = [
  'NoManifest',
  'ManifestInvalid',
  'ManifestList',
  'ManifestRewritten',
  'Conflict',
  'BlobMismatch',
  'DiskFull',
  'StoreMismatch',
  'StoreReadOnly',
  'RuntimeTooOld',
  'TrialFailed',
  'ModelConverted',
];
const FREE_REPAIRS = 5;
/** A model that stays whole for this long starts with a clean record. */
const QUIET_MS = 60_000;

export interface Failure {
  step: string;
  error: DeliveryError;
  /** In a row. */
  count: number;
  since: number;
  retryAt: number;
}

export function failureAfter(last: Failure | undefined, step: string, error: DeliveryError, tookMs: number): Failure {
  const count = last?.step === step ? last.count + 1 : 1;
  const waitMs = Math.max(
    backoffDelay(count, error.reason === 'TrialFailed' ? TRIAL_BACKOFF : BACKOFF),
    // A hash mismatch costs a full download, so back off longer.
    error.reason === 'BlobMismatch' ? 3 * tookMs : 0,
  );
  const now = performance.now();
  return { step, error, count, since: last?.step === step ? last.since : now - tookMs, retryAt: now + waitMs };
}

export function isForGood(
  { error: { reason }, count, since }: Pick<Failure, 'error' | 'count' | 'since'>,
  now = performance.now(),
): boolean {
  if (OUTAGES.includes(reason)) return now - since >= OUTAGE_MS;
  return LASTING.includes(reason) || count >= FAILURES_FOR_GOOD;
}

/** Slows the repairs of a model that something else keeps changing. */
export class Repairs {
  total = 0;
  #inARow = 0;
  #lastAt = Number.NEGATIVE_INFINITY;
  #dueAt: number | undefined;

  /** When the repair that is needed now may begin. */
  dueAt(now: number): number {
    if (this.#dueAt !== undefined) return this.#dueAt;
    if (now - this.#lastAt > QUIET_MS) this.#inARow = 0;
    const excess = this.#inARow + 1 - FREE_REPAIRS;
    this.#dueAt = excess > 0 ? now + backoffDelay(excess, BACKOFF) : now;
    return this.#dueAt;
  }

  made(now: number): void {
    this.total += 1;
    this.#inARow += 1;
    this.#lastAt = now;
    this.#dueAt = undefined;
  }

  /** Stands until the model has been left alone for a while. */
  warning(now: number): DeliveryError | undefined {
    const waiting = this.#dueAt !== undefined && this.#dueAt > now;
    if (!waiting && (this.#inARow <= FREE_REPAIRS || now - this.#lastAt > QUIET_MS)) return undefined;
    return new DeliveryError(
      'TagKeepsMoving',
      `it has been repaired ${this.#inARow} times in a row: stop whatever pulls, creates or deletes it`,
    );
  }
}
