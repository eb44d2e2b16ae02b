import type { Table } from '../../core/table/table.ts';
import { Launches } from '../../core/upstream/launches.ts';
import type { Logger } from '../../core/util/log.ts';
import { ProxyError } from '../errors.ts';
import type { Limits } from '../limits.ts';
import { Conversations } from '../routing/affinity.ts';
import { RouteTable } from '../routing/route-table.ts';
import { StallDetector } from '../routing/stall-detector.ts';
import type { RunnerTimes } from '../runners/times.ts';
import { RunnerWatches } from '../runners/watches.ts';
import { Metrics } from '../telemetry/metrics.ts';
import type { Tracer } from '../telemetry/tracing/tracer.ts';
import type { Backends } from './lease.ts';
import { MemoryBudget } from './memory.ts';
import { ModelInfoCache } from './model-info.ts';
import { Quarantine } from './quarantine.ts';

export interface SharedOptions {
  limits: Limits;
  log: Logger;
  tracer?: Tracer | undefined;
  /** The backend that goes first where a request prefers none. */
  prefer?: string | undefined;
  runnerTimes?: Partial<RunnerTimes> | undefined;
}

interface Abortable {
  abort(reason: Error): void;
}

/** What every request shares, whichever listener it came through. */
export class SharedState<Context> {
  /** What messages call this process. */
  readonly program: string;
  readonly backends: Backends<Context>;
  readonly limits: Limits;
  readonly log: Logger;
  readonly tracer: Tracer | undefined;
  readonly prefer: string | undefined;
  readonly memory: MemoryBudget;
  readonly metrics = new Metrics();
  readonly modelInfo = new ModelInfoCache();
  readonly launches = new Launches();
  readonly conversations = new Conversations();
  readonly stalls = new StallDetector();
  readonly runners: RunnerWatches;
  readonly quarantine = new Quarantine();
  /** Not a Set, whose discarded tables would keep each request alive until a full garbage collection. */
  readonly #running: Abortable[] = [];
  readonly #closing = new AbortController();
  #table: RouteTable | undefined;
  #onIdle: (() => void) | undefined;

  constructor(
    program: string,
    backends: Backends<Context>,
    { limits, log, tracer, prefer, runnerTimes }: SharedOptions,
  ) {
    this.program = program;
    this.backends = backends;
    this.limits = limits;
    this.log = log;
    this.tracer = tracer;
    this.prefer = prefer;
    this.memory = new MemoryBudget(limits.heldBytes, program);
    this.runners = new RunnerWatches(log, this.closed, runnerTimes);
  }

  get revision(): string | undefined {
    return this.#table?.spec.revision;
  }

  /** Undefined until there is a table. */
  get loaded(): RouteTable | undefined {
    return this.#table;
  }

  get table(): RouteTable {
    if (this.#table) return this.#table;
    throw new ProxyError('no_table', `no routing table has been loaded yet; the ${this.program}'s log says why`);
  }

  /** Aborts when the process is stopping, for work that no client is waiting on. */
  get closed(): AbortSignal {
    return this.#closing.signal;
  }

  load(table: Table): void {
    this.#table = new RouteTable(table, this.#table);
    this.metrics.tableLoaded(this.#table);
    this.backends.load(this.#table);
  }

  /** Counts a request as running, until what this returns is called. */
  track(request: Abortable): () => void {
    this.#running.push(request);
    return () => {
      this.#running.splice(this.#running.indexOf(request), 1);
      if (this.#running.length === 0) this.#onIdle?.();
    };
  }

  idle(): Promise<void> {
    return new Promise((resolve) => {
      this.#onIdle = resolve;
      if (this.#running.length === 0) resolve();
    });
  }

  abortAll(reason: Error): void {
    for (const request of [...this.#running]) request.abort(reason);
  }

  close(): void {
    this.#closing.abort();
    this.backends.close();
  }
}
