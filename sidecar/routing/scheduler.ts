import { formatDuration } from '../../core/util/duration.ts';
import { startTimeout } from '../../core/util/wait.ts';
import { ProxyError } from '../../proxy/errors.ts';
import type { Endpoint } from '../../proxy/routing/endpoint.ts';
import type { Queue, Slot, SlotRequest } from '../../proxy/routing/queue.ts';
import type { ModelEndpoint } from '../../proxy/routing/route-target.ts';
import { chooseEndpoint } from './load-balancer.ts';

/** Backoff ending and DNS changing free no slot, yet may give a waiting request somewhere to go. */
const RECHECK_MS = 250;

interface Waiter {
  request: SlotRequest;
  /** Its PinnedModel, whose queue it counts toward. */
  resource: string;
  grant(slot: Slot | undefined): void;
  refuse(reason: unknown): void;
}

/** The sidecar's queue. One line serves all models, in order of arrival, because models share their servers' slots. */
export class Scheduler implements Queue {
  #waiters: Waiter[] = [];
  #timer: NodeJS.Timeout | undefined;

  get waiting(): number {
    return this.#waiters.length;
  }

  async acquire(request: SlotRequest): Promise<Slot | undefined> {
    request.signal.throwIfAborted();
    const endpoint = chooseEndpoint(request);
    return endpoint === 'full' ? this.#wait(request) : endpoint && this.#slotOn(endpoint);
  }

  /** After a sound endpoint has freed a slot, nothing else has changed, so the search ends once that slot is taken. */
  recheck(freed?: ModelEndpoint): void {
    if (this.#waiters.length === 0) return;
    const server = freed?.isUp(performance.now()) ? freed.server : undefined;
    const inFlight = server?.inFlight;
    for (const waiter of this.#waiters) {
      try {
        const endpoint = chooseEndpoint(waiter.request);
        if (endpoint !== 'full') waiter.grant(endpoint && this.#slotOn(endpoint));
      } catch (error) {
        waiter.refuse(error);
      }
      if (server?.inFlight !== inFlight) return;
    }
  }

  isWaitingFor(server: Endpoint): boolean {
    const isFull = (each: ModelEndpoint) =>
      each.server === server && server.inFlight >= each.target.backend.concurrency;
    return this.#waiters.some(({ request }) => !request.background && request.candidates().endpoints.some(isFull));
  }

  #slotOn(endpoint: ModelEndpoint): Slot {
    const vacate = endpoint.occupy();
    const release = (): void => {
      vacate();
      this.recheck(endpoint);
    };
    return { endpoint, release };
  }

  #wait(request: SlotRequest): Promise<Slot | undefined> {
    const { retrying, background, signal } = request;
    const { resource, queue } = request.candidates().model;
    if (!background && (retrying ? queue.size === 0 : this.#isFull(resource, queue.size))) {
      throw new ProxyError('busy', `every slot is taken and the queue is full (${queue.size} may wait)`);
    }

    const { promise, resolve, reject } = Promise.withResolvers<Slot | undefined>();
    const leaving =
      <T>(settle: (outcome: T) => void) =>
      (outcome: T): void => {
        clearTimeout(timer);
        signal.removeEventListener('abort', abort);
        this.#remove(waiter);
        settle(outcome);
      };
    const waiter: Waiter = { request, resource, grant: leaving(resolve), refuse: leaving(reject) };
    const abort = (): void => waiter.refuse(signal.reason);
    const expire = (): void =>
      waiter.refuse(
        new ProxyError('busy', `no slot came free within the queue's timeout of ${formatDuration(queue.timeoutMs)}`),
      );
    const timer = background ? undefined : startTimeout(expire, queue.timeoutMs);
    signal.addEventListener('abort', abort);
    const place = this.#waiters.findLastIndex((other) => standing(other.request) <= standing(request)) + 1;
    this.#waiters.splice(place, 0, waiter);
    this.#timer ??= setInterval(() => this.recheck(), RECHECK_MS);
    return promise;
  }

  #isFull(resource: string, size: number): boolean {
    if (this.#waiters.length < size) return false;
    return this.#waiters.filter((other) => !other.request.background && other.resource === resource).length >= size;
  }

  #remove(waiter: Waiter): void {
    this.#waiters = this.#waiters.filter((other) => other !== waiter);
    if (this.#waiters.length > 0) return;
    clearInterval(this.#timer);
    this.#timer = undefined;
  }
}

/** Lower is served first. */
function standing({ background, retrying }: SlotRequest): number {
  return (background ? 2 : 0) + (retrying ? 0 : 1);
}
