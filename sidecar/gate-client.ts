// A request through a gate is one call. The gate checks the pin itself, and says in its answer what it found.

import * as z from 'zod';
import { GATE_HEADER } from '../core/table/gate.ts';
import { isUpstreamError, UpstreamError, type UpstreamErrorKind } from '../core/upstream/error.ts';
import {
  ERROR_DETAILS_HEADER,
  type ErrorDetails,
  type GateTerms,
  readErrorDetails,
  TERMS_HEADER,
} from '../core/upstream/gate-terms.ts';
import { LLAMA_SERVER, runtimeDrift } from '../core/upstream/pin.ts';
import { isObject, type JsonObject } from '../core/util/json.ts';
import { clip } from '../core/util/text.ts';
import type { ErrorCode } from '../proxy/errors.ts';
import type { Inference } from '../proxy/inference.ts';
import { isCount } from '../proxy/inference.ts';
import { admit } from '../proxy/pipeline/admit.ts';
import type { Attempt } from '../proxy/pipeline/attempt.ts';
import type { Attempts } from '../proxy/pipeline/attempts.ts';
import { diagnoseDrop } from '../proxy/pipeline/diagnose.ts';
import type { Answer, Emit, Lease } from '../proxy/pipeline/lease.ts';
import { type Verifier, verifiedBy, verifyListed } from '../proxy/pipeline/pinned-connection.ts';
import { minimumFor } from '../proxy/pipeline/placement/placement.ts';
import { recordGpuPercent } from '../proxy/pipeline/placement/record.ts';
import { receive } from '../proxy/pipeline/receive.ts';
import { readAnswer } from '../proxy/protocols/ollama/answer.ts';
import { failure } from '../proxy/protocols/ollama/failure.ts';
import { encodeRequest } from '../proxy/protocols/ollama/request.ts';
import { OllamaSession } from '../proxy/protocols/ollama/session.ts';
import type { Call, CallResult } from '../proxy/protocols/protocol.ts';
import { readErrorBody } from '../proxy/protocols/reading.ts';
import type { RouteTarget } from '../proxy/routing/route-target.ts';
import type { Head } from '../proxy/telemetry/record.ts';
import { waitsAt } from './routing/spillover.ts';

/** How each of a gate's errors is routed. Any other backs the gate off. */
const KINDS: Partial<Record<ErrorCode, UpstreamErrorKind>> = {
  context_exceeded: 'overflow',
  pin_mismatch: 'drift',
  model_not_pinned: 'drift',
  busy: 'full',
  invalid_request: 'unsupported',
  body_too_large: 'unsupported',
  forbidden: 'denied',
  quota_exceeded: 'denied',
  output_incomplete: 'rejected',
  output_invalid: 'rejected',
  crashes_backend: 'rejected',
  answer_too_large: 'too-large',
  unauthorized: 'credential-refused',
  backend_error: 'error',
  timeout: 'incomplete',
  client_stalled: 'incomplete',
  backend_unavailable: 'overloaded',
  no_table: 'overloaded',
};

const seconds = z.coerce.number().int().min(1);

const confirmation = z.object({
  model_digest: z.string().nullable(),
  verified: z.enum(['weights', 'manifest']).optional().catch(undefined),
  gpu_percent: z.int().min(0).max(100).optional().catch(undefined),
  options: z.custom<JsonObject>(isObject),
  truncated_inputs: z.array(z.int()).optional(),
});

/** Checks the pin, or leaves that to a gate. A check that was sent after `since` is as good as a new one. */
export function verifyUnlessGate(since: number): Verifier {
  const verify: Verifier = (session, target) => {
    if (!(session instanceof OllamaSession)) return verifyListed(session, target);
    const { runtime, transport } = session;
    const { protocol, runtimeVersion } = target.backend;
    if (!runtime) {
      const failed = (error: unknown) =>
        Promise.reject(
          protocol === 'LlamaServer' && !transport.isGate && isUpstreamError(error, 'error') ? noGate() : error,
        );
      return session.readRuntime().then(() => verify(session, target), failed);
    }
    if (transport.isGate) {
      const drift = runtimeDrift(runtime.version, runtimeVersion, protocol);
      if (!drift) return undefined;
      // The server may change while the connection to its gate lasts.
      session.runtime = undefined;
      throw new UpstreamError('drift', drift.message);
    }
    if (protocol === 'LlamaServer') throw noGate();
    const recalled = session.recall(target.spec, target.backend, since);
    if (recalled) return verifiedBy(session, target, recalled);
    // Behind a balancer of requests, a gate's list says nothing of whoever would get the prompt.
    return verifyListed(session, target).then(
      (verified) => (transport.isGate ? verify(session, target) : verified),
      (error: unknown) =>
        transport.isGate && isUpstreamError(error, 'drift') ? verify(session, target) : Promise.reject(error),
    );
  };
  return verify;
}

export class GateLease implements Lease {
  readonly target: RouteTarget;
  readonly #attempt: Attempt;
  readonly #request: Inference;
  readonly #attempts: Attempts;
  readonly #waits: boolean;
  readonly #unanswered: GateLease[];
  #withdrawn = false;

  /** The lease is in `unanswered` from its call until the gate's headers come. */
  constructor(attempt: Attempt, request: Inference, attempts: Attempts, unanswered: GateLease[]) {
    this.target = attempt.connection.endpoint.target;
    this.#attempt = attempt;
    this.#request = request;
    this.#attempts = attempts;
    this.#waits = waitsAt(attempt.connection.endpoint, attempts);
    this.#unanswered = unanswered;
  }

  get head(): Head {
    return this.#attempt.head;
  }

  async call(emit: Emit | undefined): Promise<Answer> {
    const [attempt, request] = [this.#attempt, this.#request];
    const { session, endpoint } = attempt.connection;
    if (!(session instanceof OllamaSession) || !session.runtime)
      throw new Error('the server has not shown itself to be a gate');
    const isLlama = this.target.backend.protocol === 'LlamaServer';
    const { version: runtime } = session.runtime;
    const refusesOverflow = isLlama || session.runtime.refusesOverflow;
    endpoint.server.runtime = runtime;
    // The gate knows the model and the runtime, and settles what depends on them.
    const plan = admit(request, attempt.route, { refusesOverflow }, this.target.spec);
    Object.assign(plan, { tight: false, think: request.kind === 'embedding' ? undefined : request.think });
    if (isLlama) plan.runtime = LLAMA_SERVER;
    // With no stallTimeout: the gate times Ollama itself, and its queue is no stall.
    const unwatch = attempt.context.state.stalls.watch(session.transport, endpoint.server);
    try {
      const answer = await receive(attempt, request, plan, emit, (call) => this.#send(session, call, runtime));
      attempt.span?.finished(answer.ending, attempt.head.check);
      return answer;
    } catch (error) {
      unwatch();
      throw error instanceof UpstreamError && error.details.dropped
        ? await diagnoseDrop(error, endpoint.server)
        : error;
    } finally {
      unwatch();
    }
  }

  /** Takes the request back from the gate's queue if a new table no longer allows all that its terms did. */
  followTable(): void {
    const { backend, model, digests } = this.target.spec;
    const allows = ({ spec }: RouteTarget) =>
      spec.backend === backend &&
      spec.model === model &&
      (!spec.digests || digests?.every((each) => spec.digests?.includes(each)));
    const { context, connection } = this.#attempt;
    if (context.state.table.find(context.asked)?.targets.some(allows)) return;
    this.#withdrawn = true;
    connection.session.transport.close(new UpstreamError('drift', 'the pin changed while the request was at the gate'));
  }

  /** The gate's confirmation came with the end of the answer. */
  confirm(): undefined {}

  release(failure?: unknown): void {
    const { session, endpoint } = this.#attempt.connection;
    // The next connection may reach a gate that does better.
    if (endpoint.server.balanced && isUpstreamError(failure, 'drift', 'overloaded')) session.transport.close();
    const isFull = !this.#waits && isUpstreamError(failure, 'full');
    if (isFull) this.#attempts.full.push(endpoint);
    if (isFull || this.#withdrawn) {
      this.#attempt.span?.failed(failure);
      this.#attempt.abandon();
    } else this.#attempt.release(failure);
  }

  async #send({ transport }: OllamaSession, call: Call, runtime: string): Promise<CallResult> {
    const { request, plan, traceparent } = call;
    const { context } = this.#attempt;
    const { model, digests } = this.target.spec;
    const { path, body } = encodeRequest({ request, plan, check: { model } });
    const forced = request.kind === 'chat' && request.mustCall ? { tool_choice: 'required' } : undefined;
    const headers: Record<string, string> = { [TERMS_HEADER]: JSON.stringify(this.#terms()) };
    if (context.options.background) headers['modelpin-priority'] = 'background';
    const text = JSON.stringify(Object.assign(body, forced));
    this.#unanswered.push(this);
    const sending = transport.send({ method: 'POST', path, body: text, traceparent, headers });
    const response = await sending.finally(() => this.#unanswered.splice(this.#unanswered.indexOf(this), 1));

    const { status, headers: said } = response;
    if (status !== 200) {
      const { error } = (await readErrorBody(response)) ?? {};
      if (!said[GATE_HEADER]) throw failure(status, path, error, request, plan);
      const refusal = gateError({ error, code: said['modelpin-error'] }, readErrorDetails(said[ERROR_DETAILS_HEADER]));
      throw refusal.with({ retryAfterS: seconds.safeParse(said['retry-after']).data });
    }
    // Background work may have waited in the gate's queue for any length of time.
    context.startDeadline();
    const digest = said['modelpin-digest'];
    if (!said[GATE_HEADER] || (digests && !digests.includes(String(digest)))) throw unconfirmed();
    const gpuPercent = checkedGpuPercent(said['modelpin-gpu-percent'], minimumFor(this.#attempt, request));
    const check = { model, digest: digests && String(digest), runtime, refusesOverflow: true, gpuPercent };
    this.#attempt.answeredBy(check);

    const { last, ending, model: named, provenance } = await readAnswer(response, call, (frame) => gateError(frame));
    const { data } = confirmation.safeParse(provenance);
    if (!data || data.model_digest !== (digest ?? null)) throw unconfirmed();
    this.#attempt.answeredBy({ ...check, verified: digests ? data.verified : undefined, gpuPercent: data.gpu_percent });
    recordGpuPercent(this.#attempt, data.gpu_percent);
    ending.truncated = data.truncated_inputs;
    return { api: path, options: data.options, last, ending, model: named };
  }

  #terms(): GateTerms {
    const request = this.#request;
    const { resource, context, queue, timeoutMs } = this.#attempt.route.model;
    const { background = false } = this.#attempt.context.options;
    return {
      resource,
      digests: this.target.spec.digests,
      tokens: context.tokens,
      outputAtMost: request.kind !== 'embedding' && typeof request.outputTokens !== 'number',
      truncateEmbeddings: context.truncateEmbeddings ?? false,
      thinkIfAble: request.kind !== 'embedding' && Boolean(request.thinkIfAble),
      countOnly: isCount(request) || undefined,
      minGpuPercent: minimumFor(this.#attempt, request) || undefined,
      wait: this.#waits && (queue.size > 0 || background),
      timeoutMs: background ? timeoutMs : undefined,
    };
  }
}

function gateError({ error, code }: JsonObject, details?: ErrorDetails): UpstreamError {
  const known = typeof code === 'string' && Object.hasOwn(KINDS, code) ? (code as ErrorCode) : 'backend_error';
  const quote = typeof error === 'string' ? clip(error, 1000) : undefined;
  return new UpstreamError(KINDS[known] ?? 'error', `its gate answered ${known}`, { ...details, quote, code: known });
}

/** A gate of release 0.2 ignores the minimum in the terms, and sends no such header. */
function checkedGpuPercent(header: unknown, minimum: number): number | undefined {
  if (minimum === 0) return undefined;
  if (Number(header) >= minimum) return Number(header);
  const message = `its gate did not confirm a minGpuPercent of ${minimum}; restart a gate of an older release`;
  throw new UpstreamError('drift', message, { misplaced: true });
}

/** Behind a load balancer, a replica with no gate may have got the call. */
function unconfirmed(): UpstreamError {
  return new UpstreamError('error', 'no gate confirmed the pin of this answer', { code: 'backend_error' });
}

function noGate(): UpstreamError {
  return new UpstreamError('drift', 'no gate stands before this llama-server, so its files cannot be checked');
}
