import type { MeshName } from '../../core/table/mesh.ts';
import { listsPort } from '../../core/util/ports.ts';
import type { Service, ServicePort } from './resources.ts';

/** The meshes that carry this port of a Service as plain TCP, and so keep a connection with one replica. */
export function plainTcpIn({ opaquePorts = '' }: Service, { name = '', appProtocol, port }: ServicePort): MeshName[] {
  // Istio reads the protocol from the port's name only if there is no appProtocol.
  const istio = (appProtocol ?? name.split('-')[0])?.toLowerCase() === 'tcp';
  return [...(istio ? (['Istio'] as const) : []), ...(listsPort(opaquePorts, port) ? (['Linkerd'] as const) : [])];
}
