// Finds out whether Ollama has lost the last slot of a runner to an abandoned stream.
import { setTimeout as sleep } from 'node:timers/promises';
import { UpstreamError } from '../../core/upstream/error.ts';
import { settledWithin, startReplyTimeout } from '../../core/util/wait.ts';
import type { RunnerCalls } from './calls.ts';
import { askRunner } from './frozen.ts';
import { RunnerProbe, type RunnerTerms } from './probe.ts';
import type { RunnerTimes } from './times.ts';

const POLL_MS = 50;

export type Slots =
  /** A slot works, or the runner has gone. */
  | 'working'
  /** No slot is free, though no request holds the runner. */
  | 'lost'
  /** No slot is free, and other clients hold the runner. They may be answered, or be waiting too. */
  | 'held'
  /** The runner does not answer. */
  | 'unknown';

export interface SlotCheck {
  terms: RunnerTerms;
  calls: RunnerCalls;
  times: RunnerTimes;
  /** Whether a call has shown a working slot meanwhile. */
  isWorking(): boolean;
  /** How long other clients get to withdraw their own calls. */
  othersMs: number;
}

/** No new call may be sent meanwhile. Throws if the server does not answer. */
export async function checkSlots(check: SlotCheck): Promise<Slots> {
  const slots = await checkOnce(check);
  // Another client's answer may have ended just then.
  return slots === 'lost' ? checkOnce(check) : slots;
}

function checkOnce(check: SlotCheck): Promise<Slots> {
  const { terms, othersMs } = check;
  return RunnerProbe.use(terms, async (list) => {
    const loaded = await list.loaded();
    const row = list.rowIn(loaded);
    if (!row || (await list.wouldLoad(row))) return 'working';

    let before: string | undefined;
    const expiry = async () => list.rowIn(await list.loaded())?.expires_at;
    const found = await RunnerProbe.use(terms, async (probe) => {
      const slots = await waitForSlot(probe, check);
      if (!slots) before = await expiry();
      return slots;
    });
    if (found) return found;

    // Ollama sets a new expiry when the last request lets go. One that was never set moves with the clock.
    for (let last = before, polls = 0; polls < othersMs / POLL_MS; polls++) {
      await sleep(POLL_MS);
      const now = await expiry();
      if (now === undefined) return 'working';
      if (now === last && now !== before) return 'lost';
      last = now;
    }
    return 'held';
  });
}

/** Undefined if no slot is free even with all of this process's calls withdrawn. */
async function waitForSlot(probe: RunnerProbe, check: SlotCheck): Promise<Slots | undefined> {
  const { terms, calls, times, isWorking } = check;
  if (terms.balanced && !probe.rowIn(await probe.loaded())) return 'unknown';
  const slot = probe.takeSlot();
  // It fails when its connection is closed at the end.
  slot.catch(() => {});
  async function worksWithin(ms: number): Promise<boolean> {
    for (let polls = 0; polls < ms / POLL_MS && !isWorking(); polls++) {
      if (await settledWithin(slot, POLL_MS, startReplyTimeout)) return slot.then(() => true);
    }
    return isWorking();
  }

  if (await worksWithin(times.slotMs)) return 'working';
  // A later question with the same set-up shows that Ollama is not merely slow.
  if (!(await askRunner(terms, times.answerMs, false))?.answered) return 'unknown';
  if (await worksWithin(times.slotMs)) return 'working';
  // Slots go in order of arrival. So if the abandoned one was passed on, its taker is the newest call that runs.
  const newestFirst = calls.open.reverse();
  for (const { connection } of newestFirst) {
    connection.close(withdrawn());
    if (await worksWithin(times.slotMs / 2)) return 'working';
  }
  return newestFirst.length > 0 && (await worksWithin(times.slotMs)) ? 'working' : undefined;
}

function withdrawn(): UpstreamError {
  const details = { withdrawn: true, inputOnly: true };
  return new UpstreamError('stalled', 'sent again, as Ollama may have lost its slot', details);
}
