import { constants } from 'node:os';
import { createProgress, type Progress } from '../progress.ts';

/** Undefined if a signal ended the work. A second signal ends the process at once. */
export async function untilInterrupted<T>(
  work: (signal: AbortSignal, bars: Progress) => Promise<T>,
): Promise<T | undefined> {
  const interrupt = new AbortController();
  const { signal } = interrupt;
  const stop = (name: NodeJS.Signals): void => {
    process.exitCode = 128 + constants.signals[name];
    interrupt.abort();
  };
  const bars = createProgress();
  process.once('SIGINT', stop).once('SIGTERM', stop);
  try {
    return await work(signal, bars);
  } catch (error) {
    if (!signal.aborted) throw error;
    return undefined;
  } finally {
    process.off('SIGINT', stop).off('SIGTERM', stop);
    bars.close();
    if (signal.aborted) console.error('modelpin: interrupted; run it again to finish');
  }
}
