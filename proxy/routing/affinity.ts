import { hash } from 'node:crypto';
import { LruMap } from 'toad-cache';
import type { Inference, Message } from '../inference.ts';

const REMEMBERED = 4096;
/** Up to this many repeats count as one conversation's retries. More are separate requests that begin alike. */
const MAX_REPEATS = 2;

export interface Conversation {
  key: number;
  /** An earlier turn has been answered, so some server holds its prompt. */
  begun: boolean;
}

/** The requests seen with one opening and one length. */
interface Turn {
  lastMessage: number;
  /** How often that message has changed, and how often it has come since. */
  variants: number;
  repeats: number;
}

/**
 * Tells conversations apart, so that each can stay where its prompt is cached. The key is a hash of the shortest
 * opening that is a conversation's own, so every pod comes to the same one.
 */
export class Conversations {
  readonly #turns = new LruMap<Turn>(REMEMBERED);
  /** Openings that many callers share, such as a greeting or a few-shot prompt. They would put all on one backend. */
  readonly #common = new LruMap<true>(REMEMBERED);

  /** Undefined for a request that is no conversation of its own, and is better shared out in turn. */
  of(request: Inference): Conversation | undefined {
    if (request.kind !== 'chat') return undefined;
    const { messages } = request;
    for (const { key, length } of openings(messages)) {
      if (this.#common.get(key)) continue;
      const { variants, repeats } = this.#note(key, messages);
      if (variants <= MAX_REPEATS) return repeats > MAX_REPEATS ? undefined : { key, begun: length < messages.length };
      this.#common.set(key, true);
    }
    return undefined;
  }

  #note(key: number, messages: readonly Message[]): Turn {
    const id = mix(key + messages.length);
    const lastMessage = hash32(messages.at(-1)?.text ?? '');
    const seen = this.#turns.get(id);
    const turn =
      seen?.lastMessage === lastMessage
        ? { ...seen, repeats: seen.repeats + 1 }
        : { lastMessage, variants: (seen?.variants ?? 0) + 1, repeats: 1 };
    this.#turns.set(id, turn);
    return turn;
  }
}

/** Each ends with a message from the user or a tool, shortest first. The system prompt alone may be everybody's. */
function* openings(messages: readonly Message[]): Iterable<{ key: number; length: number }> {
  let key = 0;
  for (const [at, { role, text }] of messages.entries()) {
    key = mix(key + hash32(text));
    if (role === 'user' || role === 'tool') yield { key, length: at + 1 };
  }
}

export function hash32(text: string): number {
  return hash('sha256', text, 'buffer').readInt32BE();
}

/**
 * Weighted rendezvous hashing: the highest score takes the conversation. Each server wins its weight's share of the
 * keys, and when one leaves, only its own conversations move.
 */
export function rendezvous(key: number, server: number, weight: number): number {
  const uniform = ((mix(key ^ server) >>> 0) + 0.5) / 2 ** 32;
  return -weight / Math.log(uniform);
}

/** MurmurHash3's finaliser: each bit of the input flips half of the output's. */
function mix(value: number): number {
  const first = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  const second = Math.imul(first ^ (first >>> 13), 0xc2b2ae35);
  return second ^ (second >>> 16);
}
