import { DEFAULT_CALLER_PRIORITY } from '../../core/table/gate.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import type { RunnerUse } from '../../core/upstream/launch.ts';
import type { Signal } from '../../core/util/abort.ts';
import { settledWithin } from '../../core/util/wait.ts';
import { ProxyError } from '../../proxy/errors.ts';
import { rendezvous } from '../../proxy/routing/affinity.ts';
import { pick } from '../../proxy/routing/pick.ts';
import type { Caller, Queue, Slot, SlotRequest } from '../../proxy/routing/queue.ts';
import type { ModelEndpoint } from '../../proxy/routing/route-target.ts';
import { type Claim, type Limits, Slots } from './slots.ts';

/** No PinnedModel has an empty name. */
const UNPINNED_QUEUE = { name: '', size: 64, timeoutMs: 5 * 60_000 };
/** For work that outlives its request, such as a batch resumed after a restart. */
const NO_CALLER: Caller = { name: 'anonymous', label: 'anonymous', priority: DEFAULT_CALLER_PRIORITY };
/** Time for the store to look at its files, but not to hash them. */
const NO_WAIT_READY_MS = 100;

export interface FairQueueOptions extends Limits {
  /** Undefined if the model can be served now. A request waits for it outside the queue, and so holds up no other. */
  ready?: ((endpoint: ModelEndpoint) => Promise<unknown> | undefined) | undefined;
}

export interface TurnRequest {
  caller: Caller;
  model: string;
  background?: boolean | undefined;
  runner?: RunnerUse | undefined;
  borrows?: Claim['borrows'];
  signal: Signal;
}

/** The gate's queue: one server, shared among its callers by priority and then by time used. */
export class FairQueue implements Queue {
  readonly #slots: Slots;
  readonly #ready: FairQueueOptions['ready'];

  constructor(options: FairQueueOptions) {
    this.#slots = new Slots(options);
    this.#ready = options.ready;
  }

  get waiting(): number {
    return this.#slots.waiting.length;
  }

  /** By the callers' labels. */
  waitingByCaller(): Map<string, number> {
    const counts = new Map<string, number>();
    for (const { caller } of this.#slots.waiting) counts.set(caller.label, (counts.get(caller.label) ?? 0) + 1);
    return counts;
  }

  isWaitingFor(): boolean {
    return this.#slots.waiting.some(({ background }) => !background);
  }

  recheck(): void {
    this.#slots.recheck();
  }

  async acquire(request: SlotRequest): Promise<Slot | undefined> {
    request.signal.throwIfAborted();
    let gaveBack = false;
    for (let endpoint = chooseTarget(request); endpoint; endpoint = chooseTarget(request, endpoint)) {
      const preparing = this.#ready?.(endpoint);
      if (preparing) await prepared(preparing, request);
      if (preparing && !request.candidates().endpoints.includes(endpoint)) continue;
      const slot = await this.#take(request, endpoint);
      // A model that stopped being ready meanwhile must not hold another's slot. Once only, so that the wait ends.
      if (slot && !gaveBack && this.#ready?.(slot.endpoint)) {
        gaveBack = true;
        slot.release();
      } else if (slot) return slot;
    }
    return undefined;
  }

  /** A slot for a request that passes through with no pin. Resolves with what frees it. */
  async turn({ model, background = false, ...request }: TurnRequest): Promise<() => void> {
    const claim = { ...request, model: canonicalName(model), queue: UNPINNED_QUEUE, background };
    const release = await this.#slots.take(claim);
    if (!release) throw new Error('a request with no pin was taken out of the queue');
    return release;
  }

  /** Undefined if a new table has left it no target, or one that is not ready. */
  async #take(request: SlotRequest, first: ModelEndpoint): Promise<Slot | undefined> {
    const { caller = NO_CALLER, background, retrying, noWait, runner, signal } = request;
    const { resource, queue } = request.candidates().model;
    let endpoint = first;
    const follow = (): string | undefined => {
      const target = chooseTarget(request, endpoint);
      if (!target) return undefined;
      const preparing = target === endpoint ? undefined : this.#ready?.(target);
      preparing?.catch(() => {});
      endpoint = target;
      return preparing ? undefined : modelOf(target);
    };
    const claim: Claim = {
      caller,
      model: modelOf(first),
      queue: { name: resource, size: queue.size, timeoutMs: queue.timeoutMs },
      background,
      retrying,
      noWait,
      runner,
      signal,
      follow,
    };
    const free = await this.#slots.take(claim);
    if (!free) return undefined;
    const vacate = endpoint.occupy();
    const release = (): void => {
      vacate();
      free();
    };
    return { endpoint, release, share: (use) => this.#slots.share(claim, use) };
  }
}

function modelOf({ target }: ModelEndpoint): string {
  return canonicalName(target.spec.model);
}

/** A pin can have several models on the server, as with a canary. They share its slots, so load plays no part. */
function chooseTarget(request: SlotRequest, current?: ModelEndpoint): ModelEndpoint | undefined {
  const { endpoints } = request.candidates();
  if (current && endpoints.includes(current)) return current;
  if (endpoints.length < 2) return endpoints[0];
  const now = performance.now();
  const candidates = endpoints.map((endpoint) => ({
    priority: endpoint.target.rank(request.prefer),
    weight: endpoint.target.spec.weight,
    up: endpoint.isUp(now),
    inFlight: 0,
    slots: 1,
    cold: false,
    turn: endpoint,
  }));
  const key = request.conversation()?.key;
  return pick(candidates, 'WhenBusy', () =>
    key === undefined ? undefined : ({ turn, weight }) => rendezvous(key, turn.identity, weight),
  )?.turn;
}

/** A failure is left for the attempt's own check of the pin to report. */
async function prepared(preparing: Promise<unknown>, { noWait, signal }: SlotRequest): Promise<void> {
  if (noWait && !(await settledWithin(preparing, NO_WAIT_READY_MS))) {
    throw new ProxyError('busy', "the model's weights are being hashed or changed");
  }
  const { promise, resolve } = Promise.withResolvers<void>();
  const done = (): void => resolve();
  signal.addEventListener('abort', done);
  preparing.then(done, done);
  if (!signal.aborted) await promise;
  signal.removeEventListener('abort', done);
  signal.throwIfAborted();
}
