import type { UpstreamError, UpstreamErrorKind } from '../../core/upstream/error.ts';
import { BALANCED_DIALS } from '../../core/upstream/network.ts';
import { type AttemptFailure, type ErrorCode, ProxyError } from '../errors.ts';
import type { Inference } from '../inference.ts';
import { PROTOCOLS } from '../protocols/index.ts';
import type { Endpoint } from '../routing/endpoint.ts';
import { ModelEndpoint } from '../routing/model-endpoint.ts';
import type { Route } from '../routing/route-table.ts';
import type { RouteTarget } from '../routing/route-target.ts';
import { explainOverflow } from './overflow.ts';
import { refusal } from './refusal.ts';

/** A ClusterIP stands for several replicas, and the death of one should not use it up. */
const BALANCED_TRIES = 3;
const WRONG_RUNNER_TRIES = 3;
const DEAD_RUNNER_TRIES = 3;
const REPLICA_ERRORS: readonly UpstreamErrorKind[] = ['unreachable', 'stalled', 'overloaded', 'error'];
const DENIALS: readonly ErrorCode[] = ['quota_exceeded', 'forbidden', 'unauthorized'];
const NO_ADDRESS = 'DNS lists no ready address';

/** Why a target gave no answer. */
interface Entry {
  target: RouteTarget;
  failure: AttemptFailure;
  /** Undefined for one that is not meant to serve, and so has no say in the error's code. */
  kind?: UpstreamErrorKind;
  /** Only if it was tried. */
  endpoint?: ModelEndpoint;
  details?: UpstreamError['details'];
}

/** What is needed of the request's context. */
interface Routed {
  /** By the newest table. */
  readonly route: Route;
  readonly prefer: string | undefined;
  readonly state: { backends: { endpointsOf(target: RouteTarget): readonly Endpoint[] } };
  pin: string | undefined;
}

/** Which endpoints a request has left to try, and what happened on the others. */
export class Attempts {
  /** Undefined for a question about the model. */
  readonly request: Inference | undefined;
  readonly startedAt = performance.now();
  /** Servers with a queue of their own, which had no free slot and were not waited for. */
  readonly full: ModelEndpoint[] = [];
  readonly #context: Routed;
  readonly #tried: Entry[] = [];
  #skipped: Entry[] = [];
  #unlisted: Entry[] = [];
  #route: Route;
  #targets: readonly RouteTarget[];

  /** With a request, the targets that could not serve it are passed over unasked. */
  constructor(context: Routed, request?: Inference) {
    this.request = request;
    this.#context = context;
    this.#route = context.route;
    this.#targets = this.#usable();
  }

  get route(): Route {
    return this.#route;
  }

  get begun(): boolean {
    return this.#tried.length > 0;
  }

  /** Whether a runner has died under the request. */
  get isReplay(): boolean {
    return this.#tried.some(({ details }) => details?.runsAgain);
  }

  /** Whether a call was withdrawn, as it seemed to wait for a lost slot. */
  get wasWithdrawn(): boolean {
    return this.#tried.some(({ details }) => details?.withdrawn);
  }

  /** Goes on by the newest table, and returns whether that is a new one. Throws if the pin has gone. */
  follow(): boolean {
    const { route } = this.#context;
    if (route === this.#route) return false;
    this.#route = route;
    this.#targets = this.#usable();
    if (this.request) this.#context.pin = route.model.resource;
    return true;
  }

  targets(): readonly RouteTarget[] {
    if (!this.begun) return this.#targets;
    // The same weights would refuse the same prompt, and asking would load them on a standby GPU for nothing.
    const isRuledOut = (other: RouteTarget) =>
      this.#tried.some(
        ({ kind, target }) => kind === 'rejected' || (kind === 'overflow' && sameWeights(target, other)),
      );
    return this.#targets.filter((target) => !isRuledOut(target));
  }

  endpoints(): ModelEndpoint[] {
    // A loop, as every request asks several times, and `flatMap` was the whole cost.
    const endpoints: ModelEndpoint[] = [];
    for (const target of this.targets()) endpoints.push(...this.#endpointsOf(target));
    return this.begun ? endpoints.filter((endpoint) => this.#mayTry(endpoint)) : endpoints;
  }

  record(endpoint: ModelEndpoint, { kind, message, details }: UpstreamError): void {
    const { target } = endpoint;
    const quote = details.quote && (endpoint.server.access.credential?.redact(details.quote) ?? details.quote);
    this.#tried.push({ target, endpoint, failure: endpoint.describe(message), kind, details: { ...details, quote } });
  }

  /** For provenance: the backends that failed, and those ahead of `chosen` that were never tried. */
  passedOver(chosen: RouteTarget): AttemptFailure[] {
    if (this.#route.targets.length === 1 && !this.begun) return [];
    const { prefer } = this.#context;
    const isAhead = (target: RouteTarget) => target.rank(prefer) < chosen.rank(prefer);
    const entries = [...this.#skipped.filter(({ target }) => isAhead(target)), ...this.#tried];
    const untried = this.#untried().filter(isAhead);
    return [...entries.map(({ failure }) => failure), ...untried.flatMap((target) => this.#whyNotTried(target))];
  }

  /** The error for a request that has nowhere left to go. */
  exhausted(): ProxyError {
    this.#unlisted = this.#untried().map((target) => skip(target, NO_ADDRESS, 'unreachable'));
    return refusalOf(this.#entries());
  }

  /** The error for a request that cannot go on from its last attempt. */
  lastError(): ProxyError {
    return refusalOf(this.#tried.slice(-1));
  }

  /** Adds the model's name, and what happened on each backend, to an error. */
  explain({ code, message, retryAfterS }: ProxyError): ProxyError {
    const { model } = this.#route;
    const entries = this.#entries();
    const accounts = entries.map(({ failure: { backend, address, reason }, details }) => {
      return `${backend}${address ? ` at ${address}` : ''}: ${reason}${details?.quote ? `: ${details.quote}` : ''}`;
    });
    const failures = entries.map(({ failure }) => failure);
    const text = [`${model.model}: ${message}`, ...new Set(accounts)].join('; ');
    const explained = new ProxyError(code, text, failures, retryAfterS);
    const overflow = entries.findLast(({ details }) => details?.overflow)?.details?.overflow;
    const request = code === 'context_exceeded' && this.request;
    const error = request ? explainOverflow(explained, request, model, overflow) : explained;
    const last = this.#tried.at(-1);
    error.details = last && {
      overflow,
      inputOnly: last.kind === 'incomplete' || last.details?.inputOnly === true,
      crashed: last.details?.crashed,
    };
    return error;
  }

  #endpointsOf(target: RouteTarget): ModelEndpoint[] {
    return this.#context.state.backends.endpointsOf(target).map((server) => ModelEndpoint.of(target, server));
  }

  #mayTry(endpoint: ModelEndpoint): boolean {
    const all = this.#tried.filter((entry) => entry.endpoint === endpoint && !entry.details?.withdrawn);
    if (!this.request) return all.length === 0;
    const tries = all.filter(({ details }) => !details?.runnerGone);
    if (all.length - tries.length >= DEAD_RUNNER_TRIES) return false;
    const { balanced } = endpoint.server;
    // A server that checks the pin itself reports drift in its reply, so retry as often as after a failed check.
    if (balanced && tries.every(({ kind, details }) => kind === 'drift' && (details?.code || details?.misplaced))) {
      return tries.length < BALANCED_DIALS;
    }
    if (balanced && tries.every(({ kind }) => kind && REPLICA_ERRORS.includes(kind))) {
      return tries.length < BALANCED_TRIES;
    }
    if (tries.every(({ details }) => details?.wrongRunner)) return tries.length < WRONG_RUNNER_TRIES;
    if (tries.at(-1)?.details?.runsAgain) return true;
    // Its backoff puts it last, so this second try happens only when no other is up.
    return tries.length < (tries[0]?.details?.dropped || tries[0]?.details?.frozen ? 2 : 1);
  }

  #whyNotTried(target: RouteTarget): AttemptFailure[] {
    const endpoints = this.#endpointsOf(target);
    if (endpoints.length === 0) return [{ backend: target.backend.name, reason: NO_ADDRESS }];
    return endpoints.map((each) => each.describe(each.server.breaker.reason ?? each.breaker.reason ?? 'full'));
  }

  #usable(): RouteTarget[] {
    this.#skipped = [];
    return this.#route.targets.filter((target) => {
      const unfit = this.request && PROTOCOLS[target.backend.protocol].cannotServe(this.request);
      if (unfit) this.#skipped.push(skip(target, unfit, 'unsupported'));
      else if (target.backend.suspend) this.#skipped.push(skip(target, 'suspended'));
      return !unfit && !target.backend.suspend;
    });
  }

  #untried(): RouteTarget[] {
    return this.targets().filter((target) => !this.#tried.some((entry) => entry.target === target));
  }

  #entries(): Entry[] {
    return [...this.#skipped, ...this.#tried, ...this.#unlisted];
  }
}

/** Where every server gave one and the same of modelpin's own error codes, the client gets that code. */
function refusalOf(entries: readonly Entry[]): ProxyError {
  const tried = entries.filter(({ kind }) => kind);
  // A server that does not know the caller's key has a say only if no other might know it.
  const known = tried.filter(({ kind, details }) => kind !== 'denied' || details?.code !== 'unauthorized');
  const counted = known.length > 0 ? known : tried;
  const error = refusal(counted.flatMap(({ kind }) => kind ?? []));
  if (error.code === 'forbidden') return mildestDenial(counted, error);
  const [code, ...others] = new Set(counted.map(({ details }) => details?.code as ErrorCode | undefined));
  return code && others.length === 0 && code !== error.code
    ? new ProxyError(code, 'the backend gave no answer')
    : error;
}

/** Servers may refuse a caller for different reasons. The client hears the one that is nearest to being served. */
function mildestDenial(entries: readonly Entry[], { message }: ProxyError): ProxyError {
  const denials = entries.flatMap(({ kind, details }) => (kind === 'denied' && details) || []);
  const code = DENIALS.find((each) => denials.some((denial) => denial.code === each)) ?? 'forbidden';
  const waits = denials.flatMap(({ retryAfterS }) => retryAfterS ?? []);
  return new ProxyError(code, message, [], waits.length > 0 ? Math.min(...waits) : undefined);
}

function skip(target: RouteTarget, reason: string, kind?: UpstreamErrorKind): Entry {
  return { target, failure: { backend: target.backend.name, reason }, kind };
}

function sameWeights(a: RouteTarget, b: RouteTarget): boolean {
  return a === b || (a.spec.digests !== null && a.spec.digests[0] === b.spec.digests?.[0]);
}
