import type { Descriptor } from '../../core/registry/manifest.ts';
import { DeliveryError } from '../error.ts';
import type { Source } from './source.ts';

/** Shared by all reads, since a new error for each of a thousand blobs costs as much as its bytes do. */
export const ENDED = new DeliveryError('SourceError', 'the read has ended');

/** One request for the rest of a blob. It holds at most one piece, so that several can be awaited together. */
export class SourceRead {
  readonly source: Source;
  readonly start: number;
  /** Where in the blob the pieces that were taken end. */
  position: number;
  /** The position when the current comparison period began. */
  mark: number;
  /** A piece, or why there are no more. A source that has sent all ends in an error too. */
  next: Buffer | { error: unknown } | undefined;
  readonly #closed = new AbortController();
  readonly #pieces: AsyncGenerator<Buffer, never>;
  #asked = false;

  constructor(source: Source, blob: Descriptor, start: number, signal: AbortSignal) {
    this.source = source;
    this.start = this.position = this.mark = start;
    this.#pieces = this.#read(blob, AbortSignal.any([signal, this.#closed.signal]));
  }

  /** Calls `ready` once `next` is set. Promise.race would keep every piece for as long as another source is silent. */
  ask(ready: () => void): void {
    if (this.#asked) return;
    this.#asked = true;
    const settle = (next: SourceRead['next']): void => {
      this.next = next;
      ready();
    };
    this.#pieces.next().then(
      ({ value }) => settle(value),
      (error: unknown) => settle({ error }),
    );
  }

  take(): SourceRead['next'] {
    const { next } = this;
    if (!Buffer.isBuffer(next)) return next;
    this.next = undefined;
    this.#asked = false;
    this.position += next.length;
    return next;
  }

  close(): void {
    this.#closed.abort(ENDED);
    this.#pieces.throw(ENDED).catch(() => {});
  }

  async *#read(blob: Descriptor, signal: AbortSignal): AsyncGenerator<Buffer, never> {
    for await (const piece of this.source.read(blob, this.start, signal)) if (piece.length > 0) yield piece;
    if (this.position >= blob.size) throw ENDED;
    throw new DeliveryError('SourceError', `sent ${this.position} of ${blob.size} bytes`);
  }
}
