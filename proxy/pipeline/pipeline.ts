import type { Model } from '../../core/table/table.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import { formatDuration } from '../../core/util/duration.ts';
import { startTimeout } from '../../core/util/wait.ts';
import { ProxyError } from '../errors.ts';
import type { Ending, Inference, Output } from '../inference.ts';
import { acquire } from './acquire.ts';
import { admitOn, admitUnasked, checkRoom } from './admit.ts';
import { Attempt } from './attempt.ts';
import { RetryState } from './attempts.ts';
import { call } from './call.ts';
import type { RequestContext } from './context.ts';
import { checkCalled } from './forced-call.ts';
import { type Provenance, provenance } from './provenance.ts';
import { SharedRunner } from './shared-runner.ts';

/** A whole answer, whose pin held before and after it. */
export interface Result {
  /** All that was not streamed. */
  output: Output;
  ending: Ending;
  provenance: Provenance;
}

/**
 * The request path between a dialect's decoding and its encoding. It yields a stream's chunks, and returns a whole
 * answer from the pinned model or throws a ProxyError that says why there is none. `context.head` says who answers.
 */
export async function* infer(context: RequestContext, request: Inference): AsyncGenerator<Output[], Result> {
  const { state, signal, memory } = context;
  const retry = new RetryState(context.route, request);
  const { model } = retry.route;
  context.pin = model.resource;
  let deadline = context.options.background ? undefined : startDeadline(context, model);
  try {
    admitUnasked(request, model);
    const [arrivedAt, held] = [performance.now(), memory.bytes];
    let runner: SharedRunner | undefined;
    for (;;) {
      const slot = await acquire(context, retry, request, runner);
      const attempt = new Attempt(slot, signal);
      attempt.span = context.trace?.attempt(attempt, request);
      deadline ??= startDeadline(context, model);
      const { route } = retry;
      const { target, server } = attempt.endpoint;
      const passedOver = retry.passedOver(target, context.prefer);
      try {
        // Again, as an equal request may have crashed servers while this one waited.
        state.quarantine.check(route.model.resource, request);
        await attempt.verify(arrivedAt, { forCall: true, accepted: route.terms?.digests });
        const head = { route, target, server, backend: attempt.backend, check: attempt.check };
        if (head.check.byGate) attempt.waits = retry.waitsAt(attempt.endpoint);
        const plan = admitOn(head, request, await state.modelInfo.capacity(attempt, request));
        runner = await SharedRunner.of(state, attempt, request);
        // Only the check of the pin tells which version answers, and so with whom it may not run.
        if (runner && slot.share?.(runner) === false) continue;
        if (runner?.guarded) await runner.clear(route.model.queue.timeoutMs);
        const answer = yield* call(context, attempt, head, request, plan);
        attempt.span?.finished(answer.ending, attempt.check);
        await attempt.confirm();

        attempt.answered();
        checkRoom(request, plan, answer.ending);
        checkCalled(request, answer);
        context.policy?.check(answer, head);
        attempt.succeeded();
        state.quarantine.clear(route.model.resource, request);
        context.succeeded(head, answer.ending, passedOver);
        return {
          output: answer.output,
          ending: answer.ending,
          provenance: provenance(context, head, request, plan, answer),
        };
      } catch (error) {
        attempt.span?.failed(error);
        if (!(error instanceof UpstreamError)) throw error;
        if (error.kind === 'full' && !attempt.waits) {
          retry.foundFull(attempt.endpoint);
          continue;
        }
        attempt.failed(error);
        memory.giveBack(memory.bytes - held);
        retry.record(attempt.endpoint, error);
        if (error.details.crashed) state.quarantine.crashed(route.model.resource, request, attempt);
        // The client has part of this answer, and another backend's would not continue it.
        if (context.streamedTokens > 0) throw retry.lastError();
      } finally {
        context.serverMs += attempt.end();
      }
    }
  } catch (error) {
    throw error instanceof ProxyError ? retry.explain(error) : error;
  } finally {
    clearTimeout(deadline);
  }
}

/** For a request that does not stream. */
export async function answer(context: RequestContext, request: Inference): Promise<Result> {
  const next = await infer(context, request).next();
  if (!next.done) throw new Error('a request that does not stream gave a chunk');
  return next.value;
}

function startDeadline(context: RequestContext, { timeoutMs }: Model): NodeJS.Timeout {
  const late = () => new ProxyError('timeout', `no whole answer within its timeout of ${formatDuration(timeoutMs)}`);
  return startTimeout(() => context.abort(late()), timeoutMs);
}
