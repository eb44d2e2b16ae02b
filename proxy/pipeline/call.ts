import { UpstreamError } from '../../core/upstream/error.ts';
import type { GateTerms } from '../../core/upstream/gate-terms.ts';
import { settledWithin } from '../../core/util/wait.ts';
import type { Inference, Output } from '../inference.ts';
import { fitToTemplate } from '../protocols/ollama/template.ts';
import type { Plan } from '../protocols/protocol.ts';
import type { Head } from '../telemetry/record.ts';
import { type Answer, AnswerBuffer } from './answer-buffer.ts';
import type { Attempt } from './attempt.ts';
import type { RequestContext } from './context.ts';
import { diagnose } from './diagnose.ts';
import { embed } from './embeddings.ts';
import { forceCall } from './forced-call.ts';

/** The end of an answer that has no room follows its one token at once. */
const FIRST_TOKEN_HOLD_MS = 250;

/** Sends the prompt down a verified connection. Yields what the client may have at once, and returns the rest. */
export async function* call(
  context: RequestContext,
  attempt: Attempt,
  head: Head,
  asked: Inference,
  plan: Plan,
): AsyncGenerator<Output[], Answer> {
  const { state } = context;
  const { byGate } = attempt.check;
  const unwatch = state.stalls.watch(
    attempt.session.transport,
    attempt.endpoint.server,
    // A gate times Ollama itself, and its queue is no stall.
    byGate ? undefined : attempt.backend.stallTimeoutMs,
  );
  const send = (request: Inference, terms = plan) => collect(context, attempt, head, request, terms);
  try {
    if (byGate)
      return isStream(asked)
        ? yield* stream(context, attempt, head, asked, { ...plan, tight: false })
        : await send(asked);
    const request = await fitToTemplate(asked, (sample) => state.modelInfo.render(attempt, sample, plan));
    if (request.kind === 'embedding') return await embed(send, request, plan);
    if (request.kind === 'chat' && request.mustCall) return await forceCall(send, request, plan);
    return request.stream ? yield* stream(context, attempt, head, request, plan) : await send(request);
  } catch (error) {
    unwatch();
    throw error instanceof UpstreamError ? await diagnose(error, attempt, asked, plan) : error;
  } finally {
    unwatch();
  }
}

function open(
  { memory, state, options }: RequestContext,
  { session, backend, check, span, waits }: Attempt,
  head: Head,
  request: Inference,
  plan: Plan,
) {
  const buffer = new AnswerBuffer(memory, state.limits.answerBytes);
  const { traceparent } = span ?? options;
  const terms = check.byGate ? termsOf(head, request, waits) : undefined;
  const { background } = options;
  const chunks = session.call({ request, plan, backend, check, traceparent, meter: buffer, terms, background });
  return { buffer, chunks };
}

function termsOf({ route: { model }, target }: Head, request: Inference, waits: boolean): GateTerms {
  return {
    resource: model.resource,
    digests: target.spec.digests,
    tokens: model.context.tokens,
    outputAtMost: request.kind !== 'embedding' && typeof request.outputTokens !== 'number',
    truncateEmbeddings: model.context.truncateEmbeddings ?? false,
    thinkIfAble: request.kind !== 'embedding' && Boolean(request.thinkIfAble),
    wait: waits && model.queue.size > 0,
  };
}

function isStream(request: Inference): boolean {
  return request.kind !== 'embedding' && request.stream;
}

async function collect(
  context: RequestContext,
  attempt: Attempt,
  head: Head,
  request: Inference,
  plan: Plan,
): Promise<Answer> {
  const { buffer, chunks } = open(context, attempt, head, request, plan);
  let next = await chunks.next();
  for (; !next.done; next = await chunks.next()) {
    attempt.answered();
    buffer.keep(next.value);
  }
  return buffer.finish(next.value);
}

async function* stream(
  context: RequestContext,
  attempt: Attempt,
  head: Head,
  request: Inference,
  plan: Plan,
): AsyncGenerator<Output[], Answer> {
  const { buffer, chunks } = open(context, attempt, head, request, plan);
  let next = await chunks.next();
  for (let first = true; !next.done; first = false) {
    attempt.answered();
    // The prompt may turn out to fill the window. A lone first token waits a moment, so that this can still be a 413.
    const ahead = first && plan.tight && next.value.length === 1 ? chunks.next() : undefined;
    if (ahead && (await settledWithin(ahead, FIRST_TOKEN_HOLD_MS)) && (await ahead).done) buffer.keep(next.value);
    else {
      const outputs = buffer.pass(next.value);
      if (outputs.length > 0) {
        if (context.streamedTokens === 0) attempt.streaming();
        context.streamed(head, outputs.length);
        yield outputs;
      }
    }
    next = await (ahead ?? chunks.next());
  }
  return buffer.finish(next.value);
}
