import { randomUUID } from 'node:crypto';
import { createWriteStream } from 'node:fs';
import { mkdir, readdir, rename, rm, statfs } from 'node:fs/promises';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { HEX_DIGEST } from '../../core/registry/digest.ts';
import type { Descriptor } from '../../core/registry/manifest.ts';
import type { FileHashes } from '../../core/store/file-hashes.ts';
import { type Stamp, stampOf } from '../../core/store/stamp.ts';
import { formatBytes } from '../../core/util/bytes.ts';
import { sum } from '../../core/util/sum.ts';
import { Turns } from '../../core/util/turns.ts';
import type { Downloader } from '../download/download.ts';
import { DeliveryError } from '../error.ts';

const BLOB = new RegExp(`^sha256-(${HEX_DIGEST})(\\.[\\w-]+\\.partial)?$`);
/** A download that has written nothing for this long belongs to a process that has ended. */
const ABANDONED_MS = 10 * 60_000;
const WRITE_BYTES = 2 * 1024 * 1024;

/** Files under their hashes, so that versions share what they have in common. A file gets its name only when whole. */
export class BlobFolder {
  readonly path: string;
  readonly #hashes: FileHashes;
  /** By digest: two pins on the same weights download them once. */
  readonly #turns = new Map<string, Turns>();
  /** The bytes that each running download has yet to write. */
  readonly #reserved = new Map<string, number>();

  constructor(path: string, hashes: FileHashes) {
    this.path = path;
    this.#hashes = hashes;
  }

  stamp(digest: string): Stamp {
    return stampOf(join(this.path, `sha256-${digest}`));
  }

  /** By what has been hashed so far. Undefined if the file is there and has yet to be. */
  isWhole({ digest, size }: Descriptor): boolean | undefined {
    const stamp = this.stamp(digest);
    if (!stamp.value || stamp.size !== size) return false;
    const hash = this.#hashes.known(stamp);
    return hash === undefined ? undefined : hash === digest;
  }

  async verify(blob: Descriptor): Promise<boolean> {
    return this.isWhole(blob) ?? (await this.#hashes.hash(this.stamp(blob.digest))) === blob.digest;
  }

  /** Throws unless these blobs fit beside the other downloads. */
  async checkRoom(blobs: readonly Descriptor[]): Promise<void> {
    await mkdir(this.path, { recursive: true });
    const { bavail, bsize, blocks } = await statfs(this.path);
    const needed = sum(
      new Map([...blobs.map(({ digest, size }) => [digest, size] as const), ...this.#reserved]).values(),
    );
    // Some network file systems give no sizes.
    if (blocks === 0 || needed <= bavail * bsize) return;
    throw new DeliveryError('DiskFull', `it needs ${formatBytes(needed)} and ${formatBytes(bavail * bsize)} is free`);
  }

  /** A corrupt file stays until its verified replacement takes its name. */
  async fetch(blob: Descriptor, downloader: Downloader, signal: AbortSignal): Promise<void> {
    const turns = this.#turns.get(blob.digest) ?? new Turns(1);
    this.#turns.set(blob.digest, turns);
    const fetch = async (): Promise<void> => {
      if (!(await this.verify(blob))) await downloader.download(blob, (bytes) => this.#write(blob, bytes));
    };
    await turns.run(fetch, 0, signal);
  }

  /** Removes abandoned downloads, and the blobs that `inUse` does not name when it is asked. */
  async collect(inUse: () => ReadonlySet<string>): Promise<void> {
    const names = await readdir(this.path).catch(() => []);
    const used = inUse();
    for (const name of names) {
      const [, digest, partial] = BLOB.exec(name) ?? [];
      const path = join(this.path, name);
      const isIdle = () => Date.now() - Number(stampOf(path).mtimeNs / 1_000_000n) > ABANDONED_MS;
      if (digest && (partial ? isIdle() : !used.has(digest) && !inUse().has(digest))) await rm(path, { force: true });
    }
  }

  async #write({ digest, size }: Descriptor, bytes: AsyncIterable<Buffer>): Promise<void> {
    const { path } = this.stamp(digest);
    const partial = `${path}.${randomUUID()}.partial`;
    const file = createWriteStream(partial, { flags: 'wx', highWaterMark: WRITE_BYTES, flush: true });
    this.#reserved.set(digest, size);
    file.on('drain', () => this.#reserved.set(digest, size - file.bytesWritten));
    try {
      await pipeline(bytes, file);
      await rename(partial, path);
    } finally {
      this.#reserved.delete(digest);
      await rm(partial, { force: true });
    }
  }
}
