import type { Address } from '../../core/table/table.ts';
import { isThisMachine } from '../../core/upstream/address-guard.ts';
import { hostAndPort, httpUrl } from '../../core/upstream/dialer.ts';
import { compare } from '../compile/claims.ts';
import type { Service } from '../compile/resources.ts';
import type { StoredEndpointSlice } from '../kube/objects.ts';

export interface Replica {
  name: string;
  /** Undefined if only the consuming pod can reach it. */
  url: string | undefined;
  /** Such a replica gets no requests, and is asked only how its deliveries are going. */
  notReady?: boolean;
}

/** The one server behind a socket or a url. In a cluster, loopback is the consuming pod's and not the operator's. */
export function soleReplica(address: Address, inCluster: boolean): Replica {
  if (address.kind === 'socket') return { name: address.path, url: undefined };
  const { url } = address;
  return { name: new URL(url).host, url: inCluster && isThisMachine(hostAndPort(url).host) ? undefined : url };
}

/** The endpoints behind one port of a Service, by name. */
export function serviceReplicas(
  service: Service,
  port: number,
  slices: Iterable<StoredEndpointSlice>,
  secure = false,
): Replica[] {
  const { ports = [], ipFamilies = [] } = service.spec ?? {};
  const served = ports.find((entry) => entry.port === port && (entry.protocol ?? 'TCP') === 'TCP');
  const isPrimary = ({ addressType }: StoredEndpointSlice) => Number(addressType === ipFamilies[0]);

  // A pod is listed once for each IP family, and for a moment twice in one. The primary family comes last and wins.
  const replicas = new Map<string, Replica>();
  for (const slice of [...slices].sort((a, b) => isPrimary(a) - isPrimary(b))) {
    // A slice has the Service's port under the same name, with the number that its own pods listen on.
    const target = served ? slice.ports.find(({ name }) => name === (served.name ?? ''))?.port : port;
    if (!target || slice.addressType === 'FQDN') continue;
    for (const { ip, pod, notReady } of slice.endpoints) {
      const name = pod ?? ip;
      if (notReady && replicas.has(name) && !replicas.get(name)?.notReady) continue;
      replicas.set(name, { name, url: httpUrl(ip, target, secure), ...(notReady && { notReady }) });
    }
  }
  return [...replicas.values()].sort((a, b) => compare(a.name, b.name));
}
