import type { V1Container, V1EnvVar, V1Volume, V1VolumeMount } from '@kubernetes/client-node';
import { SIDECAR_ENVIRONMENT, sidecarNodeFlags } from '../../core/pod/node-flags.ts';
import { CREDENTIALS_SECRET } from '../../core/table/access.ts';
import { GATE_AUDIENCE } from '../../core/table/gate.ts';
import { SOCKET_DIRECTORY, TABLE_CONFIG_MAP, TABLE_KEY } from '../../core/table/table.ts';
import type { Annotations } from './annotations.ts';
import type { Container, Pod } from './pod.ts';
import { DEFAULT_RESOURCES, type Env, parseQuantity, type Resources, type SidecarSettings } from './settings.ts';
import type { Surroundings } from './surroundings.ts';

export const SIDECAR_NAME = 'modelpin';

const MIB = 2 ** 20;
export const IMAGE_USER = 65532;

export const RUN_MOUNT: V1VolumeMount = { name: 'modelpin-run', mountPath: SOCKET_DIRECTORY };
export const TABLE_MOUNT: V1VolumeMount = { name: 'modelpin-routes', mountPath: '/etc/modelpin', readOnly: true };
export const CREDENTIALS_MOUNT: V1VolumeMount = {
  name: CREDENTIALS_SECRET,
  mountPath: '/etc/modelpin-credentials',
  readOnly: true,
};
/** After a webhook, the API server adds the pod's token to every container that has nothing mounted at this path. */
export const NO_TOKEN_MOUNT: V1VolumeMount = {
  name: 'modelpin-no-token',
  mountPath: '/var/run/secrets/kubernetes.io/serviceaccount',
  readOnly: true,
};

export const GATE_TOKEN_MOUNT: V1VolumeMount = {
  name: 'modelpin-gate-token',
  mountPath: '/etc/modelpin-gate-token',
  readOnly: true,
};

export const GATE_TOKEN_FILE = `${GATE_TOKEN_MOUNT.mountPath}/token`;

export const CREDENTIALS_VOLUME: V1Volume = {
  name: CREDENTIALS_MOUNT.name,
  secret: { secretName: CREDENTIALS_SECRET, optional: true },
};

// No `sources: []`: it is stored as null, and a server-side apply then sees a conflict.
export const NO_TOKEN_VOLUME: V1Volume = { name: NO_TOKEN_MOUNT.name, projected: {} };

/** The API server takes no token of this audience, so a pod that turns off its own token gains no access by it. */
export const GATE_TOKEN_VOLUME: V1Volume = {
  name: GATE_TOKEN_MOUNT.name,
  projected: {
    // The kubelet renews it through the API server, with a fifth of its life left. A day outlasts an outage of 4 hours.
    sources: [{ serviceAccountToken: { audience: GATE_AUDIENCE, expirationSeconds: 86_400, path: 'token' } }],
  },
};

export const VOLUMES: readonly V1Volume[] = [
  // Required, not optional: the kubelet then retries within seconds, where it would mount an empty one for a minute.
  { name: TABLE_MOUNT.name, configMap: { name: TABLE_CONFIG_MAP } },
  // In memory, as the cluster autoscaler never removes a node whose pods have storage on its disk.
  { name: RUN_MOUNT.name, emptyDir: { medium: 'Memory', sizeLimit: '1Mi' } },
  NO_TOKEN_VOLUME,
  CREDENTIALS_VOLUME,
];

/** The parts that differ between the sidecar's container and the gate's. */
interface Proxy {
  name: string;
  bundle: 'sidecar' | 'gate';
  flags: Record<string, string | number | undefined>;
  resources: Resources | undefined;
  /** Besides the table's. */
  mounts: V1VolumeMount[];
}

export function sidecarContainer(
  pod: Pod,
  annotations: Annotations,
  settings: SidecarSettings,
  token: boolean,
): V1Container {
  const flags = {
    port: annotations.port,
    'credentials-dir': CREDENTIALS_MOUNT.mountPath,
    'gate-token-file': token ? GATE_TOKEN_FILE : undefined,
    socket: annotations.socket,
    prefer: annotations.prefer,
    mesh: annotations.mesh,
    'allow-origin': annotations['allow-origin'],
  };
  const mounts = [RUN_MOUNT, NO_TOKEN_MOUNT, CREDENTIALS_MOUNT, ...(token ? [GATE_TOKEN_MOUNT] : [])];
  const proxy: Proxy = { name: SIDECAR_NAME, bundle: 'sidecar', flags, resources: settings.resources, mounts };
  return proxyContainer(proxy, pod, annotations, settings);
}

export function proxyContainer(
  proxy: Proxy,
  pod: Pod,
  annotations: Annotations,
  settings: SidecarSettings,
): V1Container {
  const resources = resourcesOf(annotations, proxy.resources);
  const adminPort = annotations['admin-port'];
  const limitMib = resources.limits?.memory === undefined ? undefined : parseQuantity(resources.limits.memory) / MIB;
  const flags = {
    table: `${TABLE_MOUNT.mountPath}/${TABLE_KEY}`,
    'admin-port': adminPort,
    'allow-host': annotations['allow-host'],
    ...proxy.flags,
    'log-level': annotations['log-level'],
    ...(limitMib && memoryFlags(limitMib)),
  };
  return {
    name: proxy.name,
    image: settings.image,
    ...(settings.pullPolicy && { imagePullPolicy: settings.pullPolicy }),
    // A native sidecar: it starts before the containers that follow it, ends after them, and does not keep a Job running.
    restartPolicy: 'Always',
    command: ['node', ...sidecarNodeFlags(limitMib), `/app/dist/${proxy.bundle}.js`],
    env: environment(settings.env ?? []),
    args: Object.entries(flags).flatMap(([flag, value]) => (value === undefined ? [] : `--${flag}=${value}`)),
    ports: [{ name: 'modelpin-admin', containerPort: adminPort }],
    startupProbe: { httpGet: { path: '/readyz', port: adminPort }, periodSeconds: 1, failureThreshold: 120 },
    livenessProbe: { httpGet: { path: '/livez', port: adminPort }, periodSeconds: 20, timeoutSeconds: 5 },
    resources,
    securityContext: {
      runAsNonRoot: true,
      // Any other user is inherited, so that the sidecar can open the pod's sockets, and OpenShift can choose it.
      ...(pod.spec.securityContext?.runAsUser === 0 && { runAsUser: IMAGE_USER }),
      // Some runtimes take only the user from the image, and leave the group root.
      ...(!pod.spec.securityContext?.runAsGroup && { runAsGroup: IMAGE_USER }),
      allowPrivilegeEscalation: false,
      readOnlyRootFilesystem: true,
      capabilities: { drop: ['ALL'] },
      seccompProfile: { type: 'RuntimeDefault' },
    },
    terminationMessagePolicy: 'FallbackToLogsOnError',
    volumeMounts: [TABLE_MOUNT, ...proxy.mounts],
  };
}

/** Whether modelpin added this container. The name alone could be an app's. */
export function isInjected({ name, volumeMounts }: Container, wanted: string): boolean {
  return name === wanted && Boolean(volumeMounts?.some((mount) => mount.name === TABLE_MOUNT.name));
}

/** The API server refuses a pod that has a token's volume and no service account. */
export function mayHaveToken(pod: Pod, { admitting }: Surroundings): boolean {
  return !admitting || Boolean(pod.spec.serviceAccountName);
}

export function unsupported(what: Proxy['bundle'], { metadata, spec }: Pod): string | undefined {
  if ((spec.os?.name ?? spec.nodeSelector?.['kubernetes.io/os']) === 'windows') return `the ${what} runs on Linux only`;
  return metadata?.annotations?.['kubernetes.io/config.mirror'] ? 'a static pod cannot mount a ConfigMap' : undefined;
}

/** The API server would refuse such a pod too, but would not name the annotation that is the cause. */
export function requestOverLimit(
  what: Proxy['bundle'],
  annotations: Annotations,
  defaults: Resources | undefined,
): string | undefined {
  const { requests = {}, limits = {} } = resourcesOf(annotations, defaults);
  const name = Object.keys(requests).find(
    (key) => parseQuantity(requests[key] ?? '') > parseQuantity(limits[key] ?? ''),
  );
  return (
    name &&
    `the ${what}'s ${name} request of ${requests[name]} is above its limit of ${limits[name]}: set annotation modelpin.dev/${name}-limit`
  );
}

/** Each name once, as server-side apply demands. The last one given wins. */
function environment(given: Env): V1EnvVar[] {
  const own = Object.entries(SIDECAR_ENVIRONMENT).map(([name, value]) => ({ name, value }));
  return [...new Map([...own, ...given].map((entry) => [entry.name, entry])).values()];
}

function resourcesOf(annotations: Annotations, { requests, limits }: Resources = DEFAULT_RESOURCES): Resources {
  const annotated = (kind: 'request' | 'limit') => {
    const [cpu, memory] = [annotations[`cpu-${kind}`], annotations[`memory-${kind}`]];
    return { ...(cpu && { cpu }), ...(memory && { memory }) };
  };
  return { requests: { ...requests, ...annotated('request') }, limits: { ...limits, ...annotated('limit') } };
}

/** A held byte is in memory up to five times over, as it is read, parsed and written out again. */
function memoryFlags(limitMib: number): Record<string, string> {
  const held = Math.max(4, Math.floor((limitMib - 112) / 5));
  return { 'max-held-bytes': `${held}Mi`, 'max-batch-bytes': `${Math.floor(held / 2)}Mi` };
}
