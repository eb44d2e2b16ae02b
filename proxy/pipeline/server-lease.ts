import { UpstreamError } from '../../core/upstream/error.ts';
import type { Inference } from '../inference.ts';
import { fitToTemplate } from '../protocols/ollama/template.ts';
import type { Plan } from '../protocols/protocol.ts';
import type { RouteTarget } from '../routing/route-target.ts';
import type { Head } from '../telemetry/record.ts';
import { admit } from './admit.ts';
import type { Attempt } from './attempt.ts';
import { diagnose } from './diagnose.ts';
import { embed } from './embeddings.ts';
import { forceCall } from './forced-call.ts';
import type { Answer, Emit, Lease } from './lease.ts';
import type { Verifier } from './pinned-connection.ts';
import { Placement } from './placement/placement.ts';
import { receive } from './receive.ts';
import { SharedRunner } from './shared-runner.ts';
import { watchRunner } from './watch-runner.ts';

/** A lease on a model server itself, whose pin this process has checked. */
export class ServerLease implements Lease {
  readonly target: RouteTarget;
  protected readonly attempt: Attempt;
  protected readonly request: Inference;
  readonly #verifier: Verifier;
  readonly #placement: Placement;
  #runner: SharedRunner | undefined;

  /** `verifier` checks the pin for the short prompt that finds out whose fault an error is. */
  constructor(attempt: Attempt, request: Inference, verifier: Verifier) {
    this.target = attempt.connection.endpoint.target;
    this.attempt = attempt;
    this.request = request;
    this.#verifier = verifier;
    this.#placement = new Placement(attempt, request);
  }

  get head(): Head {
    return this.attempt.head;
  }

  async call(emit: Emit | undefined): Promise<Answer> {
    const request = this.request;
    const { context, connection, route, span } = this.attempt;
    const { state } = context;
    const { endpoint, session, backend, check } = connection;
    this.startDeadline();
    const plan = admit(request, route, await state.modelInfo.capacity(connection, request), this.target.spec);
    const runner = await SharedRunner.of(state, connection, request);
    if (runner?.guarded) {
      await runner.clear(route.model.queue.timeoutMs);
      this.#runner = runner;
    }

    // An unstreamed call is silent until it ends, which would pass for a stall.
    this.attempt.watched =
      backend.stallTimeoutMs !== undefined || this.#placement.isEnforced || this.attempt.needsProgress;
    const unwatch = state.stalls.watch(session.transport, endpoint.server, backend.stallTimeoutMs, context.slot);
    try {
      const answer = await watchRunner(this.attempt, request, plan, () => this.#send(plan, emit));
      this.#placement.answered(answer.ending);
      span?.finished(answer.ending, check);
      return answer;
    } catch (error) {
      unwatch();
      throw error instanceof UpstreamError ? await this.diagnose(error, plan) : error;
    } finally {
      unwatch();
    }
  }

  async confirm(): Promise<void> {
    // The runner comes first, as it may be replaced at any moment.
    if (this.#runner) await this.#runner.confirm();
    await this.attempt.connection.confirm();
    await this.#placement.confirm();
  }

  release(failure?: unknown): void {
    this.attempt.release(failure);
  }

  /** The timeout of background work starts with its slot. */
  protected startDeadline(): void {
    this.attempt.context.startDeadline();
  }

  protected diagnose(error: UpstreamError, plan: Plan): Promise<UpstreamError> {
    const [{ endpoint }, request] = [this.attempt.connection, this.request];
    return diagnose(error, { endpoint, request, plan, verifier: this.#verifier, confirm: () => this.confirm() });
  }

  async #send(plan: Plan, emit: Emit | undefined): Promise<Answer> {
    const attempt = this.attempt;
    const { connection, context } = attempt;
    const send = (request: Inference, terms = plan, to?: Emit) =>
      receive(attempt, request, terms, to, (call) =>
        connection.session.call(this.#placement.watch(call), connection.check),
      );
    await this.#placement.admit(plan);
    const request = await fitToTemplate(this.request, (sample) =>
      context.state.modelInfo.render(connection, sample, plan),
    );
    if (request.kind === 'embedding') return embed(send, request, plan);
    return request.kind === 'chat' && request.mustCall ? forceCall(send, request, plan) : send(request, plan, emit);
  }
}
