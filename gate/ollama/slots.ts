// How many requests Ollama runs at once for one model. Its API does not say.

import { isLoopback } from '../../core/upstream/address-guard.ts';
import { hostAndPort } from '../../core/upstream/dialer.ts';
import { findProcess, type LocalProcess } from '../local-process.ts';

const MAX_SLOTS = 1024;
/** Ollama may be restarted with another setting. */
const LOOK_AGAIN_MS = 30_000;

/** Ollama reads anything but a count as 1. */
export function slotsIn({ OLLAMA_NUM_PARALLEL: value = '' }: Record<string, string | undefined>): number {
  const count = value.replace(/["']/g, '').trim();
  return (/^\d+$/.test(count) && Math.min(Number(count), MAX_SLOTS)) || 1;
}

/** Gives the slots of the Ollama at `url`, if that is a process on this machine whose environment can be read. */
export function localSlots(url: string): () => number | undefined {
  const { host, port } = hostAndPort(url);
  if (host !== 'localhost' && !isLoopback(host)) return () => undefined;
  const listens = ({ command: [, verb], variables }: LocalProcess) =>
    (verb === 'serve' || verb === 'start') &&
    variables !== undefined &&
    Number(/:(\d+)\W*$/.exec(variables.OLLAMA_HOST ?? '')?.[1] ?? 11434) === port;
  let slots: number | undefined;
  let staleAt = 0;
  return () => {
    if (performance.now() < staleAt) return slots;
    const { variables } = findProcess('ollama', listens) ?? {};
    [slots, staleAt] = [variables && slotsIn(variables), performance.now() + LOOK_AGAIN_MS];
    return slots;
  };
}
