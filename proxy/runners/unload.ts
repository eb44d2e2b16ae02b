import type { LoadedModel } from '../../core/upstream/ollama-api.ts';
import { poll } from '../../core/util/poll.ts';
import { RunnerProbe, type RunnerTerms } from './probe.ts';

/** The longest that Ollama is taken to need between expiring a runner and dating its reply. */
const EXPIRY_SLACK_MS = 1000;

/** Whether the runner went in time. Ollama kills it once no request holds it, so this cuts nobody's answer. */
export function unloadRunner(terms: RunnerTerms, timeoutMs: number): Promise<boolean> {
  const until = performance.now() + timeoutMs;
  return RunnerProbe.use(terms, async (probe) => {
    const expiredAt = await probe.unload({ timeoutMs });
    const isGone = async () => !(await probe.loaded({ timeoutMs })).some((row) => wasExpiredAt(row, expiredAt));
    return poll(isGone, { until, ref: false });
  });
}

/**
 * Whether this is the runner that Ollama expired at that time. Its expiry tells it from its successor, whichever model
 * it is listed as. Undefined if a date cannot be read.
 */
export function wasExpiredAt(row: LoadedModel | undefined, expiredAt: number): boolean | undefined {
  const age = expiredAt - Date.parse(row?.expires_at ?? '');
  return Number.isNaN(age) ? undefined : age >= 0 && age <= EXPIRY_SLACK_MS;
}
