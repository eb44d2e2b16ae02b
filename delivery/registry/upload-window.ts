/** The bytes of a stream that the registry has not confirmed yet. One buffer is reused, so memory stays flat. */
export class UploadWindow {
  /** Where in the stream the kept bytes begin. Earlier ones cannot be had again. */
  start = 0;
  readonly #pieces: AsyncIterator<Buffer>;
  readonly #buffer: Buffer;
  #length = 0;
  #rest: Buffer = Buffer.alloc(0);

  constructor(bytes: AsyncIterable<Buffer>, buffer: Buffer) {
    this.#pieces = bytes[Symbol.asyncIterator]();
    this.#buffer = buffer;
  }

  /** Forgets what comes before `offset`. The result is valid until the next call. */
  async read(offset: number, length: number): Promise<Buffer> {
    while (this.start < offset) {
      if (this.#length === 0) await this.#fill(Math.min(offset - this.start, this.#buffer.length));
      const dropped = Math.min(offset - this.start, this.#length);
      this.#buffer.copyWithin(0, dropped, this.#length);
      this.#length -= dropped;
      this.start += dropped;
    }
    await this.#fill(length);
    return this.#buffer.subarray(0, length);
  }

  /** Reads to the stream's end, where a source whose bytes were wrong fails. */
  async end(): Promise<void> {
    while (!(await this.#pieces.next()).done);
  }

  async #fill(length: number): Promise<void> {
    while (this.#length < length) {
      if (this.#rest.length === 0) {
        const next = await this.#pieces.next();
        if (next.done) throw new Error('the blob is shorter than its manifest says');
        this.#rest = next.value;
      }
      const copied = this.#rest.copy(this.#buffer, this.#length, 0, length - this.#length);
      this.#length += copied;
      this.#rest = this.#rest.subarray(copied);
    }
  }
}
