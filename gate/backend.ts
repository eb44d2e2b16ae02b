import type { Dialer } from '../core/upstream/dialer.ts';
import { UpstreamError } from '../core/upstream/error.ts';
import { invalid } from '../proxy/errors.ts';
import { type Inference, isLoad } from '../proxy/inference.ts';
import { Attempt } from '../proxy/pipeline/attempt.ts';
import type { Attempts } from '../proxy/pipeline/attempts.ts';
import type { RequestContext } from '../proxy/pipeline/context.ts';
import { type Backends, type Lease, TakenBack } from '../proxy/pipeline/lease.ts';
import { mostTokens, promptBytes } from '../proxy/pipeline/prompt-size.ts';
import { SharedRunner } from '../proxy/pipeline/shared-runner.ts';
import { Endpoint } from '../proxy/routing/endpoint.ts';
import type { ModelEndpoint } from '../proxy/routing/model-endpoint.ts';
import type { RouteTarget } from '../proxy/routing/route-target.ts';
import { callerOf } from './callers/caller.ts';
import type { Crashes } from './callers/crashes.ts';
import type { Capacity } from './capacity.ts';
import { LocalLease } from './lease.ts';
import type { FairQueue } from './queue/fair-queue.ts';
import { chooseTarget } from './queue/target.ts';
import { type Claim, History, type Turn } from './queue/turn.ts';
import type { Checker, GatedServer } from './server.ts';
import { NotReady } from './server.ts';

/** How long a request that may not wait for a slot waits for its model: to look at files, and to put a tag back. */
const GRACE_MS = { elsewhere: 100, otherwise: 2000 };

export interface LocalBackendOptions {
  server: GatedServer;
  url: string;
  dial: Dialer;
  queue: FairQueue;
  crashes: Crashes;
  capacity: Capacity;
}

/** The gate's own server. A request waits in one queue for its slot, its hashes and its tag together. */
export class LocalBackend implements Backends<RequestContext> {
  readonly #queue: FairQueue;
  readonly #crashes: Crashes;
  readonly #server: GatedServer;
  readonly #endpoints: [Endpoint];
  readonly #capacity: Capacity;
  readonly #histories = new WeakMap<Attempts, History>();

  constructor({ url, dial, queue, crashes, server, capacity }: LocalBackendOptions) {
    this.#capacity = capacity;
    this.#crashes = crashes;
    this.#queue = queue;
    this.#server = server;
    this.#endpoints = [new Endpoint({ url }, { protocol: server.protocol, dial })];
  }

  get waiting(): number {
    return this.#queue.waiting;
  }

  load(): void {
    this.#queue.tableChanged();
  }

  endpointsOf(): readonly Endpoint[] {
    return this.#endpoints;
  }

  slotsOf({ serverName }: RouteTarget): number {
    return Math.min(this.#capacity.slots(serverName) + 1, this.#capacity.concurrency());
  }

  async acquire(context: RequestContext, attempts: Attempts, request: Inference): Promise<Lease> {
    // The table may name another protocol than the server's.
    const unfit = this.#server.protocol.cannotServe(request);
    if (unfit) throw invalid(unfit);
    const { accepted } = callerOf(context).asked;
    const checker = this.#server.checker(accepted, 'prompt');
    const history = this.#histories.get(attempts) ?? new History();
    this.#histories.set(attempts, history);
    const again: Partial<Claim> = {
      history,
      // Loading and unloading take effect as soon as the server has them.
      waitsForSlot: isLoad(request),
      callsAgain: request.kind === 'chat' && Boolean(request.mustCall),
      yieldsUntil: callerOf(context).yieldsUntil(context, attempts.route.model.timeoutMs),
      messages:
        request.kind === 'chat' && this.#server.losesCache(this.#endpoints[0].runtime) ? request.messages : undefined,
      tokens: this.#server.limits.fits && mostTokens(request, attempts.route.model),
    };
    for (;;) {
      const { endpoint, turn } = await this.#wait(context, attempts, checker, again);
      if (!turn) continue;
      const attempt = new Attempt(context, attempts, endpoint, turn);
      turn.onRelease = settle(context, turn, endpoint.occupy());
      try {
        this.#checkCaller(context, attempts, endpoint);
        await attempt.verify(checker.verify);
        // Only the check of the pin tells which version answers, and so with whom it may not run.
        again.runner = await SharedRunner.of(context.state, attempt.connection, request);
      } catch (error) {
        this.#giveUp(attempt, error);
        continue;
      }
      if (!again.runner || turn.share(again.runner)) {
        const { verify } = this.#server.checker(accepted, 'control');
        return new LocalLease(attempt, request, verify, { crashes: this.#crashes, turn, isReplay: attempts.isReplay });
      }
      attempt.abandon();
    }
  }

  async inspect(context: RequestContext, attempts: Attempts): Promise<Attempt> {
    const checker = this.#server.checker(callerOf(context).asked.accepted, 'question');
    const history = new History();
    for (;;) {
      const endpoint = chooseTarget(context, attempts);
      if (!endpoint) throw attempts.exhausted();
      if (checker.isBlocked(endpoint.target)) {
        await this.#wait(context, attempts, checker, { history, slotless: true });
        continue;
      }
      const attempt = new Attempt(context, attempts, endpoint);
      try {
        await attempt.verify(checker.verify);
        return attempt;
      } catch (error) {
        this.#giveUp(attempt, error);
      }
    }
  }

  close(): void {
    this.#endpoints[0].retire();
  }

  /** There is no turn if a new table has left the request no target, or if it wanted no slot. */
  async #wait(
    context: RequestContext,
    attempts: Attempts,
    checker: Checker,
    more: Partial<Claim>,
  ): Promise<{ endpoint: ModelEndpoint; turn: Turn | undefined }> {
    const first = chooseTarget(context, attempts);
    if (!first) throw attempts.exhausted();
    this.#checkCaller(context, attempts, first);
    let endpoint = first;
    const caller = callerOf(context);
    const { resource, queue } = attempts.route.model;
    const { background } = context.options;
    const hasElsewhere = caller.asked.terms?.wait === false;
    const graceMs = hasElsewhere && !checker.waits ? GRACE_MS.elsewhere : GRACE_MS.otherwise;
    const mayWait = !hasElsewhere && (queue.size > 0 || background);
    const isBlocked = () => checker.isBlocked(endpoint.target);
    const claim: Claim = {
      caller,
      model: endpoint.target.serverName,
      queue: { name: resource, size: queue.size, timeoutMs: queue.timeoutMs },
      signal: context.signal,
      background,
      retrying: attempts.begun,
      mayStall: first.target.backend.stallTimeoutMs !== undefined,
      graceMs: mayWait || more.history?.yields ? undefined : graceMs,
      isBlocked,
      follow: () => {
        this.#checkCaller(context, attempts, endpoint);
        const target = chooseTarget(context, attempts, endpoint);
        if (!target || (more.slotless && !isBlocked())) return undefined;
        if (target !== endpoint) [endpoint, claim.model] = [target, target.target.serverName];
        return claim.model;
      },
      ...more,
    };
    const turn = await context.queued(this.#queue.take(claim));
    return { endpoint, turn };
  }

  /** Throws if the caller's key has gone, if its tokens are used up, or if its prompts crash this model. */
  #checkCaller(context: RequestContext, { request }: Attempts, { target }: ModelEndpoint): void {
    const caller = callerOf(context);
    caller.checkLogin();
    if (!request) return;
    caller.checkQuota();
    this.#crashes.check(caller.name, target.serverName, () => promptBytes(request));
  }

  /** Throws unless another try may do better. */
  #giveUp(attempt: Attempt, error: unknown): void {
    if (error instanceof NotReady) {
      attempt.abandon();
      void error.until.finally(() => this.#queue.recheck()).catch(() => {});
      return;
    }
    attempt.release(error);
    if (!(error instanceof UpstreamError || error instanceof TakenBack)) throw error;
  }
}

/** What is left to do when an attempt gives back its turn. */
function settle(context: RequestContext, turn: Turn, vacate: () => void): () => void {
  return () => {
    vacate();
    context.queueMs += turn.aheadMs;
    if (turn.lostMs === undefined) return;
    callerOf(context).yielded(turn.lostMs);
    if (context.options.background) context.clearDeadline();
  };
}
