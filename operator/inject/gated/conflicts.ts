// Warnings about pod settings that are harmless without a gate, and cause trouble with one.
import { commandLine, variable } from '../ollama.ts';
import { allContainers, type Container, type Pod } from '../pod.ts';
import type { SidecarSettings } from '../settings.ts';
import type { Surroundings } from '../surroundings.ts';
import type { Gate } from './container.ts';

export function conflictWarnings(gate: Gate, pod: Pod, settings: SidecarSettings, around: Surroundings): string[] {
  return [...cleaners(pod), ...sharedClaim(gate, pod, around), ...unusedProxy(gate.server.container, settings)];
}

/** A script that lists the models and removes some, as the otwld chart's `clean` does, knows none of delivery's names. */
function cleaners(pod: Pod): string[] {
  const cleans = (script: string) => /\bollama (?:list|ls)\b/.test(script) && /\bollama rm\b/.test(script);
  return allContainers(pod)
    .filter((each) => cleans(commandLine(each)) || cleans(each.lifecycle?.postStart?.exec?.command?.join(' ') ?? ''))
    .map(
      ({ name }) =>
        `container ${name} removes models at each start, delivered and kept ones too: take 'ollama rm' out of its script (in the otwld chart, set ollama.models.clean to false)`,
    );
}

function sharedClaim({ store }: Gate, pod: Pod, around: Surroundings): string[] {
  // A subPathExpr is how each pod gets a folder of its own.
  if (!store || store.mount.subPathExpr) return [];
  const claim = pod.spec.volumes?.find(({ name }) => name === store.mount.name)?.persistentVolumeClaim?.claimName;
  if (!claim) return [];
  const replicas = around.replicas ?? 1 + siblingsOn(claim, pod, around);
  if (replicas < 2) return [];
  return [
    `${replicas} replicas keep their models on the one claim ${claim}, so a roll can fail an answer that another replica is giving: give each its own, as a StatefulSet's volumeClaimTemplates do`,
  ];
}

/** Only pods of the same owner count: the old and the new pod of a rollout share a claim just for a moment. */
function siblingsOn(claim: string, pod: Pod, { gatedPods = [] }: Surroundings): number {
  const owners = new Set(pod.metadata?.ownerReferences?.map(({ uid }) => uid));
  return [...gatedPods].filter(
    ({ metadata, spec }) =>
      !metadata.deletionTimestamp &&
      metadata.ownerReferences?.some(({ uid }) => owners.has(uid)) &&
      spec.volumes?.some(({ persistentVolumeClaim }) => persistentVolumeClaim?.claimName === claim),
  ).length;
}

function unusedProxy(server: Container, { registryProxy }: SidecarSettings): string[] {
  const name = ['HTTPS_PROXY', 'https_proxy'].find((each) => {
    const entry = variable(server, each);
    return entry?.value || entry?.valueFrom;
  });
  if (!name || registryProxy) return [];
  return [
    `the gate downloads models itself, and does not use Ollama's ${name}: set the chart's registryProxy, or give --registry-proxy to modelpin inject`,
  ];
}
