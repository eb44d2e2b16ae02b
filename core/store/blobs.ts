import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { UpstreamError } from '../upstream/error.ts';
import { short } from '../upstream/pin.ts';
import { Hasher } from './hasher.ts';
import type { Remembered } from './remembered.ts';
import { ambiguousMs, isCurrent, type Stamp, stampOf, wasMoved } from './stamp.ts';
import { explainUnreadable } from './unreadable.ts';

/** A failed read may be the disk's passing trouble. A wrong hash stands until the file changes. */
const REREAD_MS = 10_000;

/** One state of a blob's file. When the file changes, another takes its place. */
export interface Blob {
  readonly digest: string;
  readonly stamp: Stamp;
  hash?: string | undefined;
  hashing?: Promise<void> | undefined;
  cancelHashing?: (() => void) | undefined;
  failure?: { message: string; at: number } | undefined;
  /** No runner is left that read an earlier state of the file. */
  unloaded: boolean;
  replaced: boolean;
  /** The connections whose calls rely on it. */
  readonly users: Set<{ close(reason: Error): void }>;
}

/** What is known of the files in blobs/, by the digests that name them. */
export class Blobs {
  /** Ollama's models folder. */
  readonly store: string;
  #folder: Stamp;
  readonly #known = new Map<string, Blob>();
  readonly #corrupt = new Set<Blob>();
  readonly #hasher = new Hasher();
  #closed = false;

  constructor(store: string, remembered: Remembered) {
    this.store = store;
    this.#folder = stampOf(join(store, 'blobs'));
    for (const { digest, stamp, hash, unloaded } of remembered) {
      const blob = this.current(digest);
      if (blob.stamp.value === stamp) this.#hashed(Object.assign(blob, { unloaded }), hash);
    }
  }

  /** The blob as its file is now. An earlier state of the file is retired. */
  current(digest: string): Blob {
    const known = this.#known.get(digest);
    const stamp = stampOf(known?.stamp.path ?? join(this.#folder.path, `sha256-${digest}`));
    if (known?.stamp.value === stamp.value) return known;
    const blob: Blob = { digest, stamp, unloaded: false, replaced: false, users: new Set() };
    this.#known.set(digest, blob);
    if (known) retire(known);
    return blob;
  }

  /** With the whole folder moved away and back, no file shows that others stood in its place. */
  checkFolder(): void {
    const before = this.#folder;
    this.#folder = stampOf(before.path);
    if (!wasMoved(before, this.#folder)) return;
    for (const blob of this.#known.values()) retire(blob);
    this.#known.clear();
  }

  /** Sets the blob's `hash` or `failure`, or neither if the file changed meanwhile. */
  hash(blob: Blob): Promise<void> {
    blob.hashing ??= this.#read(blob).finally(() => {
      blob.hashing = undefined;
    });
    return blob.hashing;
  }

  /** The blobs that have been found corrupt, and whose files have not changed since. */
  corrupt(): Blob[] {
    for (const blob of this.#corrupt) if (this.current(blob.digest) !== blob) this.#corrupt.delete(blob);
    return [...this.#corrupt];
  }

  remembered(): Remembered {
    return [...this.#known.values()].flatMap(({ digest, stamp, hash, unloaded }) =>
      hash ? { digest, stamp: stamp.value, hash, unloaded } : [],
    );
  }

  close(): void {
    this.#closed = true;
    this.#hasher.stop();
  }

  #hashed(blob: Blob, hash: string): void {
    blob.hash = hash;
    if (hash !== blob.digest) this.#corrupt.add(blob);
  }

  async #read(blob: Blob): Promise<void> {
    const { stamp } = blob;
    const wanted = (): boolean => !this.#closed && isCurrent(stamp);
    const ambiguous = ambiguousMs(stamp);
    if (ambiguous > 0) await sleep(ambiguous);
    if (!wanted()) return;
    try {
      const job = this.#hasher.hash(stamp.path, stamp.size);
      blob.cancelHashing = job.cancel;
      const hash = await job.hash;
      blob.failure = undefined;
      if (hash && wanted()) this.#hashed(blob, hash);
    } catch (error) {
      blob.failure = { message: explainUnreadable(stamp.path, error), at: performance.now() };
    } finally {
      blob.cancelHashing = undefined;
    }
  }
}

/** The calls that relied on the blob fail at once, which also frees their runner. */
function retire(blob: Blob): void {
  blob.replaced = true;
  blob.cancelHashing?.();
  for (const transport of blob.users) transport.close(changed(blob));
}

export function needsHashing({ stamp, hash, failure }: Blob): boolean {
  return stamp.value !== '' && !hash && (!failure || performance.now() - failure.at > REREAD_MS);
}

/** Why a model is not served, in the terms of a status. */
export interface Fault {
  reason: 'BlobCorrupt' | 'StoreUnreadable' | 'StoreMismatch';
  message: string;
}

export function faultOf({ digest, stamp, hash, failure }: Blob): Fault | undefined {
  if (hash === digest) return undefined;
  if (hash) {
    return { reason: 'BlobCorrupt', message: `blob ${short(digest)} is corrupt: its content hashes to ${short(hash)}` };
  }
  const message = stamp.value ? failure?.message : explainUnreadable(stamp.path);
  return message === undefined ? undefined : { reason: 'StoreUnreadable', message };
}

export function changed({ digest }: Blob): UpstreamError {
  return new UpstreamError('drift', `blob ${short(digest)} changed on disk during the request`);
}
