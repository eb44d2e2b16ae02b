import { setTimeout as sleep } from 'node:timers/promises';

const FIRST_WAIT_MS = 10;

interface Polling {
  /** The deadline, by `performance.now()`. */
  until: number;
  longestWaitMs?: number;
  /** False if waiting must not keep the process alive. */
  ref?: boolean;
}

/** Asks at once, and then at doubling intervals. Returns false if the answer is still no after the deadline. */
export async function poll(
  isDone: () => Promise<boolean>,
  { until, longestWaitMs = 500, ref = true }: Polling,
): Promise<boolean> {
  for (let wait = FIRST_WAIT_MS; !(await isDone()); wait *= 2) {
    if (performance.now() > until) return false;
    await sleep(Math.min(wait, longestWaitMs), undefined, { ref });
  }
  return true;
}
