// Scratch models. Ollama removes a blob that no model uses when it starts, and a blob only with the last that does.
import { type Descriptor, digestOf, MANIFEST_TYPE } from '../../core/registry/manifest.ts';
import { ownedBy } from './installed.ts';
import { scratchPath, TRANSIT_OWNER } from './names.ts';
import type { Safeguard } from './safeguard.ts';

type Sized = Pick<Descriptor, 'digest' | 'size'>;

/** A manifest that keeps these blobs, as layers that Ollama does not read. Only `first` keeps its type. */
export function holderOf(blobs: readonly Sized[], first?: Descriptor): string {
  const layers = [...new Map(blobs.map((blob) => [blob.digest, blob])).values()]
    .sort((a, b) => a.digest.localeCompare(b.digest))
    .map(({ digest, size }) => ({ mediaType: 'application/octet-stream', digest, size }));
  const written = [first ?? [], layers].flat().map((layer) => ({ ...layer, digest: `sha256:${layer.digest}` }));
  return JSON.stringify({ schemaVersion: 2, mediaType: MANIFEST_TYPE, layers: written });
}

/** Makes these blobs the ones that the owner's scratch model keeps. */
export async function hold(names: Safeguard, owner: string, blobs: readonly Sized[]): Promise<void> {
  const text = holderOf(blobs);
  const path = scratchPath(owner, digestOf(text));
  const { scratch } = ownedBy(owner, await names.tags());
  const current = scratch.find((name) => name.endsWith(path));
  if (!current && blobs.length > 0) await names.putManifest(path, text);
  for (const name of scratch) if (name !== current && !names.others.made(name)) await names.remove(name);
}

/** Removes a blob if no model uses it. */
export async function dropBlob(names: Safeguard, blob: Sized): Promise<void> {
  await names.remove(await names.putManifest(scratchPath(TRANSIT_OWNER, blob.digest), holderOf([blob])));
}
