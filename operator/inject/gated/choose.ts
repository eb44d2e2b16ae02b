// Which container of a labelled pod runs the server, and of which kind that is.
import { failed, type Resolved } from '../../compile/resources.ts';
import { findOllama } from '../ollama.ts';
import { type Container, type Pod, runningContainers } from '../pod.ts';
import { findLlama, looksLikeLlama } from './llama/program.ts';
import { gateLlama } from './llama/server.ts';
import { gateOllama } from './ollama/server.ts';
import type { GatedServer, Subject } from './server.ts';

const ANNOTATION = 'annotation modelpin.dev/gate-container';

export function findServer(subject: Omit<Subject, 'container'>): Resolved<GatedServer> {
  const { pod, annotations } = subject;
  const named = annotations['gate-container'];
  const { value: container, problem } = chooseContainer(pod, named);
  if (problem) return { problem };
  // Ollama runs llama-server too, and passes its variables on.
  const isLlama = !findOllama(pod).includes(container) && looksLikeLlama(container);
  return (isLlama ? gateLlama : gateOllama)({ ...subject, container });
}

/** `named` is the pod's own choice, by annotation. */
export function chooseContainer(pod: Pod, named: string | undefined): Resolved<Container> {
  const running = runningContainers(pod);
  const ollamas = findOllama(pod).filter((container) => running.includes(container));
  // A pod whose Ollama has had the gate must go on starting, though it also runs llama-server.
  const servers = ollamas.length > 0 ? ollamas : findLlama(running);
  const found = named === undefined ? servers : running.filter(({ name }) => name === named);
  const [only, another] = found;
  if (only && !another) return { value: only };

  const cause = another
    ? `several containers seem to run ${ollamas.length > 0 ? 'Ollama' : 'llama-server'}`
    : named === undefined
      ? 'no container seems to run Ollama or llama-server'
      : 'no container that keeps running has the name given';
  const names = (another ? found : running).slice(0, 10).map(({ name }) => name);
  return failed('Ambiguous', `${cause}: set ${ANNOTATION} to ${names.join(' or ')}`);
}

/** For a pod that runs both kinds, and does not say which one it means. */
export function choiceWarnings(pod: Pod, chosen: Container, named: string | undefined): string[] {
  if (named !== undefined || !findOllama(pod).includes(chosen)) return [];
  const [other] = findLlama(runningContainers(pod).filter((container) => container !== chosen));
  if (!other) return [];
  return [
    `the gate is put before Ollama, and not the llama-server in container ${other.name}: set ${ANNOTATION} to the one that you mean`,
  ];
}
