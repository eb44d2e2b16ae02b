import * as z from 'zod';
import { UpstreamError } from '../../../core/upstream/error.ts';
import type { JsonObject } from '../../../core/util/json.ts';
import { clip } from '../../../core/util/text.ts';
import type { Ending, Logprob, Output, TokenLogprob } from '../../inference.ts';
import type { CallResult, Plan } from '../protocol.ts';
import { malformed } from './failure.ts';
import { ToolCalls, toolCallFragment } from './tool-calls.ts';

/** Any other, such as `content_filter` or vLLM's `abort`, means that something broke the answer off. */
const FINISHES = new Map<string, Ending['finish']>([
  ['stop', 'stop'],
  ['eos', 'stop'],
  ['tool_calls', 'stop'],
  ['length', 'length'],
]);

const text = z.string().nullish();
const figure = z
  .number()
  .nullish()
  .transform((value) => value ?? undefined);

const tokenLogprob = z.object({ token: z.string(), logprob: z.number(), bytes: z.array(z.number()).nullish() });
const logprob = tokenLogprob.extend({ top_logprobs: z.array(tokenLogprob).nullish() });
const message = z.object({
  content: text,
  refusal: text,
  reasoning_content: text,
  reasoning: text,
  tool_calls: z.array(toolCallFragment).nullish(),
});
const choice = z.object({
  message: message.nullish(),
  delta: message.nullish(),
  logprobs: z.object({ content: z.array(logprob).nullish() }).nullish(),
  finish_reason: text,
});
const frame = z.object({
  choices: z.array(choice).max(1),
  usage: z.object({ prompt_tokens: figure, completion_tokens: figure }).nullish(),
  /** llama-server's own addition. */
  timings: z.object({ prompt_ms: figure, predicted_ms: figure }).nullish(),
});

/** Reads a chat completion, streamed or not: a whole body is a stream of one frame. */
export class ChatAnswer {
  #last: Output[] = [];
  readonly #alternatives: number | undefined;
  readonly #toolCalls = new ToolCalls();
  #finish: Ending['finish'] | undefined;
  #begun = false;
  #promisedCalls = false;
  #usage: z.output<typeof frame>['usage'];
  #timings: z.output<typeof frame>['timings'];

  constructor(alternatives: number | undefined) {
    this.#alternatives = alternatives;
  }

  get heldBytes(): number {
    return this.#toolCalls.bytes;
  }

  /** The output of these frames. What comes together with the ending is kept for the result. */
  read(frames: JsonObject[]): Output[] {
    const outputs = frames.flatMap((json) => {
      const { data } = frame.safeParse(json);
      if (!data) throw malformed();
      this.#usage = data.usage ?? this.#usage;
      this.#timings = data.timings ?? this.#timings;
      return data.choices.flatMap((only) => this.#read(only));
    });
    if (!this.#finish) return outputs;
    this.#last = this.#last.concat(outputs);
    return [];
  }

  /** The tool calls are whole only now. Throws unless the answer is. */
  end({ outputTokens, window }: Plan): Pick<CallResult, 'last' | 'ending'> {
    const finish = this.#finish;
    if (!finish) throw new UpstreamError('incomplete', 'the answer stopped before it was done');
    // Some servers say `tool_calls` even when the limit ended the answer.
    const { prompt_tokens: read = 0, completion_tokens: written = 0 } = this.#usage ?? {};
    const atLimit = finish === 'length' || written >= Math.min(outputTokens, window - read);
    const { calls: toolCalls, cut } = this.#toolCalls.assemble(atLimit);
    const missing = this.#promisedCalls && toolCalls.length === 0;
    if (missing && !atLimit) throw malformed();
    if (toolCalls.length > 0) this.#last.push({ text: '', toolCalls });
    const ending = {
      finish: cut || missing ? 'length' : finish,
      promptTokens: this.#usage?.prompt_tokens,
      outputTokens: this.#usage?.completion_tokens,
      timings: { prompt: nanoseconds(this.#timings?.prompt_ms), output: nanoseconds(this.#timings?.predicted_ms) },
    };
    return { last: this.#last, ending };
  }

  #read({ message, delta, logprobs, finish_reason: reason }: z.output<typeof choice>): Output[] {
    const said = delta ?? message;
    // Only the frame that closes a stream may have neither.
    if (!said && !(this.#begun && reason)) throw malformed();
    this.#begun = true;
    this.#promisedCalls ||= reason === 'tool_calls';
    const fragments = said?.tool_calls ?? [];
    const output = {
      text: said?.content || said?.refusal || '',
      thinking: said?.reasoning_content || said?.reasoning || undefined,
      logprobs: logprobs?.content?.length ? logprobs.content.map((entry) => this.#readLogprob(entry)) : undefined,
    };
    const saysSomething = Boolean(output.text || output.thinking || output.logprobs);
    if (this.#finish && (saysSomething || fragments.length > 0)) throw malformed();
    this.#toolCalls.add(fragments, !delta);
    if (reason) this.#finish = this.#finish === 'length' ? 'length' : readFinish(reason);
    return saysSomething ? [output] : [];
  }

  /** llama-server gives one alternative when asked for none. */
  #readLogprob({ top_logprobs, ...own }: z.output<typeof logprob>): Logprob {
    const top = top_logprobs?.slice(0, this.#alternatives).map(readToken);
    return { ...readToken(own), top_logprobs: top?.length ? top : undefined };
  }
}

function readFinish(reason: string): Ending['finish'] {
  const finish = FINISHES.get(reason);
  if (!finish) throw new UpstreamError('incomplete', 'the server broke the answer off', { quote: clip(reason) });
  return finish;
}

function readToken({ token, logprob, bytes }: z.output<typeof tokenLogprob>): TokenLogprob {
  return { token, logprob, bytes: bytes ?? undefined };
}

export function nanoseconds(ms: number | undefined): number | undefined {
  return ms === undefined ? undefined : Math.round(ms * 1e6);
}
