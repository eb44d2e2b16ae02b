// Warnings about pod settings that are harmless without a gate, and cause trouble with one.
import type { V1VolumeMount } from '@kubernetes/client-node';
import { variable } from '../command.ts';
import type { Container, Pod } from '../pod.ts';
import type { Surroundings } from '../surroundings.ts';
import type { Subject } from './server.ts';

/** The server's probes now reach the gate, which answers `paths` with no credentials. */
export function probeWarnings(server: string, container: Container, port: number, paths: string[]): string[] {
  const isGate = (target: number | string) =>
    target === port ||
    Boolean(container.ports?.some(({ name, containerPort }) => name === target && containerPort === port));
  return (['startupProbe', 'livenessProbe', 'readinessProbe'] as const).flatMap((kind) => {
    const { httpGet, tcpSocket } = container[kind] ?? {};
    // The gate's own readiness probe makes up for the other two.
    if (tcpSocket && isGate(tcpSocket.port) && kind === 'livenessProbe')
      return [
        `${server}'s ${kind} only opens a connection, which the gate now accepts: use httpGet with path ${paths[0]}`,
      ];
    if (httpGet && isGate(httpGet.port) && !paths.includes(httpGet.path || '/'))
      return [`${server}'s ${kind} has a path that may need credentials at the gate: use ${paths.join(' or ')}`];
    return [];
  });
}

/** `store` is the mount that the gate delivers to. */
export function sharedClaim({ pod, around }: Subject, store: V1VolumeMount | undefined): string[] {
  // A subPathExpr is how each pod gets a folder of its own.
  if (!store || store.subPathExpr) return [];
  const claim = pod.spec.volumes?.find(({ name }) => name === store.name)?.persistentVolumeClaim?.claimName;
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

export function unusedProxy(server: string, { container, settings }: Subject): string[] {
  const name = ['HTTPS_PROXY', 'https_proxy'].find((each) => {
    const entry = variable(container, each);
    return entry?.value || entry?.valueFrom;
  });
  if (!name || settings.registryProxy) return [];
  return [
    `the gate downloads models itself, and does not use ${server}'s ${name}: set the chart's registryProxy, or give --registry-proxy to modelpin inject`,
  ];
}
