import { createHash } from 'node:crypto';
import { createReadStream, globSync, realpathSync } from 'node:fs';
import { basename, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import type { Lock } from '../../core/llama/lock.ts';
import { HEX_DIGEST } from '../../core/registry/digest.ts';
import { stampOf } from '../../core/store/stamp.ts';
import { messageOf } from '../../core/util/errors.ts';
import { DeliveryError } from '../error.ts';
import type { Source } from '../sources/source.ts';

/** A folder, its subfolders, and the snapshots that `-hf` has left in it. */
const PLACES = ['*', '*/*', '{.,*,*/*}/models--*/snapshots/*/{*,*/*}'];
const NAMED_BY_HASH = new RegExp(`^(?:sha256-)?(${HEX_DIGEST})$`);
const READ_BYTES = 1024 * 1024;

/** The files that are in a folder already, found by their names and sizes. They are copied, and left as they are. */
export function folderSource(folder: string, locks: readonly Lock[], name = 'store'): Source {
  return {
    name,
    async *read({ digest, size }, start, signal) {
      const names = locks.flatMap(({ files }) => files.flatMap((file) => (file.digest === digest ? file.name : [])));
      const paths = globSync(PLACES, { cwd: folder }).map((path) => join(folder, path));
      const alike = paths.filter((each) => names.includes(basename(each)) && stampOf(each).size === size);
      const path = await choose(alike, digest, signal);
      if (!path) throw new DeliveryError('BlobNotFound', 'does not have it');
      try {
        yield* createReadStream(path, { start, signal, highWaterMark: READ_BYTES });
      } catch (error) {
        signal.throwIfAborted();
        throw new DeliveryError('BlobNotFound', messageOf(error));
      }
    },
  };
}

/** Versions of a model often have the same name and size. The last one left is not hashed, as a download does that. */
async function choose(paths: readonly string[], digest: string, signal: AbortSignal): Promise<string | undefined> {
  const files = new Set(paths.flatMap(realPath));
  const left = [...files].filter((path) => (NAMED_BY_HASH.exec(basename(path))?.[1] ?? digest) === digest);
  for (const path of left.slice(0, -1)) {
    const hash = createHash('sha256');
    const bytes = createReadStream(path, { highWaterMark: READ_BYTES });
    await pipeline(bytes, hash, { signal }).catch(() => signal.throwIfAborted());
    if (hash.read()?.toString('hex') === digest) return path;
  }
  return left.at(-1);
}

function realPath(path: string): string[] {
  try {
    return [realpathSync(path)];
  } catch {
    return [];
  }
}
