import type { Peer } from '../../core/table/delivery.ts';
import type { Network } from '../../core/upstream/network.ts';
import { DeliveryError } from '../error.ts';
import type { DeliveredPin } from '../pins.ts';
import type { RegistryClient } from '../registry/client.ts';
import { peerSources } from './peers.ts';
import type { Source } from './source.ts';

/** Where these pins' blobs may come from, in order. With no `network`, no peer is asked. */
export async function sourcesOf(
  pins: readonly DeliveredPin[],
  registry: RegistryClient,
  network?: Network,
  neighbours: readonly Peer[] = [],
): Promise<Source[]> {
  const all = pins.map(({ delivery }) => delivery);
  const peers = new Map([...all.flatMap(({ peers }) => peers), ...neighbours].map((peer) => [peer.backend, peer]));
  const gates = network ? await Promise.all([...peers.values()].map((peer) => peerSources(peer, network))) : [];
  const refused = [...new Set(all.flatMap(({ notAllowed }) => notAllowed))].map(notAllowed);
  const repositories = [...new Set(all.flatMap(({ repositories }) => repositories))].flatMap(
    (name) => registry.sourceNamed(name) ?? [],
  );
  return [...gates.flat(), ...refused, ...repositories];
}

/** A source that is never dialled. It is listed only so that a failure names the repository. */
function notAllowed(name: string): Source {
  return {
    name,
    read() {
      throw new DeliveryError('RegistryNotAllowed', "its host is not in the operator's allowedRegistries");
    },
  };
}
