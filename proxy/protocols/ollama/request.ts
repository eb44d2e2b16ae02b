import { LLAMA_SERVER, runtimeMatches } from '../../../core/upstream/pin.ts';
import type { Chat, Completion, Message } from '../../inference.ts';
import type { Call, PinCheck } from '../protocol.ts';
import { toolsForOllama } from './schema/tools.ts';

/** Only the native API is called: Ollama's `/v1` ignores `num_ctx`, `truncate` and `shift`. */
export function encodeRequest(
  { request, plan, check }: Pick<Call, 'request' | 'plan'> & { check: Pick<PinCheck, 'model'> },
  watched = false,
): { path: string; options: object; body: Record<string, unknown> } {
  const { model } = check;
  const { keepAlive: keep_alive, contextTokens: num_ctx } = plan;
  if (request.kind === 'embedding') {
    const { inputs, dimensions, unscaled, truncate = false } = request;
    const options = { num_ctx, ...plan.runnerOptions };
    const input = unscaled ? { prompt: inputs[0] } : { input: inputs, dimensions, query: request.query };
    const body = { model, keep_alive, truncate, options, ...input };
    return { path: unscaled ? '/api/embeddings' : '/api/embed', options, body };
  }

  const options = Object.assign({ num_ctx }, plan.runnerOptions, { num_predict: plan.outputTokens }, plan.sampling);
  const body = {
    model,
    keep_alive,
    truncate: false,
    shift: false,
    stream: request.stream || watched,
    format: plan.format,
    think: plan.think,
    logprobs: request.logprobs === undefined ? undefined : true,
    top_logprobs: request.logprobs,
    options,
  };
  Object.assign(body, request.kind === 'chat' ? chatFields(request, plan.runtime) : completionFields(request));
  return { path: request.kind === 'chat' ? '/api/chat' : '/api/generate', options, body };
}

function completionFields({ prompt, suffix, system, raw, images, context }: Completion): object {
  return { prompt, suffix, system, raw, images, context };
}

function chatFields({ messages, tools }: Chat, runtime: string | undefined): object {
  // An older Ollama drops nested properties but prints `$defs`, so inlining would hide more than it shows.
  const isOld = runtime !== undefined && runtimeMatches(runtime, '<0.13.5');
  const shown = tools && !isOld && runtime !== LLAMA_SERVER ? toolsForOllama(tools) : tools;
  return { messages: messages.map(encodeMessage), tools: shown?.map((tool) => ({ type: 'function', function: tool })) };
}

function encodeMessage({ role, text, thinking, images, toolCalls, toolName, toolCallId }: Message): object {
  return {
    role,
    content: text,
    thinking,
    images,
    tool_calls: toolCalls?.map(({ id, ...call }, index) => ({ id, function: { index, ...call } })),
    tool_name: toolName,
    tool_call_id: toolCallId,
  };
}
