// One request in the queue: what it asks for, and its turn on the server.
import type { RunnerUse } from '../../core/upstream/launch.ts';
import { RequestSignal, type Signal } from '../../core/util/abort.ts';
import type { Message } from '../../proxy/inference.ts';
import type { Slot } from '../../proxy/pipeline/lease.ts';
import type { Ended } from './conversations.ts';
import type { InLine } from './lines.ts';
import { BACKGROUND, type Identity, type Running } from './next.ts';

/** A request that has been stopped this often is left to finish. */
const MAX_YIELDS = 3;
/** No request is sent ahead of one that has only just been sent, as the server might prepare it sooner. */
const HEAD_START_MS = 150;
/** Nor just after a slot has changed hands, when the client of the last answer may be about to ask again. */
const HANDOVER_MS = 20;

export interface Claim {
  caller: Identity;
  /** The canonical name on the server. */
  model: string;
  /** Requests with the same `name` fill the same queue. */
  queue: { name: string; size: number; timeoutMs: number };
  signal: Signal;
  background?: boolean | undefined;
  retrying?: boolean;
  /** For one that may queue more than once. Only such a request is sent ahead, or yields. */
  history?: History;
  /** It is never sent ahead. */
  waitsForSlot?: boolean;
  /** It may make several calls, and one that is sent ahead would take the slot between them. */
  callsAgain?: boolean;
  /** Silence fails it, so none may overtake it: none is sent ahead until it has output. */
  mayStall?: boolean;
  /** Until when it yields to a better priority. */
  yieldsUntil?: number | undefined;
  runner?: RunnerUse | undefined;
  tokens?: number | undefined;
  /** Of a chat whose slot may wait for its next turn. */
  messages?: readonly Message[] | undefined;
  /** True while its model is being hashed, moved or repaired. It then holds up no other model. */
  isBlocked?(): boolean;
  /** Set if it is not to wait for a slot: how long it still waits while it is blocked. */
  graceMs?: number | undefined;
  /** It wants no slot, and only waits until `follow` lets it go. */
  slotless?: boolean;
  /** The model that it wants by the newest table. Undefined takes it out of the queue, and so does throwing. */
  follow?(): string | undefined;
}

/** What a request keeps from one time in the queue to the next. */
export class History {
  readonly arrivedAt = performance.now();
  order: number | undefined;
  yields = 0;
  withdrawals = 0;
  /** As its line had it when it was withdrawn. */
  passedOver = 0;
}

/** What a turn asks of its queue. */
export interface TurnOwner {
  release(turn: Turn): void;
  share(turn: Turn, runner: RunnerUse): boolean;
  answered(turn: Turn): void;
  isWanted(): boolean;
}

/** It goes from `waiting` to `running` and `ended`, and may be `ahead` before it runs and `idle` after. */
export class Turn implements InLine, Running, Slot {
  readonly claim: Claim;
  readonly history: History;
  readonly caller: Identity;
  readonly priority: number;
  readonly order: number;
  readonly arrivedAt: number;
  readonly timeoutMs: number;
  readonly retrying: boolean;
  readonly group: string;
  readonly tokens: number | undefined;
  /** Aborts with its request, or when the queue takes the request back from the server. */
  readonly signal = new RequestSignal();
  /** The models of the requests that have been at the server at the same time. */
  readonly beside = new Set<string>();
  model: string;
  runner: RunnerUse | undefined;
  state: 'waiting' | 'ahead' | 'running' | 'idle' | 'ended' = 'waiting';
  startedAt = 0;
  loaded = false;
  answered = false;
  /** It can no longer be taken back. */
  committed = false;
  /** Its slot will probably wait for the next turn, which a request that is sent ahead would prevent. */
  expectsNext = false;
  /** The turn of its conversation before it, if it took over that one's slot. */
  follows: Ended | undefined;
  /** What the server says that evaluating the prompt took. Set only for a whole answer. */
  promptMs: number | undefined;
  /** The time on a slot that it lost by yielding. */
  lostMs: number | undefined;
  onStart: (() => void) | undefined;
  onRelease: (() => void) | undefined;
  readonly #owner: TurnOwner;
  readonly #abort = (): void => this.signal.abort(this.claim.signal.reason as Error);
  #sentAt: number | undefined;
  #takenBackAt: number | undefined;

  constructor(claim: Claim, order: number, owner: TurnOwner) {
    const { history = new History(), background, queue } = claim;
    this.claim = claim;
    this.history = history;
    this.caller = claim.caller;
    this.priority = background ? BACKGROUND : claim.caller.priority;
    this.order = history.order ??= order;
    this.arrivedAt = history.arrivedAt;
    // One that has yielded had its turn in time.
    this.timeoutMs = background || history.yields > 0 ? Number.POSITIVE_INFINITY : queue.timeoutMs;
    this.retrying = Boolean(claim.retrying) || history.yields > 0;
    this.group = `${queue.name} ${claim.slotless}`;
    this.tokens = claim.tokens;
    this.model = claim.model;
    this.runner = claim.runner;
    this.#owner = owner;
  }

  get isIdle(): boolean {
    return this.state === 'idle';
  }

  /** From when another request may be sent ahead while this one runs. */
  get aheadFrom(): number {
    const { callsAgain, mayStall } = this.claim;
    if (this.expectsNext || this.isIdle || callsAgain || (mayStall && !this.answered)) return Number.POSITIVE_INFINITY;
    return Math.max(this.startedAt + HANDOVER_MS, this.answered ? 0 : (this.#sentAt ?? 0) + HEAD_START_MS);
  }

  get heldMs(): number {
    return this.startedAt === 0 || this.lostMs !== undefined ? 0 : performance.now() - this.startedAt;
  }

  /** How long it waited inside the server. */
  get aheadMs(): number {
    return (this.startedAt || this.#takenBackAt || performance.now()) - (this.#sentAt ?? 0);
  }

  /** Only output shows that a model has been loaded, and with that, that the request may be stopped. */
  get needsProgress(): boolean {
    return !this.loaded && this.mayYield();
  }

  get mayGoAhead(): boolean {
    const { history, graceMs, waitsForSlot } = this.claim;
    return history !== undefined && graceMs === undefined && !waitsForSlot;
  }

  mayYield(): boolean {
    if (this.isIdle) return true;
    return !this.committed && this.history.yields < MAX_YIELDS && performance.now() < (this.claim.yieldsUntil ?? 0);
  }

  /** It goes to the server, with a slot or ahead of one. */
  send(now: number): void {
    if (this.#sentAt === undefined) this.claim.signal.addEventListener('abort', this.#abort);
    this.#sentAt ??= now;
  }

  takeBack(reason: Error): void {
    this.#takenBackAt = performance.now();
    this.signal.abort(reason);
  }

  output(): void {
    if (!this.answered && !this.signal.aborted) this.#owner.answered(this);
  }

  commit(): void {
    if (this.#takenBackAt !== undefined) this.signal.throwIfAborted();
    this.committed = true;
  }

  /** Says how the request uses its runner. If false, it has to give up the slot and queue again with that `runner`. */
  share(runner: RunnerUse): boolean {
    return this.#owner.share(this, runner);
  }

  isWanted(): boolean {
    return this.#owner.isWanted();
  }

  readonly release = (): void => {
    this.claim.signal.removeEventListener('abort', this.#abort);
    this.onRelease?.();
    this.#owner.release(this);
  };
}
