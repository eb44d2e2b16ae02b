import { createReadStream, globSync } from 'node:fs';
import { basename, join } from 'node:path';
import type { Lock } from '../../core/llama/lock.ts';
import { stampOf } from '../../core/store/stamp.ts';
import { messageOf } from '../../core/util/errors.ts';
import { DeliveryError } from '../error.ts';
import type { Source } from '../sources/source.ts';

/** A folder, its subfolders, and the snapshots that `-hf` has left in it. */
const PLACES = ['*', '*/*', '{.,*,*/*}/models--*/snapshots/*/{*,*/*}'];
const READ_BYTES = 1024 * 1024;

/** The files that are in a folder already, found by their names and sizes. They are copied, and left as they are. */
export function folderSource(folder: string, locks: readonly Lock[], name = 'store'): Source {
  return {
    name,
    async *read({ digest, size }, start, signal) {
      const names = locks.flatMap(({ files }) => files.flatMap((file) => (file.digest === digest ? file.name : [])));
      const paths = globSync(PLACES, { cwd: folder }).map((path) => join(folder, path));
      const path = paths.find((each) => names.includes(basename(each)) && stampOf(each).size === size);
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
