import { createHash } from 'node:crypto';
import type { Descriptor } from '../../core/registry/manifest.ts';
import { short } from '../../core/upstream/pin.ts';
import { collectAsBytesPass } from '../../core/util/garbage.ts';
import { DeliveryError } from './error.ts';
import type { Source } from './source.ts';

/** A source that breaks off is asked for the rest, if it got this much further. */
const RESUME_BYTES = 64 * 1024;

export interface DownloadTimes {
  /** How long a download that has begun may go without progress. */
  outageMs: number;
}

export interface DownloaderOptions {
  /** In order. */
  sources: readonly Source[];
  signal: AbortSignal;
  /** `bytes` of this blob have come so far. */
  progress?(blob: Descriptor, source: string, bytes: number): void;
  /** Is given the cause when the download begins to wait out an outage, and undefined when bytes flow again. */
  interrupted?(error: DeliveryError | undefined): void;
  times?: Partial<DownloadTimes>;
}

/** Downloads the blobs of one model, several at once if it is asked to. */
export class Downloader {
  readonly #options: DownloaderOptions;

  constructor(options: DownloaderOptions) {
    this.#options = options;
  }

  /** `write` takes the bytes, and must discard them if they end in an error. It is called anew after a wrong hash. */
  download(blob: Descriptor, write: (bytes: AsyncIterable<Buffer>) => Promise<void>): Promise<void> {
    const { sources, signal, progress } = this.#options;
    return download(blob, { sources, signal, write, progress: (source, bytes) => progress?.(blob, source, bytes) });
  }
}

export interface DownloadOptions {
  /** In order. */
  sources: readonly Source[];
  /** Takes the bytes, and must discard them if they end in an error. It is called anew after a wrong hash. */
  write(bytes: AsyncIterable<Buffer>): Promise<void>;
  progress?(source: string, bytes: number): void;
  signal: AbortSignal;
}

/** Streams one blob from the first source that has it. What one source began, the next continues. */
export async function download(blob: Descriptor, options: DownloadOptions): Promise<void> {
  const failures = new Map<Source, DeliveryError>();
  const passed = collectAsBytesPass();
  let mixing = true;
  let used = new Set<Source>();
  let ending: unknown;

  /** Until the source has sent all, or has failed. */
  async function* readFrom(source: Source, start: number, signal: AbortSignal): AsyncGenerator<Buffer> {
    for (let offset = start; offset < blob.size; ) {
      const before = offset;
      try {
        for await (const chunk of source.read(blob, offset, signal)) {
          offset += chunk.length;
          if (chunk.length > 0) yield chunk;
        }
        if (offset < blob.size) throw new DeliveryError('SourceError', `sent ${offset} of ${blob.size} bytes`);
      } catch (error) {
        if (!(error instanceof DeliveryError)) throw error;
        if (offset - before >= RESUME_BYTES) continue;
        failures.set(source, error);
        return;
      }
    }
  }

  /** The last piece is kept back until the hash is known, so that no reader ever has a whole wrong blob. */
  async function* verified(signal: AbortSignal): AsyncGenerator<Buffer> {
    const hash = createHash('sha256');
    let received = 0;
    let last: Buffer = Buffer.alloc(0);
    for (const source of options.sources) {
      if (failures.has(source)) continue;
      for await (const chunk of readFrom(source, received, signal)) {
        used.add(source);
        received += chunk.length;
        hash.update(chunk);
        passed(chunk.length);
        if (received >= blob.size) last = chunk;
        else yield chunk;
        options.progress?.(source.name, Math.min(received, blob.size));
        if (received > blob.size) break;
      }
      if (received >= blob.size || (!mixing && received > 0)) break;
    }
    if (received < blob.size) throw new Incomplete();
    if (hash.digest('hex') === blob.digest) return yield last;
    // With bytes from several, the one at fault is found by taking each alone.
    if (used.size > 1) mixing = false;
    else for (const source of used.size > 0 ? used : options.sources) failures.set(source, mismatch());
    throw new Incomplete();
  }

  /** The writer may report the end of its input in words of its own. */
  async function* noted(signal: AbortSignal): AsyncGenerator<Buffer> {
    try {
      yield* verified(signal);
    } catch (error) {
      ending = error;
      throw error;
    }
  }

  if (blob.size > 0 && options.sources.length === 0) throw summarise(blob, failures);
  do {
    options.signal.throwIfAborted();
    used = new Set();
    ending = undefined;
    const attempt = new AbortController();
    const bytes = noted(AbortSignal.any([options.signal, attempt.signal]));
    try {
      await options.write(bytes);
      if (ending) throw ending;
      return;
    } catch (error) {
      options.signal.throwIfAborted();
      if (!(ending instanceof Incomplete)) throw ending ?? error;
    } finally {
      // A writer may stop reading without a word, and the source would keep its connection.
      attempt.abort();
      bytes.return(undefined).catch(() => {});
    }
  } while (options.sources.some((source) => !failures.has(source)));
  throw summarise(blob, failures);
}

class Incomplete extends Error {}

function mismatch(): DeliveryError {
  return new DeliveryError('BlobMismatch', 'sent other bytes than the digest names');
}

/** That a source lacks the blob says less than any other failure, and a registry's says more than a peer's. */
function summarise({ digest }: Descriptor, failures: ReadonlyMap<Source, DeliveryError>): DeliveryError {
  const errors = [...failures.values()];
  if (errors.length === 0) return new DeliveryError('NoSource', `blob ${short(digest)}: no peer or repository to ask`);
  const { reason = 'BlobNotFound' } = errors.findLast((error) => error.reason !== 'BlobNotFound') ?? {};
  const causes = [...failures].map(([{ name }, { message }]) => `${name}: ${message}`);
  return new DeliveryError(reason, `blob ${short(digest)}: ${causes.join('; ')}`);
}
