// Ollama's models folder as delivery reads it.
import { createReadStream, existsSync, lstatSync } from 'node:fs';
import { lstat, readdir, statfs } from 'node:fs/promises';
import { join } from 'node:path';
import { HEX_DIGEST } from '../../core/registry/digest.ts';
import { type Blobs, faultOf, needsHashing } from '../../core/store/blobs.ts';
import { blobPath, type StoredManifest } from '../../core/store/manifest-file.ts';
import { allNames, lookUp } from '../../core/store/manifests.ts';
import { explainUnreadable } from '../../core/store/unreadable.ts';
import { short } from '../../core/upstream/pin.ts';
import { messageOf } from '../../core/util/errors.ts';
import { DeliveryError } from '../error.ts';
import type { OllamaAdmin } from './ollama-admin.ts';
import type { Safeguard, StoredNames } from './safeguard.ts';
import { StoreProof } from './store-proof.ts';

const READ_BYTES = 256 * 1024;
const WHOLE_BLOB = new RegExp(`^sha256-${HEX_DIGEST}$`);

export interface NamedManifests {
  name: string;
  /** More than one under a list. */
  manifests: StoredManifest[];
}

export function folderStore(blobs: Blobs): (names: Safeguard, ollama: OllamaAdmin) => OllamaStore {
  return (names, ollama) => new OllamaStore(blobs, new StoreProof(blobs.store, names, ollama));
}

/** Every failure is a DeliveryError. */
export class OllamaStore implements StoredNames {
  readonly #path: string;
  readonly #folder: string;
  readonly #blobs: Blobs;
  /** `proof.check` throws if this is known not to be the folder that Ollama uses. */
  readonly proof: StoreProof;

  constructor(blobs: Blobs, proof: StoreProof) {
    this.#path = blobs.store;
    this.#folder = join(blobs.store, 'blobs');
    this.#blobs = blobs;
    this.proof = proof;
  }

  /** Whether Ollama has a file for this blob. Undefined if only Ollama can tell. */
  has(digest: string): boolean | undefined {
    if (!this.proof.layout) return undefined;
    try {
      const entry = lstatSync(blobPath(this.#path, digest), { throwIfNoEntry: false });
      // A link may lead somewhere else for Ollama, and so may the folder itself.
      return entry?.isSymbolicLink() || !existsSync(this.#folder) ? undefined : entry !== undefined;
    } catch {
      return undefined;
    }
  }

  /** Judges a blob by its hash. */
  async stateOf(digest: string): Promise<'sound' | 'corrupt' | 'absent'> {
    this.#blobs.checkFolder();
    const blob = this.#blobs.current(digest);
    if (!blob.stamp.value) return 'absent';
    if (needsHashing(blob)) await this.#blobs.hash(blob);
    if (blob.hash) return blob.hash === digest ? 'sound' : 'corrupt';
    if (!this.#blobs.current(digest).stamp.value) return 'absent';
    const problem = faultOf(blob)?.message ?? `blob ${short(digest)} changed while it was read`;
    throw new DeliveryError('StoreUnreadable', problem);
  }

  /** Why a blob that Ollama has is absent here. */
  whyAbsent(digest: string): DeliveryError {
    const problem = explainUnreadable(blobPath(this.#path, digest));
    return new DeliveryError('StoreUnreadable', `Ollama has blob ${short(digest)}, but ${problem}`);
  }

  isFree(name: string): boolean {
    const { names, problem } = lookUp(this.#path, name);
    return this.proof.layout !== undefined && names.length === 0 && !problem;
  }

  under(name: string): StoredManifest[] {
    const { names } = lookUp(this.#path, name);
    // Until the layout is proved, what either one has may be the server's.
    const { layout } = this.proof;
    const inLayout = names.filter((each) => each.layout === layout);
    return (inLayout.length > 0 || layout === 'manifests' ? inLayout : names).flatMap(({ manifests }) => manifests);
  }

  /** The names that keep a blob in Ollama. It proves anew that the folder is Ollama's, as they are about to be removed. */
  async usersOf(digest: string): Promise<NamedManifests[]> {
    const layout = await this.proof.prove();
    try {
      const all = allNames(this.#path, layout);
      return all.filter(({ manifests }) => manifests.some(({ text }) => text.includes(digest)));
    } catch (error) {
      throw new DeliveryError('StoreUnreadable', messageOf(error));
    }
  }

  /** The first `size` bytes of a blob. */
  async *read(digest: string, size: number): AsyncIterable<Buffer> {
    if (size > 0) yield* createReadStream(blobPath(this.#path, digest), { end: size - 1, highWaterMark: READ_BYTES });
  }

  /** Measured in the blobs' own folder, which may be on another file system. */
  async freeBytes(): Promise<number | undefined> {
    const room = await statfs(this.#folder).catch(() => statfs(this.#path).catch(() => undefined));
    return room && room.bavail * room.bsize;
  }

  /** The files of uploads and pulls that have not ended. */
  async partialFiles(): Promise<{ path: string; size: number; modifiedAt: number }[]> {
    const names = await readdir(this.#folder).catch(() => []);
    const files = names
      .filter((name) => !WHOLE_BLOB.test(name))
      .map(async (name) => {
        const path = join(this.#folder, name);
        const entry = await lstat(path).catch(() => undefined);
        return entry?.isFile() ? [{ path, size: entry.size, modifiedAt: entry.mtimeMs }] : [];
      });
    return (await Promise.all(files)).flat();
  }
}
