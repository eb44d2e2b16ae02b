import { CONFIG_TYPE, type Descriptor } from '../../core/registry/manifest.ts';
import { MAX_CONFIG_BYTES, requiredBy } from '../../core/registry/requires.ts';
import { short } from '../../core/upstream/pin.ts';
import { eachAtOnce } from '../../core/util/turns.ts';
import { settledWithin } from '../../core/util/wait.ts';
import { DeliveryError } from '../error.ts';
import { hasBlob, type OllamaParts } from '../ollama/presence.ts';
import type { Repairer } from '../ollama/repair.ts';
import { checkRequired } from '../ollama/trial.ts';
import type { BlobStates } from '../plan.ts';
import { Downloader, type DownloaderOptions } from './download.ts';
import { Room } from './room.ts';

/** A smaller blob's time goes to its request and not its bytes, and a model may have thousands. */
export const SMALL_BLOB_BYTES = 16 * 1024 * 1024;
const SMALL_AT_ONCE = 8;
/** A blob up to this size is uploaded in one write, which costs half of what a stream does. */
const WHOLE_BYTES = 64 * 1024;
const ABORT_POLL_MS = 500;

export interface Fetch extends DownloaderOptions {
  fetched(blob: Descriptor): Promise<void>;
}

/** Brings blobs into one Ollama. */
export class BlobFetcher {
  readonly #parts: OllamaParts;
  readonly #repairer: Repairer | undefined;
  readonly #room: Room;
  readonly #downloads = new Map<string, Promise<unknown>>();
  /** The Ollama versions that configs ask for, by digest, so that a pin which waits for an upgrade asks no source. */
  readonly #required = new Map<string, string | undefined>();

  constructor(parts: OllamaParts, repairer: Repairer | undefined) {
    this.#parts = parts;
    this.#repairer = repairer;
    this.#room = new Room(parts);
  }

  /** The config goes first and then the small blobs, so that a refusal comes before the long wait. */
  async fetch({ missing, corrupt }: BlobStates, fetch: Fetch): Promise<void> {
    const { signal } = fetch;
    const reservation = await this.#room.reserve([...missing, ...corrupt]);
    const downloader = new Downloader({
      ...fetch,
      progress(blob, source, bytes) {
        reservation.needed.set(blob.digest, blob.size - bytes);
        fetch.progress?.(blob, source, bytes);
      },
    });
    const one = async (blob: Descriptor): Promise<void> => {
      await this.#alone(blob, signal, () => this.#fetchOne(blob, downloader, signal));
      reservation.needed.delete(blob.digest);
      await fetch.fetched(blob);
    };
    const kindOf = (blob: Descriptor) => (isConfig(blob) ? 'config' : blob.size < SMALL_BLOB_BYTES ? 'small' : 'large');
    const bySize = missing.toSorted((a, b) => a.size - b.size);
    const { config = [], small = [], large = [] } = Object.groupBy(bySize, kindOf);
    try {
      await eachAtOnce(config, 1, one);
      await eachAtOnce(small, SMALL_AT_ONCE, one);
      // A repair puts models back, and Ollama takes none that lacks a blob.
      await eachAtOnce([...large, ...corrupt], 1, one);
    } catch (error) {
      throw await this.#room.explain(error, reservation);
    } finally {
      reservation.release();
    }
  }

  /** Two pins on the same weights download them once. */
  async #alone({ digest }: Descriptor, signal: AbortSignal, work: () => Promise<void>): Promise<void> {
    for (let other = this.#downloads.get(digest); other; other = this.#downloads.get(digest)) {
      await settledWithin(other, ABORT_POLL_MS);
      signal.throwIfAborted();
    }
    signal.throwIfAborted();
    const running = work().finally(() => this.#downloads.delete(digest));
    this.#downloads.set(digest, running);
    await running;
  }

  async #fetchOne(blob: Descriptor, downloader: Downloader, signal: AbortSignal): Promise<void> {
    const { ollama, store } = this.#parts;
    if (await hasBlob(this.#parts, blob.digest)) {
      if ((await store?.stateOf(blob.digest)) !== 'corrupt') return;
      return this.#repairer?.replace(blob, (write) => downloader.download(blob, write));
    }
    const upload = async (bytes: Buffer | AsyncIterable<Buffer>): Promise<void> => {
      if (await ollama.upload(blob.digest, bytes, signal)) return;
      throw new DeliveryError('OllamaError', `Ollama refused blob ${short(blob.digest)}`);
    };
    if (!isConfig(blob)) {
      return downloader.download(blob, async (bytes) => upload(blob.size <= WHOLE_BYTES ? await whole(bytes) : bytes));
    }

    const runtime = await ollama.version();
    checkRequired(this.#required.get(blob.digest), runtime);
    await downloader.download(blob, async (bytes) => {
      const config = await whole(bytes);
      const required = requiredBy(config);
      if (required) this.#required.set(blob.digest, required);
      checkRequired(required, runtime);
      await upload(config);
    });
  }
}

async function whole(bytes: AsyncIterable<Buffer>): Promise<Buffer> {
  return Buffer.concat(await Array.fromAsync(bytes));
}

export function isConfig({ mediaType, size }: Descriptor): boolean {
  return CONFIG_TYPE.test(mediaType) && size <= MAX_CONFIG_BYTES;
}
