import { ORIGIN_PATTERN } from '../../../../core/pod/allow-list.ts';
import { slotsIn } from '../../../../core/pod/ollama-slots.ts';
import { splitList } from '../../../../core/util/text.ts';
import { commandLine, unquote, variable } from '../../command.ts';
import { isOllamaImage } from '../../ollama.ts';
import type { Container } from '../../pod.ts';

/** The settings of Ollama's that the gate has to share, as it now answers in Ollama's place. */
export function sharedSettings(container: Container) {
  const warnings: string[] = [];
  const parallel = slotsOf(container);
  const entry = parallel === undefined ? variable(container, 'OLLAMA_NUM_PARALLEL') : undefined;
  const env = entry?.valueFrom ? [entry] : [];
  if (entry && !entry.valueFrom)
    warnings.push("OLLAMA_NUM_PARALLEL is not written as a number, so set the backend's concurrency to it");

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
  return { parallel, env, origins, warnings };
}

/** Undefined where the pod does not show it: `envFrom`, a script or another image may set it unseen. */
function slotsOf(container: Container): number | undefined {
  const name = 'OLLAMA_NUM_PARALLEL';
  const isHidden = container.envFrom?.length || !isOllamaImage(container.image ?? '');
  if (commandLine(container).includes(name) || (isHidden && !variable(container, name))) return undefined;
  const count = literal(container, name);
  return count !== undefined && /^\d*$/.test(count) ? slotsIn({ [name]: count }) : undefined;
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
