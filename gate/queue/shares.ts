import { LruMap } from 'toad-cache';
import type { Running, Work } from './next.ts';

/** Callers with nothing running or waiting, whose use is remembered. Forgetting one only forgives it. */
const MAX_IDLE_CALLERS = 1024;
/** The most that a caller can be owed, as after waiting on a busy model while others used the rest. */
const MAX_CREDIT_MS = 60_000;

class Account {
  waiting = 0;
  running = 0;
  /** How long its last request ran. */
  lastMs = 0;
  /** The part of its lead that it took out of turn. Others keep their claim to that, even while they ask for nothing. */
  borrowedMs = 0;
  #usedMs = 0;
  #at = 0;

  usedMs(now: number): number {
    return this.#usedMs + this.running * (now - this.#at);
  }

  /** Brings it up to now, and to at least `floor`. This comes before any change to `running`. */
  settle(now: number, floor = 0): void {
    this.#usedMs = Math.max(this.usedMs(now), floor);
    this.#at = now;
  }

  refund(ms: number): void {
    this.#usedMs -= ms;
  }
}

interface Equals {
  active: Map<string, Account>;
  idle: LruMap<Account>;
  /** The most that a caller had used when it got a turn: the virtual time of start-time fair queuing. */
  virtualMs: number;
}

/** The server time that each caller has had, beside the others of its priority. */
export class Shares {
  readonly #byPriority = new Map<number, Equals>();

  /** How many callers it remembers. */
  get size(): number {
    return [...this.#byPriority.values()].reduce((sum, { active, idle }) => sum + active.size + idle.size, 0);
  }

  usedMs({ priority, caller }: Work, now: number): number {
    return this.#byPriority.get(priority)?.active.get(caller.name)?.usedMs(now) ?? 0;
  }

  expectedMs(work: Work, running: readonly Running[], now: number): number {
    const { priority, caller } = work;
    const lastMs = this.#byPriority.get(priority)?.active.get(caller.name)?.lastMs ?? 0;
    return running
      .filter((other) => other.priority === priority && other.caller.name === caller.name)
      .reduce((sum, { startedAt }) => sum + Math.max(0, lastMs - (now - startedAt)), this.usedMs(work, now));
  }

  /** A caller that was not waiting starts level with the others, so that time it did not ask for earns it nothing. */
  arrived({ priority, caller: { name } }: Work, now: number): void {
    const equals: Equals = this.#byPriority.get(priority) ?? {
      active: new Map(),
      idle: new LruMap(MAX_IDLE_CALLERS),
      virtualMs: 0,
    };
    this.#byPriority.set(priority, equals);
    const { active, idle, virtualMs } = equals;
    const account = active.get(name) ?? idle.get(name) ?? new Account();
    if (account.waiting === 0) {
      const used = [...active.values()].map((other) => other.usedMs(now) - other.borrowedMs);
      account.settle(now, Math.max(virtualMs, used.length > 0 ? Math.min(...used) : 0));
    }
    account.waiting += 1;
    idle.delete(name);
    active.set(name, account);
  }

  started(work: Work, now: number, outOfTurn = false): void {
    this.#change(work, now, (account, equals) => {
      account.waiting -= 1;
      account.running += 1;
      if (outOfTurn) return;
      const others = [...equals.active.values()].filter((other) => other !== account);
      const lead = account.usedMs(now) - Math.min(...others.map((other) => other.usedMs(now)));
      if (others.length > 0) account.borrowedMs = Math.max(0, Math.min(account.borrowedMs, lead));
      equals.virtualMs = Math.max(equals.virtualMs, account.usedMs(now) - account.borrowedMs);
      for (const other of equals.active.values()) other.settle(now, equals.virtualMs - MAX_CREDIT_MS);
    });
  }

  /** It has run for `ms`. Time that it lost by yielding is not charged. */
  ended(work: Work, ms: number, how: { yielded: boolean; outOfTurn: boolean }, now: number): void {
    this.#leave(work, now, (account, { active }) => {
      account.running -= 1;
      if (how.outOfTurn && !how.yielded && active.size > 1) account.borrowedMs += ms;
      if (how.yielded) account.refund(ms);
      else account.lastMs = ms;
    });
  }

  /** It has left the queue without a turn. */
  left(work: Work, now: number): void {
    this.#leave(work, now, (account) => {
      account.waiting -= 1;
    });
  }

  #leave(work: Work, now: number, change: (account: Account, equals: Equals) => void): void {
    this.#change(work, now, (account, equals) => {
      const { active, idle } = equals;
      change(account, equals);
      if (account.waiting + account.running > 0) return;
      active.delete(work.caller.name);
      idle.set(work.caller.name, account);
      if (active.size === 0) this.#byPriority.delete(work.priority);
    });
  }

  #change({ priority, caller }: Work, now: number, change: (account: Account, equals: Equals) => void): void {
    const equals = this.#byPriority.get(priority);
    const account = equals?.active.get(caller.name);
    if (!equals || !account) throw new Error(`${caller.name} has no request in the queue`);
    account.settle(now);
    change(account, equals);
  }
}
