import type { Descriptor } from '../../core/registry/manifest.ts';
import { collectAsBytesPass } from '../../core/util/garbage.ts';
import type { DeliveryError } from '../error.ts';
import type { Source } from '../sources/source.ts';
import { SourceOrder } from '../sources/source-order.ts';
import { BlobDownload, type DownloadTimes, type Write } from './blob-download.ts';
import { OUTAGE_TIMES } from './outage.ts';

export type { DownloadTimes };

const TIMES: DownloadTimes = { ...OUTAGE_TIMES, compareMs: 5000 };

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

/** Downloads the blobs of one model, several at once if it is asked to, and remembers which sources serve it best. */
export class Downloader {
  readonly #options: DownloaderOptions;
  readonly #times: DownloadTimes;
  readonly #order: SourceOrder;
  readonly #passed = collectAsBytesPass();
  /** The blobs that are waiting out an outage. */
  readonly #waiting = new Set<BlobDownload>();
  #interrupted = false;

  constructor(options: DownloaderOptions) {
    this.#options = options;
    this.#times = { ...TIMES, ...options.times };
    this.#order = new SourceOrder(options.sources, this.#times.compareMs);
  }

  /** `write` takes the bytes, and must discard them if they end in an error. It is called anew after a wrong hash. */
  async download(blob: Descriptor, write: Write): Promise<void> {
    const { sources, signal, progress } = this.#options;
    const download: BlobDownload = new BlobDownload(blob, {
      sources,
      signal,
      order: this.#order,
      times: this.#times,
      received: (source, length, total) => {
        this.#passed(length);
        this.#waiting.delete(download);
        if (this.#waiting.size === 0) this.#report(undefined);
        progress?.(blob, source.name, total);
      },
      waiting: (error) => {
        this.#waiting.add(download);
        this.#report(error);
      },
    });
    await download.run(write).finally(() => this.#waiting.delete(download));
  }

  #report(error: DeliveryError | undefined): void {
    if (this.#interrupted === (error !== undefined)) return;
    this.#interrupted = error !== undefined;
    this.#options.interrupted?.(error);
  }
}
