import type { JsonObject } from '../../../core/util/json.ts';
import { invalid, ProxyError } from '../../errors.ts';
import type { Chat, Completion, Embedding, Inference } from '../../inference.ts';
import { offer } from '../common/tools.ts';
import type { Decoded } from '../dialect.ts';
import { decode } from '../schema.ts';
import { chatBody, embedBody, embeddingsBody, type Generation, generateBody } from './bodies.ts';

export function decodeGenerate(json: JsonObject): Decoded<Completion> {
  const body = decode(generateBody, json);
  if (!body.prompt && body.messages) throw invalid('messages: send them to /api/chat; this route takes prompt');
  const { prompt, suffix, system, raw, images, context } = body;
  return named(body, { kind: 'completion', ...settings(body), prompt, suffix, system, raw, images, context });
}

export function decodeChat(json: JsonObject): Decoded<Chat> {
  const body = decode(chatBody, json);
  if (body.messages.length === 0 && body.prompt)
    throw invalid('prompt: send it to /api/generate; this route takes messages');
  const messages = body.messages.map((entry) => ({
    role: entry.role,
    text: entry.content,
    thinking: entry.thinking,
    images: entry.images,
    toolCalls: entry.tool_calls?.map(({ id, function: call }) => ({ id, ...call })),
    toolName: entry.tool_name,
    toolCallId: entry.tool_call_id,
  }));
  const tools = body.tools?.map((entry, index) => {
    if (entry.function) return entry.function;
    if (entry.type === undefined || entry.type === 'function') throw invalid(`tools[${index}].function: is required`);
    const message = `tools[${index}]: only function tools are allowed; a hosted tool could leave the cluster`;
    throw new ProxyError('forbidden', message);
  });
  const { mode = 'auto', names } = body.tool_choice ?? {};
  const allows = names && ((tool: { name: string }) => names.some(({ name }) => name === tool.name));
  return named(body, { kind: 'chat', ...settings(body), messages, ...offer(tools, { mode, allows }) });
}

export function decodeEmbed(json: JsonObject): Decoded<Embedding> {
  const body = decode(embedBody, json);
  if (body.input.length === 0 && body.prompt) throw invalid('prompt: this route takes input');
  const { input: inputs, dimensions, keep_alive: keepAlive } = body;
  return named(body, { kind: 'embedding', inputs, dimensions, keepAlive });
}

export function decodeEmbeddings(json: JsonObject): Decoded<Embedding> {
  const body = decode(embeddingsBody, json);
  if (!body.prompt && body.input) throw invalid('input: send it to /api/embed; this route takes prompt');
  const inputs = body.prompt ? [body.prompt] : [];
  return named(body, { kind: 'embedding', inputs, unscaled: true, keepAlive: body.keep_alive });
}

function settings(body: Generation): Omit<Chat, 'kind' | 'messages'> {
  const { num_predict: asked, num_ctx: _replaced, ...sampling } = body.options ?? {};
  return {
    stream: body.stream,
    sampling,
    outputTokens: asked !== undefined && asked <= 0 ? 'most' : asked,
    format: body.format || undefined,
    think: body.think,
    logprobs: body.logprobs ? (body.top_logprobs ?? 0) : undefined,
    keepAlive: body.keep_alive,
  };
}

function named<T extends Inference>(
  body: { model: string; options?: { num_ctx?: number | undefined } | undefined },
  request: T,
): Decoded<T> {
  return { model: body.model, request: Object.assign(request, { askedWindow: body.options?.num_ctx }) };
}
