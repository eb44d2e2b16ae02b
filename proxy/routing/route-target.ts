import { canonicalName } from '../../core/table/model-name.ts';
import type { Backend, Target } from '../../core/table/table.ts';
import type { UpstreamError, UpstreamErrorKind } from '../../core/upstream/error.ts';
import type { Listing } from '../../core/upstream/ollama-api.ts';
import { LoadState } from '../../sidecar/routing/load-state.ts';
import type { Upstream } from '../../sidecar/routing/upstream.ts';
import type { AttemptFailure } from '../errors.ts';
import { hash32 } from './affinity.ts';
import { CircuitBreaker } from './circuit-breaker.ts';
import type { Endpoint } from './endpoint.ts';
import type { TargetStats } from './target-stats.ts';

/** The other kinds can be a request's own doing, and one client must not put a backend out of use for the rest. */
const BACKS_OFF: readonly UpstreamErrorKind[] = [
  'drift',
  'stalled',
  'overloaded',
  'error',
  'credential-refused',
  'certificate-untrusted',
];

/** One model on one backend. It lasts from table to table for as long as the pin and the address are the same. */
export class RouteTarget {
  readonly spec: Target;
  /** As the newest table has it. */
  backend: Backend;
  readonly upstream: Upstream;
  readonly stats: TargetStats;
  readonly #byServer = new WeakMap<Endpoint, ModelEndpoint>();

  constructor(spec: Target, backend: Backend, upstream: Upstream, stats: TargetStats) {
    this.spec = spec;
    this.backend = backend;
    this.upstream = upstream;
    this.stats = stats;
  }

  get endpoints(): ModelEndpoint[] {
    return this.upstream.endpoints.map((server) => {
      const known = this.#byServer.get(server);
      if (known) return known;
      const endpoint = new ModelEndpoint(this, server);
      this.#byServer.set(server, endpoint);
      return endpoint;
    });
  }

  /** Lower goes first: the backend that the caller prefers, and then by priority. */
  rank(prefer: string | undefined): number {
    return this.backend.name === prefer ? -1 : this.spec.priority;
  }

  /** Whether a row of a server's list would answer for it. */
  matches({ digest, name }: Listing): boolean {
    return this.spec.digests?.includes(digest) ?? canonicalName(name) === canonicalName(this.spec.model);
  }
}

/** One model on one server: where an attempt goes. A drifted tag says nothing about the server's other models. */
export class ModelEndpoint {
  readonly target: RouteTarget;
  readonly server: Endpoint;
  readonly breaker = new CircuitBreaker();
  readonly load = new LoadState();
  /** Names the server alike in every sidecar. */
  readonly identity: number;
  /** Its standing in the weighted rotation. */
  credit = 0;
  /** When it last produced output for anyone. */
  answeredAt = 0;
  /** The control prompt under way, which all who want to know whether it still answers share. */
  control: Promise<boolean> | undefined;

  constructor(target: RouteTarget, server: Endpoint) {
    this.target = target;
    this.server = server;
    this.identity = hash32(JSON.stringify([target.spec.backend, target.spec.model, server.address]));
  }

  isUp(now: number): boolean {
    return this.server.breaker.isUp(now) && this.breaker.isUp(now);
  }

  /** Takes a slot, and returns what frees it. */
  occupy(): () => void {
    const trials = [this.server.breaker.begin(), this.breaker.begin()];
    this.server.inFlight += 1;
    return () => {
      this.server.inFlight -= 1;
      for (const end of trials) end?.();
    };
  }

  /** An attempt has had output. A passed check is not enough: a frozen runner passes every check. */
  answered(startedAt: number): void {
    this.server.breaker.succeed(startedAt);
    this.breaker.succeed(startedAt);
    this.load.answered();
    this.answeredAt = performance.now();
  }

  failed({ kind, message, details }: UpstreamError, startedAt: number): void {
    const now = performance.now();
    if (kind === 'unreachable') {
      this.server.breaker.fail(message, now);
      this.server.closeIdle();
      return;
    }
    this.server.breaker.succeed(startedAt);
    if (!details.inputOnly && BACKS_OFF.includes(kind)) this.breaker.fail(message, now);
  }

  describe(reason: string): AttemptFailure {
    const { backend } = this.target;
    const { address } = this.server;
    const host = backend.address.kind === 'headless' && 'url' in address ? new URL(address.url).host : undefined;
    return { backend: backend.name, address: host, reason };
  }
}

/** Every request asks several times, so these two are loops: `flatMap` was their whole cost. */
export function endpointsOf(targets: readonly RouteTarget[]): ModelEndpoint[] {
  const endpoints: ModelEndpoint[] = [];
  for (const target of targets) endpoints.push(...target.endpoints);
  return endpoints;
}

/** Brings the targets' addresses up to date. Undefined when there is nothing to wait for. */
export function refresh(targets: readonly RouteTarget[], urgent = false): Promise<unknown> | undefined {
  const lookups: Promise<void>[] = [];
  for (const { upstream } of targets) {
    const lookup = upstream.refresh(urgent);
    if (lookup) lookups.push(lookup);
  }
  return lookups.length > 0 ? Promise.all(lookups) : undefined;
}
