// Ollama keeps a slot for good if its client goes while a token waits to be written (ollama/ollama#17131).
import type { Socket } from 'node:net';
import { startTimeout } from '../util/wait.ts';
import type { ResponseReader } from './response.ts';

/** After a pause this long, Ollama has nothing left to write and waits for its runner. */
const PAUSE_MS = 5;
/** How long a stream that never pauses is read on. */
const DRAIN_MS = 250;
const ENDING_MS = 1000;
/** Ollama writes these only once the slot is free. On its OpenAI routes, an error becomes a chunk with no model. */
const LAST_FRAME = /"error":|"done":true|"model":""/;

export interface StreamWatcher {
  /** Whether the socket may stay open a moment longer, to be read to its end. */
  mayLinger(): boolean;
  /** `released` resolves with false if Ollama may have kept the slot. */
  abandoned(released: Promise<boolean>, hadBegun: boolean): void;
}

/**
 * Ends a stream that nobody wants any more. It closes only its own side, and reads Ollama's reply to that. A stream that
 * a slow client has held back is first read up to a pause, since Ollama would be sure to lose that slot.
 */
export class AbandonedStream {
  /** Resolves when the socket can be destroyed, with false if Ollama may have kept the slot. */
  readonly released: Promise<boolean>;
  readonly #socket: Socket;
  readonly #resolve: (released: boolean) => void;
  readonly #timers: [pause: NodeJS.Timeout, ...others: NodeJS.Timeout[]];
  #status: number;
  #sawLastFrame = false;

  constructor(socket: Socket, { status, isHeldBack }: Pick<ResponseReader, 'status' | 'isHeldBack'>) {
    const { promise, resolve } = Promise.withResolvers<boolean>();
    [this.released, this.#resolve, this.#socket, this.#status] = [promise, resolve, socket, status];
    this.#timers = [
      startTimeout(() => this.#hangUpIfPaused(), PAUSE_MS),
      startTimeout(() => socket.end(), DRAIN_MS),
      startTimeout(() => this.#finish(), DRAIN_MS + ENDING_MS),
    ];
    if (socket.destroyed) this.#finish();
    else if (!isHeldBack) socket.end();
    socket.once('close', () => this.#finish());
  }

  start(status: number): void {
    this.#status = status;
  }

  push(chunk: Buffer): void {
    this.#sawLastFrame ||= LAST_FRAME.test(chunk.toString('latin1'));
    this.#timers[0].refresh();
  }

  end(): void {
    this.#sawLastFrame ||= !this.#socket.writableEnded;
    this.#finish();
  }

  /** Timers run before reads, so one more turn shows whether the pause was this process's own. */
  #hangUpIfPaused(): void {
    const { bytesRead } = this.#socket;
    setImmediate(() => this.#socket.bytesRead === bytesRead && this.#socket.end());
  }

  #finish(): void {
    for (const timer of this.#timers) clearTimeout(timer);
    this.#resolve(this.#status !== 200 || this.#sawLastFrame);
  }
}
