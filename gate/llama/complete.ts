// llama-server's own route for a prompt of token ids.

import * as z from 'zod';
import { tooLong, UpstreamError } from '../../core/upstream/error.ts';
import type { Chat, Completion, Ending, Output } from '../../proxy/inference.ts';
import { nanoseconds } from '../../proxy/protocols/openai/answer.ts';
import { malformed } from '../../proxy/protocols/openai/failure.ts';
import { readFrames } from '../../proxy/protocols/openai/frames.ts';
import type { Call, CallResult, Plan } from '../../proxy/protocols/protocol.ts';
import type { ModelClient } from './model-client.ts';

const ROUTE = '/completion';

const tokenLogprob = z.object({ token: z.string(), logprob: z.number(), bytes: z.array(z.number()).optional() });
const frame = z.object({
  content: z.string(),
  stop: z.boolean(),
  stop_type: z.string().optional(),
  tokens_predicted: z.int().optional(),
  completion_probabilities: z.array(tokenLogprob.extend({ top_logprobs: z.array(tokenLogprob) })).optional(),
  timings: z.object({ prompt_ms: z.number(), predicted_ms: z.number() }).optional(),
});

export async function complete(
  server: ModelClient,
  request: Chat | Completion,
  call: Call,
  prompt: number[],
): Promise<CallResult> {
  const { plan } = call;
  const { logprobs } = request;
  const options = { n_predict: outputLimit(prompt.length, plan), ...plan.sampling };
  const body = {
    ...options,
    ...server.common,
    prompt,
    stream: true,
    json_schema: plan.format === 'json' ? { type: 'object' } : plan.format,
    n_probs: logprobs === undefined ? undefined : Math.max(1, logprobs),
    // Its last frame would repeat the whole prompt.
    response_fields: frame.keyof().options,
  };
  let result: CallResult | undefined;
  for await (const frames of readFrames(server, { route: ROUTE, body }, call)) {
    const outputs: Output[] = [];
    for (const json of frames) {
      const { data } = frame.safeParse(json);
      if (!data || result) throw malformed();
      const entries = data.completion_probabilities?.map(({ top_logprobs, ...own }) => ({
        ...own,
        top_logprobs: logprobs ? top_logprobs.slice(0, logprobs) : undefined,
      }));
      if (data.content || entries?.length) outputs.push({ text: data.content, logprobs: entries });
      if (data.stop) result = { last: outputs, ending: endingOf(data, prompt.length), api: ROUTE, options };
    }
    if (!result && outputs.length > 0) await call.write(outputs);
  }
  if (!result) throw new UpstreamError('incomplete', 'the answer stopped before it was done');
  return result;
}

/** What the window leaves. Held to this, a server that may shift its context never comes to drop any of the prompt. */
export function outputLimit(promptTokens: number, { window, outputTokens }: Plan): number {
  if (promptTokens >= window) throw tooLong({ window, promptTokens });
  return Math.min(outputTokens, window - promptTokens);
}

function endingOf({ stop_type, tokens_predicted, timings }: z.output<typeof frame>, promptTokens: number): Ending {
  return {
    finish: stop_type === 'eos' || stop_type === 'word' ? 'stop' : 'length',
    promptTokens,
    outputTokens: tokens_predicted,
    timings: { prompt: nanoseconds(timings?.prompt_ms), output: nanoseconds(timings?.predicted_ms) },
  };
}
