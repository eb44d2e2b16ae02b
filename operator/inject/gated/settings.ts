import { ORIGIN_PATTERN } from '../../../core/pod/allow-list.ts';
import { splitList } from '../../../core/util/text.ts';
import { variable } from '../ollama.ts';
import { type GatedServer, literal } from './server.ts';

const MAX_PARALLEL = 1024;
/** The gate answers these paths with no credentials, and asks Ollama for each. */
const PROBE_PATHS = ['/', '/api/version', '/api/tags'];

/** The settings of Ollama's that the gate has to share, as it now answers in Ollama's place. */
export function sharedSettings({ container }: GatedServer) {
  const warnings: string[] = [];
  const count = literal(container, 'OLLAMA_NUM_PARALLEL');
  const isCount = count !== undefined && /^\d*$/.test(count);
  if (!isCount)
    warnings.push(
      'OLLAMA_NUM_PARALLEL is not written as a number, so the gate runs one request at a time for each model',
    );

  const written = literal(container, 'OLLAMA_ORIGINS');
  const all = splitList(written ?? '');
  const origins = all.filter(ORIGIN_PATTERN.isValid);
  if (written === undefined || origins.length < all.length)
    warnings.push(
      'the gate cannot read all of OLLAMA_ORIGINS: list the origins in annotation modelpin.dev/allow-origin',
    );

  const unseen = ['OLLAMA_MODELS', 'OLLAMA_NUM_PARALLEL', 'OLLAMA_ORIGINS'].filter(
    (name) => !variable(container, name),
  );
  if (container.envFrom?.length && unseen.length > 0)
    warnings.push(`the gate cannot see what envFrom sets: if that includes ${unseen.join(' or ')}, repeat it in env`);
  return { parallel: (isCount && Math.min(Number(count), MAX_PARALLEL)) || undefined, origins, warnings };
}

/** Ollama's probes now reach the gate. */
export function probeWarnings({ container, port }: GatedServer): string[] {
  const isGate = (target: number | string) =>
    target === port ||
    Boolean(container.ports?.some(({ name, containerPort }) => name === target && containerPort === port));
  return (['startupProbe', 'livenessProbe', 'readinessProbe'] as const).flatMap((kind) => {
    const { httpGet, tcpSocket } = container[kind] ?? {};
    // The gate's own readiness probe makes up for the other two.
    if (tcpSocket && isGate(tcpSocket.port) && kind === 'livenessProbe')
      return [`Ollama's ${kind} only opens a connection, which the gate now accepts: use httpGet with path /`];
    if (httpGet && isGate(httpGet.port) && !PROBE_PATHS.includes(httpGet.path || '/'))
      return [`Ollama's ${kind} has a path that may need credentials at the gate: use ${PROBE_PATHS.join(' or ')}`];
    return [];
  });
}
