// Finds a frozen runner under an Ollama that still answers.
import type { LoadedModel } from '../../core/upstream/ollama-api.ts';
import type { RunnerCalls } from './calls.ts';
import { RunnerProbe, type RunnerTerms } from './probe.ts';
import type { RunnerTimes } from './times.ts';

/** One miss is not proof: that question may have been queued behind another model's load. */
const MISSES = 2;
/** Behind a ClusterIP a question may land on a frozen replica while the call's own is well. */
const BALANCED_MISSES = 4;
/** Ollama marks a runner for unloading once a question has waited for it for 20 s. */
const LONG_WAIT_FACTOR = 5;
/** From 0.32.4, Ollama lists its runners only between health checks, and once none is loading. */
const PATIENT = { timeoutMs: 60_000 };
const CLOCK_SLACK_MS = 60_000;

export interface Frozen {
  terms: RunnerTerms;
  /** False if the calls may only be waiting for a runner with other options to leave. */
  isCertain: boolean;
}

interface Reply {
  terms: RunnerTerms;
  answered: boolean;
  row: LoadedModel | undefined;
}

/** Asks until the runner answers, or is found frozen. Throws if the server itself does not answer. */
export async function findFrozen(calls: RunnerCalls, { answerMs }: RunnerTimes): Promise<Frozen | undefined> {
  const began = performance.now();
  for (let misses = 1; ; misses++) {
    // An answer that has begun holds the runner, so its options are the loaded ones.
    const [answering] = calls.answering;
    const all = (answering ? [answering] : calls.open).map((call) => call.terms());
    const distinct = new Map(all.map((terms) => [JSON.stringify(terms), terms]));
    const needed = all[0]?.balanced ? BALANCED_MISSES : MISSES;
    const waitMs = misses > needed ? LONG_WAIT_FACTOR * answerMs : answerMs;
    const asking = [...distinct.values()].map((terms) => askRunner(terms, waitMs, answering !== undefined));
    const replies = (await Promise.all(asking)).flatMap((reply) => reply ?? []);
    const isSilent = () => calls.open.length > 0 && calls.silentMs >= Math.min(performance.now() - began, waitMs);
    const [first] = replies;
    if (!first || replies.some(({ answered }) => answered) || !isSilent()) return undefined;
    if (misses < needed) continue;

    const { terms, row } = first;
    if (answering && calls.answering.includes(answering)) return { terms, isCertain: true };
    if (!row || !(await hasLoaded(terms, row))) continue;
    if (await servesOthers(terms, row, answerMs)) return undefined;
    if (isSilent()) return { terms, isCertain: terms.window !== undefined && terms.window === row.context_length };
  }
}

/** A question also goes unanswered while another client uses the runner with other options, most likely with none. */
async function servesOthers(terms: RunnerTerms, row: LoadedModel, waitMs: number): Promise<boolean> {
  if (terms.isPlain) return false;
  const [options, fields] = [{ num_ctx: row.context_length }, { ...terms.fields, shift: undefined }];
  return Boolean((await askRunner({ ...terms, options, fields }, waitMs, false))?.answered);
}

/** Undefined if the runner is not there to be asked. `isHeld` says that it is, whichever model it is listed as. */
export function askRunner(terms: RunnerTerms, waitMs: number, isHeld: boolean): Promise<Reply | undefined> {
  return RunnerProbe.use(terms, async (probe) => {
    const loaded = await probe.loaded(PATIENT);
    const row = probe.rowIn(loaded);
    const isThere = row !== undefined || (isHeld && !terms.balanced && loaded.length > 0);
    if (!isThere || (await probe.wouldLoad(row))) return undefined;
    return { terms, row, answered: await probe.answersWithin(waitMs) };
  });
}

/**
 * A runner that is loading answers no question either. Ollama lists its expiry as moving with the clock, until it has
 * been idle once or is marked for unloading.
 */
async function hasLoaded(terms: RunnerTerms, before: LoadedModel): Promise<boolean> {
  const after = await RunnerProbe.use(terms, async (probe) => probe.rowIn(await probe.loaded(PATIENT)));
  const [was, is] = [Date.parse(before.expires_at ?? ''), Date.parse(after?.expires_at ?? '')];
  return is === was || (is < was && is < Date.now() + CLOCK_SLACK_MS);
}
