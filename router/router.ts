import compare from 'semver/functions/compare.js';
import valid from 'semver/functions/valid.js';
import { UpstreamError } from '../core/upstream/error.ts';
import type { Network } from '../core/upstream/network.ts';
import type { Inference } from '../proxy/inference.ts';
import { Attempt } from '../proxy/pipeline/attempt.ts';
import type { Attempts } from '../proxy/pipeline/attempts.ts';
import type { RequestContext } from '../proxy/pipeline/context.ts';
import type { Backends, Lease } from '../proxy/pipeline/lease.ts';
import { type Verifier, verifyListed } from '../proxy/pipeline/pinned-connection.ts';
import { ServerLease } from '../proxy/pipeline/server-lease.ts';
import type { Endpoint } from '../proxy/routing/endpoint.ts';
import { ModelEndpoint } from '../proxy/routing/model-endpoint.ts';
import type { RouteTable } from '../proxy/routing/route-table.ts';
import type { RouteTarget } from '../proxy/routing/route-target.ts';
import { GateLease } from './gate-client.ts';
import { bestFirst, surveyLoad } from './load-balancer.ts';
import { type Placement, Scheduler, type SlotRequest } from './scheduler.ts';
import { notFull } from './spillover.ts';
import { Upstream } from './upstream.ts';

/** The questions that a role asks of a server in its own way. */
export interface RouterChecks {
  /** Decides whether a server may get a request that began at `since`. */
  verifier(since: number): Verifier;
  /** Whether the model is in the server's memory. `context` is the request for which this is asked. */
  isLoaded(endpoint: ModelEndpoint, context: RequestContext): Promise<boolean>;
}

/** Gives each request the best server that it has left to try. */
export class Router implements Backends<RequestContext> {
  readonly #network: Network;
  readonly #checks: RouterChecks;
  readonly #scheduler = new Scheduler();
  readonly #atGates: GateLease[] = [];
  #upstreams = new Map<string, Upstream>();

  constructor(network: Network, checks: RouterChecks) {
    this.#network = network;
    this.#checks = checks;
  }

  get waiting(): number {
    return this.#scheduler.waiting;
  }

  /** A backend that is reached as before keeps its slots, breakers and connections. */
  load({ routes }: RouteTable): void {
    const previous = this.#upstreams;
    const targets = new Map(routes.flatMap(({ targets }) => targets.map((each) => [each.upstreamKey, each] as const)));
    this.#upstreams = new Map(
      [...targets].map(([key, target]) => [key, previous.get(key) ?? new Upstream(target, this.#network)]),
    );
    for (const [key, upstream] of previous) if (!targets.has(key)) upstream.retire();
    for (const lease of this.#atGates) lease.followTable();
    this.#scheduler.recheck();
  }

  endpointsOf(target: RouteTarget): readonly Endpoint[] {
    return this.#upstreams.get(target.upstreamKey)?.endpoints ?? [];
  }

  /** Every known address of these targets. */
  modelEndpoints(targets: readonly RouteTarget[]): ModelEndpoint[] {
    return targets.flatMap((target) => this.endpointsOf(target).map((server) => ModelEndpoint.of(target, server)));
  }

  /** Clients turn features on by this number, so it has to be one that every backend reaches. */
  lowestRuntime(targets: readonly RouteTarget[]): string {
    const lowest = (versions: (string | undefined)[]) => versions.flatMap((text) => valid(text) ?? []).sort(compare)[0];
    const seen = this.modelEndpoints(targets).map(({ server }) => server.runtime);
    return lowest(seen) ?? lowest(targets.map(({ backend }) => backend.runtimeVersion)) ?? '0.0.0';
  }

  refresh(targets: readonly RouteTarget[], urgent = false): Promise<unknown> | undefined {
    const lookups: Promise<void>[] = [];
    for (const { upstreamKey } of targets) {
      const lookup = this.#upstreams.get(upstreamKey)?.refresh(urgent);
      if (lookup) lookups.push(lookup);
    }
    return lookups.length > 0 ? Promise.all(lookups) : undefined;
  }

  async acquire(context: RequestContext, attempts: Attempts, request: Inference): Promise<Lease> {
    for (;;) {
      const { endpoint, slot } = await this.#place(context, attempts, request);
      const { server, target } = endpoint;
      const wasGate = server.queues;
      const attempt = new Attempt(context, attempts, endpoint, slot);
      try {
        server.queues = !(await attempt.verify(this.#checks.verifier(attempts.startedAt)));
      } catch (error) {
        attempt.release(error);
        if (error instanceof UpstreamError) continue;
        throw error;
      }
      if (server.queues && !wasGate) this.#scheduler.recheck();
      if (server.queues) return new GateLease(attempt, request, attempts, this.#atGates);
      // Behind a ClusterIP some replicas may have no gate, and a request to one of those needs a slot after all.
      if (!wasGate || server.inFlight <= target.backend.concurrency)
        return new ServerLease(attempt, request, verifyListed);
      attempt.abandon();
    }
  }

  async inspect(context: RequestContext, attempts: Attempts): Promise<Attempt> {
    for (;;) {
      await this.refresh(attempts.targets());
      if (attempts.follow()) continue;
      const [endpoint] = bestFirst(attempts.endpoints(), context.prefer);
      if (!endpoint) throw attempts.exhausted();
      const attempt = new Attempt(context, attempts, endpoint);
      try {
        await attempt.verify(verifyListed);
        return attempt;
      } catch (error) {
        attempt.release(error);
        if (!(error instanceof UpstreamError)) throw error;
      }
    }
  }

  close(): void {
    for (const upstream of this.#upstreams.values()) upstream.retire();
  }

  /** Takes a slot on the best endpoint that the request has left, or waits for one. Throws if none is left. */
  async #place(context: RequestContext, attempts: Attempts, request: Inference): Promise<Placement> {
    const { state, prefer, signal } = context;
    const wanted: SlotRequest = {
      candidates: () => {
        // A new table may name a backend whose addresses nobody has looked up yet.
        if (attempts.follow()) void this.refresh(attempts.targets());
        return { model: attempts.route.model, endpoints: notFull(attempts) };
      },
      conversation: () => state.conversations.of(request),
      prefer,
      retrying: attempts.begun,
      background: context.options.background ?? false,
      signal,
    };
    // Before giving up, DNS is asked again: every address known may have been replaced.
    for (let urgent = false; ; urgent = true) {
      attempts.follow();
      const { route } = attempts;
      const lookups = this.refresh(attempts.targets(), urgent);
      if (lookups) await lookups;
      const survey = surveyLoad(notFull(attempts), prefer, (endpoint) => this.#checks.isLoaded(endpoint, context));
      if (survey) await survey;
      const placement = await context.queued(this.#scheduler.acquire(wanted));
      if (placement) return placement;
      if (urgent && attempts.route === route) throw attempts.exhausted();
    }
  }
}
