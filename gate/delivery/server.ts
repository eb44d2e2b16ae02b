import { statfs } from 'node:fs/promises';
import type { Descriptor } from '../../core/registry/manifest.ts';
import { short } from '../../core/upstream/pin.ts';
import { formatBytes } from '../../core/util/bytes.ts';
import { settledWithin } from '../../core/util/wait.ts';
import { type Blobs, needsHashing, problemOf } from '../store/blobs.ts';
import { Downloader } from './download.ts';
import { DeliveryError } from './error.ts';
import { OllamaAdmin } from './ollama-admin.ts';
import type { BlobStates } from './plan.ts';
import type { Source } from './source.ts';

/** For manifests, and the last block of each file. */
const SPARE_BYTES = 1024 * 1024;
const ABORT_POLL_MS = 500;

export interface Store {
  path: string;
  blobs: Blobs;
}

export interface Fetch {
  sources: readonly Source[];
  signal: AbortSignal;
  /** `bytes` of this blob have come so far. */
  progress(blob: Descriptor, source: string, bytes: number): void;
  fetched(blob: Descriptor): Promise<void>;
}

/** One Ollama's blobs, which all its models share. With no store, corruption and a full disk are not seen in advance. */
export class Server {
  readonly ollama: OllamaAdmin;
  readonly store: Store | undefined;
  /** For each fetch under way, the bytes that each of its blobs still needs. */
  readonly #reserved = new Set<Map<string, number>>();
  readonly #downloads = new Map<string, Promise<unknown>>();

  constructor(url: string, store: Store | undefined) {
    this.ollama = new OllamaAdmin(url);
    this.store = store;
  }

  async inspect(blobs: readonly Descriptor[]): Promise<BlobStates> {
    const states: BlobStates = { missing: [], corrupt: [] };
    this.store?.blobs.checkFolder();
    for (const blob of blobs) {
      const state = await this.#stateOf(blob);
      if (state !== 'sound') states[state].push(blob);
    }
    return states;
  }

  /** Those that Ollama has, whole or not. */
  async present(blobs: readonly Descriptor[]): Promise<Descriptor[]> {
    const present: Descriptor[] = [];
    for (const blob of blobs) if (await this.ollama.hasBlob(blob.digest)) present.push(blob);
    return present;
  }

  /** The small ones first, so that a source's refusal comes before the long wait. */
  async fetch(blobs: readonly Descriptor[], fetch: Fetch): Promise<void> {
    const needed = new Map(blobs.map(({ digest, size }) => [digest, size]));
    const room = this.store && (await statfs(this.store.path).catch(() => undefined));
    if (room) this.#checkRoom(needed, room.bavail * room.bsize);
    this.#reserved.add(needed);
    const downloader = new Downloader({
      sources: fetch.sources,
      signal: fetch.signal,
      progress(blob, source, bytes) {
        needed.set(blob.digest, blob.size - bytes);
        fetch.progress(blob, source, bytes);
      },
    });
    try {
      for (const blob of blobs.toSorted((a, b) => a.size - b.size)) {
        await this.#fetchOne(blob, downloader, fetch.signal);
        needed.delete(blob.digest);
        await fetch.fetched(blob);
      }
    } finally {
      this.#reserved.delete(needed);
    }
  }

  async #stateOf({ digest }: Descriptor): Promise<'sound' | keyof BlobStates> {
    const blob = this.store?.blobs.current(digest);
    // Ollama has the last word, or a wrong --store would have every blob fetched for ever.
    if (!blob?.stamp.value) return (await this.ollama.hasBlob(digest)) ? 'sound' : 'missing';
    if (needsHashing(blob)) await this.store?.blobs.hash(blob);
    if (blob.hash) return blob.hash === digest ? 'sound' : 'corrupt';
    throw new DeliveryError('StoreUnreadable', problemOf(blob) ?? `blob ${short(digest)} changed while it was read`);
  }

  #checkRoom(needed: ReadonlyMap<string, number>, free: number): void {
    const all = new Map([...needed, ...[...this.#reserved].flatMap((other) => [...other])]);
    const [own, total] = [sum(needed.values()), sum(all.values())];
    if (total + SPARE_BYTES <= free) return;
    const others = total > own ? `, other downloads ${formatBytes(total - own)},` : '';
    throw new DeliveryError('DiskFull', `it needs ${formatBytes(own)}${others} and ${formatBytes(free)} is free`);
  }

  /** Two pins on the same weights download them once. */
  async #fetchOne(blob: Descriptor, downloader: Downloader, signal: AbortSignal): Promise<void> {
    const { digest } = blob;
    for (let other = this.#downloads.get(digest); other; other = this.#downloads.get(digest)) {
      await settledWithin(other, ABORT_POLL_MS);
      signal.throwIfAborted();
    }
    const run = async (): Promise<void> => {
      signal.throwIfAborted();
      if (await this.ollama.hasBlob(digest)) return;
      await downloader.download(blob, (bytes) => this.ollama.upload(digest, bytes, signal));
    };
    const running = run().finally(() => this.#downloads.delete(digest));
    this.#downloads.set(digest, running);
    await running;
  }
}

export function sum(values: Iterable<number>): number {
  return [...values].reduce((total, value) => total + value, 0);
}
