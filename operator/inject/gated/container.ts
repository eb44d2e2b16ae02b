import type { V1Container, V1Volume } from '@kubernetes/client-node';
import { SERVER_READY_PATH } from '../../../core/table/delivery.ts';
import { GATE_NAME, GATES_CONFIG_MAP, gateTableKey } from '../../../core/table/gate.ts';
import { TABLE_KEY } from '../../../core/table/table.ts';
import { splitList } from '../../../core/util/text.ts';
import type { Annotations } from '../annotations.ts';
import {
  CREDENTIALS_MOUNT,
  CREDENTIALS_VOLUME,
  GATE_TOKEN_FILE,
  GATE_TOKEN_MOUNT,
  GATE_TOKEN_VOLUME,
  NO_TOKEN_MOUNT,
  NO_TOKEN_VOLUME,
  proxyContainer,
  TABLE_MOUNT,
} from '../container.ts';
import type { Pod } from '../pod.ts';
import type { SidecarSettings } from '../settings.ts';
import { DRAIN_MOUNT, DRAIN_VOLUME, type DrainPlan, GATE_LIFECYCLE } from './drain.ts';
import { type GatedServer, STATE_MOUNT, UPSTREAM_HOST } from './server.ts';

const DOCKER_CONFIG_KEY = '.dockerconfigjson';
const CA_KEY = 'ca.crt';
const PROXY_LOGIN_KEY = 'login';

/** The Secrets that annotations name. Where one key is read, only that is mounted, and the pod waits without it. */
const SECRETS = [
  { annotation: 'gate-keys', name: 'modelpin-keys', key: undefined },
  { annotation: 'gate-tls', name: 'modelpin-tls', key: undefined },
  { annotation: 'gate-registry-auth', name: 'modelpin-registry-auth', key: DOCKER_CONFIG_KEY },
  { annotation: 'gate-registry-ca', name: 'modelpin-registry-ca', key: CA_KEY },
  { annotation: 'gate-registry-proxy-auth', name: 'modelpin-registry-proxy-auth', key: PROXY_LOGIN_KEY },
] as const;

export interface Gate {
  backend: string;
  annotations: Annotations;
  server: GatedServer;
  drain: DrainPlan;
  /** Whether it gets a token to show to its peers. */
  token: boolean;
}

export function gateVolumes({ backend, annotations, token }: Gate): V1Volume[] {
  return [
    {
      name: TABLE_MOUNT.name,
      configMap: { name: GATES_CONFIG_MAP, items: [{ key: gateTableKey(backend), path: TABLE_KEY }] },
    },
    NO_TOKEN_VOLUME,
    DRAIN_VOLUME,
    // A pod that has a volume of this name keeps it, and with that the day's counts may outlast the pod.
    { name: STATE_MOUNT.name, emptyDir: { medium: 'Memory', sizeLimit: '8Mi' } },
    // To fetch blobs from peers, it calls them as a sidecar would.
    ...(token ? [GATE_TOKEN_VOLUME] : []),
    CREDENTIALS_VOLUME,
    ...SECRETS.flatMap(({ annotation, name, key }) => {
      const secretName = annotations[annotation];
      return secretName ? { name, secret: { secretName, ...(key && { items: [{ key, path: key }] }) } } : [];
    }),
  ];
}

/**
 * The gate declares only its admin port. A port's name stands only for a number, so the server's own declaration
 * leads Services and probes to the gate.
 */
export function gateContainer(gate: Gate, pod: Pod, settings: SidecarSettings): V1Container {
  const { annotations, server, drain, token } = gate;
  const secrets = SECRETS.filter(({ annotation }) => annotations[annotation]);
  const [keys, tls, logins, ca, proxyLogin] = SECRETS.map(
    ({ annotation, name }) => annotations[annotation] && `/etc/${name}`,
  );
  const origins = new Set([...server.gate.origins, ...splitList(annotations['allow-origin'] ?? '')]);
  const flags = {
    listen: server.listen,
    port: server.port,
    upstream: `http://${UPSTREAM_HOST}:${server.upstreamPort}`,
    ...server.gate.flags,
    'drain-dir': DRAIN_MOUNT.mountPath,
    'drain-delay': drain.delaySeconds === undefined ? undefined : `${drain.delaySeconds}s`,
    'drain-timeout': `${drain.timeoutSeconds}s`,
    'keys-dir': keys,
    'tls-cert': tls && `${tls}/tls.crt`,
    'tls-key': tls && `${tls}/tls.key`,
    'credentials-dir': CREDENTIALS_MOUNT.mountPath,
    'gate-token-file': token ? GATE_TOKEN_FILE : undefined,
    'registry-auth': logins && `${logins}/${DOCKER_CONFIG_KEY}`,
    'registry-proxy': settings.registryProxy,
    'registry-proxy-auth': settings.registryProxy && proxyLogin && `${proxyLogin}/${PROXY_LOGIN_KEY}`,
    'allow-origin': [...origins].join(',') || undefined,
  };
  const mounts = [
    NO_TOKEN_MOUNT,
    DRAIN_MOUNT,
    ...server.gate.mounts,
    ...(token ? [GATE_TOKEN_MOUNT] : []),
    CREDENTIALS_MOUNT,
    ...secrets.map(({ name }) => ({ name, mountPath: `/etc/${name}`, readOnly: true })),
  ];
  const proxy = { name: GATE_NAME, bundle: 'gate' as const, flags, resources: settings.gateResources, mounts };
  const base = proxyContainer(proxy, pod, annotations, settings);

  const own = [...(ca ? [{ name: 'NODE_EXTRA_CA_CERTS', value: `${ca}/${CA_KEY}` }] : []), ...server.gate.env];
  const { runAsUser, runAsGroup } = server.container.securityContext ?? {};
  const { commandLine, envFrom } = server.gate;
  return {
    ...base,
    ...(commandLine && { args: [...(base.args ?? []), '--', ...commandLine] }),
    ...(envFrom && { envFrom }),
    env: [...(base.env ?? []).filter(({ name }) => !own.some((entry) => entry.name === name)), ...own],
    // As the server's user it may enter the store's parents. The pod's user is inherited.
    securityContext: { ...base.securityContext, ...(runAsUser && { runAsUser }), ...(runAsGroup && { runAsGroup }) },
    lifecycle: GATE_LIFECYCLE,
    // Unlike the startup probe, which the server's container waits for, this needs the server and the delivered models.
    readinessProbe: {
      httpGet: { path: SERVER_READY_PATH, port: annotations['admin-port'] },
      periodSeconds: 2,
      timeoutSeconds: 5,
    },
  };
}
