import type { Model } from '../../core/table/table.ts';

/** How far above its share of the running requests a server may get before it loses its turn. */
const LOAD_TOLERANCE = 1.25;

export interface Candidate {
  priority: number;
  weight: number;
  up: boolean;
  inFlight: number;
  slots: number;
  /** It would have to load the model first. */
  cold: boolean;
  /** Its standing in the rotation, which `pick` updates. */
  turn: { credit: number };
}

/** A candidate's affinity score; undefined for a request with no conversation. Asked only if there is a choice. */
export type Affinity<C> = () => ((candidate: C) => number) | undefined;

/** The candidate that takes the next request, or undefined if the request has to wait for a slot. */
export function pick<C extends Candidate>(
  candidates: readonly C[],
  spillover: Model['spillover'],
  affinity?: Affinity<C>,
): C | undefined {
  // Backoff is a guess that a server is still down. With nothing else left, trying beats refusing.
  const up = candidates.filter((candidate) => candidate.up);
  const alive = up.length > 0 ? up : candidates;
  const contenders = spillover === 'WhenBusy' ? foremost(alive.filter(hasSlot)) : foremost(alive).filter(hasSlot);
  return contenders.length > 1 ? choose(contenders, affinity?.()) : contenders[0];
}

function hasSlot({ inFlight, slots }: Candidate): boolean {
  return inFlight < slots;
}

function foremost<C extends Candidate>(candidates: readonly C[]): C[] {
  const lowest = Math.min(...candidates.map(({ priority }) => priority));
  return candidates.filter(({ priority }) => priority === lowest);
}

/** A slow server piles up requests, and so sits out until it has caught up. At least one is always left. */
function withinShare<C extends Candidate>(equals: C[]): C[] {
  const perWeight = (total(equals, 'inFlight') + 1) / total(equals, 'weight');
  return equals.filter(({ inFlight, weight }) => inFlight < LOAD_TOLERANCE * perWeight * weight);
}

/**
 * Smooth weighted round robin, unless a conversation has an affinity: weights of 3 to 1 give a, a, b, a, even when
 * requests never overlap. Every choice counts as a turn, so the rest of the traffic evens out what affinity skews.
 */
function choose<C extends Candidate>(equals: C[], score = (candidate: C) => candidate.turn.credit): C {
  const round = total(equals, 'weight');
  // One that sits out keeps its turn for later, but cannot save up for a burst.
  for (const { turn, weight } of equals) turn.credit = Math.min(turn.credit + weight, 2 * round);
  const unburdened = withinShare(equals);
  const warm = unburdened.filter(({ cold }) => !cold);
  const chosen = (warm.length > 0 ? warm : unburdened).reduce((best, next) =>
    score(next) > score(best) ? next : best,
  );
  chosen.turn.credit = Math.max(chosen.turn.credit - round, -2 * round);
  return chosen;
}

function total(candidates: readonly Candidate[], field: 'inFlight' | 'weight'): number {
  return candidates.reduce((sum, candidate) => sum + candidate[field], 0);
}
