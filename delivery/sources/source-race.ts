import type { Descriptor } from '../../core/registry/manifest.ts';
import { DeliveryError } from '../error.ts';
import type { Source } from './source.ts';
import type { SourceOrder } from './source-order.ts';
import { SourceRead } from './source-read.ts';

/** A source that breaks off is asked for the rest at once, if it got this much further. */
const RESUME_BYTES = 64 * 1024;
/** 4 MB/s. A source that sends less is compared with the next. */
const SLOW_BYTES_PER_MS = 4000;
/** How many times as fast another source must be to take over. */
const MARGIN = 2;
/** A whole blob is too quick to judge by if it took less than this share of a comparison period. */
const BRIEF = 0.2;

export interface RaceOptions {
  blob: Descriptor;
  order: SourceOrder;
  /** Sources that failed on this blob. The race adds to them. */
  failures: Map<Source, DeliveryError>;
  /** False to take every byte from the source that sends the first. */
  mixing: boolean;
  signal: AbortSignal;
}

/**
 * Reads a blob from its first source. While that is slow or silent the next is read too, and each byte is taken from
 * whichever has it first. So a slow source is dropped only for one that has proved faster.
 */
export class SourceRace {
  received = 0;
  /** Those whose bytes were passed on. */
  readonly used = new Set<Source>();
  readonly #options: RaceOptions;
  /** The oldest comes first. */
  #reads: SourceRead[] = [];
  /** Time spent waiting for sources, which leaves out a slow writer's: in all, and in this comparison period. */
  #totalMs = 0;
  #periodMs = 0;
  #wake = (): void => {};

  constructor(options: RaceOptions) {
    this.#options = options;
  }

  /** The sources that may give the rest, failed or not, in order. */
  get sources(): Source[] {
    const { order, blob, mixing } = this.#options;
    return mixing || this.used.size === 0 ? order.for(blob) : [...this.used];
  }

  /** Ends when the blob does, or when every source has failed. Another call goes on from there. */
  async *pieces(): AsyncGenerator<[Source, Buffer]> {
    try {
      while (this.#reads.length > 0 || this.#begin()) {
        await this.#wait();
        this.#options.signal.throwIfAborted();
        for (const read of [...this.#reads]) {
          const piece = this.#reads.includes(read) && this.#take(read);
          if (piece) yield [read.source, piece];
        }
        if (this.#periodMs >= this.#options.order.compareMs) this.#compare();
      }
    } finally {
      for (const read of this.#reads) this.#close(read);
    }
  }

  #begin(): boolean {
    const { blob, failures, order } = this.#options;
    const source = this.received < blob.size && this.sources.find((each) => !failures.has(each));
    if (!source) return false;
    this.#periodMs = 0;
    this.#open(source);
    if (order.isSlow(source)) this.#addSource({ silent: false, steady: false });
    return true;
  }

  async #wait(): Promise<void> {
    for (const read of this.#reads) read.ask(() => this.#wake());
    if (this.#reads.some(({ next }) => next)) return;
    const start = performance.now();
    const { promise: woken, resolve } = Promise.withResolvers<void>();
    this.#wake = resolve;
    const timer = setTimeout(resolve, this.#options.order.compareMs - this.#periodMs);
    await woken;
    clearTimeout(timer);
    const waited = performance.now() - start;
    this.#periodMs += waited;
    this.#totalMs += waited;
  }

  /** The part of its piece that no other source has sent yet. */
  #take(read: SourceRead): Buffer | undefined {
    const { blob, order, mixing } = this.#options;
    const next = read.take();
    if (!Buffer.isBuffer(next)) return next && void this.#ended(read, next.error);
    const fresh = read.position - this.received;
    if (fresh <= 0) return undefined;
    this.received = read.position;
    this.used.add(read.source);
    order.sent(read.source);
    if (!mixing || this.received >= blob.size) this.#drop(this.#reads, read);
    if (this.received >= blob.size) {
      order.finished(read.source, this.#totalMs > Math.max(order.compareMs * BRIEF, blob.size / SLOW_BYTES_PER_MS));
    }
    if (this.received > blob.size) this.#close(read);
    return next.subarray(next.length - fresh);
  }

  #ended(read: SourceRead, error: unknown): void {
    const { blob, failures, order } = this.#options;
    this.#close(read);
    if (!(error instanceof DeliveryError)) throw error;
    if (this.received >= blob.size) return;
    if (read.position - read.start >= RESUME_BYTES) {
      this.#open(read.source);
    } else {
      failures.set(read.source, error);
      order.failed(read.source, error);
    }
  }

  #compare(): void {
    const gainOf = (read: SourceRead): number => read.position - read.mark;
    const scoreOf = (read: SourceRead): number => gainOf(read) * (read === this.#reads[0] ? MARGIN : 1);
    const [best] = this.#reads.toSorted((a, b) => scoreOf(b) - scoreOf(a));
    const gain = best ? gainOf(best) : 0;
    const slow = gain < SLOW_BYTES_PER_MS * this.#periodMs;
    // Beside a slow source, another is judged only on a whole period after its first byte.
    const judged = slow ? this.#reads.filter(({ mark, start }) => mark > start) : this.#reads;
    if (best && gain > 0) this.#drop(judged, best);
    const steady = gain > 0 && judged.length > 0;
    if (slow && this.received < this.#options.blob.size) this.#addSource({ silent: gain === 0, steady });
    for (const read of this.#reads) read.mark = read.position;
    this.#periodMs = 0;
  }

  /**
   * While nothing at all arrives, a source that was slower before is better than none. One that failed is asked again
   * only while bytes arrive steadily, or two that stall in turn would keep the race going for ever.
   */
  #addSource({ silent, steady }: { silent: boolean; steady: boolean }): void {
    const { failures, order } = this.#options;
    const source = this.sources.find((each) => {
      if (this.#reads.some((read) => read.source === each)) return false;
      const failure = failures.get(each);
      return failure ? steady && failure.passing && !order.isPaused(each) : silent || !order.isPaused(each);
    });
    if (source) this.#open(source);
  }

  #drop(reads: readonly SourceRead[], winner: SourceRead): void {
    for (const read of reads.filter((each) => each !== winner)) {
      this.#options.order.outrun(read.source, winner.source);
      this.#close(read);
    }
  }

  #open(source: Source): void {
    const { blob, failures, signal } = this.#options;
    failures.delete(source);
    this.#reads.push(new SourceRead(source, blob, this.received, signal));
  }

  #close(read: SourceRead): void {
    read.close();
    this.#reads = this.#reads.filter((other) => other !== read);
  }
}
