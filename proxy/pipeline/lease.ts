// All that the pipeline needs of a role: a way to get hold of a server.
import type { Signal } from '../../core/util/abort.ts';
import type { Inference, Output } from '../inference.ts';
import type { CallResult, Plan } from '../protocols/protocol.ts';
import type { Endpoint } from '../routing/endpoint.ts';
import type { RouteTable } from '../routing/route-table.ts';
import type { RouteTarget } from '../routing/route-target.ts';
import type { Head } from '../telemetry/record.ts';
import type { Attempts } from './attempts.ts';
import type { PinnedConnection } from './pinned-connection.ts';

/** `Context` is the request's context, which itself leads here. */
export interface Backends<Context> {
  /** How many requests wait for a slot. */
  readonly waiting: number;
  /** Takes effect for every attempt that has not begun, those of waiting requests too. */
  load(table: RouteTable): void;
  endpointsOf(target: RouteTarget): readonly Endpoint[];
  /** How many requests keep a target busy, if that is not its backend's `concurrency`. */
  slotsOf?(target: RouteTarget): number;
  /** Looks up the targets' addresses if they may have changed. Undefined when there is nothing to wait for. */
  refresh?(targets: readonly RouteTarget[]): Promise<unknown> | undefined;
  /** Waits for a server that may have the request. Throws a ProxyError when `attempts` has used up all of them. */
  acquire(context: Context, attempts: Attempts, request: Inference): Promise<Lease>;
  /** As `acquire`, for a question about the model. It takes no slot: a health check must not fail on a busy server. */
  inspect(context: Context, attempts: Attempts): Promise<Inspection>;
  close(): void;
}

/** Takes a stream's output. It returns a promise while the client is behind, which holds back the server. */
export type Emit = (outputs: Output[]) => Promise<void> | undefined;

/** One whole answer of a server, with all the output that was not streamed. */
export type Answer = Omit<CallResult, 'last'> & { output: Output; plan: Plan };

/** One try on one server. `call` and `confirm` fail with an UpstreamError where another try may do better. */
export interface Lease {
  readonly target: RouteTarget;
  /** Who answers. It is known by the first output. */
  readonly head: Head;
  /** Holds the request to the window and sends it. The answer has all the output that did not go to `emit`. */
  call(emit: Emit | undefined): Promise<Answer>;
  /** Checks that the pin held throughout the call. */
  confirm(): Promise<unknown> | undefined;
  /** Frees the slot and the connection. `failure` is why the try gave no answer. */
  release(failure?: unknown): void;
}

/** A connection to a server that is on its pin, for questions. */
export interface Inspection extends Pick<Lease, 'head' | 'release'> {
  readonly connection: PinnedConnection;
}

/** A request's turn on a server. */
export interface Slot {
  /** Whether another request waits for it. */
  isWanted(): boolean;
  release(): void;

  // The rest is for a queue that sends a request before it has its slot, or takes it back.
  /** Stands in for the request's own signal. */
  readonly signal?: Signal;
  /** For how long it has had the slot. */
  readonly heldMs?: number;
  /** The server is to stream its answer, even if the client wants it whole. */
  readonly needsProgress?: boolean;
  /** The server has produced output. */
  output?(): void;
  /** The request can no longer be taken back. Throws if it has been. */
  commit?(): void;
}

/** A queue has taken a request back from its server, before the client had any output. It is simply sent again. */
export class TakenBack extends Error {
  constructor() {
    super('the request gave way to another');
  }
}
