import { sum } from '../../core/util/sum.ts';
import { DeliveryError } from '../error.ts';
import { installedOf } from '../ollama/installed.ts';
import type { ManagedOllama } from '../ollama/server.ts';
import type { DeliveredPin } from '../pins.ts';
import type { BlobStates } from '../plan.ts';
import type { Source } from '../sources/source.ts';
import { keepBlobs } from '../steps.ts';
import { blobsOf, type Wanted } from '../wanted.ts';
import { SMALL_BLOB_BYTES } from './blob-fetcher.ts';
import type { DownloadTimes } from './download.ts';

/** Naming what has arrived costs more with each layer, so it gets no more than a tenth of the time. */
const NAMING_SHARE = 0.1;

export interface DownloadSurroundings {
  server: ManagedOllama;
  sources(pins: readonly DeliveredPin[]): Promise<Source[]>;
  /** Is told of each piece. */
  received?(source: string, bytes: number): void;
  downloadTimes?: Partial<DownloadTimes> | undefined;
}

type ModelDownloadOptions = DownloadSurroundings & { wanted: Wanted; blobs: BlobStates; signal: AbortSignal };

/** One try at the blobs that a version lacks or has corrupt, and how far it has got. */
export class ModelDownload {
  readonly bytesTotal: number;
  bytesDone: number;
  /** Bytes have arrived in this try. */
  flowing = false;
  /** Set while the download waits for its sources to come back. */
  outage: { error: DeliveryError; since: number } | undefined;
  readonly #options: ModelDownloadOptions;
  readonly #arrived = new Map<string, number>();
  /** The size of the blobs that no model uses yet, which Ollama would remove at its next start. */
  #unnamedBytes = 0;
  #nameAt = 0;

  constructor(options: ModelDownloadOptions) {
    const { missing, corrupt } = options.blobs;
    this.#options = options;
    this.bytesTotal = sum(blobsOf(options.wanted).map(({ size }) => size));
    this.bytesDone = this.bytesTotal - sum([...missing, ...corrupt].map(({ size }) => size));
  }

  async run(): Promise<void> {
    const { server } = this.#options;
    const bytes = this.bytesTotal - this.bytesDone;
    try {
      await server.turns.download.run(() => this.#fetch(bytes >= SMALL_BLOB_BYTES), bytes);
      if (this.#unnamedBytes >= SMALL_BLOB_BYTES) await this.#name();
    } catch (error) {
      // A failure to name the blobs must not hide why the download failed.
      if (this.#unnamedBytes > 0) await this.#name().catch(() => {});
      throw this.#aboutCorruption(error);
    }
  }

  async #fetch(long: boolean): Promise<void> {
    const { server, wanted, blobs, sources, signal, downloadTimes, received } = this.#options;
    signal.throwIfAborted();
    // Naming drops the blobs of a version that is no longer wanted, which makes room.
    if (long && installedOf(wanted.model, await server.names.tags()).scratch.length > 0) await this.#name();
    let first = long;
    await server.fetcher.fetch(blobs, {
      sources: await sources(wanted.pins),
      signal,
      times: downloadTimes,
      progress: ({ digest }, source, bytes) => {
        // Negative where a blob starts again.
        const gain = bytes - (this.#arrived.get(digest) ?? 0);
        this.#arrived.set(digest, bytes);
        this.bytesDone += gain;
        this.flowing = true;
        received?.(source, Math.max(0, gain));
      },
      interrupted: (error) => {
        this.outage = error && { error, since: performance.now() };
      },
      fetched: async ({ size }) => {
        this.#unnamedBytes += size;
        // Naming the first blob shows, before the long wait, whether Ollama can be given a manifest at all.
        const due = first || (this.#unnamedBytes >= SMALL_BLOB_BYTES && performance.now() >= this.#nameAt);
        first = false;
        if (due) await this.#name();
      },
    });
  }

  async #name(): Promise<void> {
    const began = performance.now();
    [this.#unnamedBytes, this.#nameAt] = [0, Number.POSITIVE_INFINITY];
    await keepBlobs(this.#options.server, this.#options.wanted);
    this.#nameAt = began + (performance.now() - began) / NAMING_SHARE;
  }

  #aboutCorruption(error: unknown): unknown {
    const { missing, corrupt } = this.#options.blobs;
    if (!(error instanceof DeliveryError) || error.reason === 'BlobInUse') return error;
    if (missing.length > 0 || corrupt.length === 0) return error;
    return new DeliveryError(error.reason, `a blob is corrupt, and stays until it can be replaced: ${error.message}`);
  }
}
