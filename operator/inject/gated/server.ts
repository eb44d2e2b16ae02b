import { failed, type Resolved } from '../../compile/resources.ts';
import type { Annotations } from '../annotations.ts';
import { DEFAULT_PORT, findOllama, listener, unquote, variable } from '../ollama.ts';
import { type Container, type Pod, tcpPorts } from '../pod.ts';

const LOOPBACK = /^(?:https?:\/\/)?(?:(localhost|127(?:\.\d+){3})|\[::1\]|::1$)(?:[:/]|$)/;

/** The Ollama that a gate is put before. */
export interface GatedServer {
  container: Container;
  /** Where it listened, and the gate will. */
  port: number;
  /** Set if it listened on loopback alone, as behind a proxy in the pod. The gate must not open that up. */
  listen: string | undefined;
  user: { runAsUser: number | undefined; runAsNonRoot: boolean | undefined };
  warnings: string[];
}

export function findServer(pod: Pod, annotations: Annotations): Resolved<GatedServer> {
  const { value: container, problem } = chooseContainer(pod, annotations['gate-container']);
  if (problem) return { problem };

  const { port: written, inCommand } = listener(container);
  if (inCommand) {
    return failed(
      'Ambiguous',
      `container ${container.name} sets OLLAMA_HOST in its command, so Ollama cannot be moved behind the gate: set it in env instead`,
    );
  }
  const port = annotations['gate-port'] ?? written ?? likelyPort(container);
  if (!port) {
    return failed(
      'Ambiguous',
      `the pod does not show the port in container ${container.name}'s OLLAMA_HOST: set annotation modelpin.dev/gate-port`,
    );
  }

  const warnings =
    written === undefined && !annotations['gate-port']
      ? [
          `the pod does not show OLLAMA_HOST, so the gate takes port ${port} on every address: if Ollama had another port, set annotation modelpin.dev/gate-port`,
        ]
      : [];
  const loopback = LOOPBACK.exec(literal(container, 'OLLAMA_HOST') ?? '');
  const listen = loopback ? (loopback[1]?.replace('localhost', '127.0.0.1') ?? '::1') : undefined;
  const [own, shared] = [container.securityContext, pod.spec.securityContext];
  const user = {
    runAsUser: own?.runAsUser ?? shared?.runAsUser ?? undefined,
    runAsNonRoot: own?.runAsNonRoot ?? shared?.runAsNonRoot,
  };
  return { value: { container, port, listen, user, warnings } };
}

/** A variable as Ollama will read it: empty if `env` does not set it, and undefined if it hides the value. */
export function literal(container: Container, name: string): string | undefined {
  const entry = variable(container, name);
  if (entry?.valueFrom) return undefined;
  const value = (entry?.value ?? '')
    .slice(0, 4096)
    .replace(/\$\((\w+)\)/g, (whole, other: string) => variable(container, other)?.value?.slice(0, 1024) ?? whole);
  return value.includes('$') ? undefined : unquote(value);
}

/** The container that runs Ollama's server. `named` is the pod's own choice, by annotation. */
export function chooseContainer(pod: Pod, named: string | undefined): Resolved<Container> {
  // An init container that runs Ollama to pull a model has ended before the gate starts.
  const sidecars = (pod.spec.initContainers ?? []).filter(({ restartPolicy }) => restartPolicy === 'Always');
  const running = [...sidecars, ...pod.spec.containers];
  const found =
    named === undefined
      ? findOllama(pod).filter((container) => running.includes(container))
      : running.filter(({ name }) => name === named);
  const [only, another] = found;
  if (only && !another) return { value: only };

  const cause = another
    ? 'several containers seem to run Ollama'
    : named === undefined
      ? 'no container seems to run Ollama'
      : 'no container that keeps running has the name given';
  const names = (another ? found : running).slice(0, 10).map(({ name }) => name);
  return failed('Ambiguous', `${cause}: set annotation modelpin.dev/gate-container to ${names.join(' or ')}`);
}

/** A guess for when OLLAMA_HOST is hidden. Most pods that use `envFrom` leave the port alone. */
function likelyPort(container: Container): number | undefined {
  const ports = tcpPorts(container);
  if (ports.includes(DEFAULT_PORT)) return DEFAULT_PORT;
  if (ports.length === 1) return ports[0];
  return ports.length === 0 && !variable(container, 'OLLAMA_HOST') ? DEFAULT_PORT : undefined;
}
