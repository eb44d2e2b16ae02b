import { createHash } from 'node:crypto';
import type { Descriptor } from '../../core/registry/manifest.ts';
import { short } from '../../core/upstream/pin.ts';
import { collectAsBytesPass } from '../../core/util/garbage.ts';
import { DeliveryError } from '../error.ts';
import type { Source } from '../sources/source.ts';
import { SourceOrder } from '../sources/source-order.ts';
import { type RaceOptions, SourceRace } from '../sources/source-race.ts';
import { ENDED } from '../sources/source-read.ts';
import { Outage, type OutageTimes } from './outage.ts';

const COMPARE_MS = 5000;

export interface DownloadTimes extends OutageTimes {
  /** How long a slow or silent source is read alone, and how long two are then compared. */
  compareMs: number;
}

/** Takes the bytes, and must discard them if they end in an error. It is called anew after a wrong hash. */
export type Write = (bytes: AsyncIterable<Buffer>) => Promise<void>;

export interface DownloaderOptions {
  /** In order. */
  sources: readonly Source[];
  signal: AbortSignal;
  /** `bytes` of this blob have come so far. */
  progress?(blob: Descriptor, source: string, bytes: number): void;
  /** Is given the cause when the download begins to wait out an outage, and undefined when bytes flow again. */
  interrupted?(error: DeliveryError | undefined): void;
  times?: Partial<DownloadTimes> | undefined;
}

/** The state of one blob's download, which lasts through all its tries. */
type Transfer = Pick<RaceOptions, 'blob' | 'failures' | 'mixing'> & { outage: Outage };

/** No source could give the blob. Its message names each of them. */
export class DownloadError extends DeliveryError {}

/** The writer is to discard what it has, though another try may yet succeed. */
class Incomplete extends Error {}

/** Streams the blobs of one model to writers, and checks their hashes. What one source began, another may continue. */
export class Downloader {
  readonly #options: DownloaderOptions;
  readonly #order: SourceOrder;
  readonly #passed = collectAsBytesPass();
  /** The blobs that are waiting out an outage. */
  readonly #waiting = new Set<Transfer>();
  #interrupted = false;

  constructor(options: DownloaderOptions) {
    this.#options = options;
    this.#order = new SourceOrder(options.sources, options.times?.compareMs ?? COMPARE_MS);
  }

  /** Several blobs may be downloaded at once. */
  async download(blob: Descriptor, write: Write): Promise<void> {
    const { sources, signal, times } = this.#options;
    const transfer: Transfer = { blob, failures: new Map(), mixing: true, outage: new Outage(times) };
    if (blob.size > 0 && sources.length === 0) throw this.#summary(transfer);
    try {
      do {
        signal.throwIfAborted();
        if (await this.#attempt(transfer, write)) return;
      } while (this.#hasUntried(transfer) || (await this.#waitFor(transfer, sources, signal)));
      throw this.#summary(transfer);
    } finally {
      this.#waiting.delete(transfer);
    }
  }

  async #attempt(transfer: Transfer, write: Write): Promise<boolean> {
    const { signal } = this.#options;
    const attempt = new AbortController();
    const verified = this.#verified(transfer, AbortSignal.any([signal, attempt.signal]));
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
  async *#verified(transfer: Transfer, signal: AbortSignal): AsyncGenerator<Buffer> {
    const { sources, progress } = this.#options;
    const { blob, failures, mixing, outage } = transfer;
    const race = new SourceRace({ blob, failures, mixing, order: this.#order, signal });
    const hash = createHash('sha256');
    let last: Buffer = Buffer.alloc(0);
    // The writer is kept waiting through an outage, since Ollama discards an upload that breaks off.
    do {
      for await (const [source, piece] of race.pieces()) {
        hash.update(piece);
        outage.reached(race.received);
        if (race.received >= blob.size) last = piece;
        else yield piece;
        this.#passed(piece.length);
        this.#waiting.delete(transfer);
        if (this.#waiting.size === 0) this.#report(undefined);
        progress?.(blob, source.name, Math.min(race.received, blob.size));
      }
      if (race.received >= blob.size || this.#hasUntried(transfer)) break;
    } while (await this.#waitFor(transfer, race.sources, signal));
    if (race.received < blob.size) throw new Incomplete();
    if (hash.digest('hex') === blob.digest) return yield last;
    // With bytes from several, the one at fault is found by taking each alone.
    if (race.used.size > 1) transfer.mixing = false;
    else {
      const error = new DeliveryError('BlobMismatch', 'sent other bytes than the digest names');
      for (const source of race.used.size > 0 ? race.used : sources) {
        failures.set(source, error);
        this.#order.failed(source, error);
      }
    }
    throw new Incomplete();
  }

  #hasUntried({ failures }: Transfer): boolean {
    return this.#options.sources.some((source) => !failures.has(source));
  }

  /** Waits until those of these sources that may recover are worth asking again. False if none is. */
  async #waitFor(transfer: Transfer, sources: readonly Source[], signal: AbortSignal): Promise<boolean> {
    const { failures, outage } = transfer;
    const down = [...failures].filter(
      ([source, error]) => sources.includes(source) && this.#order.mayRecover(source, error),
    );
    const askedMs = Math.min(...down.map(([, { details }]) => details.retryAfterMs ?? 0));
    if (down.length === 0 || !this.#order.begun || !outage.allows(askedMs)) return false;
    this.#waiting.add(transfer);
    this.#report(this.#summary(transfer));
    await outage.wait(signal, askedMs);
    for (const [source] of down) failures.delete(source);
    return true;
  }

  #report(error: DeliveryError | undefined): void {
    if (this.#interrupted === (error !== undefined)) return;
    this.#interrupted = error !== undefined;
    this.#options.interrupted?.(error);
  }

  /** That a source lacks the blob says less than any other failure, and a registry's says more than a peer's. */
  #summary({ blob, failures }: Transfer): DeliveryError {
    const name = `blob ${short(blob.digest)}`;
    const failed = this.#options.sources.flatMap((source) => {
      const error = failures.get(source);
      return error ? { reason: error.reason, cause: `${source.name}: ${error.message}` } : [];
    });
    if (failed.length === 0) return new DownloadError('NoSource', `${name}: no peer or repository to ask`);
    const { reason = 'BlobNotFound' } = failed.findLast(({ reason }) => reason !== 'BlobNotFound') ?? {};
    // Status cuts a message short, and a namespace may have many gates that merely lack the blob.
    failed.sort((a, b) => Number(a.reason === 'BlobNotFound') - Number(b.reason === 'BlobNotFound'));
    return new DownloadError(reason, `${name}: ${failed.map(({ cause }) => cause).join('; ')}`);
  }
}
