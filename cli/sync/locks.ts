// The locks of files that any manifests have, each with the name of its folder.

import { isLock, type Lock } from '../../core/llama/lock.ts';
import { byDigest } from '../../core/registry/manifest.ts';
import { short } from '../../core/upstream/pin.ts';
import { messageOf } from '../../core/util/errors.ts';
import { objectName } from '../../crds/src/fields.ts';
import type { FolderPin } from '../../delivery/files/sync-folder.ts';
import { acceptedDigests } from '../../operator/compile/model.ts';
import { keyOf } from '../../operator/kube/store.ts';
import { blame, type ModelManifest, validModels } from '../manifests/cross-check.ts';
import type { Diagnostic } from '../manifests/problem.ts';
import type { KubeManifest } from '../manifests/read.ts';
import { parsePinnedLock } from '../pin/update/plan.ts';
import { protocolsOf } from '../validate/entries.ts';
import { chooseRef, refsOn, unreadPins } from './models.ts';

/** Pins that are only for Ollama are left out. `backend` is NAME or NAMESPACE/NAME. */
export function locksFor(
  manifests: readonly KubeManifest[],
  backend: string | undefined,
): { pins: FolderPin[]; problems: Diagnostic[] } {
  const problems = unreadPins(manifests);
  const protocols = protocolsOf(manifests);
  const found = validModels(manifests).flatMap((pin) => {
    try {
      const lock = lockOf(pin, backend, protocols);
      return lock ? { pin, lock } : [];
    } catch (error) {
      problems.push(blame(pin, ['metadata', 'name'], `${keyOf(pin)} is not synced: ${messageOf(error)}`));
      return [];
    }
  });
  const pins = [...Map.groupBy(found, ({ pin }) => pin.metadata.name)].flatMap(([name, rivals]): FolderPin[] => {
    const [first] = rivals;
    const rival = rivals.find(({ lock }) => lock.digest !== first?.lock.digest);
    if (first && rival) {
      const message = `${keyOf(first.pin)} has other files for the same folder: give --backend NAMESPACE/NAME`;
      problems.push(blame(rival.pin, ['metadata', 'name'], message));
    }
    const all = rivals.flatMap(({ pin }) => pin.spec.delivery ?? []);
    const repositories = [...new Set(all.flatMap((each) => each.repositories))];
    const keep = Math.max(...all.map((each) => each.keep));
    return first && !rival ? [{ name, lock: first.lock, repositories, keep }] : [];
  });
  return { pins, problems };
}

function lockOf(pin: ModelManifest, backend: string | undefined, protocols: Map<string, string>): Lock | undefined {
  const { spec, metadata } = pin;
  const texts = byDigest(spec.delivery?.manifests);
  const refs = refsOn(pin, backend).filter((ref) => {
    const text = texts.get(acceptedDigests(spec, ref)[0] ?? '');
    const protocol = protocols.get(`${metadata.namespace}/${ref.name}`);
    if (text !== undefined) return isLock(text) || protocol === 'LlamaServer';
    // A lock that has been spoilt must not pass for a pin of Ollama's.
    return protocol ? protocol === 'LlamaServer' : [...texts.values()].some(isLock);
  });
  if (refs.length === 0) return undefined;
  if (!objectName.safeParse(metadata.name).success) throw new Error('its name cannot be that of a folder');
  const ref = chooseRef(pin, refs);
  if (!ref) throw new Error(`its backends differ: give --backend one of ${refs.map(({ name }) => name).join(', ')}`);
  const [digest = ''] = acceptedDigests(spec, ref);
  const text = texts.get(digest);
  if (text === undefined) throw new Error(`no manifest hashes to ${short(digest)}: see 'modelpin validate'`);
  return parsePinnedLock(text);
}
