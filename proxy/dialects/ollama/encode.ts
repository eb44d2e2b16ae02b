import { isoNow } from '../../../core/util/clock.ts';
import { OverflowError, type ProxyError } from '../../errors.ts';
import type { Chat, Completion, Embedding, Ending, Output } from '../../inference.ts';
import type { Encoder } from '../../listeners/http/encoder.ts';
import type { Result } from '../../pipeline/pipeline.ts';
import type { Decoded } from '../dialect.ts';

export const NDJSON = 'application/x-ndjson';

export function errorBody(error: ProxyError): object {
  const ollamasWords = error instanceof OverflowError ? 'the input length exceeds the context length; ' : '';
  return { error: ollamasWords + error.message };
}

export function generationEncoder({ model, request }: Decoded<Completion | Chat>): Encoder {
  function frame({ text, thinking, toolCalls, logprobs }: Output, done: boolean): object {
    const created_at = isoNow();
    const tool_calls = toolCalls?.map(({ id, ...call }, index) => ({ id, function: { index, ...call } }));
    return request.kind === 'chat'
      ? { model, created_at, message: { role: 'assistant', content: text, thinking, tool_calls }, logprobs, done }
      : { model, created_at, response: text, thinking, tool_calls, logprobs, done };
  }

  function whole({ output, ending, provenance }: Result): object {
    const { finish, context } = ending;
    return Object.assign(frame(output, true), { done_reason: finish, context }, usage(ending), {
      inference_provenance: provenance,
    });
  }

  if (!request.stream) return { whole };

  // The line that nearly every token becomes, written out by hand: it takes a third of the time.
  const opening = `{"model":${JSON.stringify(model)},"created_at":"`;
  const [middle, closing] =
    request.kind === 'chat' ? ['","message":{"role":"assistant","content":', '}'] : ['","response":', ''];
  const textLine = (text: string) => `${opening}${isoNow()}${middle}${JSON.stringify(text)}${closing},"done":false}\n`;

  return {
    contentType: NDJSON,
    part: (output) => (output.thinking || output.logprobs ? line(frame(output, false)) : textLine(output.text)),
    // As from Ollama, the last line has no content: some clients would not look for any there.
    end(result) {
      const { text, thinking, toolCalls, logprobs } = result.output;
      const rest = text || thinking || toolCalls || logprobs ? line(frame(result.output, false)) : '';
      return rest + line(whole({ ...result, output: { text: '' } }));
    },
    // The headers have gone, so the code travels in the frame.
    error: (error) => line({ ...errorBody(error), code: error.code }),
  };
}

export function embeddingEncoder({ model, request }: Decoded<Embedding>): Encoder {
  return {
    whole: ({ ending, provenance }) => ({
      ...(request.unscaled
        ? { embedding: ending.embeddings?.[0] ?? [] }
        : { model, embeddings: ending.embeddings, ...usage(ending) }),
      inference_provenance: provenance,
    }),
  };
}

export function line(frame: object): string {
  return `${JSON.stringify(frame)}\n`;
}

export function usage({ promptTokens, outputTokens, timings }: Ending): object {
  return {
    total_duration: timings.total,
    load_duration: timings.load,
    prompt_eval_count: promptTokens,
    prompt_eval_duration: duration(timings.prompt),
    eval_count: outputTokens,
    eval_duration: duration(timings.output),
  };
}

/** Ollama's Go engine can report the lowest int64, which a double rounds to a number that Go clients cannot read. */
function duration(nanoseconds: number | undefined): number | undefined {
  return nanoseconds && Math.max(0, nanoseconds);
}
