// The preStop hooks that hold back the server's SIGTERM until the gate has drained. A container has only one such
// hook, so the server's own has to be folded into it.
import type { V1Lifecycle, V1LifecycleHandler, V1Volume, V1VolumeMount } from '@kubernetes/client-node';
import { DRAINED_FILE, DRAINED_PATH, NEXT_PARAMETER, NOTICE_SECONDS, STOPPING_FILE } from '../../../core/pod/drain.ts';
import { type Addition, add } from '../patch.ts';
import type { Container, Pod } from '../pod.ts';
import type { GatedServer } from './server.ts';

export const DRAIN_MOUNT: V1VolumeMount = { name: 'modelpin-drain', mountPath: '/run/modelpin-drain' };
export const DRAIN_VOLUME: V1Volume = { name: DRAIN_MOUNT.name, emptyDir: { medium: 'Memory', sizeLimit: '1Mi' } };

const STOPPING = `${DRAIN_MOUNT.mountPath}/${STOPPING_FILE}`;
const DRAINED = `${DRAIN_MOUNT.mountPath}/${DRAINED_FILE}`;

/** A command and not a request: only the kubelet can run it, so nobody else can take a gate out of service. */
export const GATE_LIFECYCLE: V1Lifecycle = {
  preStop: { exec: { command: ['node', '--eval', `fs.writeFileSync('${STOPPING}', '')`] } },
};

/** Waits as a request for DRAINED_PATH does, and then runs its arguments. With no `sleep` in the image, it spins. */
const WAIT_THEN_RUN = [
  `for _ in ${Array.from({ length: NOTICE_SECONDS }, (_, index) => index + 1).join(' ')}`,
  `do [ -e ${STOPPING} ] || sleep 1 || until [ -e ${STOPPING} ]; do :; done; done`,
  `while [ -e ${STOPPING} ] && [ ! -e ${DRAINED} ]; do sleep 1 2>&-; done`,
  'exec "$@"',
].join('; ');

const SHELL = /(?:^|\/)(?:ba|da|a)?sh$/;
const ONLY_SLEEPS = /^(?:\S*sh -c )?(?:\S*\/)?sleep (\d{1,6})s?$/;
const DEFAULT_GRACE_SECONDS = 30;
/** The parts of the grace period that are kept for the server to end, and for its own hook. */
const SERVER_SECONDS = 2;
const OWN_HOOK_SECONDS = 5;

export interface DrainPlan {
  /** The server's preStop from now on. Undefined if it has to keep its own. */
  hook: V1LifecycleHandler | undefined;
  /** Set if the server's own hook slept, which is how a pod asks to be served for that long. */
  delaySeconds: number | undefined;
  timeoutSeconds: number;
  warnings: string[];
}

export function planDrain(pod: Pod, { container: server, hasShell }: GatedServer, adminPort: number): DrainPlan {
  const { exec, httpGet, sleep } = server.lifecycle?.preStop ?? {};
  const slept = sleep?.seconds ?? ONLY_SLEEPS.exec(exec?.command?.join(' ').trim() ?? '')?.[1];
  const hasOwn = slept === undefined && Boolean(exec ?? httpGet);
  const grace = pod.spec.terminationGracePeriodSeconds ?? DEFAULT_GRACE_SECONDS;
  const hook = hasOwn ? foldOwnHook(server, hasShell, adminPort) : { httpGet: { path: DRAINED_PATH, port: adminPort } };
  const cannotWait = `container ${server.name}'s preStop cannot be made to wait for the gate, so stopping the pod cuts off answers: write the hook as [sh, -c, ...], or remove it`;
  return {
    hook,
    delaySeconds: slept === undefined ? undefined : Number(slept),
    // A timer takes no more than 24 days.
    timeoutSeconds: Math.min(Math.max(1, grace - SERVER_SECONDS - (hasOwn ? OWN_HOOK_SECONDS : 0)), 2_000_000),
    warnings: hook ? [] : [cannotWait],
  };
}

/** `path` is that of the server's container. */
export function drainPatch(path: string, server: Container, { hook }: DrainPlan): Addition[] {
  if (!hook) return [];
  // `modelpin inject` removes no text, so a kind of hook that is replaced is set to null.
  const replaced = Object.fromEntries(Object.keys(server.lifecycle?.preStop ?? {}).map((kind) => [kind, null]));
  return [
    server.lifecycle
      ? add(`${path}/lifecycle/preStop`, { ...replaced, ...hook })
      : add(`${path}/lifecycle`, { preStop: hook }),
  ];
}

/** For the server's container. */
export function drainMounts({ hook }: DrainPlan): V1VolumeMount[] {
  return hook?.exec ? [{ ...DRAIN_MOUNT, readOnly: true }] : [];
}

/** The server's own hook runs after the drain, since it may unload a model or end the server. */
function foldOwnHook(
  { lifecycle, ports }: Container,
  hasShell: boolean,
  adminPort: number,
): V1LifecycleHandler | undefined {
  const { exec, httpGet } = lifecycle?.preStop ?? {};
  if (exec?.command) {
    // Only a shell that is known to be there: with a missing one, the server's own hook would be lost too.
    const [program = ''] = exec.command;
    const shell = SHELL.test(program) ? program : hasShell ? '/bin/sh' : undefined;
    return shell ? { exec: { command: [shell, '-c', WAIT_THEN_RUN, 'modelpin', ...exec.command] } } : undefined;
  }
  // The kubelet follows a redirect, but only to the same host.
  if (!httpGet || httpGet.host) return undefined;
  const { port, path = '', scheme, httpHeaders } = httpGet;
  const number = typeof port === 'number' ? port : ports?.find(({ name }) => name === port)?.containerPort;
  if (!number) return undefined;
  const next = `${scheme === 'HTTPS' ? 'https' : 'http'}://pod:${number}/${path.replace(/^\//, '')}`;
  return {
    httpGet: {
      path: `${DRAINED_PATH}?${new URLSearchParams({ [NEXT_PARAMETER]: next })}`,
      port: adminPort,
      ...(scheme && { scheme: 'HTTP' }),
      ...(httpHeaders && { httpHeaders }),
    },
  };
}
