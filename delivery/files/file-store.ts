// The locked files of models, in a folder that only modelpin writes:
//   blobs/sha256-HEX                the files
//   models/ID/name                  the model's name
//   models/ID/DIGEST.json           a version's lock. Its time is when that version last became current.
//   models/ID/DIGEST/FILE           links to the blobs, under the names by which llama-server finds shards
//   models/ID/current               a link to the version that has the name

import { hash, randomUUID } from 'node:crypto';
import {
  mkdirSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  renameSync,
  rmSync,
  statSync,
  symlinkSync,
  utimesSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { type Lock, parseLock, sizeOf } from '../../core/llama/lock.ts';
import { HEX_DIGEST } from '../../core/registry/digest.ts';
import type { FileHashes } from '../../core/store/file-hashes.ts';
import { codeOf, messageOf } from '../../core/util/errors.ts';
import { Downloader, type DownloaderOptions } from '../download/download.ts';
import { DeliveryError } from '../error.ts';
import type { Source } from '../sources/source.ts';
import { BlobFolder } from './blob-folder.ts';

const LOCK_FILE = new RegExp(`^(${HEX_DIGEST})\\.json$`);

export interface Install extends Omit<DownloaderOptions, 'sources'> {
  /** Asked only if a file has to be fetched. */
  sources(): Promise<readonly Source[]>;
  /** Is told how many bytes have to be fetched, if any do. */
  begins?(bytes: number): void;
}

export class FileStore {
  readonly path: string;
  readonly blobs: BlobFolder;

  constructor(path: string, hashes: FileHashes) {
    this.path = path;
    this.blobs = new BlobFolder(join(path, 'blobs'), hashes);
  }

  /** Within the store. Any name gives one plain folder of its own. */
  static folderOf(name: string, digest = ''): string {
    return join(
      'models',
      `${name.replace(/[^a-z0-9]+/gi, '-').slice(0, 64)}-${hash('sha256', name).slice(0, 12)}`,
      digest,
    );
  }

  names(): string[] {
    return entriesOf(join(this.path, 'models')).flatMap((id) => {
      const name = orMissing(() => readFileSync(join(this.path, 'models', id, 'name'), 'utf8'));
      return name !== undefined && FileStore.folderOf(name) === join('models', id) ? name : [];
    });
  }

  /** The digest of the version that has the name. */
  current(name: string): string | undefined {
    return linkAt(join(this.#folder(name), 'current'));
  }

  /** Whole or not. The one that was current last comes first, and those that never were come last. */
  versions(name: string): Lock[] {
    const found = entriesOf(this.#folder(name)).flatMap((entry) => {
      const path = join(this.#folder(name), entry);
      const read = () => ({ lock: parseLock(readFileSync(path, 'utf8')), at: statSync(path).mtimeMs });
      const version = LOCK_FILE.test(entry) ? orMissing(read) : undefined;
      return version && entry.startsWith(version.lock.digest) ? version : [];
    });
    return found.sort((a, b) => b.at - a.at).map(({ lock }) => lock);
  }

  /** The versions that have had the name. */
  tried(name: string): Lock[] {
    const current = this.current(name);
    return this.versions(name).filter(({ digest }) => this.#wasCurrent(name, digest) || digest === current);
  }

  /** Whether every file is in place, by what has been hashed so far. */
  holds(name: string, lock: Lock): boolean {
    const folder = join(this.#folder(name), lock.digest);
    return lock.files.every((file) => this.blobs.isWhole(file) && linkAt(join(folder, file.name)) === blobLink(file));
  }

  /** Fetches what is missing or corrupt, and resolves with whether it changed anything. Fails with a DeliveryError. */
  async install(name: string, lock: Lock, { sources, begins, ...options }: Install): Promise<boolean> {
    try {
      // First, so that no collection takes the blobs that have arrived.
      this.#record(name, lock);
      const files = [...new Map(lock.files.map((file) => [file.digest, file])).values()];
      const whole = await Promise.all(files.map((file) => this.blobs.verify(file)));
      const needed = files.filter((_, at) => !whole[at]).sort((a, b) => a.size - b.size);
      if (needed.length > 0) {
        await this.collect();
        await this.blobs.checkRoom(needed);
        begins?.(sizeOf({ files: needed }));
        const downloader = new Downloader({ ...options, sources: await sources() });
        for (const file of needed) await this.blobs.fetch(file, downloader, options.signal);
      }
      const folder = join(this.#folder(name), lock.digest);
      const linked = lock.files.filter((file) => setLink(join(folder, file.name), blobLink(file)));
      return needed.length + linked.length > 0;
    } catch (error) {
      options.signal.throwIfAborted();
      throw this.explain(error);
    }
  }

  makeCurrent(name: string, digest: string): void {
    const now = new Date();
    if (setLink(join(this.#folder(name), 'current'), digest)) utimesSync(this.#lockFile(name, digest), now, now);
  }

  /** Keeps the current version, those that are `wanted`, and the `keep` that were current last. */
  async trim(name: string, wanted: readonly string[], keep: number): Promise<void> {
    const folder = this.#folder(name);
    const current = this.current(name);
    const earlier = this.versions(name).filter(({ digest }) => digest !== current);
    const isKept = ({ digest }: Lock, at: number) =>
      wanted.includes(digest) || (at < keep && this.#wasCurrent(name, digest));
    const gone = earlier.filter((lock, at) => !isKept(lock, at));
    for (const { digest, files } of gone) {
      // Link by link, so that a file which someone has put there stays.
      for (const file of files) if (linkAt(join(folder, digest, file.name))) rmSync(join(folder, digest, file.name));
      if (entriesOf(join(folder, digest)).length === 0) rmSync(join(folder, digest), { recursive: true, force: true });
      rmSync(this.#lockFile(name, digest));
    }
    if (gone.length > 0) await this.collect();
  }

  async remove(name: string): Promise<void> {
    const folder = this.#folder(name);
    rmSync(join(folder, 'current'), { force: true });
    await this.trim(name, [], 0);
    rmSync(join(folder, 'name'), { force: true });
    if (entriesOf(folder).length === 0) rmSync(folder, { recursive: true, force: true });
  }

  /** Removes the blobs that no version names. */
  collect(): Promise<void> {
    const locks = () => this.names().flatMap((name) => this.versions(name));
    return this.blobs.collect(() => new Set(locks().flatMap(({ files }) => files.map(({ digest }) => digest))));
  }

  /** An error of the file system, in the terms of a status. */
  explain(error: unknown): DeliveryError {
    if (error instanceof DeliveryError) return error;
    const code = codeOf(error) ?? '';
    if (['ENOSPC', 'EDQUOT'].includes(code)) return new DeliveryError('DiskFull', `${this.path} is full`);
    if (!['EROFS', 'EACCES', 'EPERM'].includes(code)) return new DeliveryError('StoreUnreadable', messageOf(error));
    const advice = 'it needs a writable volume that has symbolic links; in a pod, set securityContext.fsGroup';
    return new DeliveryError(
      'StoreReadOnly',
      `user ${process.geteuid?.()} cannot use ${this.path} (${code}): ${advice}`,
    );
  }

  #folder(name: string): string {
    return join(this.path, FileStore.folderOf(name));
  }

  #lockFile(name: string, digest: string): string {
    return join(this.#folder(name), `${digest}.json`);
  }

  #wasCurrent(name: string, digest: string): boolean {
    return statSync(this.#lockFile(name, digest)).mtimeMs > 0;
  }

  #record(name: string, { digest, text }: Lock): void {
    setText(join(this.#folder(name), 'name'), name);
    if (setText(this.#lockFile(name, digest), text)) utimesSync(this.#lockFile(name, digest), 0, 0);
  }
}

/** Points a link in one step, and returns whether it had to. */
export function setLink(path: string, target: string): boolean {
  return linkAt(path) !== target && replace(path, (next) => symlinkSync(target, next));
}

/** Writes a small file in one step, and returns whether it had to. */
export function setText(path: string, text: string): boolean {
  const write = (next: string) => writeFileSync(next, text, { flush: true });
  return orMissing(() => readFileSync(path, 'utf8')) !== text && replace(path, write);
}

export function linkAt(path: string): string | undefined {
  return orMissing(() => readlinkSync(path));
}

function replace(path: string, make: (next: string) => void): true {
  const next = join(dirname(path), `.${randomUUID()}`);
  mkdirSync(dirname(path), { recursive: true });
  try {
    make(next);
    renameSync(next, path);
    return true;
  } finally {
    rmSync(next, { force: true });
  }
}

function blobLink({ digest }: { digest: string }): string {
  return `../../../blobs/sha256-${digest}`;
}

function entriesOf(folder: string): string[] {
  return orMissing(() => readdirSync(folder)) ?? [];
}

/** Undefined for what is absent, no link, or no lock. A disk's failure is thrown: blobs must not then pass for unused. */
function orMissing<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (['ENOENT', 'ENOTDIR', 'EINVAL', undefined].includes(codeOf(error))) return undefined;
    throw error;
  }
}
