import { UpstreamError } from '../../core/upstream/error.ts';
import type { Ending, Inference } from '../inference.ts';
import { isCount } from '../inference.ts';
import type { PinCheck, Plan } from '../protocols/protocol.ts';
import type { ModelEndpoint } from '../routing/model-endpoint.ts';
import type { Route } from '../routing/route-table.ts';
import type { DigestStats } from '../routing/target-stats.ts';
import type { Head } from '../telemetry/record.ts';
import type { AttemptSpan } from '../telemetry/tracing/tracer.ts';
import type { Attempts } from './attempts.ts';
import type { RequestContext } from './context.ts';
import type { Slot } from './lease.ts';
import { PinnedConnection, type Verifier } from './pinned-connection.ts';
import { totalBytes } from './prompt-size.ts';

/** One try on one endpoint. It owns a slot and a connection, and records how the try went. */
export class Attempt {
  readonly context: RequestContext;
  readonly route: Route;
  readonly connection: PinnedConnection;
  readonly span: AttemptSpan | undefined;
  /** The server streams its answer, even if the client wants it whole. */
  watched = false;
  readonly #attempts: Attempts;
  #head: Head | undefined;

  /** A question about the model has no slot. */
  constructor(context: RequestContext, attempts: Attempts, endpoint: ModelEndpoint, slot?: Slot) {
    this.context = context;
    this.route = attempts.route;
    this.connection = new PinnedConnection(endpoint, slot?.signal ?? context.signal);
    this.span = attempts.request && context.trace?.attempt(this.connection, attempts.request);
    this.#attempts = attempts;
    context.slot = slot;
  }

  /** Leaves out the time for which a request that was sent ahead waited inside the server. */
  get serverMs(): number {
    return this.context.slot?.heldMs ?? performance.now() - this.connection.startedAt;
  }

  /** Output tells the queue that the model is loaded, and keeps a slow call from being withdrawn again. */
  get needsProgress(): boolean {
    return this.#attempts.wasWithdrawn || Boolean(this.context.slot?.needsProgress);
  }

  get head(): Head {
    if (!this.#head) throw new Error('it is not known yet who answers');
    return this.#head;
  }

  /** Resolves with false if the check of the pin is left to the server. */
  async verify(verifier: Verifier): Promise<boolean> {
    const check = await this.connection.verify(verifier);
    if (check) this.answeredBy(check);
    return check !== undefined;
  }

  answeredBy(check: PinCheck): void {
    const { endpoint, backend } = this.connection;
    this.#head = { route: this.route, target: endpoint.target, backend, check };
  }

  /** The model has produced output. */
  answered(): void {
    this.connection.endpoint.answered(this.connection.startedAt);
    this.context.slot?.output?.();
  }

  /** Pieces of the answer are about to go to the client, which ends failover. */
  streamed(pieces: number): void {
    this.context.slot?.commit?.();
    if (this.context.streamedTokens === 0) this.#stats().firstToken.observe(this.serverMs / 1000);
    this.context.streamed(this.head, pieces);
  }

  /** Counts the tokens of a call that has ended. A request may make several, as for a forced tool call. */
  ended(ending: Ending, request: Inference, plan: Plan, ms: number): void {
    if (isCount(request)) return;
    // Ollama's /api/embeddings gives no count.
    if (request.kind === 'embedding' && ending.promptTokens === undefined) {
      this.#spend(this.#estimatePrompt(request, plan), 0);
      return;
    }
    const { prompt: promptTokens, output: outputTokens } = this.#spend(ending.promptTokens, ending.outputTokens);
    if (promptTokens > 0)
      this.connection.endpoint.target.stats.rates.add({
        bytes: totalBytes(request, plan),
        promptTokens,
        outputTokens,
        ms: Math.min(ms, this.serverMs),
      });
  }

  /** Estimates the tokens of a call that broke off after `pieces` of output. */
  brokeOff(request: Inference, plan: Plan, pieces: number, ms: number): void {
    const { server, target } = this.connection.endpoint;
    // It may only have waited in the server's own queue. One that yielded is counted when it runs again.
    if ((server.queues && pieces === 0) || this.serverMs === 0) return;
    const { rates } = target.stats;
    const isEmbedding = request.kind === 'embedding';
    const unseen =
      isEmbedding || request.stream ? 0 : Math.min(rates.outputTokens(Math.min(ms, this.serverMs)), plan.outputTokens);
    this.#spend(this.#estimatePrompt(request, plan), pieces || unseen);
  }

  /** Ends the try. With no `failure`, it gave the answer. */
  release(failure?: unknown): void {
    if (failure !== undefined) this.span?.failed(failure);
    if (failure instanceof UpstreamError) this.#failed(failure);
    else if (failure === undefined && this.#attempts.request) {
      const { outcomes, duration } = this.#stats();
      outcomes.add('ok');
      duration.observe(this.serverMs / 1000);
    }
    this.abandon();
  }

  /** Ends a try that says nothing about the server. */
  abandon(): void {
    const { context, connection } = this;
    const { slot } = context;
    this.span?.end();
    connection.close();
    if (slot) context.serverMs += this.serverMs;
    context.slot = undefined;
    slot?.release();
  }

  #estimatePrompt(request: Inference, plan: Plan): number {
    const { rates } = this.connection.endpoint.target.stats;
    const most = plan.window * (request.kind === 'embedding' ? request.inputs.length : 1);
    return Math.min(rates.promptTokens(totalBytes(request, plan)), most);
  }

  #spend(promptTokens: number | undefined, outputTokens: number | undefined): { prompt: number; output: number } {
    const spent = this.context.spent(promptTokens, outputTokens);
    const { tokens } = this.connection.endpoint.target.stats;
    tokens.add('prompt', spent.prompt);
    tokens.add('output', spent.output);
    return spent;
  }

  #failed(error: UpstreamError): void {
    const { endpoint, startedAt } = this.connection;
    const { request } = this.#attempts;
    this.#attempts.record(endpoint, error);
    // An error about a model's card says nothing of how it answers prompts.
    if (!request && error.kind !== 'unreachable' && error.kind !== 'drift') return;
    endpoint.target.stats.failures.add(error.kind);
    endpoint.failed(error, startedAt);
    if (!request) return;
    this.#stats().outcomes.add(error.kind);
    if (error.details.crashed) this.context.state.quarantine.crashed(this.route.model, request, this.connection);
  }

  /** A try that found no pinned digest counts against the one that it looked for. */
  #stats(): DigestStats {
    const { stats, spec } = this.connection.endpoint.target;
    return stats.of(this.#head?.check.digest ?? spec.digests?.[0] ?? '');
  }
}
