import { clash, type RunnerUse } from '../../core/upstream/launch.ts';
import type { Signal } from '../../core/util/abort.ts';
import { WaitingList } from '../../core/util/waiting-list.ts';
import { ProxyError, queueDeadline, queueIsFull } from '../../proxy/errors.ts';
import type { Slot } from '../../proxy/pipeline/lease.ts';
import { type InLine, Lines } from './lines.ts';
import { LoadedModels } from './loaded-models.ts';
import { BACKGROUND, chooseNext, chooseShed, type Identity, type Load, passedOverAfter } from './next.ts';
import { Shares } from './shares.ts';

/** No PinnedModel has an empty name. */
export const UNPINNED_QUEUE = { name: '', size: 64, timeoutMs: 5 * 60_000 };

export interface QueueLimits extends Pick<Load, 'parallel' | 'fits' | 'keepsApart'> {
  /** Requests at once in all. */
  concurrency(): number;
  /** The names in the server's /api/ps. Without it, no model goes first for being loaded. */
  loaded?: (() => Promise<string[]>) | undefined;
}

export interface Claim {
  caller: Identity;
  /** The canonical name on the server. */
  model: string;
  /** Requests with the same `name` fill the same queue. */
  queue: { name: string; size: number; timeoutMs: number };
  signal: Signal;
  background?: boolean | undefined;
  retrying?: boolean;
  /** For one that has been in the queue before, and keeps its timeout. */
  arrivedAt?: number;
  runner?: RunnerUse | undefined;
  tokens?: number | undefined;
  /** True while its model is being hashed, moved or repaired. It then holds up no other model. */
  isBlocked?(): boolean;
  /** Set if it is not to wait for a slot: how long it still waits while it is blocked. */
  graceMs?: number | undefined;
  /** It wants no slot, and only waits until `follow` lets it go. */
  slotless?: boolean;
  /** The model that it wants by the newest table. Undefined takes it out of the queue, and so does throwing. */
  follow?(): string | undefined;
}

export interface Turn extends Slot {
  /** The models of the requests that have run at the same time. */
  beside: Set<string>;
  /** Says how the request uses its runner. If false, it has to give up the slot and queue again with that `runner`. */
  share(runner: RunnerUse): boolean;
}

interface Waiter extends InLine {
  claim: Claim;
  turn?: Turn;
}

/** The gate's one queue: a server's slots, shared among callers by priority and then by time used. */
export class FairQueue {
  readonly #limits: QueueLimits;
  readonly #shares = new Shares();
  readonly #models: LoadedModels;
  readonly #lines = new Lines<Waiter>();
  readonly #list = new WaitingList<Waiter, Turn | undefined>({
    recheck: () => this.recheck(),
    refused: (waiter) => this.#leave(waiter),
  });
  #running: Waiter[] = [];
  #arrivals = 0;

  constructor(limits: QueueLimits) {
    this.#limits = limits;
    this.#models = new LoadedModels(limits.loaded);
  }

  get waiting(): number {
    return this.#list.size;
  }

  /** By the callers' labels. */
  waitingByCaller(): [string, number][] {
    return this.#lines.all().map(({ caller, waiters }) => [caller.label, waiters.length]);
  }

  /** A turn for work with no pin. */
  async turn(claim: Omit<Claim, 'queue' | 'slotless'>): Promise<Turn> {
    const turn = await this.take({ ...claim, queue: UNPINNED_QUEUE });
    if (!turn) throw new Error('a request with no pin was taken out of the queue');
    return turn;
  }

  /** Resolves with undefined if `follow` said so. Rejects with `busy` if the queue is full or the wait too long. */
  async take(claim: Claim): Promise<Turn | undefined> {
    const { caller, model, queue, background, retrying = false, runner, slotless, signal } = claim;
    signal.throwIfAborted();
    const now = performance.now();
    const waiter: Waiter = {
      claim,
      caller,
      model,
      runner,
      tokens: claim.tokens,
      retrying,
      group: `${queue.name} ${slotless}`,
      priority: background ? BACKGROUND : caller.priority,
      order: ++this.#arrivals,
      arrivedAt: claim.arrivedAt ?? now,
      timeoutMs: background ? Number.POSITIVE_INFINITY : queue.timeoutMs,
    };
    this.#shares.arrived(waiter, now);
    this.#lines.add(waiter);
    this.#dispatch();
    return waiter.turn ?? (await this.#wait(waiter, now));
  }

  /** Looks again at all that wait, as after a new table. */
  recheck(): void {
    for (const waiter of this.#list.waiters()) {
      try {
        const model = waiter.claim.follow ? waiter.claim.follow() : waiter.model;
        if (model === waiter.model) continue;
        if (model === undefined) {
          this.#leave(waiter);
          this.#list.grant(waiter, undefined);
        } else {
          this.#lines.remove(waiter);
          this.#lines.add(Object.assign(waiter, { model }));
        }
      } catch (error) {
        this.#list.refuse(waiter, error);
      }
    }
    this.#dispatch();
    // Asking when a request ends is too late if another model waits in Ollama, which evicts at that very moment.
    for (const request of this.#running) this.#survey(request);
  }

  #wait(waiter: Waiter, now: number): Promise<Turn | undefined> {
    const { queue, background, graceMs, signal } = waiter.claim;
    if (graceMs !== undefined) {
      const blocked = waiter.claim.isBlocked?.();
      const error = () =>
        new ProxyError('busy', blocked ? "the model's weights are being hashed or changed" : 'every slot is taken');
      const waiting = this.#list.wait(waiter, signal, { ms: graceMs, error });
      if (!blocked) this.#list.refuse(waiter, error());
      return waiting;
    }
    if (background) return this.#list.wait(waiter, signal, undefined);
    const waiting = this.#list.wait(waiter, signal, queueDeadline(queue.timeoutMs, now - waiter.arrivedAt));
    const lines = this.#lines
      .all()
      .filter(({ waiters: [{ claim }] }) => !claim.background && claim.queue.name === queue.name);
    if (lines.reduce((sum, { waiters }) => sum + waiters.length, 0) > queue.size) {
      const shed = chooseShed(lines.flatMap(({ waiters }) => waiters));
      if (shed) this.#list.refuse(shed, queueIsFull(queue.size));
    }
    return waiting;
  }

  #dispatch(): void {
    const concurrency = this.#limits.concurrency();
    while (this.#running.length < concurrency && !this.#lines.isEmpty) {
      const now = performance.now();
      const choice = chooseNext(this.#startable(), {
        now,
        parallel: this.#limits.parallel,
        fits: this.#limits.fits,
        running: this.#running,
        usedMs: (work) => this.#shares.usedMs(work, now),
        keepsApart: this.#limits.keepsApart,
        models: this.#models,
      });
      if (!choice) return;
      for (const line of choice.startable) line.passedOver = passedOverAfter(line, choice.next);
      const [next] = choice.next.waiters;
      this.#lines.remove(next);
      const beside = new Set(this.#running.map(({ model }) => model));
      for (const { turn } of this.#running) turn?.beside.add(next.model);
      this.#running.push(next);
      this.#shares.started(next, now);
      this.#models.started(next.model, now);
      next.turn = {
        beside,
        release: () => this.#release(next),
        share: (runner) => this.#share(next, runner),
        isWanted: () => this.#startable().some(({ priority }) => priority !== BACKGROUND),
      };
      this.#list.grant(next, next.turn);
    }
  }

  #startable() {
    return this.#lines.all().filter(({ waiters: [{ claim }] }) => !claim.slotless && !claim.isBlocked?.());
  }

  #share(own: Waiter, runner: RunnerUse): boolean {
    // One that has waited with this use has had its turn against those that wait still.
    const rivals = [...this.#running, ...(own.runner ? [] : this.#lines.all())];
    if (rivals.some((other) => other !== own && clash(other.runner, runner))) return false;
    own.runner = runner;
    return true;
  }

  #release(ended: Waiter): void {
    if (!this.#running.includes(ended)) return;
    const now = performance.now();
    this.#running = this.#running.filter((other) => other !== ended);
    this.#shares.left(ended, 'running', now);
    this.#models.ended(ended.model, now);
    this.#dispatch();
    this.#survey(ended);
  }

  #survey({ model }: Waiter): void {
    void this.#models.survey(model, (name) => this.#running.some((other) => other.model === name));
  }

  #leave(waiter: Waiter): void {
    this.#lines.remove(waiter);
    this.#shares.left(waiter, 'waiting', performance.now());
  }
}
