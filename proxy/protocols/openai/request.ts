import { type Chat, type Completion, type Embedding, type Inference, isUsualRole } from '../../inference.ts';
import type { CheckedCall } from '../protocol.ts';
import { inexpressible } from '../unverified.ts';
import { encodeMessages } from './messages.ts';

export const CHAT = '/v1/chat/completions';
export const EMBEDDINGS = '/v1/embeddings';

export interface OpenAiRequest {
  route: string;
  options: object;
  body: object;
}

export function cannotServe(request: Inference): string | undefined {
  if (request.kind === 'chat') {
    // Ollama continues such a message. One of these servers repeats it first, and another begins a new turn.
    const last = request.messages.at(-1);
    return inexpressible('OpenAI', {
      'an assistant prefill': last?.role === 'assistant' && last.text,
      'a role other than system, user, assistant and tool': !request.messages.every(({ role }) => isUsualRole(role)),
    });
  }
  // These servers scale every vector to length 1, and the two kinds must not meet in one index.
  if (request.kind === 'embedding') return inexpressible('OpenAI', { 'unscaled embeddings': request.unscaled });
  const { raw, suffix, context } = request;
  return inexpressible('OpenAI', { raw, suffix, context: context?.length });
}

export function encodeEmbedding({ inputs, dimensions }: Embedding, { check }: CheckedCall): OpenAiRequest {
  const options = { dimensions: dimensions || undefined };
  const body = { model: check.model, input: inputs, encoding_format: 'float', ...options };
  return { route: EMBEDDINGS, options, body };
}

/** With no `maxTokens`, the server allows what its window has left. */
export function encodeChat(
  request: Chat | Completion,
  call: Pick<CheckedCall, 'plan' | 'backend' | 'check'>,
  maxTokens?: number,
): OpenAiRequest {
  const { plan, backend, check } = call;
  // An unstreamed call is silent until it ends, which would pass for a stall.
  const stream = request.stream || backend.stallTimeoutMs !== undefined;
  const tools = request.kind === 'chat' && request.tools?.length ? request.tools : undefined;
  // llama-server shares Ollama's names for sampling options. vLLM has its own for one of them.
  const options = { max_tokens: maxTokens, ...plan.sampling, repetition_penalty: plan.sampling.repeat_penalty };
  const body = {
    model: check.model,
    messages: encodeMessages(request),
    tools: tools?.map((tool) => ({ type: 'function', function: tool })),
    tool_choice: request.kind === 'chat' && request.mustCall ? 'required' : undefined,
    stream,
    stream_options: stream ? { include_usage: true } : undefined,
    response_format: encodeFormat(request.format),
    logprobs: request.logprobs === undefined ? undefined : true,
    top_logprobs: request.logprobs,
    ...encodeThinking(plan.think),
    ...options,
  };
  return { route: CHAT, options, body };
}

/** llama-server accepts `json_object` and does not enforce it, so "any JSON" is asked for as a schema too. */
function encodeFormat(format: Chat['format']): object | undefined {
  if (format === undefined) return undefined;
  const schema = format === 'json' ? { type: 'object' } : format;
  return { type: 'json_schema', json_schema: { name: 'answer', schema } };
}

/** The API has a field for the level only. Whether a model thinks at all is up to its template. */
function encodeThinking(think: Chat['think']): object {
  if (think === undefined) return {};
  const level = typeof think === 'string' ? { reasoning_effort: think } : {};
  return { ...level, chat_template_kwargs: { enable_thinking: think !== false, ...level } };
}
