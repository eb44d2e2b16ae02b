import type { Model } from '../../core/table/table.ts';
import type { RunnerUse } from '../../core/upstream/launch.ts';
import type { Signal } from '../../core/util/abort.ts';
import type { Conversation } from './affinity.ts';
import type { Endpoint } from './endpoint.ts';
import type { ModelEndpoint } from './route-target.ts';

/** Who asks. Only a gate knows. */
export interface Caller {
  /** Tells callers apart: `namespace/NAME`, `key/NAME` or `anonymous/ADDRESS`. */
  name: string;
  /** For metrics, where all anonymous callers are one. */
  label: string;
  /** Lower goes first. */
  priority: number;
  namespace?: string | undefined;
}

export interface SlotRequest {
  /** The model and the endpoints that the request may still try, by the newest table. Throws if its pin has gone. */
  candidates(): { model: Model; endpoints: ModelEndpoint[] };
  /** The backend to put first. */
  prefer: string | undefined;
  conversation(): Conversation | undefined;
  /** It has had a slot and lost its backend: it has waited its turn already. */
  retrying: boolean;
  /** It waits behind every other request, for as long as it takes, and does not fill the queue. */
  background: boolean;
  caller?: Caller | undefined;
  /** It has somewhere else to go, and would rather be refused as `busy` than wait. */
  noWait?: boolean | undefined;
  /** What an earlier slot's `share` was refused for. */
  runner?: RunnerUse | undefined;
  signal: Signal;
}

export interface Slot {
  endpoint: ModelEndpoint;
  release(): void;
  /** Says how the request uses its runner. If false, it has to give up the slot and queue again with that `runner`. */
  share?(runner: RunnerUse): boolean;
}

/** Decides whose turn it is. */
export interface Queue {
  readonly waiting: number;
  /** Undefined when no endpoint is left to try. Throws `busy` when the queue is full or the wait too long. */
  acquire(request: SlotRequest): Promise<Slot | undefined>;
  /** Looks again at all that wait, as after a new table. */
  recheck(): void;
  /** Whether a caller waits for one of this server's slots. */
  isWaitingFor(server: Endpoint): boolean;
}
