import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Dispatcher } from 'undici';
import { BytePieces } from '../util/pieces.ts';

/** The server is held back once this much waits to be read. */
const HIGH_WATER_BYTES = 16 * 1024;

type ResponseHeaders = Dispatcher.ResponseData['headers'];

/** A reply whose status has come. Its body flows as fast as it is read. */
export type UpstreamResponse = Readonly<Pick<ResponseReader, 'status' | 'headers' | 'read'>>;

/** Takes one reply from undici, which pushes, and hands it to a reader, which pulls. */
export class ResponseReader {
  status = 0;
  /** By lower-case name. */
  headers: ResponseHeaders = {};
  ended = false;
  /** The server said that this is the connection's last reply. */
  last = false;
  readonly #unread = new BytePieces();
  #rest: Buffer | undefined;
  #remaining = Number.POSITIVE_INFINITY;
  #heardAt = performance.now();
  #paused: Dispatcher.DispatchController | undefined;
  #draining = false;
  #error: Error | undefined;
  #wake: (() => void) | undefined;

  /** How long the server has kept this waiting. Time spent held back by a slow reader is not its own. */
  get silentMs(): number {
    return this.ended || this.#paused || this.#rest ? 0 : performance.now() - this.#heardAt;
  }

  /** The server is kept from writing, as the reader is behind. */
  get isHeldBack(): boolean {
    return this.#paused !== undefined;
  }

  async started(): Promise<this> {
    while (this.status < 200) await this.#change();
    return this;
  }

  /** The bytes since the last read, or undefined at the end. The rest beyond `maxBytes` comes in a later turn. */
  async read(maxBytes = Number.POSITIVE_INFINITY): Promise<Buffer | undefined> {
    if (this.#rest) {
      await nextTurn();
      return this.#slice(this.#rest, maxBytes);
    }
    while (this.#unread.length === 0) {
      if (this.ended) return undefined;
      // In the next turn, so that a server which writes at full speed cannot keep the event loop to itself.
      if (this.#paused) setImmediate(() => this.resume());
      await this.#change();
    }
    return this.#slice(this.#unread.take(), maxBytes);
  }

  start(status: number, headers: ResponseHeaders): void {
    const { connection, 'content-length': length } = headers;
    this.headers = headers;
    this.status = status;
    this.last = connection !== undefined && /\bclose\b/i.test(String(connection));
    if (length !== undefined) this.#remaining = Number(length);
    this.#heard();
  }

  push(chunk: Buffer, controller: Dispatcher.DispatchController): void {
    this.#unread.add(chunk);
    this.#remaining -= chunk.length;
    // Paused on its last byte, a whole reply would be lost if the server then closed the connection.
    if (this.#unread.length >= HIGH_WATER_BYTES && this.#remaining > 0 && !this.#draining) {
      this.#paused = controller;
      controller.pause();
    }
    this.#heard();
  }

  end(): void {
    this.ended = true;
    this.#wake?.();
  }

  /** What has come can still be read. */
  fail(error: Error): void {
    this.#error = error;
    this.#wake?.();
  }

  #slice(bytes: Buffer, maxBytes: number): Buffer {
    this.#rest = bytes.length > maxBytes ? bytes.subarray(maxBytes) : undefined;
    return this.#rest ? bytes.subarray(0, maxBytes) : bytes;
  }

  /**
   * Takes all that the socket has buffered. Each resume makes it read more from the kernel, so a pause partway would
   * let its buffer grow to the size of the reply, and undici copies that buffer at every resume.
   */
  resume(): void {
    const paused = this.#paused;
    this.#paused = undefined;
    this.#heardAt = performance.now();
    this.#draining = true;
    paused?.resume();
    this.#draining = false;
  }

  #heard(): void {
    this.#heardAt = performance.now();
    this.#wake?.();
  }

  #change(): Promise<void> {
    if (this.#error) throw this.#error;
    return new Promise((resolve) => {
      this.#wake = () => {
        this.#wake = undefined;
        resolve();
      };
    });
  }
}
