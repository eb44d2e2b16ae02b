import { clash, type RunnerUse } from '../../core/upstream/launch.ts';
import { startTimeout } from '../../core/util/wait.ts';
import { WaitingList } from '../../core/util/waiting-list.ts';
import { ProxyError, queueDeadline, queueIsFull } from '../../proxy/errors.ts';
import { TakenBack } from '../../proxy/pipeline/lease.ts';
import { chooseAhead } from './ahead.ts';
import { type Chat, Conversations, type Ended, mayKeep } from './conversations.ts';
import { type Line, Lines } from './lines.ts';
import { LoadedModels } from './loaded-models.ts';
import { BACKGROUND, chooseNext, chooseShed, isAtMaxRunning, isStarved, type Load, passedOverAfter } from './next.ts';
import { Shares } from './shares.ts';
import { type Claim, Turn, type TurnOwner } from './turn.ts';
import { chooseEvicted, chooseYielding } from './yielding.ts';

/** No PinnedModel has an empty name. */
export const UNPINNED_QUEUE = { name: '', size: 64, timeoutMs: 5 * 60_000 };

export interface QueueLimits extends Pick<Load, 'slots' | 'concurrency' | 'fits' | 'keepsApart' | 'maxRunning'> {
  /** The server prepares a request while it waits for a slot, and drops it at once if it is withdrawn. */
  sendsAhead?: boolean | undefined;
  /** The names in the server's /api/ps. Without it, no model goes first for being loaded. */
  loaded?: (() => Promise<string[]>) | undefined;
}

/** The gate's one queue: a server's slots, shared among callers by priority and then by time used. */
export class FairQueue {
  readonly #limits: QueueLimits;
  readonly #shares = new Shares();
  readonly #models: LoadedModels;
  readonly #conversations = new Conversations();
  readonly #lines = new Lines<Turn>();
  readonly #list = new WaitingList<Turn, Turn | undefined>({
    recheck: () => this.recheck(),
    refused: (turn) => this.#leave(turn),
  });
  readonly #owner: TurnOwner = {
    release: (turn) => this.#release(turn),
    share: (turn, runner) => this.#share(turn, runner),
    answered: (turn) => this.#answered(turn),
    isWanted: () => this.#contenders().some(({ priority }) => priority !== BACKGROUND),
  };
  /** The slots that wait for a conversation's next turn. */
  readonly #kept = new Map<Ended, Turn>();
  /** What ends the `take` of each request that waits, if it is sent ahead. */
  readonly #sendAhead = new WeakMap<Turn, (turn: Turn) => void>();
  #running: Turn[] = [];
  /** It is at the server, and still waits in its line. */
  #ahead: { turn: Turn; lastArrival: number } | undefined;
  #aheadTimer: NodeJS.Timeout | undefined;
  #arrivals = 0;

  constructor(limits: QueueLimits) {
    this.#limits = limits;
    this.#models = new LoadedModels(limits.loaded);
  }

  get waiting(): number {
    return this.#list.size;
  }

  /** Whether one of those that wait is at the server already. */
  get isSendingAhead(): boolean {
    return this.#ahead !== undefined;
  }

  /** By the callers' labels. */
  waitingByCaller(): [string, number][] {
    return this.#lines.all().map(({ caller, waiters }) => [caller.label, waiters.length]);
  }

  /** The requests that hold a slot, and the lines of those that wait. A slot kept for a conversation has no request. */
  requests(): { running: readonly Turn[]; lines: readonly Line<Turn>[] } {
    return { running: this.#running.filter(({ isIdle }) => !isIdle), lines: this.#lines.all() };
  }

  /** A turn for work with no pin. */
  async turn(claim: Omit<Claim, 'queue' | 'slotless'>): Promise<Turn> {
    const turn = await this.take({ ...claim, queue: UNPINNED_QUEUE });
    if (!turn) throw new Error('a request with no pin was taken out of the queue');
    return turn;
  }

  /**
   * Resolves when the request may go to the server, or with undefined if `follow` said so. Rejects with `busy` if the
   * queue is full or the wait too long. Where that happens after it was sent ahead, the turn's signal has the error.
   */
  async take(claim: Claim): Promise<Turn | undefined> {
    claim.signal.throwIfAborted();
    const now = performance.now();
    const turn = new Turn(claim, ++this.#arrivals, this.#owner);
    this.#shares.arrived(turn, now);
    this.#lines.add(turn, turn.history.passedOver);
    turn.history.passedOver = 0;
    this.#resume(turn, now);
    this.#dispatch();
    if (turn.state !== 'waiting') return turn;
    return new Promise((resolve, reject) => {
      this.#sendAhead.set(turn, resolve);
      this.#wait(turn, now).then(resolve, (cause: Error) => {
        const error = this.#explain(turn, cause);
        turn.takeBack(error);
        reject(error);
      });
      this.#chooseAhead();
    });
  }

  /** The request that was sent ahead has not begun, so it too has to go by the new table. */
  tableChanged(): void {
    this.#withdraw();
    this.recheck();
  }

  /** Looks again at all that wait. */
  recheck(): void {
    for (const turn of this.#list.waiters()) {
      try {
        const model = turn.claim.follow ? turn.claim.follow() : turn.model;
        if (model === turn.model) continue;
        if (turn.state === 'ahead') this.#withdraw();
        else if (model === undefined) this.#dismiss(turn);
        else this.#lines.change(turn, { model });
      } catch (error) {
        this.#list.refuse(turn, error);
      }
    }
    this.#dispatch();
    // Asking when a request ends is too late if another model waits in Ollama, which evicts at that very moment.
    for (const request of this.#running) this.#survey(request);
  }

  #wait(turn: Turn, now: number): Promise<Turn | undefined> {
    const { queue, graceMs, signal } = turn.claim;
    if (graceMs !== undefined) {
      const blocked = turn.claim.isBlocked?.();
      const error = () =>
        new ProxyError('busy', blocked ? "the model's weights are being hashed or changed" : 'every slot is taken');
      const waiting = this.#list.wait(turn, signal, { ms: graceMs, error });
      if (!blocked) this.#list.refuse(turn, error());
      return waiting;
    }
    if (turn.timeoutMs === Number.POSITIVE_INFINITY) return this.#list.wait(turn, signal, undefined);

    const waiting = this.#list.wait(turn, signal, queueDeadline(queue.timeoutMs, now - turn.arrivedAt));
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
    const stopped: Turn[] = [];
    while (!this.#lines.isEmpty) {
      const [waiting, load] = [this.#startable(), this.#load()];
      const choice = chooseNext(waiting, load);
      const yielding = choice ? chooseEvicted(choice.next, load) : chooseYielding(waiting, load);
      if (!choice && yielding.length === 0) break;
      for (const turn of yielding) {
        if (!turn.isIdle) stopped.push(turn);
        this.#end(turn, !turn.isIdle);
      }
      if (choice) this.#start(choice.next.waiters[0], choice.startable);
    }
    // First, or the server would give it the slot of one that is stopped.
    this.#chooseAhead();
    for (const turn of stopped) turn.takeBack(new TakenBack());
  }

  /** `rivals` could have started in its place. */
  #start(turn: Turn, rivals = this.#contenders().filter(({ model }) => model === turn.model)): void {
    const now = performance.now();
    // Its turn against better priorities would be no turn if it then yielded to them.
    turn.committed ||= isStarved(this.#lines.of(turn));
    for (const line of rivals) line.passedOver = passedOverAfter(line, turn);
    if (turn.state === 'ahead') this.#ahead = undefined;
    else this.#send(turn, now);
    const chat = chatOf(turn);
    turn.expectsNext = chat !== undefined && this.#conversations.isExpected(chat);
    turn.state = 'running';
    turn.startedAt = now;
    this.#lines.remove(turn);
    this.#running.push(turn);
    this.#shares.started(turn, now, turn.follows !== undefined);
    this.#models.started(turn.model, now);
    this.#list.grant(turn, turn);
    turn.onStart?.();
  }

  #send(turn: Turn, now: number): void {
    for (const other of this.#running.filter(({ isIdle }) => !isIdle)) {
      turn.beside.add(other.model);
      other.beside.add(turn.model);
    }
    turn.loaded = this.#models.isWarm(turn.model, now);
    turn.send(now);
  }

  #chooseAhead(): void {
    if (!this.#limits.sendsAhead || this.#lines.isEmpty) return;
    const [load, ahead] = [this.#load(), this.#ahead];
    const sent = ahead && !ahead.turn.claim.isBlocked?.() ? this.#asSent(ahead) : undefined;
    const next = chooseAhead<Line<Turn>>(this.#startable(), sent, load)?.waiters[0];
    if (ahead && next === ahead.turn) return;
    if (ahead) this.#withdraw();

    const resolve = next?.mayGoAhead && this.#sendAhead.get(next);
    if (resolve) {
      next.state = 'ahead';
      this.#ahead = { turn: next, lastArrival: this.#arrivals };
      this.#send(next, load.now);
      next.loaded = true;
      resolve(next);
      return;
    }
    const ms = Math.max(...this.#running.map(({ aheadFrom }) => aheadFrom)) - load.now;
    clearTimeout(this.#aheadTimer);
    if (ms > 0 && Number.isFinite(ms)) this.#aheadTimer = startTimeout(() => this.#chooseAhead(), Math.ceil(ms));
  }

  #asSent({ turn, lastArrival }: { turn: Turn; lastArrival: number }) {
    const { order, history } = turn;
    const waiters: [Turn] = [turn];
    return { ...this.#lines.of(turn), order, waiters, lastArrival, withdrawals: history.withdrawals };
  }

  /** Takes back the request that was sent ahead. It queues again, in its old place. */
  #withdraw(): void {
    const turn = this.#ahead?.turn;
    if (!turn) return;
    turn.history.withdrawals += 1;
    turn.history.passedOver = this.#lines.of(turn).passedOver;
    this.#dismiss(turn);
    turn.takeBack(new TakenBack());
  }

  /** A conversation's next turn takes the slot that waited for it. */
  #resume(turn: Turn, now: number): void {
    const chat = chatOf(turn);
    const last = chat && this.#conversations.arrived(chat, now);
    const idle = last && this.#kept.get(last);
    if (!idle) return;
    this.#end(idle);
    if (turn.priority !== idle.priority || turn.claim.isBlocked?.()) return;
    if (!chooseNext([this.#lines.of(turn)], this.#load())) return;
    turn.follows = last;
    this.#start(turn);
  }

  #share(own: Turn, runner: RunnerUse): boolean {
    if (own.signal.aborted) return false;
    // One that has waited with this use has had its turn against those that wait still.
    const rivals = [...this.#running, ...(own.runner ? [] : this.#lines.all())];
    if (rivals.some((other) => other !== own && clash(other.runner, runner))) return false;
    if (own.state === 'ahead') this.#lines.change(own, { runner });
    else own.runner = runner;
    return true;
  }

  #answered(turn: Turn): void {
    turn.answered = true;
    this.#models.answered(turn.model, performance.now());
    for (const other of [turn, ...this.#running]) other.loaded ||= other.model === turn.model;
    // The server has found it a slot, before the gate has seen the end of the request that had it.
    if (turn.state === 'ahead') this.#start(turn);
    this.#dispatch();
  }

  #release(turn: Turn): void {
    if (turn.state === 'ahead') this.#dismiss(turn);
    else if (turn.state !== 'running') return;
    else if (!this.#keep(turn)) {
      this.#end(turn);
      // The server does so whatever the gate would choose now.
      const next = this.#ahead?.turn;
      if (next && this.#running.length < this.#limits.slots(next.model)) this.#start(next);
    }
    this.#dispatch();
    this.#survey(turn);
  }

  /** Leaves the slot with a chat that has been answered, if its next turn is worth waiting for. */
  #keep(turn: Turn): boolean {
    const { promptMs, follows, startedAt } = turn;
    const chat = chatOf(turn);
    if (!chat || promptMs === undefined) return false;
    const kept = this.#conversations.ended(chat, {
      at: performance.now(),
      promptMs: promptMs + (follows?.promptMs ?? 0),
      keptSince: follows?.keptSince ?? startedAt,
    });
    if (!kept || this.#ahead || !mayKeep(turn, kept.turn, this.#contenders(), this.#load())) return false;
    turn.state = 'idle';
    this.#kept.set(kept.turn, turn);
    startTimeout(() => {
      this.#kept.delete(kept.turn);
      this.#end(turn);
      this.#dispatch();
    }, kept.waitMs);
    return true;
  }

  #end(turn: Turn, yields = false): void {
    if (turn.state === 'ended') return;
    const now = performance.now();
    if (yields) {
      turn.lostMs = now - turn.startedAt;
      turn.history.yields += 1;
    }
    turn.state = 'ended';
    this.#running = this.#running.filter((other) => other !== turn);
    this.#shares.ended(turn, now - turn.startedAt, { yielded: yields, outOfTurn: turn.follows !== undefined }, now);
    this.#models.ended(turn.model, now);
  }

  #dismiss(turn: Turn): void {
    this.#leave(turn);
    this.#list.grant(turn, undefined);
  }

  #leave(turn: Turn): void {
    if (turn === this.#ahead?.turn) this.#ahead = undefined;
    turn.state = 'ended';
    this.#lines.remove(turn);
    this.#shares.left(turn, performance.now());
  }

  #startable(): Line<Turn>[] {
    return this.#lines.all().filter(({ waiters: [{ claim }] }) => !claim.slotless && !claim.isBlocked?.());
  }

  /** Those that a free slot would be of use to. The others wait for their own caller's requests. */
  #contenders(): Line<Turn>[] {
    const load = this.#load();
    return this.#startable().filter((line) => !isAtMaxRunning(line, load));
  }

  /** Adds the caller's limit to a refusal, if that kept the request waiting. */
  #explain(turn: Turn, error: Error): Error {
    const load = this.#load();
    if (!(error instanceof ProxyError) || error.code !== 'busy' || !isAtMaxRunning(turn, load)) return error;
    const limit = `its limit maxRunning of ${load.maxRunning?.(turn.caller)}`;
    return new ProxyError(
      'busy',
      `${error.message}: ${turn.caller.name} is at ${limit}, until one of its requests ends`,
    );
  }

  #load(): Load<Turn> {
    const { slots, concurrency, fits, keepsApart, maxRunning } = this.#limits;
    const [now, running, shares] = [performance.now(), this.#running, this.#shares];
    return {
      now,
      slots,
      concurrency,
      fits,
      keepsApart,
      maxRunning,
      running,
      models: this.#models,
      usedMs: (work) => shares.usedMs(work, now),
      expectedMs: (work) => shares.expectedMs(work, running, now),
    };
  }

  #survey({ model }: Turn): void {
    void this.#models.survey(model, (name) => this.#running.some((other) => other.model === name));
  }
}

function chatOf({ caller, model, priority, claim: { messages } }: Turn): Chat | undefined {
  return messages && { caller, model, priority, messages };
}
