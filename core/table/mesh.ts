// A mesh that detects HTTP balances each request to a ClusterIP anew. A pin's check and its prompt may then reach
// different replicas, though they share a connection.
import type { Backend } from './schema.ts';

export const MESH_NAMES = ['Istio', 'Linkerd'] as const;
export type MeshName = (typeof MESH_NAMES)[number];

export const OPAQUE_PORTS_ANNOTATION = 'config.linkerd.io/opaque-ports';

/** Whether this mesh may send the requests of one connection to several replicas. It cannot read those inside TLS. */
export function partsRequests(mesh: MeshName, { address, tls }: Backend): boolean {
  return address.kind === 'balanced' && !tls && !address.plainTcpIn?.includes(mesh);
}

/** Why a pin cannot be checked through this mesh, and what to change. */
export function meshRefusal(mesh: MeshName): string {
  const remedy =
    mesh === 'Istio'
      ? "set appProtocol: tcp on its Service's port"
      : `list its port in its Service's annotation ${OPAQUE_PORTS_ANNOTATION}`;
  return `${mesh} may send the pin's check and the prompt to different replicas: ${remedy}, or give it a gate`;
}
