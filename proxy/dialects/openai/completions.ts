import type { CompletionChoice, Completion as TextCompletion } from 'openai/resources/completions';
import * as z from 'zod';
import { samplingOf } from '../../../core/table/sampling.ts';
import type { JsonObject } from '../../../core/util/json.ts';
import type { Completion, Logprob, Output } from '../../inference.ts';
import type { Encoder } from '../../listeners/http/encoder.ts';
import type { Result } from '../../pipeline/pipeline.ts';
import { refused } from '../common/fields.ts';
import { guarded } from '../common/guarded.ts';
import { newId } from '../common/ids.ts';
import type { Decoded } from '../dialect.ts';
import { decode } from '../schema.ts';
import { EVENT_STREAM, event, PING } from '../sse.ts';
import { alternatives, generation, outputTokens, single, texts } from './fields.ts';
import { errorBody, lastChunks, unixTime, usageOf } from './wire.ts';

export interface CompletionRequest extends Decoded<Completion> {
  includeUsage: boolean;
}

type Finish = CompletionChoice['finish_reason'];
/** The SDK has one type for an answer and a chunk, though only the last chunk has a reason. */
type Choice = Omit<CompletionChoice, 'finish_reason'> & { finish_reason: Finish | null; reasoning: string | undefined };

const completionBody = guarded({
  ...generation,
  prompt: texts.refine(({ length }) => length <= 1, 'must be one prompt; send a request for each'),
  suffix: z.string().optional(),
  max_tokens: outputTokens,
  max_completion_tokens: outputTokens,
  logprobs: alternatives,
  best_of: single,
  echo: refused('a backend neither returns nor scores the prompt'),
});

export function decodeCompletion(json: JsonObject): CompletionRequest {
  const body = decode(completionBody, json);
  return {
    model: body.model,
    includeUsage: body.stream_options?.include_usage ?? false,
    request: {
      kind: 'completion',
      stream: body.stream,
      prompt: body.prompt.join(''),
      suffix: body.suffix,
      sampling: samplingOf(body),
      outputTokens: body.max_completion_tokens ?? body.max_tokens,
      logprobs: body.logprobs,
    },
  };
}

export function completionEncoder({ model, request, includeUsage }: CompletionRequest): Encoder {
  const head = {
    id: newId('cmpl-'),
    object: 'text_completion',
    created: unixTime(),
    model,
  } satisfies Partial<TextCompletion>;
  // Offsets count from the start of the prompt.
  let offset = request.prompt.length;

  function logprobsOf(entries: Logprob[]): CompletionChoice.Logprobs {
    return {
      tokens: entries.map(({ token }) => token),
      token_logprobs: entries.map(({ logprob }) => logprob),
      top_logprobs: entries.map(({ top_logprobs = [] }) =>
        Object.fromEntries(top_logprobs.map(({ token, logprob }) => [token, logprob])),
      ),
      text_offset: entries.map(({ token }) => {
        offset += token.length;
        return offset - token.length;
      }),
    };
  }

  function frame({ text, thinking, logprobs }: Output, finish_reason: Finish | null): object {
    const choice: Choice = {
      index: 0,
      text,
      reasoning: thinking,
      logprobs: logprobs ? logprobsOf(logprobs) : null,
      finish_reason,
    };
    return { ...head, choices: [choice] };
  }

  const last = ({ output, ending }: Result) => frame(output, ending.finish === 'length' ? 'length' : 'stop');

  if (!request.stream) {
    return {
      whole: (result) => ({ ...last(result), usage: usageOf(result.ending), inference_provenance: result.provenance }),
    };
  }
  return {
    contentType: EVENT_STREAM,
    part: (output) => event(frame(output, null)),
    end: (result) => lastChunks(last(result), result, includeUsage),
    error: (error) => event(errorBody(error)),
    ping: PING,
  };
}
