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
  setVariables,
} from '../patch.ts';
import { allContainers, type Pod, placeOf, tcpPorts } from '../pod.ts';
import type { SidecarSettings } from '../settings.ts';
import type { Surroundings } from '../surroundings.ts';
import { choiceWarnings, findServer } from './choose.ts';
import { type Gate, gateContainer, gateVolumes } from './container.ts';
import { drainMounts, drainPatch, planDrain } from './drain.ts';
import type { GatedServer } from './server.ts';

/** Every Pod Security level allows this one. */
const LOW_PORTS_SYSCTL = 'net.ipv4.ip_unprivileged_port_start';

/** The patch that puts a gate before the server of a labelled pod. A pod that cannot have a gate is denied. */
export function injectGate(pod: Pod, backend: string, settings: SidecarSettings, around: Surroundings): Injection {
  if (!/^[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?$/.test(backend))
    return denied(`label ${GATE_LABEL} must be the name of an InferenceBackend in the pod's namespace`);
  if (allContainers(pod).some((each) => isInjected(each, GATE_NAME)))
    return { outcome: 'injected', patch: [], warnings: [] };

  // The namespace's annotations are defaults for its apps' sidecars only.
  const written = pod.metadata?.annotations ?? {};
  const { value: annotations, problem } = readAnnotations(written);
  if (problem) return denied(problem.message);
  const { value: server, problem: unfit } = findServer({ pod, annotations, settings, around });
  if (unfit) return denied(unfit.message);
  const cause = obstacle(pod, server, annotations) ?? requestOverLimit('gate', annotations, settings.gateResources);
  if (cause) return denied(cause);

  const drain = planDrain(pod, server, annotations['admin-port']);
  const gate = { backend, annotations, server, drain, token: mayHaveToken(pod, around) };
  const mesh = meshAnnotations(pod, annotations['admin-port'], around);
  const warnings = [
    ...unknownAnnotations(written),
    ...choiceWarnings(pod, server.container, annotations['gate-container']),
    ...server.warnings,
    ...drain.warnings,
    ...server.conflicts,
    ...mesh.warnings,
  ];
  if (server.unhashed) warnings.push(server.unhashed);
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
  const { container, changes } = gate.server;
  const { command, args, volumes = [], mounts = [] } = changes;
  const [list, index] = placeOf(pod, container);
  const path = `/spec/${list}/${index}`;
  // Just before the server, so that the pod's init containers have prepared its files, and may use its port.
  const place = list === 'containers' ? (pod.spec.initContainers?.length ?? 0) : index;
  return [
    ...appendMissing(pod, 'volumes', [...gateVolumes(gate), ...volumes]),
    ...addPullSecrets(pod, settings.pullSecrets),
    ...(command ? [add(`${path}/command`, command)] : []),
    ...(args ? [add(`${path}/args`, args)] : []),
    ...setVariables(path, container, changes.variables),
    ...drainPatch(path, container, gate.drain),
    ...append(`${path}/volumeMounts`, container.volumeMounts, [...mounts, ...drainMounts(gate.drain)]),
    ...securityPatch(pod, gate.server),
    addInitContainer(pod, place, gateContainer(gate, pod, settings)),
  ];
}

/** A low port takes a sysctl. A capability would not do: a process that is not root loses it as it starts. */
function securityPatch({ spec: { securityContext } }: Pod, { port, changes: { fsGroup } }: GatedServer): Addition[] {
  const path = '/spec/securityContext';
  const isAllowed = port >= 1024 || securityContext?.sysctls?.some(({ name }) => name === LOW_PORTS_SYSCTL);
  const sysctls = isAllowed ? [] : [{ name: LOW_PORTS_SYSCTL, value: String(port) }];
  const group = fsGroup ? { fsGroup, fsGroupChangePolicy: 'OnRootMismatch' } : {};
  if (!securityContext) return isAllowed && !fsGroup ? [] : [add(path, { ...(!isAllowed && { sysctls }), ...group })];
  return [
    ...append(`${path}/sysctls`, securityContext.sysctls, sysctls),
    ...Object.entries(group).map(([key, value]) => add(`${path}/${key}`, value)),
  ];
}

/** False unless the namespace is known, as `modelpin inject` is often given one workload alone. */
function lacksBackend({ namespace, metadata, backends = [] }: Surroundings, name: string): boolean {
  if (!metadata) return false;
  return ![...backends].some(
    (each) => each.metadata.name === name && (each.metadata.namespace ?? namespace) === namespace,
  );
}
