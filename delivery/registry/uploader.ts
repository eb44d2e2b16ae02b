import type { Descriptor } from '../../core/registry/manifest.ts';
import type { Write } from '../download/download.ts';
import { Outage, type OutageTimes } from '../download/outage.ts';
import { DeliveryError } from '../error.ts';
import { BlobUpload, StartAgain, type UploadTarget } from './blob-upload.ts';
import { ChunkSize, MAX_CHUNK_BYTES } from './chunk-size.ts';
import { UploadWindow } from './upload-window.ts';

export interface UploaderOptions extends UploadTarget {
  /** Is given the cause before each wait for the registry. */
  interrupted?(error: DeliveryError): void;
  times?: Partial<OutageTimes> | undefined;
}

/** Uploads blobs to one repository, one at a time, and remembers what size of request it takes. */
export class Uploader {
  readonly #options: UploaderOptions;
  readonly #sizes = new ChunkSize();
  /** The pages of this buffer take memory only once they are written to. */
  readonly #buffer = Buffer.allocUnsafeSlow(MAX_CHUNK_BYTES);
  /** Until the registry has answered once, a failure is more likely a wrong address than an outage. */
  #answered = false;

  constructor(options: UploaderOptions) {
    this.#options = options;
  }

  /** `read` passes the blob, from its start, to `write`. It is called again if the registry loses the upload. */
  async upload(blob: Descriptor, read: (write: Write) => Promise<void>): Promise<void> {
    const { registry, repository, signal } = this.#options;
    const outage = new Outage(this.#options.times);
    const waitAfter = (error: unknown): Promise<void> => this.#waitAfter(error, outage);
    const patiently = <T>(request: () => Promise<T>): Promise<T> => this.patiently(request, outage);
    const upload = new BlobUpload(blob, { ...this.#options, sizes: this.#sizes, outage, waitAfter, patiently });
    const write: Write = async (bytes) => {
      if (!this.#sizes.refused) return upload.run(new UploadWindow(bytes, this.#buffer));
      await registry.pushBlob(repository, blob, bytes, signal).catch(async (error: unknown) => {
        await waitAfter(error);
        throw new StartAgain();
      });
    };
    await upload.resume();
    for (;;) {
      try {
        return await read(write);
      } catch (error) {
        if (!(error instanceof StartAgain)) throw error;
      }
    }
  }

  /** Repeats a request to the registry through an outage. */
  async patiently<T>(request: () => Promise<T>, outage = new Outage(this.#options.times)): Promise<T> {
    for (;;) {
      try {
        const result = await request();
        this.#answered = true;
        return result;
      } catch (error) {
        await this.#waitAfter(error, outage);
      }
    }
  }

  async #waitAfter(error: unknown, outage: Outage): Promise<void> {
    if (!this.#answered || !(error instanceof DeliveryError) || !error.passing) throw error;
    const { retryAfterMs } = error.details;
    if (!outage.allows(retryAfterMs)) throw error;
    this.#options.interrupted?.(error);
    await outage.wait(this.#options.signal, retryAfterMs);
  }
}
