import { clash, type RunnerUse } from '../../core/upstream/launch.ts';
import type { Signal } from '../../core/util/abort.ts';
import { formatDuration } from '../../core/util/duration.ts';
import { startTimeout } from '../../core/util/wait.ts';
import { ProxyError } from '../../proxy/errors.ts';
import type { Caller } from '../../proxy/routing/queue.ts';
import { LoadedModels } from './loaded-models.ts';
import { BACKGROUND, chooseNext, chooseShed, passedOverAfter, type Waiting } from './next.ts';
import { Shares } from './shares.ts';

/** A hold for a loaded model ends, and a backoff does, with no event to say so. */
const RECHECK_MS = 100;

export interface Limits {
  /** Requests at once for one model. */
  parallel: number;
  /** Requests at once in all. */
  concurrency(): number;
  /** The names in the server's /api/ps. Without it, no model goes first for being loaded. */
  loaded?: (() => Promise<string[]>) | undefined;
}

export interface Claim {
  caller: Caller;
  model: string;
  /** Requests with the same `name` fill the same queue. */
  queue: { name: string; size: number; timeoutMs: number };
  background: boolean;
  retrying?: boolean;
  noWait?: boolean | undefined;
  runner?: RunnerUse | undefined;
  borrows?: Waiting['borrows'];
  signal: Signal;
  /** The model that it wants by the newest table. Undefined takes it out of the queue, and so does throwing. */
  follow?(): string | undefined;
}

type Release = () => void;

interface Waiter extends Waiting {
  claim: Claim;
  resolve(release: Release | undefined): void;
  reject(reason: unknown): void;
  stopWatching?: () => void;
}

/** One server's slots, and the requests that wait for them. */
export class Slots {
  readonly #limits: Limits;
  readonly #shares = new Shares();
  readonly #models: LoadedModels;
  #waiters: Waiter[] = [];
  #running: Waiter[] = [];
  #timer: NodeJS.Timeout | undefined;

  constructor(limits: Limits) {
    this.#limits = limits;
    this.#models = new LoadedModels(limits.loaded);
  }

  get waiting(): Claim[] {
    return this.#waiters.map(({ claim }) => claim);
  }

  /** Resolves with what frees the slot, or with undefined if `follow` said so. */
  take(claim: Claim): Promise<Release | undefined> {
    const { caller, model, queue, background, retrying = false, runner, borrows, signal } = claim;
    if (signal.aborted) return Promise.reject(signal.reason);
    const { promise, resolve, reject } = Promise.withResolvers<Release | undefined>();
    const priority = background ? BACKGROUND : caller.priority;
    const waiter: Waiter = {
      claim,
      caller,
      model,
      priority,
      retrying,
      runner,
      borrows,
      arrivedAt: performance.now(),
      timeoutMs: background ? Number.POSITIVE_INFINITY : queue.timeoutMs,
      passedOver: this.#waiters.find((other) => other.priority === priority && other.model === model)?.passedOver ?? 0,
      resolve,
      reject,
    };
    this.#shares.arrived(waiter, waiter.arrivedAt);
    this.#waiters.push(waiter);
    this.#dispatch();
    if (this.#waiters.includes(waiter)) this.#wait(waiter);
    return promise;
  }

  /** Whether a running request may go on with this use of its runner. If not, it has to queue again with it. */
  share(claim: Claim, runner: RunnerUse): boolean {
    const own = this.#running.find((other) => other.claim === claim);
    // One that has waited with this use has had its turn against those that wait still.
    const rivals = [...this.#running, ...(own?.runner ? [] : this.#waiters)];
    if (rivals.some((other) => other !== own && clash(other.runner, runner))) return false;
    if (own) own.runner = runner;
    return true;
  }

  recheck(): void {
    for (const waiter of this.#waiters) {
      try {
        const model = waiter.claim.follow ? waiter.claim.follow() : waiter.model;
        if (model === undefined) this.#dismiss(waiter).resolve(undefined);
        else waiter.model = model;
      } catch (error) {
        this.#dismiss(waiter).reject(error);
      }
    }
    this.#dispatch();
    // Asking when a request ends is too late if another model waits in Ollama, which evicts at that very moment.
    for (const request of this.#running) this.#survey(request);
  }

  #wait(waiter: Waiter): void {
    const { queue, background, noWait, signal } = waiter.claim;
    const busy = (refused: Waiter, why: string): void => this.#dismiss(refused).reject(new ProxyError('busy', why));
    if (noWait) {
      busy(waiter, 'every slot is taken');
      return;
    }
    const abort = (): void => this.#dismiss(waiter).reject(signal.reason);
    const expire = (): void =>
      busy(waiter, `no slot came free within the queue's timeout of ${formatDuration(queue.timeoutMs)}`);
    const timer = background ? undefined : startTimeout(expire, queue.timeoutMs);
    signal.addEventListener('abort', abort);
    waiter.stopWatching = () => {
      clearTimeout(timer);
      signal.removeEventListener('abort', abort);
    };
    this.#timer ??= setInterval(() => this.recheck(), RECHECK_MS);

    const queued = this.#waiters.filter(({ claim }) => !claim.background && claim.queue.name === queue.name);
    if (background || queued.length <= queue.size) return;
    const shed = queue.size === 0 ? waiter : chooseShed(queued);
    if (shed) busy(shed, `every slot is taken and the queue is full (${queue.size} may wait)`);
  }

  #dispatch(): void {
    while (this.#waiters.length > 0) {
      const now = performance.now();
      const choice = chooseNext(this.#waiters, {
        now,
        concurrency: this.#limits.concurrency(),
        parallel: this.#limits.parallel,
        running: this.#running,
        usedMs: (work) => this.#shares.usedMs(work, now),
        models: this.#models,
      });
      if (!choice) return;
      const { next, startable } = choice;
      for (const other of startable) other.passedOver = passedOverAfter(other, next);
      this.#remove(next);
      this.#running.push(next);
      this.#shares.started(next, now);
      this.#models.started(next.model, now);
      next.resolve(() => this.#release(next));
    }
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

  #dismiss(waiter: Waiter): Waiter {
    this.#remove(waiter);
    this.#shares.left(waiter, 'waiting', performance.now());
    return waiter;
  }

  #remove(waiter: Waiter): void {
    waiter.stopWatching?.();
    this.#waiters = this.#waiters.filter((other) => other !== waiter);
    if (this.#waiters.length > 0) return;
    clearInterval(this.#timer);
    this.#timer = undefined;
  }
}
