import { isIP } from 'node:net';
import { posix } from 'node:path';
import type { V1ServicePort } from '@kubernetes/client-node';
import type { MeshName } from '../../core/table/mesh.ts';
import { type Address, SOCKET_DIRECTORY } from '../../core/table/table.ts';
import { forbiddenAddress } from '../../core/upstream/address-guard.ts';
import { hostAndPort, httpUrl } from '../../core/upstream/dialer.ts';
import { listsPort } from '../../core/util/ports.ts';
import type { BackendSpec } from '../../crds/src/inference-backend.ts';
import type { HostFilter } from './allowed-hosts.ts';
import { failed, type Resolved, type Service } from './resources.ts';

/** Turns a backend's `service`, `url` or `socket` into what the sidecar dials, or says why it may not. */
export type Locator = (spec: BackendSpec, namespace: string) => Resolved<Address>;

export interface ClusterLocatorOptions {
  /** Looks up a Service by `namespace/name`. */
  service: (id: string) => Service | undefined;
  allows: HostFilter;
  /** The cluster's DNS suffix, usually `cluster.local`. */
  domain: string;
}

/** In a cluster, whoever writes a backend is a tenant, and may not aim the operator or a sidecar just anywhere. */
export function clusterLocator(cluster: ClusterLocatorOptions): Locator {
  return ({ service, url, socket = '', tls }, namespace) => {
    if (service) return serviceAddress(`${namespace}/${service.name}`, service.port, tls !== undefined, cluster);
    if (url) return hostAddress(url, cluster.allows);
    const path = posix.normalize(socket);
    if (path.startsWith(`${SOCKET_DIRECTORY}/`)) return { value: { kind: 'socket', path } };
    return failed('SocketNotAllowed', `socket ${socket} must lie under ${SOCKET_DIRECTORY}/`);
  };
}

/** Local files are their user's own, so any host or socket goes. A Service is left to DNS. */
export const fileLocator: Locator = ({ service, url, socket = '', tls }, namespace) => {
  if (service) {
    const host = `${service.name}.${namespace}.svc`;
    return { value: { kind: 'balanced', url: httpUrl(host, service.port, tls !== undefined) } };
  }
  return url ? hostAddress(url, () => true) : { value: { kind: 'socket', path: socket } };
};

function hostAddress(url: string, allows: HostFilter): Resolved<Address> {
  if (!URL.canParse(url)) return failed('InvalidSpec', `${url} is not a valid URL`);
  // The parser's host, not the text's: it reads 0x7f.1 and 2130706433 as 127.0.0.1, and so will the dialer.
  const { host } = hostAndPort(url);
  const forbidden = isIP(host) ? forbiddenAddress(host) : undefined;
  if (forbidden) return failed('HostNotAllowed', `${forbidden}, which is never dialled`);
  if (!allows(host)) return failed('HostNotAllowed', `host ${host} is not in the operator's allowedHosts`);
  return { value: { kind: 'host', url: new URL(url).href.replace(/\/+$/, '') } };
}

function serviceAddress(
  id: string,
  port: number,
  secure: boolean,
  { service, allows, domain }: ClusterLocatorOptions,
): Resolved<Address> {
  const found = service(id);
  if (!found) return failed('ServiceNotFound', `Service ${id} does not exist`);
  const { type, externalName = '', selector = {}, clusterIP, ports = [] } = found.spec ?? {};
  if (type === 'ExternalName') return hostAddress(httpUrl(externalName, port, secure), allows);

  const shortName = `${found.metadata.name}.${found.metadata.namespace}.svc`;
  // The last dot keeps the resolver off its search list, where another namespace could answer for this name.
  const name = `${shortName}.${domain}.`;
  if (Object.keys(selector).length === 0 && !allows(shortName) && !allows(name)) {
    return failed(
      'HostNotAllowed',
      `Service ${id} has no selector, so its endpoints could be anywhere: add ${shortName} to the operator's allowedHosts`,
    );
  }

  const served = ports.find((entry) => entry.port === port && (entry.protocol ?? 'TCP') === 'TCP');
  const headless = (podPort: number) => ({ kind: 'headless', url: httpUrl(name, podPort, secure) }) as const;
  // A headless Service may list no ports; its pods are dialled directly all the same.
  if (clusterIP === 'None' && ports.length === 0) return { value: headless(port) };
  if (!served) {
    const listed = ports.map((entry) => entry.port).join(', ');
    return failed('PortNotFound', `Service ${id} has no TCP port ${port}; it has ${listed}`);
  }
  if (clusterIP !== 'None') {
    const meshes = plainTcpIn(found, served);
    const url = httpUrl(clusterIP || name, port, secure);
    return { value: { kind: 'balanced', url, ...(meshes.length > 0 && { plainTcpIn: meshes }) } };
  }

  const { targetPort = port } = served;
  if (typeof targetPort === 'number') return { value: headless(targetPort) };
  if (served.name) return { value: { ...headless(port), srv: `_${served.name}._tcp.${name}` } };
  return failed(
    'PortNotFound',
    `DNS cannot tell the targetPort ${targetPort} of headless Service ${id}: name its port, or use a number`,
  );
}

/** The meshes that carry this port of a Service as plain TCP, and so keep a connection with one replica. */
function plainTcpIn({ opaquePorts = '' }: Service, { name = '', appProtocol, port }: V1ServicePort): MeshName[] {
  // Istio reads the protocol from the port's name only if there is no appProtocol.
  const istio = (appProtocol ?? name.split('-')[0])?.toLowerCase() === 'tcp';
  return [...(istio ? (['Istio'] as const) : []), ...(listsPort(opaquePorts, port) ? (['Linkerd'] as const) : [])];
}
