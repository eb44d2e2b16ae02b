import type {
  ChatCompletion,
  ChatCompletionChunk,
  ChatCompletionMessageToolCall,
} from 'openai/resources/chat/completions';
import type { Output } from '../../../inference.ts';
import type { Encoder } from '../../../listeners/http/encoder.ts';
import type { Result } from '../../../pipeline/pipeline.ts';
import { newId } from '../../common/ids.ts';
import { callsOf } from '../../common/tools.ts';
import { EVENT_STREAM, event, PING } from '../../sse.ts';
import { customInput, declarationOf } from '../tools.ts';
import { errorBody, lastChunks, tokenLogprob, unixTime, usageOf } from '../wire.ts';
import type { ChatRequest } from './decode.ts';

/** OpenAI's chat API shows no thinking. This is where Ollama's version of it does. */
type WithReasoning<T> = T & { reasoning?: string | undefined };

export function chatEncoder(decoded: ChatRequest): Encoder {
  const head = { id: newId('chatcmpl-'), created: unixTime(), model: decoded.model };
  let begun = false;

  function toolCalls(output: Output): ChatCompletionMessageToolCall[] | undefined {
    const calls = callsOf(output, decoded, 'call_');
    if (calls.length === 0) return undefined;
    return calls.map(({ id, ...call }) =>
      declarationOf(call.name, decoded.declared)?.kind === 'custom'
        ? { id, type: 'custom', custom: { name: call.name, input: customInput(call) } }
        : { id, type: 'function', function: { name: call.name, arguments: JSON.stringify(call.arguments) } },
    );
  }

  function whole(result: Result): object {
    const { output, ending, provenance } = result;
    const tool_calls = toolCalls(output);
    const message: WithReasoning<ChatCompletion.Choice['message']> = {
      role: 'assistant',
      content: output.text || (tool_calls ? null : ''),
      reasoning: output.thinking,
      refusal: null,
      tool_calls,
    };
    const choices = [{ index: 0, message, logprobs: logprobsOf(output), finish_reason: finishOf(result) }];
    const completion: ChatCompletion = { ...head, object: 'chat.completion', choices, usage: usageOf(ending) };
    return { ...completion, inference_provenance: provenance };
  }

  function chunk(
    delta: WithReasoning<ChatCompletionChunk.Choice.Delta>,
    rest?: Partial<ChatCompletionChunk.Choice>,
  ): ChatCompletionChunk {
    const choices = [{ index: 0, delta, logprobs: null, finish_reason: null, ...rest }];
    return { ...head, object: 'chat.completion.chunk', choices, usage: decoded.includeUsage ? null : undefined };
  }

  function part(output: Output): string {
    // The role has a chunk to itself: the SDKs' helpers count a first chunk's log probabilities twice.
    const opening = begun ? '' : event(chunk({ role: 'assistant', content: '' }));
    begun = true;
    const { text, thinking, logprobs } = output;
    if (!text && !thinking && !logprobs) return opening;
    return opening + event(chunk({ content: text, reasoning: thinking }, { logprobs: logprobsOf(output) }));
  }

  function end(result: Result): string {
    const calls = toolCalls(result.output)?.map((call, index) => event(chunk({ tool_calls: [{ index, ...call }] })));
    const finish = chunk({}, { finish_reason: finishOf(result) });
    return part(result.output) + (calls?.join('') ?? '') + lastChunks(finish, result, decoded.includeUsage);
  }

  if (!decoded.request.stream) return { whole };
  return { contentType: EVENT_STREAM, part, end, error: (error) => event(errorBody(error)), ping: PING };
}

/** A cut outranks tool calls: the model may have meant to make more. */
function finishOf({ output, ending }: Result): ChatCompletion.Choice['finish_reason'] {
  if (ending.finish === 'length') return 'length';
  return output.toolCalls?.length ? 'tool_calls' : 'stop';
}

function logprobsOf({ logprobs }: Output): ChatCompletion.Choice.Logprobs | null {
  return logprobs ? { content: logprobs.map(tokenLogprob), refusal: null } : null;
}
