// What injection needs to know of a server, whichever kind it is.
import type { V1EnvFromSource, V1EnvVar, V1Volume, V1VolumeMount } from '@kubernetes/client-node';
import type { Annotations } from '../annotations.ts';
import { allContainers, type Container, type Pod, tcpPorts } from '../pod.ts';
import type { SidecarSettings } from '../settings.ts';
import type { Surroundings } from '../surroundings.ts';

/** Far from 11434 and 8080, as a proxy in the pod may be on a port near them without saying so. */
const FIRST_UPSTREAM_PORT = 21434;
const LOOPBACK = /^(?:https?:\/\/)?(?:(localhost|127(?:\.\d+){3})|\[::1\]|::1$)(?:[:/]|$)/;

export const UPSTREAM_HOST = '127.0.0.1';

/** A labelled pod, and the container that is to have the gate before it. */
export interface Subject {
  pod: Pod;
  container: Container;
  annotations: Annotations;
  settings: SidecarSettings;
  around: Surroundings;
}

export interface GatedServer {
  container: Container;
  /** Where it listened, and the gate will. */
  port: number;
  /** Set if it listened on loopback alone, as behind a proxy in the pod. The gate must not open that up. */
  listen: string | undefined;
  /** Where it moves to, on UPSTREAM_HOST. */
  upstreamPort: number;
  /** Whether its image is known to have /bin/sh. */
  hasShell: boolean;
  changes: ServerChanges;
  gate: GateParts;
  /** Of its own settings. */
  warnings: string[];
  /** Of what is harmless without a gate, and causes trouble with one. */
  conflicts: string[];
  /** Why the gate cannot hash its weights, if that was not asked for. */
  unhashed?: string | undefined;
}

/** To the server's container and its pod. */
export interface ServerChanges {
  variables: Record<string, string>;
  /** Each in place of the container's own. */
  command?: string[] | undefined;
  args?: string[] | undefined;
  volumes?: V1Volume[];
  mounts?: V1VolumeMount[];
  fsGroup?: number | undefined;
}

/** The parts of the gate's container that depend on the server. */
export interface GateParts {
  flags: Record<string, string | number | undefined>;
  origins: string[];
  mounts: V1VolumeMount[];
  env: V1EnvVar[];
  envFrom?: V1EnvFromSource[] | undefined;
  /** The server's, which follows `--`. */
  commandLine?: string[] | undefined;
}

export const STATE_MOUNT: V1VolumeMount = { name: 'modelpin-state', mountPath: '/var/lib/modelpin/state' };

export function upstreamPort({ pod, annotations }: Subject, port: number): number {
  const taken = new Set([port, annotations['admin-port'], ...allContainers(pod).flatMap(tcpPorts)]);
  let free = FIRST_UPSTREAM_PORT;
  while (taken.has(free)) free++;
  return free;
}

/** The address for the gate, if `host` is on loopback. It may have a scheme and a port. */
export function loopbackOf(host: string): string | undefined {
  const found = LOOPBACK.exec(host);
  return found ? (found[1]?.replace('localhost', '127.0.0.1') ?? '::1') : undefined;
}

export function userOf({ pod, container }: Subject) {
  const [own, shared] = [container.securityContext, pod.spec.securityContext];
  return {
    runAsUser: own?.runAsUser ?? shared?.runAsUser ?? undefined,
    runAsNonRoot: own?.runAsNonRoot ?? shared?.runAsNonRoot,
  };
}
