import type { MeshName } from '../../core/table/mesh.ts';
import { listsPort } from '../../core/util/ports.ts';
import { splitList } from '../../core/util/text.ts';
import { allContainers, type Pod } from './pod.ts';
import type { Surroundings } from './surroundings.ts';

type Metadata = Pod['metadata'];

interface Mesh {
  name: MeshName;
  proxy: string;
  /** Sets up the redirection, unless the mesh's CNI plugin does. */
  init: string;
  /** Lists the inbound ports that are not redirected to the proxy. */
  annotation: string;
  /** Whether a pod without that annotation takes its namespace's. */
  inherits: boolean;
  /** Whether the mesh's webhook is asked to inject the pod. */
  selects(pod: Metadata, namespace: Metadata): boolean;
}

const MESHES: readonly Mesh[] = [
  {
    name: 'Istio',
    proxy: 'istio-proxy',
    init: 'istio-init',
    annotation: 'traffic.sidecar.istio.io/excludeInboundPorts',
    inherits: false,
    selects(pod, namespace) {
      const own = pod?.labels?.['sidecar.istio.io/inject'] ?? pod?.annotations?.['sidecar.istio.io/inject'];
      const shared = namespace?.labels?.['istio-injection'];
      if (own === 'false' || shared === 'disabled') return false;
      return own === 'true' || shared === 'enabled' || [pod, namespace].some((each) => each?.labels?.['istio.io/rev']);
    },
  },
  {
    name: 'Linkerd',
    proxy: 'linkerd-proxy',
    init: 'linkerd-init',
    annotation: 'config.linkerd.io/skip-inbound-ports',
    inherits: true,
    selects(pod, namespace) {
      const choice = pod?.annotations?.['linkerd.io/inject'] ?? namespace?.annotations?.['linkerd.io/inject'];
      return choice === 'enabled' || choice === 'ingress';
    },
  },
];

function meshesOf(pod: Pod, namespace: Metadata): Mesh[] {
  const containers = allContainers(pod);
  return MESHES.filter(
    ({ proxy, selects }) => containers.some(({ name }) => name === proxy) || selects(pod.metadata, namespace),
  );
}

/** The mesh that carries the pod's requests, as far as the pod and its namespace show. */
export function meshOfPod(pod: Pod, { metadata }: Surroundings): MeshName | undefined {
  return meshesOf(pod, metadata)[0]?.name;
}

/** The meshes that take a pod of this namespace which says nothing of them. */
export function meshesOfNamespace(namespace: Metadata): MeshName[] {
  return MESHES.filter(({ selects }) => selects(undefined, namespace)).map(({ name }) => name);
}

/**
 * The annotations that let the kubelet's probes reach the admin port: the sidecar starts before a mesh's proxy, and
 * the kubelet has no certificate. Only a pod in a mesh gets them, as some clusters' policies forbid them.
 */
export function meshAnnotations(
  pod: Pod,
  adminPort: number,
  { metadata: namespace }: Surroundings,
): { annotations: Record<string, string>; warnings: string[] } {
  const names = new Set(allContainers(pod).map(({ name }) => name));
  const annotations: Record<string, string> = {};
  const warnings: string[] = [];
  for (const { name, init, annotation, inherits } of meshesOf(pod, namespace)) {
    const inherited = inherits ? namespace?.annotations?.[annotation] : undefined;
    const ports = splitList(pod.metadata?.annotations?.[annotation] ?? inherited ?? '');
    if (listsPort(ports.join(','), adminPort)) continue;
    annotations[annotation] = [...ports, adminPort].join(',');
    if (names.has(init)) {
      warnings.push(
        `${name} wrote ${init} before the sidecar was added, so its probes may fail: add ${adminPort} to annotation ${annotation} in the pod's template`,
      );
    }
  }
  return { annotations, warnings };
}
