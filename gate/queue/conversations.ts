// Whether a slot waits for a conversation's next turn, whose prompt is in that slot's cache and in no other.
import { hash } from 'node:crypto';
import { LruMap } from 'toad-cache';
import type { Message } from '../../proxy/inference.ts';
import { isStarved, type Load, type Waiting, type Work } from './next.ts';

/** A prompt that is evaluated sooner than this costs less than the idle time around a wait. */
const MIN_PROMPT_MS = 200;
const WAIT_MS = { first: 250, most: 2000 };
/** How long a conversation may keep a slot from others, and how far that may put its caller beyond its share. */
const MAX_KEPT_MS = 10_000;
/** After this many turns in a row that were not worth a wait, a caller gets none until one would have been. */
const MAX_MISSES = 2;
const MAX_CALLERS = 1024;
const MAX_ENDED = 32;

export type Chat = Work & { messages: readonly Message[] };

/** A turn that has been answered. */
export interface Ended {
  length: number;
  key: string;
  at: number;
  /** What evaluating its whole prompt has cost. */
  promptMs: number;
  /** When the conversation got its slot. */
  keptSince: number;
}

interface Habit {
  misses: number;
  /** How long its last next turn took to come. */
  gapMs: number;
  ended: Ended[];
}

/** What each caller's conversations have done lately, by model. */
export class Conversations {
  readonly #habits = new LruMap<Habit>(MAX_CALLERS);

  /** Whether a slot is likely to wait after this turn. */
  isExpected(chat: Chat): boolean {
    return (this.#habits.get(keyOf(chat))?.misses ?? 0) < MAX_MISSES;
  }

  /** The turn that this one follows, if it has come soon enough to be worth a wait. */
  arrived(chat: Chat, now: number): Ended | undefined {
    const habit = this.#habits.get(keyOf(chat));
    if (!habit?.ended.length) return undefined;
    const { messages } = chat;
    const keys = new Map<number, string>();
    const opening = (length: number) =>
      keys.get(length) ?? keys.set(length, hashOf(messages.slice(0, length))).get(length);
    habit.ended = habit.ended.filter((turn) => now - turn.at <= longestWait(turn));
    const last = habit.ended.find(({ length, key }) => length < messages.length && key === opening(length));
    if (last) Object.assign(habit, { misses: 0, gapMs: now - last.at });
    return last;
  }

  /** Returns how long a slot should wait for the next turn, if at all. */
  ended(chat: Chat, terms: Omit<Ended, 'length' | 'key'>): { turn: Ended; waitMs: number } | undefined {
    const habit = this.#habits.get(keyOf(chat)) ?? { misses: 0, gapMs: 0, ended: [] };
    this.#habits.set(keyOf(chat), habit);
    const wasExpected = habit.misses < MAX_MISSES;
    // It counts as a miss until the next turn comes.
    habit.misses += 1;
    if (terms.promptMs < MIN_PROMPT_MS) return undefined;
    const turn = { ...terms, length: chat.messages.length, key: hashOf(chat.messages) };
    habit.ended = [turn, ...habit.ended].slice(0, MAX_ENDED);
    const waitMs = Math.min(longestWait(turn), Math.max(WAIT_MS.first, 2 * habit.gapMs));
    return wasExpected ? { turn, waitMs } : undefined;
  }
}

/** Whether the slot of a request that has just ended may stay idle while these wait. */
export function mayKeep(ended: Work, { keptSince }: Ended, waiting: readonly Waiting[], load: Load): boolean {
  const { now, usedMs } = load;
  const allows = (other: Waiting) =>
    other.priority >= ended.priority &&
    !isStarved(other) &&
    now - other.arrivedAt < other.timeoutMs / 2 &&
    (other.priority > ended.priority || usedMs(ended) - usedMs(other) < MAX_KEPT_MS);
  return now - keptSince < MAX_KEPT_MS && waiting.some(({ model }) => model === ended.model) && waiting.every(allows);
}

function longestWait({ promptMs }: Ended): number {
  return Math.min(promptMs / 2, WAIT_MS.most);
}

function keyOf({ caller, model }: Work): string {
  return `${caller.name} ${model}`;
}

function hashOf(messages: readonly Message[]): string {
  return hash('sha256', JSON.stringify(messages.map(({ role, text }) => [role, text])));
}
