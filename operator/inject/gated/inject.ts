import { GATE_LABEL, GATE_NAME } from '../../../core/table/gate.ts';
import { type Annotations, readAnnotations, unknownAnnotations } from '../annotations.ts';
import { isInjected, mayHaveToken, requestOverLimit, TABLE_MOUNT, unsupported } from '../container.ts';
import { meshAnnotations } from '../mesh.ts';
import {
  type Addition,
  add,
  addInitContainer,
  addMetadata,
  addPullSecrets,
  append,
  appendMissing,
  denied,
  type Injection,
} from '../patch.ts';
import { allContainers, type Container, type Pod, placeOf, tcpPorts } from '../pod.ts';
import type { SidecarSettings } from '../settings.ts';
import type { Surroundings } from '../surroundings.ts';
import { conflictWarnings } from './conflicts.ts';
import { type Gate, gateContainer, gateVolumes } from './container.ts';
import { drainPatch, planDrain } from './drain.ts';
import { findServer, type GatedServer } from './server.ts';
import { probeWarnings, sharedSettings } from './settings.ts';
import { findStore } from './store.ts';

/** Far from 11434, as a proxy in the pod may be on a port near it without saying so. */
const FIRST_UPSTREAM_PORT = 21434;
/** Every Pod Security level allows this one. */
const LOW_PORTS_SYSCTL = 'net.ipv4.ip_unprivileged_port_start';

/** The patch that puts a gate before the Ollama of a labelled pod. A pod that cannot have a gate is denied. */
export function injectGate(pod: Pod, backend: string, settings: SidecarSettings, around: Surroundings): Injection {
  if (!/^[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?$/.test(backend))
    return denied(`label ${GATE_LABEL} must be the name of an InferenceBackend in the pod's namespace`);
  if (allContainers(pod).some((each) => isInjected(each, GATE_NAME)))
    return { outcome: 'injected', patch: [], warnings: [] };

  // The namespace's annotations are defaults for its apps' sidecars only.
  const written = pod.metadata?.annotations ?? {};
  const { value: annotations, problem } = readAnnotations(written);
  if (problem) return denied(problem.message);
  const server = findServer(pod, annotations);
  if (server.problem) return denied(server.problem.message);
  const store = findStore(server.value, annotations['gate-store']);
  if (store.problem) return denied(store.problem.message);
  const cause =
    obstacle(pod, server.value, annotations) ?? requestOverLimit('gate', annotations, settings.gateResources);
  if (cause) return denied(cause);

  const taken = new Set([server.value.port, annotations['admin-port'], ...allContainers(pod).flatMap(tcpPorts)]);
  let port = FIRST_UPSTREAM_PORT;
  while (taken.has(port)) port++;
  const gate = {
    backend,
    annotations,
    server: server.value,
    shared: sharedSettings(server.value),
    store: store.value,
    drain: planDrain(pod, server.value.container, annotations['admin-port']),
    upstream: `127.0.0.1:${port}`,
    token: mayHaveToken(pod, around),
  };

  const mesh = meshAnnotations(pod, annotations['admin-port'], around);
  const warnings = [
    ...unknownAnnotations(written),
    ...server.value.warnings,
    ...gate.shared.warnings,
    ...probeWarnings(server.value),
    ...gate.drain.warnings,
    ...conflictWarnings(gate, pod, settings, around),
    ...mesh.warnings,
  ];
  if (!store.value && !annotations['gate-store'])
    warnings.push("Ollama's models are on no volume, so the gate checks their manifests but cannot hash their weights");
  if (annotations['gate-registry-proxy-auth'] && !settings.registryProxy)
    warnings.push("annotation modelpin.dev/gate-registry-proxy-auth has no effect without the chart's registryProxy");
  if (lacksBackend(around, backend))
    warnings.push(
      `no InferenceBackend ${backend} was found in the pod's namespace, and the pod cannot start without one`,
    );
  const patch = [...patchFor(gate, pod, settings), ...addMetadata(pod, 'annotations', mesh.annotations)];
  return { outcome: 'injected', patch, warnings };
}

function obstacle(pod: Pod, server: GatedServer, annotations: Annotations): string | undefined {
  if (pod.spec.hostNetwork) return "the pod is on the host's network, where the whole node could go round the gate";
  const containers = allContainers(pod);
  if (containers.some(({ name }) => name === GATE_NAME)) return `the pod has a container of its own named ${GATE_NAME}`;
  if (pod.spec.volumes?.some(({ name }) => name === TABLE_MOUNT.name))
    return "the pod has an app's sidecar already, and cannot have the gate too: label the manifest from before injection";
  const adminPort = annotations['admin-port'];
  if (adminPort === server.port || containers.flatMap(tcpPorts).includes(adminPort))
    return `the pod uses port ${adminPort}: set annotation modelpin.dev/admin-port`;
  return unsupported('gate', pod);
}

function patchFor(gate: Gate, pod: Pod, settings: SidecarSettings): Addition[] {
  const { container, port } = gate.server;
  const [list, index] = placeOf(pod, container);
  const path = `/spec/${list}/${index}`;
  // Just before Ollama, so that the pod's init containers have prepared the store, and may use Ollama's port.
  const place = list === 'containers' ? (pod.spec.initContainers?.length ?? 0) : index;
  return [
    ...appendMissing(pod, 'volumes', gateVolumes(gate)),
    ...addPullSecrets(pod, settings.pullSecrets),
    ...moveOllama(path, container, gate.upstream),
    ...drainPatch(path, container, gate.drain),
    ...allowPort(pod, port),
    addInitContainer(pod, place, gateContainer(gate, pod, settings)),
  ];
}

/** Ollama's command reads the same variable, so hooks and `kubectl exec` follow it. */
function moveOllama(path: string, { env }: Container, value: string): Addition[] {
  const index = env?.findLastIndex(({ name }) => name === 'OLLAMA_HOST') ?? -1;
  if (index < 0) return append(`${path}/env`, env, [{ name: 'OLLAMA_HOST', value }]);
  const entry = `${path}/env/${index}`;
  return [add(`${entry}/value`, value), ...(env?.[index]?.valueFrom ? [add(`${entry}/valueFrom`, null)] : [])];
}

/** A capability would not do: a process that is not root loses it as it starts. */
function allowPort({ spec: { securityContext } }: Pod, port: number): Addition[] {
  if (port >= 1024 || securityContext?.sysctls?.some(({ name }) => name === LOW_PORTS_SYSCTL)) return [];
  const sysctls = [{ name: LOW_PORTS_SYSCTL, value: String(port) }];
  return securityContext
    ? append('/spec/securityContext/sysctls', securityContext.sysctls, sysctls)
    : [add('/spec/securityContext', { sysctls })];
}

/** False unless the namespace is known, as `modelpin inject` is often given one workload alone. */
function lacksBackend({ namespace, metadata, backends = [] }: Surroundings, name: string): boolean {
  if (!metadata) return false;
  return ![...backends].some(
    (each) => each.metadata.name === name && (each.metadata.namespace ?? namespace) === namespace,
  );
}
