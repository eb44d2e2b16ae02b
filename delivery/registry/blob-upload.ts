import type { Descriptor } from '../../core/registry/manifest.ts';
import type { Repository } from '../../core/registry/repository.ts';
import type { Outage } from '../download/outage.ts';
import { DeliveryError, detailsOf } from '../error.ts';
import type { ChunkSize } from './chunk-size.ts';
import type { RegistryClient } from './client.ts';
import type { SavedUploads } from './saved-uploads.ts';
import type { UploadSession } from './upload-session.ts';
import type { UploadWindow } from './upload-window.ts';

/** Enough for chunks to shrink from their first size to the smallest. */
const MAX_LOSSES = 10;

/** The registry lacks bytes that are no longer in memory, so the blob has to be read again. */
export class StartAgain extends Error {}

export interface UploadTarget {
  registry: RegistryClient;
  repository: Repository;
  saved?: SavedUploads | undefined;
  signal: AbortSignal;
}

export interface BlobUploadOptions extends UploadTarget {
  sizes: ChunkSize;
  outage: Outage;
  /** Waits before another try, or throws the error if it is lasting or has lasted too long. */
  waitAfter(error: unknown): Promise<void>;
  /** Repeats a request through an outage. */
  patiently<T>(request: () => Promise<T>): Promise<T>;
}

/** Sends one blob in chunks, and after a failed request goes on from what the registry has. */
export class BlobUpload {
  readonly #blob: Descriptor;
  readonly #options: BlobUploadOptions;
  #session: UploadSession | undefined;
  /** A request of this session has failed, so the registry may hold other bytes than it confirmed. */
  #inDoubt = false;
  #shrunk = false;
  #losses = 0;

  constructor(blob: Descriptor, options: BlobUploadOptions) {
    this.#blob = blob;
    this.#options = options;
  }

  /** Takes up the session that an earlier run left, if the registry still has it. */
  async resume(): Promise<void> {
    const { registry, repository, saved, signal, patiently } = this.#options;
    const place = await saved?.read(repository, this.#blob);
    const session = place && registry.resumeUpload(repository, place, signal);
    if (!session || !(await patiently(() => this.#isKept(session)))) return;
    this.#session = session;
    this.#inDoubt = true;
  }

  async run(window: UploadWindow): Promise<void> {
    const { repository, sizes, saved, outage } = this.#options;
    const { size } = this.#blob;
    for (let done = false; !done; ) {
      const session = this.#session ?? (await this.#open());
      if (session.offset < window.start) throw new StartAgain();
      outage.reached(session.offset);
      const chunk = await this.#nextChunk(session, window);
      // A blob of one chunk takes one request. After several, not every registry takes bytes in the closing one.
      const closing = chunk.length === size || chunk.length === 0;
      const start = performance.now();
      try {
        await (closing ? session.finish(this.#blob, chunk) : session.append(chunk));
        sizes.accepted(chunk.length, performance.now() - start);
        done = closing;
      } catch (error) {
        done = await this.#recover(session, error, chunk.length, closing);
      }
      if (!done && session.offset > 0) await saved?.write(repository, this.#blob, session.place);
    }
    await saved?.remove(repository, this.#blob);
  }

  async #open(): Promise<UploadSession> {
    const { registry, repository, sizes, signal, patiently } = this.#options;
    this.#session = await patiently(() => registry.openUpload(repository, signal));
    this.#inDoubt = this.#shrunk = false;
    sizes.atLeast(this.#session.minChunkBytes);
    return this.#session;
  }

  async #nextChunk(session: UploadSession, window: UploadWindow): Promise<Buffer> {
    const left = this.#blob.size - session.offset;
    try {
      const chunk = await window.read(session.offset, Math.min(left, this.#options.sizes.bytes));
      if (chunk.length === left) await window.end();
      return chunk;
    } catch (error) {
      // The bytes that the source sent before may be wrong too.
      await this.#abandon();
      throw error;
    }
  }

  /** Prepares the next request after one has failed. True if the blob is there after all. */
  async #recover(session: UploadSession, error: unknown, bytes: number, closing: boolean): Promise<boolean> {
    const { registry, repository, sizes, signal, waitAfter, patiently } = this.#options;
    const { status = 0 } = detailsOf(error);
    const wasInDoubt = this.#inDoubt;
    this.#inDoubt = true;
    // GitHub's registry answers 416 to a chunk that is too large.
    if (status === 413 || (status === 416 && !wasInDoubt)) {
      if (!sizes.shrink(bytes)) throw error;
      sizes.keep();
    } else if (status === 404 || (wasInDoubt && [400, 416].includes(status))) {
      await this.#lost(error);
    } else if (!closing && [400, 405, 501].includes(status)) {
      sizes.refused = true;
      await this.#abandon();
      throw new StartAgain();
    } else {
      await waitAfter(error);
      let tries = 0;
      const state = await patiently(async () => {
        tries++;
        if (closing && (await registry.hasBlob(repository, this.#blob, signal))) return 'stored';
        return (await this.#isKept(session)) ? 'kept' : 'lost';
      });
      if (state === 'stored') return true;
      // A registry that answers at once has had no outage, so the request may have met a limit on its size or time.
      if (tries === 1 && ![429, 503].includes(status) && sizes.shrink(bytes)) this.#shrunk = true;
      if (state === 'lost') await this.#lost(error);
    }
    return false;
  }

  /** A registry that cannot say how much it has is taken to have what it confirmed. */
  async #isKept(session: UploadSession): Promise<boolean> {
    try {
      await session.refresh();
      return session.offset <= this.#blob.size;
    } catch (error) {
      if (!(error instanceof DeliveryError) || error.passing) throw error;
      return error.details.status !== 404;
    }
  }

  async #lost(error: unknown): Promise<void> {
    // To try larger chunks again would risk the whole upload each time.
    if (this.#shrunk) this.#options.sizes.keep();
    await this.#abandon();
    if (++this.#losses > MAX_LOSSES) throw error;
  }

  async #abandon(): Promise<void> {
    await this.#session?.cancel();
    this.#session = undefined;
    await this.#options.saved?.remove(this.#options.repository, this.#blob);
  }
}
