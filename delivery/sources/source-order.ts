import type { Descriptor } from '../../core/registry/manifest.ts';
import type { DeliveryError } from '../error.ts';
import type { Source } from './source.ts';

/** For a smaller blob, asking a source that lacks it costs about as much as the download. */
const SMALL_BYTES = 8 * 1024 * 1024;
const MAX_MISSES = 3;
/** In comparison periods: how long a source is left alone after a failure, and after the first time it was slower. */
const PAUSE_AFTER_FAILURE = 2;
const PAUSE_AFTER_LOSS = 12;

class SourceRecord {
  /** Blobs in a row that it did not have. */
  misses = 0;
  /** Comparisons in a row in which it was the slower. */
  losses = 0;
  pausedUntil = 0;
  hasSent = false;
  /** Its last blob took long, so the next is asked of another source too. */
  slow = false;
}

/** Ranks a model's sources by how they have served its blobs so far. */
export class SourceOrder {
  readonly compareMs: number;
  /** In the order to ask them. */
  readonly #records = new Map<Source, SourceRecord>();

  constructor(sources: readonly Source[], compareMs: number) {
    this.compareMs = compareMs;
    for (const source of sources) this.#of(source);
  }

  /** Any byte of the model has arrived. */
  get begun(): boolean {
    return [...this.#records.values()].some(({ hasSent }) => hasSent);
  }

  /** A source that lacks the small blobs may still have the weights, which versions of a model often share. */
  for({ size }: Descriptor): Source[] {
    const last = (source: Source): number => Number(size < SMALL_BYTES && this.#of(source).misses >= MAX_MISSES);
    return [...this.#records.keys()].sort((a, b) => last(a) - last(b));
  }

  isPaused(source: Source): boolean {
    return performance.now() < this.#of(source).pausedUntil;
  }

  isSlow(source: Source): boolean {
    return this.#of(source).slow;
  }

  /** A peer that is down counts as lacking the blob, and is worth a wait only if it has been sending this model. */
  mayRecover(source: Source, error: DeliveryError): boolean {
    return error.passing && (error.reason !== 'BlobNotFound' || this.#of(source).hasSent);
  }

  sent(source: Source): void {
    const record = this.#of(source);
    record.hasSent = true;
    record.misses = 0;
  }

  finished(source: Source, slow: boolean): void {
    this.#of(source).slow = slow;
  }

  failed(source: Source, error: DeliveryError): void {
    const record = this.#of(source);
    const lacks = error.reason === 'BlobNotFound' && !error.passing;
    if (!lacks) this.#putLast(source, PAUSE_AFTER_FAILURE);
    else if (++record.misses >= MAX_MISSES) this.#pause(record, PAUSE_AFTER_FAILURE);
  }

  /** Comparing again takes bandwidth from the faster one, so it is done less and less often. */
  outrun(slower: Source, faster: Source): void {
    this.#of(faster).losses = 0;
    // Blobs that run at once all report the same comparison.
    const record = this.#of(slower);
    if (!this.isPaused(slower)) record.losses++;
    this.#putLast(slower, PAUSE_AFTER_LOSS * 2 ** Math.max(0, record.losses - 1));
  }

  #putLast(source: Source, periods: number): void {
    const record = this.#of(source);
    this.#pause(record, periods);
    this.#records.delete(source);
    this.#records.set(source, record);
  }

  #pause(record: SourceRecord, periods: number): void {
    record.pausedUntil = performance.now() + periods * this.compareMs;
  }

  #of(source: Source): SourceRecord {
    const record = this.#records.get(source) ?? new SourceRecord();
    this.#records.set(source, record);
    return record;
  }
}
