// A file to lock, on this machine or on the hub.
import { createReadStream, statSync } from 'node:fs';
import { basename, posix } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { shardsOf } from '../../../core/llama/lock.ts';
import type { HubRepository } from '../../../core/registry/repository.ts';
import type { FileHashes } from '../../../core/store/file-hashes.ts';
import { stampOf } from '../../../core/store/stamp.ts';
import { messageOf } from '../../../core/util/errors.ts';
import { clip } from '../../../core/util/text.ts';
import type { HubClient } from '../../../delivery/hub/client.ts';

export interface ModelFile {
  name: string;
  size: number;
  /** For messages. */
  label: string;
  digest(): Promise<string>;
  /** From `start` to before `end`, or to the file's own end. */
  read(start: number, end: number): Promise<Buffer>;
}

/** A hub that trickles its answer must not hold a scheduled job for ever. */
export function patience(): AbortSignal {
  return AbortSignal.timeout(120_000);
}

/** The file, or every shard of its model. */
export function localFiles(first: string, hashes: FileHashes): ModelFile[] {
  return shardsOf(first).map((path) => {
    const found = statSync(path, { throwIfNoEntry: false });
    if (!found) {
      const hint =
        /^[\w-]+\/[\w.-]+(:|$)/.test(first) && !first.endsWith('.gguf') ? `; on the hub it is hf://${first}` : '';
      throw new Error(`there is no file ${path}${path === first ? hint : `, which is a shard of ${basename(first)}`}`);
    }
    if (!found.isFile()) throw new Error(`${path} is not a file`);
    const stamp = stampOf(path);
    return {
      name: basename(path),
      size: stamp.size,
      label: path,
      digest: async () => (await hashes.hash(stamp)) ?? Promise.reject(new Error(`${path} changed while it was read`)),
      read: (start, end) => buffer(createReadStream(path, { start, end: end - 1 })),
    };
  });
}

/** The same for a path in a commit. */
export async function hubFiles(hub: HubClient, repository: HubRepository, first: string): Promise<ModelFile[]> {
  const all = await hub.files(repository, patience()).catch(blaming(repository.name));
  return shardsOf(first).map((path) => {
    const file = all.find((each) => each.path === path);
    if (!file) throw new Error(`${repository.name} has no file ${clip(path)}`);
    const label = `hf://${repository.path}/${clip(path)}`;
    return {
      name: posix.basename(path),
      size: file.size,
      label,
      digest: () => hub.digestOf(repository, file, patience()).catch(blaming(label)),
      read: (start, end) => buffer(hub.read(repository, file, start, end, patience())).catch(blaming(label)),
    };
  });
}

export async function pathsIn(hub: HubClient, repository: HubRepository): Promise<string[]> {
  return (await hub.files(repository, patience()).catch(blaming(repository.name))).map(({ path }) => path);
}

/** The client's errors do not say what they are about. */
export function blaming(subject: string): (cause: unknown) => never {
  return (cause) => {
    throw new Error(`${subject}: ${messageOf(cause)}`, { cause });
  };
}
