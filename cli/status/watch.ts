import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../core/util/errors.ts';
import type { Api } from '../../operator/kube/api.ts';
import { type ClusterState, readClusterState } from './cluster-state.ts';
import { FORMATS } from './format.ts';
import { buildReport } from './report.ts';

const INTERVAL_MS = 2000;
/** Pods can be thousands, so they are listed in one round of this many. */
const ROUNDS_PER_POD_LIST = 15;

/**
 * Prints the report each time that it changes. This lists rather than watches, so it needs no more rights than one
 * report does. Only a failure of the first round ends it: a cluster that is being upgraded comes back.
 */
export async function watchReports(api: Api, namespace: string | null, output: keyof typeof FORMATS): Promise<void> {
  // A reader such as `grep -m1` leaves once it has seen enough.
  const reader = new AbortController();
  process.stdout.once('error', () => reader.abort());
  let state: ClusterState | undefined;
  let last: string | undefined;
  for (let round = 0; !reader.signal.aborted; round++) {
    try {
      state = await readClusterState(api, namespace, round % ROUNDS_PER_POD_LIST === 0 ? undefined : state);
      const text = FORMATS[output](buildReport(state));
      if (text !== last)
        process.stdout.write(output === 'json' ? `${text}\n` : `--- ${new Date().toISOString()}\n${text}\n\n`);
      last = text;
    } catch (error) {
      if (!state) throw error;
      const warning = `warning: ${messageOf(error)}; trying again`;
      if (warning !== last) console.error(warning);
      last = warning;
    }
    await sleep(INTERVAL_MS);
  }
}
