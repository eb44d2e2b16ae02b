// Which request goes to the server before its turn, so that the server prepares it while the slots are still in use.
import { BACKGROUND, chooseNext, type Load, type Waiting } from './next.ts';

/** After this many, a request gives way only to another priority. */
const MAX_WITHDRAWALS = 3;

/** The request that is at the server already. */
export interface Sent extends Waiting {
  /** The `order` of the last request that had arrived when it was sent. */
  lastArrival: number;
  withdrawals: number;
}

/**
 * The request that will get the next slot, if the server is sure to give it no earlier one. Only a server that is busy
 * with one model needs that: with two it is not idle, and a request that is sent ahead would keep one from unloading.
 */
export function chooseAhead<W extends Waiting>(
  waiting: readonly W[],
  sent: (W & Sent) | undefined,
  load: Load,
): W | undefined {
  const { running, now } = load;
  const model = running[0]?.model;
  if (model === undefined || running.length !== load.slots(model)) return undefined;
  if (running.some((other) => other.model !== model || !other.loaded || now < other.aheadFrom)) return undefined;
  const rivals = waiting.filter((other) => other.model !== model || !sent || mayReplace(other, sent));
  const { next } =
    chooseNext(sent ? [sent, ...rivals] : rivals, {
      ...load,
      slots: (name) => (name === model ? running.length + 1 : load.slots(name)),
      usedMs: load.expectedMs,
    }) ?? {};
  // Until a request has output, the server may still be preparing it, and would let the next one pass.
  const mayPassBetter = running.some(
    ({ answered, priority }) => !answered && priority < (next?.priority ?? BACKGROUND),
  );
  return next?.model === model && !mayPassBetter ? next : undefined;
}

/** Shares change all the time, so among equals only a newcomer is worth the work that withdrawing throws away. */
function mayReplace(other: Waiting, sent: Sent): boolean {
  if (other.priority !== sent.priority) return true;
  return other.caller.name !== sent.caller.name && other.order > sent.lastArrival && sent.withdrawals < MAX_WITHDRAWALS;
}
