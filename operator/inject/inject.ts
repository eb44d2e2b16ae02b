import { INJECT_LABEL, INJECTED_LABEL } from '../../core/pod/labels.ts';
import { GATE_LABEL } from '../../core/table/gate.ts';
import { describeIssues } from '../../core/util/json.ts';
import { OLLAMA_PORT } from '../../core/util/ports.ts';
import { type Annotations, readAnnotations, unknownAnnotations } from './annotations.ts';
import { bypassWarnings } from './bypass.ts';
import {
  GATE_TOKEN_VOLUME,
  isInjected,
  mayHaveToken,
  RUN_MOUNT,
  requestOverLimit,
  SIDECAR_NAME,
  sidecarContainer,
  unsupported,
  VOLUMES,
} from './container.ts';
import { injectGate } from './gated/inject.ts';
import { meshAnnotations, meshOfPod } from './mesh.ts';
import { findOllama, listener } from './ollama.ts';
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
} from './patch.ts';
import { allContainers, type Container, type Pod, podSchema, tcpPorts } from './pod.ts';
import type { SidecarSettings } from './settings.ts';
import type { Surroundings } from './surroundings.ts';

const isSidecar = (container: Container) => isInjected(container, SIDECAR_NAME);

/**
 * The patch for a Pod or a pod template that has opted in, by its own label or its namespace's: the caller checks that.
 * A pod that cannot have the sidecar is denied if it asked for it, and otherwise left as it is. A pod with the gate's
 * label gets the gate instead.
 */
export function injectPod(object: unknown, settings: SidecarSettings, around: Surroundings = {}): Injection {
  const { data: pod, error } = podSchema.safeParse(object);
  if (error) return denied(describeIssues(error.issues));
  const backend = pod.metadata?.labels?.[GATE_LABEL];
  if (backend !== undefined) return injectGate(pod, backend, settings, around);
  const choice = pod.metadata?.labels?.[INJECT_LABEL];
  if (choice === 'disabled') return { outcome: 'skipped', warnings: [] };

  const written = pod.metadata?.annotations ?? {};
  const defaults = around.metadata?.annotations ?? {};
  const { value: annotations, problem } = readAnnotations(written, defaults);
  // A pod that could have no sidecar anyway is not held to a bad default of its namespace.
  const own = annotations ?? readAnnotations(written).value;
  const reason = own && obstacle(pod, own);
  if (reason && choice === 'enabled') return denied(reason);
  if (reason) return { outcome: 'skipped', warnings: [`no sidecar was added: ${reason}`] };
  if (problem) return denied(problem.message);

  const excess = requestOverLimit('sidecar', annotations, settings.resources);
  if (excess) return denied(excess);

  // A sidecar that is there already keeps its port, whatever the defaults have become.
  const adminPort = allContainers(pod).find(isSidecar)?.ports?.[0]?.containerPort ?? annotations['admin-port'];
  const mesh = meshAnnotations(pod, adminPort, around);
  const apps = allContainers(pod).filter((container) => !isSidecar(container));
  const warnings = [
    ...unknownAnnotations(written),
    ...unknownAnnotations(defaults).map((warning) => `on the namespace, ${warning}`),
    ...bypassWarnings(apps, annotations.port, around),
    ...mesh.warnings,
  ];
  if (choice !== undefined && choice !== 'enabled') warnings.push(`label ${INJECT_LABEL} must be enabled or disabled`);
  for (const { name } of allContainers(pod).filter(mountsAnother)) {
    warnings.push(
      `container ${name} has its own volume at ${RUN_MOUNT.mountPath}, so it shares no socket with the sidecar`,
    );
  }
  const token = mayHaveToken(pod, around);
  const chosen = { ...annotations, mesh: annotations.mesh ?? meshOfPod(pod, around) };
  const patch = [...patchFor(pod, chosen, settings, token), ...addMetadata(pod, 'annotations', mesh.annotations)];
  return { outcome: 'injected', patch, warnings };
}

function obstacle(pod: Pod, annotations: Annotations): string | undefined {
  if (pod.spec.hostNetwork) return "the pod is on the host's network, where the sidecar would serve the whole node";
  const cause = unsupported('sidecar', pod);
  if (cause) return cause;

  const settingOn = (ports: number[]) =>
    (['port', 'admin-port'] as const).find((key) => ports.includes(annotations[key]));
  for (const app of allContainers(pod).filter((container) => !isSidecar(container))) {
    if (app.name === SIDECAR_NAME) return `the pod has a container of its own named ${SIDECAR_NAME}`;
    const key = settingOn(tcpPorts(app));
    if (key)
      return `container ${app.name} uses port ${annotations[key]}: set annotation modelpin.dev/${key}, or label ${INJECT_LABEL}: disabled`;
  }
  for (const container of findOllama(pod)) {
    const port = listener(container).port ?? OLLAMA_PORT;
    const key = settingOn([port]);
    if (key)
      return `container ${container.name} runs Ollama on port ${port}: label the pod ${INJECT_LABEL}: disabled, or set annotation modelpin.dev/${key}`;
  }
  return undefined;
}

/** Each part is added only if it is missing, so a second pass covers the containers that other webhooks added. */
function patchFor(pod: Pod, annotations: Annotations, settings: SidecarSettings, token: boolean): Addition[] {
  const { initContainers, containers } = pod.spec;
  const isNew = !allContainers(pod).some(isSidecar);
  const mounts = (list: string, members: Container[]) =>
    members.flatMap(({ volumeMounts }, index) =>
      volumeMounts?.some(isAtRunPath) ? [] : append(`/spec/${list}/${index}/volumeMounts`, volumeMounts, [RUN_MOUNT]),
    );

  return [
    ...label(pod),
    // A sidecar that is there already is left as it is, so it would not mount a new volume.
    ...appendMissing(pod, 'volumes', isNew && token ? [...VOLUMES, GATE_TOKEN_VOLUME] : VOLUMES),
    ...addPullSecrets(pod, settings.pullSecrets),
    ...mounts('containers', containers),
    ...mounts('initContainers', initContainers ?? []),
    // Last, as it shifts the indexes above.
    ...(isNew ? [addInitContainer(pod, 0, sidecarContainer(pod, annotations, settings, token))] : []),
  ];
}

function label(pod: Pod): Addition[] {
  const labels = { [INJECTED_LABEL]: 'true' };
  if (!pod.metadata) return [add('/metadata', { labels })];
  return pod.metadata.labels?.[INJECTED_LABEL] === 'true' ? [] : addMetadata(pod, 'labels', labels);
}

function isAtRunPath({ mountPath }: { mountPath: string }): boolean {
  return mountPath.replace(/\/+$/, '') === RUN_MOUNT.mountPath;
}

function mountsAnother({ volumeMounts }: Container): boolean {
  return Boolean(volumeMounts?.some((mount) => isAtRunPath(mount) && mount.name !== RUN_MOUNT.name));
}
