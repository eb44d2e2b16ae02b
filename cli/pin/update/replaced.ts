// A gate puts the pinned version back within seconds of an `ollama create` or a pull, and keeps the new model aside.
import { lstatSync, readFileSync } from 'node:fs';
import { MAX_CONFIG_BYTES, requiredBy } from '../../../core/registry/requires.ts';
import { blobPath, type StoredManifest } from '../../../core/store/manifest-file.ts';
import { allNames } from '../../../core/store/manifests.ts';
import { isNameOf, originOf, ownerId, ownerOf } from '../../../delivery/ollama/names.ts';

export type Replacement = StoredManifest & { name: string; requires: string | undefined };

/** The model that was last put under the name, if that was after the pinned version came to the server. */
export function lastReplacement(store: string, model: string, pinned: string): Replacement | undefined {
  const owner = ownerId(model);
  const versions = allNames(store, 'manifests-v2').flatMap(({ name, stamps: [file], manifests: [manifest, second] }) =>
    file && manifest && !second && ownerOf(name) === owner && isNameOf(name, manifest.digest)
      ? { ...manifest, name, madeAt: lstatSync(file.path).mtimeMs }
      : [],
  );
  const since = Math.max(...versions.filter(({ digest }) => digest === pinned).map(({ madeAt }) => madeAt));
  const [last] = versions
    .filter(({ name, madeAt }) => originOf(name) === 'replaced' && Number.isFinite(since) && madeAt > since)
    .sort((a, b) => b.madeAt - a.madeAt);
  if (!last) return undefined;
  const [config] = last.layers ?? [];
  const readable = config && config.size <= MAX_CONFIG_BYTES;
  return { ...last, requires: readable ? requiredBy(readFileSync(blobPath(store, config.digest))) : undefined };
}
