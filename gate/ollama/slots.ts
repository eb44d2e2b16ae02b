// How many requests Ollama runs at once for one model. Its API does not say.

import { slotsIn } from '../../core/pod/ollama-slots.ts';
import { hostAndPort } from '../../core/upstream/dialer.ts';
import { OLLAMA_PORT } from '../../core/util/ports.ts';
import { findProcess, isLocal, type LocalProcess } from '../local-process.ts';

/** Ollama may be restarted with another setting. */
const LOOK_AGAIN_MS = 30_000;

/** Gives the slots of the Ollama at `url`, if that is a process on this machine whose environment can be read. */
export function localSlots(url: string): () => number | undefined {
  if (!isLocal(url)) return () => undefined;
  const { port } = hostAndPort(url);
  const listens = ({ command: [, verb], variables }: LocalProcess) =>
    (verb === 'serve' || verb === 'start') &&
    variables !== undefined &&
    Number(/:(\d+)\W*$/.exec(variables.OLLAMA_HOST ?? '')?.[1] ?? OLLAMA_PORT) === port;
  let slots: number | undefined;
  let staleAt = 0;
  return () => {
    if (performance.now() < staleAt) return slots;
    const { variables } = findProcess('ollama', listens) ?? {};
    [slots, staleAt] = [variables && slotsIn(variables), performance.now() + LOOK_AGAIN_MS];
    return slots;
  };
}
