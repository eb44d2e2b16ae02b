import type { Table } from '../../core/table/table.ts';
import { Launches } from '../../core/upstream/launches.ts';
import type { Logger } from '../../core/util/log.ts';
import { ModelList } from '../../sidecar/model-list.ts';
import type { Network } from '../../sidecar/routing/upstream.ts';
import { ProxyError } from '../errors.ts';
import type { Limits } from '../limits.ts';
import { Conversations } from '../routing/affinity.ts';
import type { Queue } from '../routing/queue.ts';
import { type Route, RouteTable } from '../routing/route-table.ts';
import { StallDetector } from '../routing/stall-detector.ts';
import type { Outcome } from '../telemetry/access-log.ts';
import { Metrics } from '../telemetry/metrics.ts';
import type { RequestRecord } from '../telemetry/record.ts';
import type { Tracer } from '../telemetry/tracing/tracer.ts';
import { MemoryBudget } from './memory.ts';
import { ModelInfoCache } from './model-info.ts';
import type { RequestOptions } from './options.ts';
import { Quarantine } from './quarantine.ts';

/** Where a gate takes part in each request. */
export interface RequestHooks {
  resolve(table: RouteTable, name: string | undefined, options: RequestOptions): Route;
  ended(route: string, record: RequestRecord, outcome: Outcome): void;
}

export interface ProxyOptions {
  hooks?: RequestHooks | undefined;
  network: Network;
  queue: Queue;
  limits: Limits;
  log: Logger;
  tracer?: Tracer | undefined;
  /** The backend that goes first where a request prefers none. */
  prefer?: string | undefined;
}

interface Abortable {
  abort(reason: Error): void;
}

/** What every request shares, whichever listener it came through. */
export class ProxyState {
  readonly hooks: RequestHooks | undefined;
  readonly queue: Queue;
  readonly limits: Limits;
  readonly log: Logger;
  readonly tracer: Tracer | undefined;
  readonly prefer: string | undefined;
  readonly memory: MemoryBudget;
  readonly metrics = new Metrics();
  readonly modelInfo = new ModelInfoCache();
  readonly launches = new Launches();
  readonly modelList = new ModelList(this.modelInfo);
  readonly conversations = new Conversations();
  readonly stalls = new StallDetector();
  readonly quarantine = new Quarantine();
  readonly #network: Network;
  readonly #running = new Set<Abortable>();
  readonly #closing = new AbortController();
  #table: RouteTable | undefined;
  #onIdle: (() => void) | undefined;

  constructor({ network, hooks, queue, limits, log, tracer, prefer }: ProxyOptions) {
    this.#network = network;
    this.hooks = hooks;
    this.queue = queue;
    this.limits = limits;
    this.log = log;
    this.tracer = tracer;
    this.prefer = prefer;
    this.memory = new MemoryBudget(limits.heldBytes);
  }

  get revision(): string | undefined {
    return this.#table?.revision;
  }

  get table(): RouteTable {
    if (this.#table) return this.#table;
    throw new ProxyError('no_table', "no routing table has been loaded yet; the sidecar's log says why");
  }

  /** Aborts when the sidecar has stopped, for work that no client is waiting on. */
  get closed(): AbortSignal {
    return this.#closing.signal;
  }

  /** Takes effect for every attempt that has not begun, those of waiting requests too. */
  load(table: Table): void {
    this.#table = new RouteTable(table, this.#network, this.#table);
    this.metrics.tableLoaded(this.#table);
    this.queue.recheck();
  }

  /** Counts a request as running, until what this returns is called. */
  track(request: Abortable): () => void {
    this.#running.add(request);
    return () => {
      this.#running.delete(request);
      if (this.#running.size === 0) this.#onIdle?.();
    };
  }

  idle(): Promise<void> {
    return new Promise((resolve) => {
      this.#onIdle = resolve;
      if (this.#running.size === 0) resolve();
    });
  }

  abortAll(reason: Error): void {
    for (const request of this.#running) request.abort(reason);
  }

  close(): void {
    this.#closing.abort();
    this.#table?.close();
  }
}
