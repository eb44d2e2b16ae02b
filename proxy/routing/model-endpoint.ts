import type { UpstreamError, UpstreamErrorKind } from '../../core/upstream/error.ts';
import type { AttemptFailure } from '../errors.ts';
import { hash32 } from './affinity.ts';
import { CircuitBreaker } from './circuit-breaker.ts';
import type { Endpoint } from './endpoint.ts';
import { GpuState } from './gpu-state.ts';
import { LoadState } from './load-state.ts';
import type { RouteTarget } from './route-target.ts';

/** The other kinds can be a request's own doing, and one client must not put a backend out of use for the rest. */
const BACKS_OFF: readonly UpstreamErrorKind[] = [
  'drift',
  'stalled',
  'overloaded',
  'error',
  'credential-refused',
  'certificate-untrusted',
];

/** One model on one server: where an attempt goes. A drifted tag says nothing about the server's other models. */
export class ModelEndpoint {
  static readonly #all = new WeakMap<RouteTarget, WeakMap<Endpoint, ModelEndpoint>>();
  readonly target: RouteTarget;
  readonly server: Endpoint;
  readonly breaker = new CircuitBreaker();
  readonly load = new LoadState();
  readonly gpu = new GpuState();
  /** Names the server alike in every pod. */
  readonly identity: number;
  /** Its standing in the weighted rotation. */
  credit = 0;
  /** When it last produced output for anyone. */
  answeredAt = 0;
  /** The control prompt under way, which all who want to know whether it still answers share. */
  control: Promise<boolean> | undefined;

  private constructor(target: RouteTarget, server: Endpoint) {
    this.target = target;
    this.server = server;
    this.identity = hash32(JSON.stringify([target.spec.backend, target.spec.model, server.address]));
  }

  /** The same object for as long as both last. */
  static of(target: RouteTarget, server: Endpoint): ModelEndpoint {
    const byServer = ModelEndpoint.#all.get(target) ?? new WeakMap<Endpoint, ModelEndpoint>();
    const known = byServer.get(server);
    if (known) return known;
    const endpoint = new ModelEndpoint(target, server);
    ModelEndpoint.#all.set(target, byServer.set(server, endpoint));
    return endpoint;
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
    return { backend: this.target.backend.name, address: this.server.label, reason };
  }
}
