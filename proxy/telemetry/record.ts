import type { Backend } from '../../core/table/table.ts';
import type { AttemptFailure } from '../errors.ts';
import type { Ending } from '../inference.ts';
import type { PinCheck } from '../protocols/protocol.ts';
import type { Route } from '../routing/route-table.ts';
import type { RouteTarget } from '../routing/route-target.ts';

/** Who is answering, which is known before any output. */
export interface Head {
  route: Route;
  target: RouteTarget;
  backend: Backend;
  check: PinCheck;
}

/** What logs, metrics and traces may know of a request. None of it is a prompt or an answer. */
export interface RequestRecord {
  readonly id: string;
  readonly caller: { name: string } | undefined;
  readonly elapsedMs: number;
  /** How long it waited for slots, and how long it held them. */
  readonly queueMs: number;
  readonly serverMs: number;
  /** The model's name as the client wrote it. */
  readonly asked: string | undefined;
  readonly model: string | undefined;
  /** The PinnedModel, once the request has set out for its backends. */
  readonly pin: string | undefined;
  /** It was passed to the server with no pin. */
  readonly unpinned: boolean;
  readonly head: Head | undefined;
  /** When a streamed answer began to reach the client. */
  readonly firstTokenMs: number | undefined;
  /** Only a whole answer has one. */
  readonly ending: Ending | undefined;
  /** Over all its calls. Those of a call that did not end are estimated. */
  readonly tokens: { prompt: number; output: number };
  readonly failures: readonly AttemptFailure[];
}
