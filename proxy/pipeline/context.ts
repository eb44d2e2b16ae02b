import { randomUUID } from 'node:crypto';
import { RequestSignal } from '../../core/util/abort.ts';
import { formatDuration } from '../../core/util/duration.ts';
import { quoted } from '../../core/util/text.ts';
import { startTimeout } from '../../core/util/wait.ts';
import { type AttemptFailure, ClientGone, invalid, ProxyError } from '../errors.ts';
import type { Ending } from '../inference.ts';
import type { Route, RouteTable } from '../routing/route-table.ts';
import { logRequest, type Outcome, outcomeOf } from '../telemetry/access-log.ts';
import type { Head, RequestRecord } from '../telemetry/record.ts';
import type { RequestTrace } from '../telemetry/tracing/tracer.ts';
import type { Answer, Slot } from './lease.ts';
import { MemoryReservation } from './memory.ts';
import type { SharedState } from './state.ts';

export type ProxyState = SharedState<RequestContext>;

/** Who asks, for a role that tells its callers apart. */
export interface Caller {
  readonly name: string;
  /** It has shown no credential, so others may go by the same name. */
  readonly anonymous: boolean;
  /** The route that a model's name means to this caller. Throws if it may not use that. */
  resolve(table: RouteTable, name: string | undefined): Route;
  mayUse(table: RouteTable, route: Route): boolean;
  /** Charges it for the tokens of one call, while the request still has its slot. */
  spent(record: RequestRecord, promptTokens: number, outputTokens: number): void;
  /** Charges it for a request that has ended. */
  ended(route: string, record: RequestRecord, outcome: Outcome): void;
}

/** What a request asks of routing. A batch's items inherit it. */
export interface RequestOptions {
  /** The one backend that may answer. */
  only?: string | undefined;
  prefer?: string | undefined;
  traceparent?: string | undefined;
  /** Waits behind every other request and does not fill the queue. Its timeout starts once a server has it. */
  background?: boolean | undefined;
  caller?: Caller | undefined;
}

/** Terms beyond the pin's own, such as those of the strict route. */
export interface RoutePolicy {
  narrow(route: Route): Route;
  /** Throws an UpstreamError for an answer that is of no use, which then fails over like any other. */
  check(answer: Answer, head: Head): void;
}

/** One request from its listener to its backend, whether it came over HTTP, on a socket or in a batch. */
export class RequestContext implements RequestRecord {
  readonly id = randomUUID();
  readonly state: ProxyState;
  readonly options: RequestOptions;
  readonly memory: MemoryReservation;
  readonly startedAt = performance.now();
  /** Aborts when the caller leaves or its time is up. The request then fails with the reason given. */
  readonly signal = new RequestSignal();
  policy: RoutePolicy | undefined;
  trace: RequestTrace | undefined;
  /** The slot that it holds now. */
  slot: Slot | undefined;

  asked: string | undefined;
  model: string | undefined;
  pin: string | undefined;
  head: Head | undefined;
  firstTokenMs: number | undefined;
  ending: Ending | undefined;
  streamedTokens = 0;
  readonly tokens = { prompt: 0, output: 0 };
  unpinned = false;
  queueMs = 0;
  serverMs = 0;
  failures: readonly AttemptFailure[] = [];

  #resolved: { table: RouteTable; route: Route } | undefined;
  #deadline: NodeJS.Timeout | undefined;

  constructor(state: ProxyState, options: RequestOptions = {}) {
    this.state = state;
    this.options = options;
    this.memory = new MemoryReservation(state.memory);
    this.caller = options.caller;
  }

  get elapsedMs(): number {
    return performance.now() - this.startedAt;
  }

  get caller(): Caller | undefined {
    return this.options.caller;
  }

  set caller(caller: Caller | undefined) {
    this.options.caller = caller;
    this.memory.owner = caller?.name;
  }

  get prefer(): string | undefined {
    return this.options.prefer ?? this.state.prefer;
  }

  abort(reason: Error): void {
    this.signal.abort(reason);
  }

  /** Starts the pin's timeout, unless it runs already. */
  startDeadline(): void {
    if (this.#deadline || !this.#resolved) return;
    const { timeoutMs } = this.#resolved.route.model;
    const late = () => new ProxyError('timeout', `no whole answer within its timeout of ${formatDuration(timeoutMs)}`);
    this.#deadline = startTimeout(() => this.abort(late()), timeoutMs);
  }

  clearDeadline(): void {
    clearTimeout(this.#deadline);
    this.#deadline = undefined;
  }

  /** Times and traces a wait in the queue. */
  async queued<T>(waiting: Promise<T>): Promise<T> {
    const since = performance.now();
    this.trace?.queued(waiting);
    try {
      return await waiting;
    } finally {
      this.queueMs += performance.now() - since;
    }
  }

  /** What inherits the request's options, as a batch's items do, becomes a child of its span. */
  startTrace(route: string): void {
    this.trace = this.state.tracer?.request(route, this.options.traceparent);
    if (this.trace) this.options.traceparent = this.trace.traceparent;
  }

  /** Takes the model's name as the client wrote it. */
  resolve(name: string | undefined): Route {
    this.asked = name;
    const { table } = this.state;
    const found = this.caller?.resolve(table, name) ?? table.resolve(name);
    this.model = found.model.model;
    const { only } = this.options;
    const allowed = only === undefined ? found : onlyOn(found, only);
    const route = this.policy?.narrow(allowed) ?? allowed;
    this.#resolved = { table, route };
    return route;
  }

  /** For an error: the names that this caller may use. */
  describeNames(): string {
    const { table } = this.state;
    return table.describeNames((route) => this.caller?.mayUse(table, route) ?? true);
  }

  /** The route for that name, by the newest table. */
  get route(): Route {
    return this.#resolved?.table === this.state.table ? this.#resolved.route : this.resolve(this.asked);
  }

  /** Pieces of an answer are on their way to the client, which ends failover. */
  streamed(head: Head, pieces: number): void {
    this.head = head;
    this.firstTokenMs ??= this.elapsedMs;
    this.streamedTokens += pieces;
  }

  /** Counts what one call has cost, whether or not it gave the answer. */
  spent(promptTokens: number | undefined, outputTokens: number | undefined): { prompt: number; output: number } {
    const [prompt, output] = [countable(promptTokens), countable(outputTokens)];
    this.tokens.prompt += prompt;
    this.tokens.output += output;
    if (prompt + output > 0) this.caller?.spent(this, prompt, output);
    return { prompt, output };
  }

  succeeded(head: Head, ending: Ending, failures: readonly AttemptFailure[]): void {
    this.head = head;
    this.ending = ending;
    this.failures = failures;
  }

  /** Runs a request whose result is handed over at once, and logs its line. Undefined if the client has gone. */
  async run<T>(route: string, work: () => Promise<T>, refused: (error: ProxyError) => T): Promise<T | undefined> {
    this.startTrace(route);
    let failure: unknown;
    try {
      return await work();
    } catch (error) {
      failure = error;
      const refusal = this.refusalFor(error);
      return refusal && refused(refusal);
    } finally {
      this.report(route, undefined, failure);
      this.memory.release();
    }
  }

  /** Logs and counts the request, once it has ended. */
  report(route: string, status: number | undefined, failure: unknown): void {
    logRequest(this.state.log, this, route, status, failure);
    this.state.metrics.requestEnded(this, outcomeOf(failure));
    this.caller?.ended(route, this, outcomeOf(failure));
    this.trace?.end(this, status, failure);
  }

  /** What to tell the client of a failure. Undefined if the client has gone. */
  refusalFor(cause: unknown): ProxyError | undefined {
    if (cause instanceof ClientGone) return undefined;
    if (cause instanceof ProxyError) return cause;
    return new ProxyError('internal_error', `the ${this.state.program} failed; its log has request ${this.id}`);
  }
}

function onlyOn(route: Route, name: string): Route {
  const targets = route.targets.filter(({ backend }) => backend.name === name);
  if (targets.length > 0) return { ...route, targets };
  const names = route.targets.map(({ backend }) => backend.name).join(', ');
  throw invalid(`${route.model.model} has no backend ${quoted(name)}, only ${names}`);
}

/** The number is a backend's, and one absurd value would spoil a counter for good. */
function countable(tokens = 0): number {
  return Number.isSafeInteger(tokens) && tokens > 0 ? tokens : 0;
}
