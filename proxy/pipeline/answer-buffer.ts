import { UpstreamError } from '../../core/upstream/error.ts';
import { TextPieces } from '../../core/util/pieces.ts';
import type { Inference, Output } from '../inference.ts';
import type { CallResult, Meter, Plan } from '../protocols/protocol.ts';
import { answerTooLarge, type MemoryReservation } from './memory.ts';

/** What a log probability or a tool call costs to keep, roughly. */
const ENTRY_BYTES = 128;

/** One whole answer of a backend, with all the output that was not streamed. */
export type Answer = Omit<CallResult, 'last'> & { output: Output };

/** Makes one call on an attempt's connection, and streams nothing. */
export type Send = (request: Inference, plan?: Plan) => Promise<Answer>;

/** Holds the output of one call that has not gone to the client, within the limit on answers and the memory budget. */
export class AnswerBuffer implements Meter {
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

  finish({ last, ending, api, options, model }: CallResult): Answer {
    this.keep(last);
    const thinking = this.#thinking.take() || undefined;
    const output = { text: this.#text.take(), thinking, logprobs: this.#logprobs, toolCalls: this.#toolCalls };
    return { output, ending, api, options, model };
  }

  #keepCalls(toolCalls: Output['toolCalls']): void {
    for (const call of toolCalls ?? []) {
      this.#take(ENTRY_BYTES + JSON.stringify(call).length);
      this.#toolCalls ??= [];
      this.#toolCalls.push(call);
    }
  }

  #take(bytes: number): void {
    this.#memory.take(bytes, tooLarge);
  }
}

function tooLarge(limit: number): UpstreamError {
  return new UpstreamError('too-large', answerTooLarge(limit).message);
}
