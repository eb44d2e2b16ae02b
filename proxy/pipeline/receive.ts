import { UpstreamError } from '../../core/upstream/error.ts';
import { TextPieces } from '../../core/util/pieces.ts';
import type { Inference, Output } from '../inference.ts';
import type { Call, CallResult, Plan } from '../protocols/protocol.ts';
import type { Attempt } from './attempt.ts';
import type { Answer, Emit } from './lease.ts';
import type { MemoryReservation } from './memory.ts';

/** What a log probability or a tool call costs to keep, roughly. */
const ENTRY_BYTES = 128;
/** The end of an answer that has no room follows its one token at once. */
const FIRST_TOKEN_HOLD_MS = 250;

/** Makes one call on an attempt's connection, and streams nothing. */
export type Send = (request: Inference, plan?: Plan) => Promise<Answer>;

/** Makes one call, and takes in its output. What does not go to `emit` is in the answer. */
export async function receive(
  attempt: Attempt,
  request: Inference,
  plan: Plan,
  emit: Emit | undefined,
  send: (call: Call) => Promise<CallResult>,
): Promise<Answer> {
  const { context, connection, span } = attempt;
  const buffer = new AnswerBuffer(context.memory, context.state.limits.answerBytes);
  // The prompt may turn out to fill the window. A lone first token waits a moment, so that this can still be a 413.
  let mayHold = plan.tight;
  let held: Output[] = [];
  let timer: NodeJS.Timeout | undefined;
  let [pieces, ended] = [0, false];
  const startedAt = performance.now();

  function pass(to: Emit, more: Output[]): Promise<void> | undefined {
    const outputs = buffer.pass(held.length > 0 ? held.splice(0).concat(more) : more);
    if (outputs.length === 0) return undefined;
    attempt.streamed(outputs.length);
    return to(outputs);
  }

  function write(outputs: Output[]): Promise<void> | undefined {
    attempt.answered();
    pieces += outputs.length;
    const holds = mayHold && outputs.length === 1;
    mayHold = false;
    if (emit && !holds) return pass(emit, outputs);
    if (emit) {
      held = outputs;
      const flush = async () => pass(emit, []);
      timer = setTimeout(() => flush().catch((error: Error) => context.abort(error)), FIRST_TOKEN_HOLD_MS);
    } else buffer.keep(outputs);
    return undefined;
  }

  try {
    const { traceparent } = span ?? context.options;
    const [{ backend }, { watched }] = [connection, attempt];
    const result = await send({ request, plan, backend, traceparent, watched, meter: buffer, write });
    context.slot?.commit?.();
    attempt.answered();
    attempt.ended(result.ending, request, plan, performance.now() - startedAt);
    ended = true;
    buffer.keep(held);
    return buffer.finish(result, plan);
  } finally {
    clearTimeout(timer);
    // A server that refuses a prompt has evaluated none of it.
    if (!ended && (pieces > 0 || context.signal.aborted))
      attempt.brokeOff(request, plan, pieces, performance.now() - startedAt);
  }
}

/** Holds the output of one call that has not gone to the client, within the limit on answers and the memory budget. */
class AnswerBuffer {
  readonly #memory: MemoryReservation;
  readonly #maxBytes: number;
  readonly #text = new TextPieces();
  readonly #thinking = new TextPieces();
  #logprobs: Output['logprobs'];
  #toolCalls: Output['toolCalls'];
  #received = 0;
  #unparsed = 0;

  constructor(memory: MemoryReservation, maxBytes: number) {
    this.#memory = memory;
    this.#maxBytes = maxBytes;
  }

  count(received: number, buffered: number): void {
    this.#received += received;
    if (this.#received > this.#maxBytes) {
      throw new UpstreamError('too-large', `the answer is over the limit of ${this.#maxBytes} bytes`);
    }
    if (buffered > this.#unparsed) this.#take(buffered - this.#unparsed);
    else this.#memory.giveBack(this.#unparsed - buffered);
    this.#unparsed = buffered;
  }

  keep(outputs: readonly Output[]): void {
    // They have been parsed; what is kept of them is counted from here on.
    if (outputs.length > 0) this.count(0, 0);
    for (const { text, thinking = '', toolCalls, logprobs } of outputs) {
      this.#take(text.length + thinking.length);
      this.#text.add(text);
      this.#thinking.add(thinking);
      this.#keepCalls(toolCalls);
      for (const entry of logprobs ?? []) {
        this.#take(ENTRY_BYTES * (1 + (entry.top_logprobs?.length ?? 0)));
        this.#logprobs ??= [];
        this.#logprobs.push(entry);
      }
    }
  }

  /** What of these may be streamed. Tool calls, which a client would act on, are kept until the pin is confirmed. */
  pass(outputs: Output[]): Output[] {
    this.count(0, 0);
    if (!outputs.some(({ toolCalls }) => toolCalls)) return outputs;
    return outputs.flatMap(({ toolCalls, ...said }) => {
      this.#keepCalls(toolCalls);
      return said.text || said.thinking || said.logprobs ? said : [];
    });
  }

  finish({ last, ending, api, options, model }: CallResult, plan: Plan): Answer {
    this.keep(last);
    const thinking = this.#thinking.take() || undefined;
    const output = { text: this.#text.take(), thinking, logprobs: this.#logprobs, toolCalls: this.#toolCalls };
    return { output, ending, api, options, model, plan };
  }

  #keepCalls(toolCalls: Output['toolCalls']): void {
    for (const call of toolCalls ?? []) {
      this.#take(ENTRY_BYTES + JSON.stringify(call).length);
      this.#toolCalls ??= [];
      this.#toolCalls.push(call);
    }
  }

  #take(bytes: number): void {
    this.#memory.take(bytes, 'answer', tooLarge);
  }
}

function tooLarge(message: string): UpstreamError {
  return new UpstreamError('too-large', message);
}
