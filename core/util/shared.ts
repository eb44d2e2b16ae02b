import { setTimeout as sleep } from 'node:timers/promises';

/**
 * One call at a time. Those who come while it is under way share the next, so none gets a result begun before it asked.
 * `restMs` gives the pause after a call that took so long, in which more can gather for the next.
 */
export function shared<T>(call: () => Promise<T>, restMs?: (tookMs: number) => number): () => Promise<T> {
  let last: Promise<unknown> = Promise.resolve();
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
    if (next) return next;
    next = last.then(run);
    last = next.then(
      () => {},
      () => {},
    );
    return next;
  };
}
