// Makes FOLDER/NAME/FILE match a lock. FOLDER/NAME is a link into a store, so all of a model's files change in one step.
import { lstatSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { Lock } from '../../core/llama/lock.ts';
import type { FileHashes } from '../../core/store/file-hashes.ts';
import type { RegistryClient } from '../registry/client.ts';
import { FileStore, type Install, linkAt, setLink } from './file-store.ts';
import { folderSource } from './folder-source.ts';

/** No resource's name begins with a dot. */
const STORE = '.modelpin';

export interface FolderPin {
  /** One entry of a folder. */
  name: string;
  lock: Lock;
  repositories: readonly string[];
  keep: number;
}

export interface FolderSync extends Omit<Install, 'sources'> {
  folder: string;
  hashes: FileHashes;
  registry: RegistryClient;
}

/** Resolves with whether it changed the model's files. After a failure, the earlier ones are still in place. */
export async function syncFolder(pin: FolderPin, { folder, hashes, registry, ...install }: FolderSync) {
  const { name, lock, repositories, keep } = pin;
  const store = new FileStore(join(folder, STORE), hashes);
  const path = join(folder, name);
  const target = join(STORE, FileStore.folderOf(name, lock.digest));
  const sources = async () => [
    folderSource(folder, [lock], folder),
    ...repositories.flatMap((each) => registry.sourceNamed(each) ?? []),
  ];

  checkOwn(path, target);
  const fetched = await store.install(name, lock, { ...install, sources });
  // Again, as a download takes long.
  checkOwn(path, target);
  try {
    store.makeCurrent(name, lock.digest);
    const moved = setLink(path, target);
    await store.trim(name, [], keep);
    return fetched || moved;
  } catch (error) {
    throw store.explain(error);
  }
}

function checkOwn(path: string, target: string): void {
  if (!lstatSync(path, { throwIfNoEntry: false }) || dirname(linkAt(path) ?? '') === dirname(target)) return;
  throw new Error(
    `${path} was not made by sync, and is left as it is: give it another name there, and its files will be used`,
  );
}
