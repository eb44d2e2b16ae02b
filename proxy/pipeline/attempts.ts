import type { UpstreamError, UpstreamErrorKind } from '../../core/upstream/error.ts';
import { type AttemptFailure, type ErrorCode, ProxyError } from '../errors.ts';
import type { Inference } from '../inference.ts';
import type { Route } from '../routing/route-table.ts';
import { endpointsOf, type ModelEndpoint, type RouteTarget } from '../routing/route-target.ts';
import { BALANCED_DIALS } from './attempt.ts';
import { explainOverflow } from './overflow.ts';
import { refusal } from './refusal.ts';

/** A ClusterIP stands for several replicas, and the death of one should not use it up. */
const BALANCED_TRIES = 3;
const WRONG_RUNNER_TRIES = 3;
const REPLICA_ERRORS: readonly UpstreamErrorKind[] = ['unreachable', 'stalled', 'overloaded', 'error'];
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

/** Which endpoints a request has left to try, and what happened on the others. */
export class RetryState {
  readonly #request: Inference | undefined;
  readonly #tried: Entry[] = [];
  /** Gates that had no free slot, and were not waited for. */
  readonly #full = new Set<ModelEndpoint>();
  #skipped: Entry[] = [];
  #unlisted: Entry[] = [];
  #route: Route;
  #targets: readonly RouteTarget[];

  /** With a request, the targets that could not serve it are passed over unasked. */
  constructor(route: Route, request?: Inference) {
    this.#request = request;
    this.#route = route;
    this.#targets = this.#usable();
  }

  get route(): Route {
    return this.#route;
  }

  get begun(): boolean {
    return this.#tried.length > 0;
  }

  /** Goes on with a newer table's route. Returns whether it is one. */
  follow(route: Route): boolean {
    if (route === this.#route) return false;
    this.#route = route;
    this.#targets = this.#usable();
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
    const left = this.#left();
    const spare = this.#full.size > 0 ? this.#spare(left, [...this.#full]) : [];
    return spare.length > 0 ? spare : left;
  }

  /** Whether to wait at this gate if it is full. Every other that the request may use is asked first. */
  waitsAt(endpoint: ModelEndpoint): boolean {
    if (this.#full.size > 0) return this.#full.has(endpoint);
    return this.#spare(this.#left(), [endpoint]).length === 0;
  }

  foundFull(endpoint: ModelEndpoint): void {
    this.#full.add(endpoint);
  }

  #spare(left: ModelEndpoint[], full: ModelEndpoint[]): ModelEndpoint[] {
    const now = performance.now();
    const priority = Math.min(...full.map(({ target }) => target.spec.priority));
    const spills = this.#route.model.spillover === 'WhenBusy';
    return left.filter(
      (each) => !full.includes(each) && each.isUp(now) && (spills || each.target.spec.priority <= priority),
    );
  }

  #left(): ModelEndpoint[] {
    const endpoints = endpointsOf(this.targets());
    if (!this.begun) return endpoints;
    return endpoints.filter((endpoint) => {
      const tries = this.#tried.filter((entry) => entry.endpoint === endpoint);
      // What a check would have found before a prompt, a gate tells in its answer, and is redialled for just as often.
      if (endpoint.server.balanced && tries.every(({ kind, details }) => kind === 'drift' && details?.code)) {
        return tries.length < BALANCED_DIALS;
      }
      if (endpoint.server.balanced && tries.every(({ kind }) => kind && REPLICA_ERRORS.includes(kind))) {
        return tries.length < BALANCED_TRIES;
      }
      if (tries.every(({ details }) => details?.wrongRunner)) return tries.length < WRONG_RUNNER_TRIES;
      // Its backoff puts it last, so this second try happens only when no other is up.
      return tries.length < (tries[0]?.details?.dropped ? 2 : 1);
    });
  }

  record(endpoint: ModelEndpoint, { kind, message, details }: UpstreamError): void {
    const { target } = endpoint;
    const quote = details.quote && (target.upstream.credential?.redact(details.quote) ?? details.quote);
    this.#tried.push({ target, endpoint, failure: endpoint.describe(message), kind, details: { ...details, quote } });
  }

  /** For provenance: the backends that failed, and those ahead of `chosen` that were never tried. */
  passedOver(chosen: RouteTarget, prefer: string | undefined): AttemptFailure[] {
    if (this.#route.targets.length === 1 && !this.begun) return [];
    const isAhead = (target: RouteTarget) => target.rank(prefer) < chosen.rank(prefer);
    const entries = [...this.#skipped.filter(({ target }) => isAhead(target)), ...this.#tried];
    return [...entries.map(({ failure }) => failure), ...this.#untried().filter(isAhead).flatMap(whyNotTried)];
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
  explain({ code, message }: ProxyError): ProxyError {
    const { model } = this.#route;
    const entries = this.#entries();
    const accounts = entries.map(({ failure: { backend, address, reason }, details }) => {
      return `${backend}${address ? ` at ${address}` : ''}: ${reason}${details?.quote ? `: ${details.quote}` : ''}`;
    });
    const failures = entries.map(({ failure }) => failure);
    const explained = new ProxyError(code, [`${model.model}: ${message}`, ...new Set(accounts)].join('; '), failures);
    const overflow = entries.findLast(({ details }) => details?.overflow)?.details?.overflow;
    const request = code === 'context_exceeded' && this.#request;
    const error = request ? explainOverflow(explained, request, model, overflow) : explained;
    const last = this.#tried.at(-1);
    error.details = last && {
      overflow,
      inputOnly: last.kind === 'incomplete' || last.details?.inputOnly === true,
      crashed: last.details?.crashed,
    };
    return error;
  }

  #usable(): RouteTarget[] {
    this.#skipped = [];
    return this.#route.targets.filter((target) => {
      const unfit = this.#request && target.upstream.protocol.cannotServe(this.#request);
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

/** Where only gates were asked and all gave one code, the client gets that code. */
function refusalOf(entries: readonly Entry[]): ProxyError {
  const counted = entries.filter(({ kind }) => kind);
  const error = refusal(counted.flatMap(({ kind }) => kind ?? []));
  const [code, ...others] = new Set(counted.map(({ details }) => details?.code as ErrorCode | undefined));
  return code && others.length === 0 && code !== error.code ? new ProxyError(code, 'the gate gave no answer') : error;
}

function skip(target: RouteTarget, reason: string, kind?: UpstreamErrorKind): Entry {
  return { target, failure: { backend: target.backend.name, reason }, kind };
}

function sameWeights(a: RouteTarget, b: RouteTarget): boolean {
  return a === b || (a.spec.digests !== null && a.spec.digests[0] === b.spec.digests?.[0]);
}

function whyNotTried({ endpoints, backend }: RouteTarget): AttemptFailure[] {
  if (endpoints.length === 0) return [{ backend: backend.name, reason: NO_ADDRESS }];
  return endpoints.map((each) => each.describe(each.server.breaker.reason ?? each.breaker.reason ?? 'full'));
}
