// Where llama-server listens, and what about that keeps a gate from standing before it.
import type { Setting } from '../../../../core/llama/arguments.ts';
import { LLAMA_SERVER_PORT } from '../../../../core/util/ports.ts';
import { failed, type Resolved } from '../../../compile/resources.ts';
import { commandLine } from '../../command.ts';
import { runningContainers, tcpPorts } from '../../pod.ts';
import { loopbackOf, type Subject } from '../server.ts';
import { type Launch, spellingOf } from './launch.ts';
import { isOfficialImage } from './program.ts';
import { isHidden } from './variables.ts';

export const USE_GATE_TLS = 'remove it, and name a Secret with the certificate in annotation modelpin.dev/gate-tls';
const USE_GATE_KEYS =
  "put the keys in a Secret that annotation modelpin.dev/gate-keys names, set the backend's gate.callers to Authenticated, and only then remove it";

/** The gate calls the server in plain HTTP at its root, with no key. */
const UNSUPPORTED: [Setting, advice: string][] = [
  ['apiKey', USE_GATE_KEYS],
  ['apiKeyFile', USE_GATE_KEYS],
  ['certificate', USE_GATE_TLS],
  ['privateKey', USE_GATE_TLS],
  ['apiPrefix', 'remove it, and have the Ingress or route take the prefix off'],
];
/** Anywhere in a script, which may gather flags in a variable before it names the server. */
const SET_IN_SCRIPT =
  /--(?:host|port|api[-_](?:key|prefix)|ssl[-_](?:cert|key)[-_]file)\b|\bLLAMA_(?:ARG_(?:HOST|PORT|API_\w{1,20}|SSL_\w{1,20}|MODELS_PRESET)|API_KEY)(?==)/;

export interface Address {
  port: number;
  listen: string | undefined;
  warnings: string[];
}

export function serverAddress(subject: Subject, launch: Launch): Resolved<Address> {
  const { container, given, values } = launch;
  const cause = obstacle(launch);
  if (cause) return failed('Unsupported', `container ${container.name} ${cause}`);
  const variable = values.get('LLAMA_ARG_PORT');
  if (variable !== undefined && !isHidden(variable) && !/^\d+$/.test(variable))
    return failed('Unsupported', `container ${container.name}'s LLAMA_ARG_PORT is no number, which stops llama-server`);

  const hasSources = Boolean(container.envFrom?.length);
  const host = given.get('host');
  const found = addressOf(subject, host, given.get('port') ?? (hasSources ? undefined : String(LLAMA_SERVER_PORT)));
  if (found.problem) return found;

  const { port, warnings } = found.value;
  if (launch.start === undefined && !launch.named)
    warnings.push(
      `the pod does not show how container ${container.name} starts llama-server, so it is moved by LLAMA_ARG_HOST and LLAMA_ARG_PORT: its script must give no --host or --port`,
    );
  if (host !== undefined || hasSources || !mayBePrivate(subject)) return found;
  warnings.push(
    `llama-server has no --host, so the gate listens on loopback alone, as it did: to open port ${port} to the cluster, give --host 0.0.0.0`,
  );
  return { value: { port, listen: '127.0.0.1', warnings } };
}

/** From what the server was given. `written` is undefined if `envFrom` may set the port. */
export function addressOf(subject: Subject, host: string | undefined, written: string | undefined): Resolved<Address> {
  const { container, annotations } = subject;
  const shown = /^[1-9]\d{0,4}$/.test(written ?? '') && Number(written) <= 65535 ? Number(written) : undefined;
  const ports = tcpPorts(container);
  const isUsual = ports.includes(LLAMA_SERVER_PORT) || (ports.length === 0 && written === undefined);
  const likely = isUsual ? LLAMA_SERVER_PORT : ports.length === 1 ? ports[0] : undefined;
  const port = annotations['gate-port'] ?? shown ?? likely;
  const advice = 'set annotation modelpin.dev/gate-port';
  if (!port) return failed('Ambiguous', `the pod does not show the port of container ${container.name}: ${advice}`);

  const listen = loopbackOf(host ?? '');
  const warnings: string[] = [];
  if (!shown && !annotations['gate-port'])
    warnings.push(`the pod does not show the server's port, so the gate takes ${port}: if it had another, ${advice}`);
  if (host === undefined ? container.envFrom?.length && !isProbed(subject) : isHidden(host))
    warnings.push("the pod does not show the server's host, so the gate listens on every address");
  return { value: { port, listen, warnings } };
}

function obstacle(launch: Launch): string | undefined {
  for (const [setting, advice] of UNSUPPORTED) {
    const spelling = spellingOf(launch, setting);
    if (spelling) return `gives llama-server ${spelling}, which cannot be used behind the gate: ${advice}`;
  }
  if (launch.given.get('host')?.endsWith('.sock'))
    return 'has llama-server listen on a Unix socket, and the gate takes the place of a port: give it --host and --port';
  const inScript = launch.start === undefined ? SET_IN_SCRIPT.exec(commandLine(launch.container))?.[0] : undefined;
  return (
    inScript &&
    `sets ${inScript} in a script, which injection does not edit: set its variable in env instead, or run llama-server with no shell`
  );
}

/** llama-server's default is loopback, which is of use only to another container, such as a proxy that asks for a login. */
function mayBePrivate(subject: Subject): boolean {
  return !isOfficialImage(subject.container) && runningContainers(subject.pod).length > 1 && !isProbed(subject);
}

/** The kubelet probes the pod's address, which a server on loopback does not answer. */
function isProbed({ container: { startupProbe, livenessProbe, readinessProbe } }: Subject): boolean {
  return [startupProbe, livenessProbe, readinessProbe].some((probe) => probe?.httpGet ?? probe?.tcpSocket);
}
