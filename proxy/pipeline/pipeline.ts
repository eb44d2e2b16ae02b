import { UpstreamError } from '../../core/upstream/error.ts';
import { ProxyError } from '../errors.ts';
import type { Ending, Inference, Output } from '../inference.ts';
import { admitUnasked, checkRoom } from './admit.ts';
import { Attempts } from './attempts.ts';
import type { RequestContext } from './context.ts';
import { checkCalled } from './forced-call.ts';
import type { Emit } from './lease.ts';
import { TakenBack } from './lease.ts';
import { type Provenance, provenance } from './provenance.ts';

/** A whole answer, whose pin held before and after it. */
export interface Result {
  /** All that was not streamed. */
  output: Output;
  ending: Ending;
  provenance: Provenance;
}

/**
 * The request path between a dialect's decoding and its encoding. It returns a whole answer from the pinned model, or
 * throws a ProxyError that says why there is none. A stream's output goes to `emit` as it comes.
 */
export async function infer(context: RequestContext, request: Inference, emit?: Emit): Promise<Result> {
  const { state, memory } = context;
  const attempts = new Attempts(context, request);
  context.pin = attempts.route.model.resource;
  if (!context.options.background) context.startDeadline();
  try {
    admitUnasked(request, attempts.route.model);
    for (const held = memory.bytes; ; memory.giveBack(memory.bytes - held)) {
      state.quarantine.checkBeforeWaiting(attempts, request);
      const lease = await state.backends.acquire(context, attempts, request);
      const passedOver = attempts.passedOver(lease.target);
      try {
        // Again, as an equal request may have crashed servers while this one waited.
        state.quarantine.check(attempts.route.model, request);
        const answer = await lease.call(emit);
        await lease.confirm();

        const { head } = lease;
        checkRoom(request, answer);
        checkCalled(request, answer);
        context.policy?.check(answer, head);
        state.quarantine.clear(head.route.model, request);
        context.succeeded(head, answer.ending, passedOver);
        const { output, ending } = answer;
        const result = { output, ending, provenance: provenance(context, head, request, answer) };
        lease.release();
        return result;
      } catch (error) {
        lease.release(error);
        if (error instanceof TakenBack) continue;
        if (!(error instanceof UpstreamError)) throw error;
        // The client has part of this answer, and another server's would not continue it.
        if (context.streamedTokens > 0) throw attempts.lastError();
      }
    }
  } catch (error) {
    throw error instanceof ProxyError ? attempts.explain(error) : error;
  } finally {
    context.clearDeadline();
  }
}
