import { createHash } from 'node:crypto';
import type { Descriptor } from '../../core/registry/manifest.ts';
import { short } from '../../core/upstream/pin.ts';
import { DeliveryError } from '../error.ts';
import type { Source } from '../sources/source.ts';
import type { SourceOrder } from '../sources/source-order.ts';
import { SourceRace } from '../sources/source-race.ts';
import { ENDED } from '../sources/source-read.ts';
import { Outage, type OutageTimes } from './outage.ts';

export interface DownloadTimes extends OutageTimes {
  /** How long a slow or silent source is read alone, and how long two are then compared. */
  compareMs: number;
}

/** Takes the bytes, and must discard them if they end in an error. It is called anew after a wrong hash. */
export type Write = (bytes: AsyncIterable<Buffer>) => Promise<void>;

export interface BlobDownloadOptions {
  sources: readonly Source[];
  order: SourceOrder;
  times: DownloadTimes;
  signal: AbortSignal;
  /** A piece of `length` bytes has come, which makes `total` of the blob. */
  received(source: Source, length: number, total: number): void;
  waiting(error: DeliveryError): void;
}

/** No source could give the blob. Its message names each of them. */
export class DownloadError extends DeliveryError {}

/** The writer is to discard what it has, though another try may yet succeed. */
class Incomplete extends Error {}

/** Streams one blob to a writer, and checks its hash. What one source began, another may continue. */
export class BlobDownload {
  readonly #blob: Descriptor;
  readonly #options: BlobDownloadOptions;
  readonly #failures = new Map<Source, DeliveryError>();
  readonly #outage: Outage;
  #mixing = true;
  /** The most that any try has received. Only bytes beyond it are progress. */
  #furthest = 0;

  constructor(blob: Descriptor, options: BlobDownloadOptions) {
    this.#blob = blob;
    this.#options = options;
    this.#outage = new Outage(options.times);
  }

  async run(write: Write): Promise<void> {
    const { sources, signal } = this.#options;
    if (this.#blob.size > 0 && sources.length === 0) throw this.#summary();
    do {
      signal.throwIfAborted();
      if (await this.#attempt(write)) return;
    } while (this.#hasUntried() || (await this.#waitFor(sources, signal)));
    throw this.#summary();
  }

  async #attempt(write: Write): Promise<boolean> {
    const { signal } = this.#options;
    const attempt = new AbortController();
    const verified = this.#verified(AbortSignal.any([signal, attempt.signal]));
    // The writer may report the end of its input in words of its own.
    let ending: unknown;
    async function* noted(): AsyncGenerator<Buffer> {
      try {
        yield* verified;
      } catch (error) {
        ending = error;
        throw error;
      }
    }
    const bytes = noted();
    try {
      await write(bytes);
      if (ending) throw ending;
      return true;
    } catch (error) {
      signal.throwIfAborted();
      if (ending instanceof Incomplete) return false;
      throw ending ?? error;
    } finally {
      // A writer may stop reading without a word, and the source would keep its connection.
      attempt.abort(ENDED);
      bytes.return(undefined).catch(() => {});
    }
  }

  /** The last piece is kept back until the hash is known, so that no reader ever has a whole wrong blob. */
  async *#verified(signal: AbortSignal): AsyncGenerator<Buffer> {
    const { order, times, sources, received } = this.#options;
    const [blob, failures] = [this.#blob, this.#failures];
    const race = new SourceRace({ blob, order, failures, mixing: this.#mixing, compareMs: times.compareMs, signal });
    const hash = createHash('sha256');
    let last: Buffer = Buffer.alloc(0);
    // The writer is kept waiting through an outage, since Ollama discards an upload that breaks off.
    do {
      for await (const [source, piece] of race.pieces()) {
        hash.update(piece);
        if (race.received > this.#furthest) this.#outage.end();
        this.#furthest = Math.max(this.#furthest, race.received);
        if (race.received >= blob.size) last = piece;
        else yield piece;
        received(source, piece.length, Math.min(race.received, blob.size));
      }
    } while (race.received < blob.size && !this.#hasUntried() && (await this.#waitFor(race.sources, signal)));
    if (race.received < blob.size) throw new Incomplete();
    if (hash.digest('hex') === blob.digest) return yield last;
    // With bytes from several, the one at fault is found by taking each alone.
    if (race.used.size > 1) this.#mixing = false;
    else {
      const error = new DeliveryError('BlobMismatch', 'sent other bytes than the digest names');
      for (const source of race.used.size > 0 ? race.used : sources) {
        failures.set(source, error);
        order.failed(source, error);
      }
    }
    throw new Incomplete();
  }

  #hasUntried(): boolean {
    return this.#options.sources.some((source) => !this.#failures.has(source));
  }

  /** Waits until those of these sources that may recover are worth asking again. False if none is. */
  async #waitFor(sources: readonly Source[], signal: AbortSignal): Promise<boolean> {
    const { order, waiting } = this.#options;
    const down = [...this.#failures].filter(
      ([source, error]) => sources.includes(source) && order.mayRecover(source, error),
    );
    const askedMs = Math.min(...down.map(([, { retryAfterMs = 0 }]) => retryAfterMs));
    if (down.length === 0 || !order.begun || !this.#outage.allows(askedMs)) return false;
    waiting(this.#summary());
    await this.#outage.wait(signal, askedMs);
    for (const [source] of down) this.#failures.delete(source);
    return true;
  }

  /** That a source lacks the blob says less than any other failure, and a registry's says more than a peer's. */
  #summary(): DeliveryError {
    const name = `blob ${short(this.#blob.digest)}`;
    const failed = this.#options.sources.flatMap((source) => {
      const error = this.#failures.get(source);
      return error ? { reason: error.reason, cause: `${source.name}: ${error.message}` } : [];
    });
    if (failed.length === 0) return new DownloadError('NoSource', `${name}: no peer or repository to ask`);
    const { reason = 'BlobNotFound' } = failed.findLast(({ reason }) => reason !== 'BlobNotFound') ?? {};
    // Status cuts a message short, and a namespace may have many gates that merely lack the blob.
    failed.sort((a, b) => Number(a.reason === 'BlobNotFound') - Number(b.reason === 'BlobNotFound'));
    return new DownloadError(reason, `${name}: ${failed.map(({ cause }) => cause).join('; ')}`);
  }
}
