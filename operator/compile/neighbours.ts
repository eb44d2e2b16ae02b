// How the gates of one namespace get blobs from each other, whichever backends a pin names.
import { HEX_DIGEST } from '../../core/registry/digest.ts';
import { byDigest } from '../../core/registry/manifest.ts';
import type { Peer } from '../../core/table/delivery.ts';
import { blobKey, type GatePolicy } from '../../core/table/gate.ts';
import { asPeer, type BlobSources } from './delivery.ts';
import type { CompiledModel } from './model.ts';
import { size } from './table.ts';

type NeighbourFields = Pick<GatePolicy, 'namespace' | 'neighbours' | 'lends'>;

/** Lists as many neighbours and blobs as fit. The fields are absent when empty, so that a gate with no neighbour keeps its table. */
export function compileNeighbours(backendId: string, sources: BlobSources, maxBytes: number): NeighbourFields {
  if (!sources.neighbourhood) return {};
  const { namespace, gates, models } = sources.neighbourhood;
  const others = gates.filter((id) => id !== backendId).sort();
  let room = maxBytes - size({ namespace, neighbours: [], lends: [] });
  const fits = (entry: Peer | string): boolean => {
    room -= size([entry]);
    return room >= 0;
  };
  const neighbours = others
    .flatMap((id) => asPeer(id, sources.backend(id), false) ?? [])
    // A gate that is shown neither a token nor a key lends nothing.
    .filter((peer) => (peer.gate || peer.auth) && fits(peer));
  const wanted = models.flatMap((model) => [...blobsByBackend(model)].filter(([id]) => others.includes(id)));
  const lends = [...new Set(wanted.flatMap(([, blobs]) => blobs))].sort().filter(fits);
  return { ...(neighbours.length > 0 && { neighbours }), ...(lends.length > 0 && { namespace, lends }) };
}

/** Every gate of a namespace asks about every pin. */
const known = new WeakMap<CompiledModel, Map<string, string[]>>();

/** The keys of the blobs that a locked pin accepts on each of its backends. */
function blobsByBackend(model: CompiledModel): Map<string, string[]> {
  const cached = known.get(model);
  if (cached) return cached;
  const manifests = byDigest(model.delivery?.manifests);
  const blobs = new Map<string, string[]>();
  for (const { backend, digests } of model.value?.targets ?? []) {
    const texts = (digests ?? []).map((digest) => manifests.get(digest) ?? '');
    const keys = (texts.join().match(new RegExp(`(?<="sha256:)${HEX_DIGEST}(?=")`, 'g')) ?? []).map(blobKey);
    blobs.set(backend, [...(blobs.get(backend) ?? []), ...keys]);
  }
  known.set(model, blobs);
  return blobs;
}
