import { setTimeout as sleep } from 'node:timers/promises';
import { Turns } from './turns.ts';

/**
 * Runs one call at a time. Callers who come during a call share the next one, so no result predates its question.
 * `restMs` gives the pause after a call, from how long that took, so that more callers can gather for the next.
 */
export function shared<T>(call: () => Promise<T>, restMs?: (tookMs: number) => number): () => Promise<T> {
  const turns = new Turns(1);
  let next: Promise<T> | undefined;
  let dueAt = 0;
  async function run(): Promise<T> {
    if (dueAt > performance.now() + 1) await sleep(dueAt - performance.now());
    next = undefined;
    const began = performance.now();
    const result = await call();
    if (restMs) dueAt = performance.now() + restMs(performance.now() - began);
    return result;
  }
  return () => {
    next ??= turns.run(run);
    return next;
  };
}
