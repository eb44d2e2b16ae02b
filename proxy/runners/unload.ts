import { setTimeout as sleep } from 'node:timers/promises';
import type { LoadedModel } from '../../core/upstream/ollama-api.ts';
import { RunnerProbe, type RunnerTerms } from './probe.ts';

const POLL_MS = { first: 10, most: 500 };
/** The longest that Ollama is taken to need between expiring a runner and dating its reply. */
const EXPIRY_SLACK_MS = 1000;

/** Whether the runner went in time. Ollama kills it once no request holds it, so this cuts nobody's answer. */
export function unloadRunner(terms: RunnerTerms, timeoutMs: number): Promise<boolean> {
  const until = performance.now() + timeoutMs;
  return RunnerProbe.use(terms, async (probe) => {
    const expiredAt = await probe.unload({ timeoutMs });
    // Its expiry tells it from its successor, whichever model it is listed as.
    const isExpired = ({ expires_at = '' }: LoadedModel): boolean => {
      const age = expiredAt - Date.parse(expires_at);
      return age >= 0 && age <= EXPIRY_SLACK_MS;
    };
    for (let wait = POLL_MS.first; (await probe.loaded({ timeoutMs })).some(isExpired); wait *= 2) {
      if (performance.now() > until) return false;
      await sleep(Math.min(wait, POLL_MS.most), undefined, { ref: false });
    }
    return true;
  });
}
