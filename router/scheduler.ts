import type { Signal } from '../core/util/abort.ts';
import { WaitingList } from '../core/util/waiting-list.ts';
import { queueDeadline, queueIsFull } from '../proxy/errors.ts';
import type { Slot } from '../proxy/pipeline/lease.ts';
import type { Endpoint } from '../proxy/routing/endpoint.ts';
import type { ModelEndpoint } from '../proxy/routing/model-endpoint.ts';
import { type Choice, chooseEndpoint, isFull } from './load-balancer.ts';

/** Requests that have lost their backend have waited their turn already. Background work goes last. */
const ORDER = [
  { background: false, retrying: true },
  { background: false, retrying: false },
  { background: true, retrying: true },
  { background: true, retrying: false },
];

export interface SlotRequest extends Choice {
  retrying: boolean;
  /** It waits for as long as it takes, and does not fill the queue. */
  background: boolean;
  signal: Signal;
  /** Once it waits: the PinnedModel whose queue it counts toward. */
  resource?: string;
}

export interface Placement {
  endpoint: ModelEndpoint;
  slot: Slot;
}

/** The sidecar's queue. One line serves all models, in order of arrival, because models share their servers' slots. */
export class Scheduler {
  readonly #list = new WaitingList<SlotRequest, Placement | undefined>(this);

  get waiting(): number {
    return this.#list.size;
  }

  /** Undefined when no endpoint is left to try. Throws `busy` when the queue is full or the wait too long. */
  async acquire(request: SlotRequest): Promise<Placement | undefined> {
    const { retrying, background, signal } = request;
    signal.throwIfAborted();
    const endpoint = chooseEndpoint(request);
    if (endpoint !== 'full') return endpoint && this.#place(endpoint);
    const { resource, queue } = request.candidates().model;
    if (!background && (retrying ? queue.size === 0 : this.#isFull(resource, queue.size)))
      throw queueIsFull(queue.size);
    return this.#list.wait(
      Object.assign(request, { resource }),
      signal,
      background ? undefined : queueDeadline(queue.timeoutMs),
    );
  }

  /** After a sound endpoint has freed a slot, nothing else has changed, so the search ends once that slot is taken. */
  recheck(freed?: ModelEndpoint): void {
    if (this.#list.size === 0) return;
    const server = freed?.isUp(performance.now()) ? freed.server : undefined;
    const inFlight = server?.inFlight;
    const waiters = this.#list.waiters();
    for (const { background, retrying } of ORDER) {
      for (const waiter of waiters) {
        if (Boolean(waiter.background) !== background || Boolean(waiter.retrying) !== retrying) continue;
        try {
          const endpoint = chooseEndpoint(waiter);
          if (endpoint !== 'full') this.#list.grant(waiter, endpoint && this.#place(endpoint));
        } catch (error) {
          this.#list.refuse(waiter, error);
        }
        if (server?.inFlight !== inFlight) return;
      }
    }
  }

  #place(endpoint: ModelEndpoint): Placement {
    const vacate = endpoint.occupy();
    const release = (): void => {
      vacate();
      this.recheck(endpoint);
    };
    return { endpoint, slot: { release, isWanted: () => this.#isWaitingFor(endpoint.server) } };
  }

  #isWaitingFor(server: Endpoint): boolean {
    const wants = (each: ModelEndpoint) => each.server === server && isFull(each);
    return [...this.#list.waiters()].some(
      ({ background, candidates }) => !background && candidates().endpoints.some(wants),
    );
  }

  #isFull(resource: string, size: number): boolean {
    if (this.#list.size < size) return false;
    return [...this.#list.waiters()].filter((other) => !other.background && other.resource === resource).length >= size;
  }
}
