import { OLLAMA_PORT } from '../../../../core/util/ports.ts';
import { failed, type Resolved } from '../../../compile/resources.ts';
import { commandLine, variable } from '../../command.ts';
import { isOllamaImage, listener } from '../../ollama.ts';
import { allContainers, type Container, type Pod, tcpPorts } from '../../pod.ts';
import { probeWarnings, sharedClaim, unusedProxy } from '../conflicts.ts';
import {
  type GatedServer,
  loopbackOf,
  STATE_MOUNT,
  type Subject,
  UPSTREAM_HOST,
  upstreamPort,
  userOf,
} from '../server.ts';
import { literal, sharedSettings } from './settings.ts';
import { findStore } from './store.ts';

/** The gate answers these paths with no credentials, and asks Ollama for each. */
const PROBE_PATHS = ['/', '/api/version', '/api/tags'];

export function gateOllama(subject: Subject): Resolved<GatedServer> {
  const { pod, container, annotations } = subject;
  const address = findPort(subject);
  if (address.problem) return { problem: address.problem };
  const { value: store, problem } = findStore({ container, user: userOf(subject) }, annotations['gate-store']);
  if (problem) return { problem };

  const { port, warnings } = address.value;
  const upstream = upstreamPort(subject, port);
  const shared = sharedSettings(container);
  const unhashed = "Ollama's models are on no volume, so the gate checks their manifests but cannot hash their weights";
  return {
    value: {
      container,
      port,
      listen: loopbackOf(literal(container, 'OLLAMA_HOST') ?? ''),
      upstreamPort: upstream,
      hasShell: isOllamaImage(container.image ?? ''),
      // Ollama's command reads the same variable, so hooks and `kubectl exec` follow it.
      changes: { variables: { OLLAMA_HOST: `${UPSTREAM_HOST}:${upstream}` } },
      gate: {
        flags: { store: store?.path, 'state-dir': STATE_MOUNT.mountPath, parallel: shared.parallel },
        origins: shared.origins,
        mounts: store ? [store.mount, STATE_MOUNT] : [STATE_MOUNT],
        env: [...(store?.env ?? []), ...shared.env],
      },
      warnings: [...warnings, ...shared.warnings, ...probeWarnings('Ollama', container, port, PROBE_PATHS)],
      conflicts: [...cleaners(pod), ...sharedClaim(subject, store?.mount), ...unusedProxy('Ollama', subject)],
      unhashed: store || annotations['gate-store'] ? undefined : unhashed,
    },
  };
}

function findPort({ container, annotations }: Subject): Resolved<{ port: number; warnings: string[] }> {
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
  return { value: { port, warnings } };
}

/** A guess for when OLLAMA_HOST is hidden. Most pods that use `envFrom` leave the port alone. */
function likelyPort(container: Container): number | undefined {
  const ports = tcpPorts(container);
  if (ports.includes(OLLAMA_PORT)) return OLLAMA_PORT;
  if (ports.length === 1) return ports[0];
  return ports.length === 0 && !variable(container, 'OLLAMA_HOST') ? OLLAMA_PORT : undefined;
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
