// Chats and completions. llama-server takes no window from a request, so a prompt is counted before it is sent.

import { recover, unsupported } from '../../core/upstream/error.ts';
import { TextPieces } from '../../core/util/pieces.ts';
import type { Chat, Completion, Message, Output, Tool } from '../../proxy/inference.ts';
import { isCount, mediaOf } from '../../proxy/inference.ts';
import { checkCrashes } from '../../proxy/pipeline/capacity.ts';
import { safeTool } from '../../proxy/protocols/ollama/schema/guard.ts';
import { SEPARATOR } from '../../proxy/protocols/ollama/template.ts';
import { ChatAnswer } from '../../proxy/protocols/openai/answer.ts';
import { readFrames } from '../../proxy/protocols/openai/frames.ts';
import { CHAT, encodeChat } from '../../proxy/protocols/openai/request.ts';
import { holdToPin } from '../../proxy/protocols/openai/window.ts';
import type { Call, CallResult, CheckedCall } from '../../proxy/protocols/protocol.ts';
import { complete, outputLimit } from './complete.ts';
import type { ModelClient } from './model-client.ts';
import { MAX_RUN } from './runs.ts';
import type { ServedModel } from './served-model.ts';

type Generation = Chat | Completion;

export async function generate(server: ModelClient, asked: Generation, call: CheckedCall): Promise<CallResult> {
  const request =
    asked.kind === 'chat'
      ? { ...asked, messages: checkedMessages(asked), tools: checkedTools(asked, server.model, call) }
      : asked;
  if (request.kind === 'completion' && (request.raw || request.suffix))
    return complete(server, request, call, await ownPrompt(server, request, call));

  const prefill = prefillOf(request);
  const continues = Boolean(prefill) || (request.kind === 'completion' && Boolean(request.context?.length));
  const returnsContext = request.kind === 'completion' && mediaOf(request).length === 0;
  const { plan, meter } = call;
  // Bytes show that most short requests with an output limit fit, and have no run that is too long to tokenize.
  const isShort = plan.bytes + plan.outputTokens <= plan.safeBytes && plan.bytes <= MAX_RUN;
  const mustCount = continues || returnsContext || isCount(request) || !isShort;
  if (mediaOf(request).length > 0 && (continues || isCount(request))) {
    throw unsupported(
      'images: llama-server can neither count them, nor take them with a context or an assistant prefill',
    );
  }
  if (!mustCount) return chat(server, request, call, plan.outputTokens);

  const text = await server.render(chatBody(request, call), meter);
  const context = (request.kind === 'completion' && request.context) || [];
  const prompt = context.concat(await server.tokenize(text, { whole: context.length === 0 }, meter));
  if (isCount(request)) {
    return {
      last: [],
      ending: { finish: 'stop', promptTokens: prompt.length, timings: {} },
      api: '/tokenize',
      options: {},
    };
  }
  if (prefill && (!text.trimEnd().endsWith(prefill.trim()) || (request.kind === 'chat' && request.tools?.length))) {
    throw unsupported("messages: this llama-server would not continue the assistant's last one, or not with tools");
  }
  // Its chat route repeats a prefill in some builds, and takes no token ids.
  const answer = (each: CheckedCall) =>
    continues ? complete(server, request, each, prompt) : chat(server, request, each, outputLimit(prompt.length, plan));
  return returnsContext ? withContext(server, prompt, call, answer) : answer(call);
}

/** With no output limit, for the template alone. */
export function chatBody(
  request: Generation,
  call: Pick<CheckedCall, 'plan' | 'backend' | 'check'>,
  maxTokens?: number,
  stream = false,
) {
  // llama-server keeps neighbours of one role apart by itself. Told to call a tool, it only forbids the answer to end,
  // so a model that prefers text would talk up to its limit. forceCall gets the call under a schema.
  const shown =
    request.kind === 'chat'
      ? { ...request, messages: request.messages.filter((each) => each !== SEPARATOR), mustCall: false }
      : request;
  // It refuses a prefill while thinking is on, which is its default.
  const endsInAssistant = request.kind === 'chat' && request.messages.at(-1)?.role === 'assistant';
  const plan = { ...call.plan, think: endsInAssistant ? false : call.plan.think };
  return encodeChat({ ...shown, stream, format: plan.format }, { ...call, plan }, maxTokens).body;
}

/** Always as a stream: a busy server, and any router, would not notice that the client of another call has gone. */
async function chat(
  server: ModelClient,
  request: Generation,
  call: CheckedCall,
  maxTokens: number,
): Promise<CallResult> {
  checkNul(request, server);
  const body = { ...chatBody(request, call, maxTokens, true), ...server.common };
  const answer = new ChatAnswer(request.logprobs);
  for await (const frames of readFrames(server, { route: CHAT, body }, call, () => answer.heldBytes)) {
    const outputs = answer.read(frames);
    if (outputs.length > 0) await call.write(outputs);
  }
  const { last, ending } = answer.end(call.plan);
  return {
    last,
    ending: holdToPin(ending, call),
    api: CHAT,
    options: { max_tokens: maxTokens, ...call.plan.sampling },
  };
}

/** A prompt that passes through no chat template. /infill is not used, since it cuts both sides of the gap to one batch. */
async function ownPrompt(server: ModelClient, request: Completion, { meter }: Call): Promise<number[]> {
  const { prompt, suffix, system, images, context } = request;
  if (system || images?.length || context?.length)
    throw unsupported('raw and suffix take no system, images or context');
  if (!suffix) return server.tokenize(prompt, {}, meter);
  const gap = server.model.header?.gapTokens;
  if (!gap) throw unsupported('suffix: the model has no tokens to mark a gap with, and does not support insert');
  const plain = (text: string) => server.tokenize(text, { whole: false, plain: true }, meter);
  return [await server.tokenize(''), gap.pre, await plain(prompt), gap.suf, await plain(suffix), gap.mid].flat();
}

/** Ollama's clients pass a completion's `context` back to go on from it. */
async function withContext(
  server: ModelClient,
  prompt: number[],
  call: CheckedCall,
  answer: (call: CheckedCall) => Promise<CallResult>,
): Promise<CallResult> {
  const said = new TextPieces();
  const note = (outputs: Output[]): Output[] => {
    for (const { text } of outputs) said.add(text);
    return outputs;
  };
  const result = await answer({ ...call, write: (outputs) => call.write(note(outputs)) });
  note(result.last);
  // An answer that is not safe to tokenize is still whole.
  const tokens = await server
    .tokenize(said.take(), { whole: false }, call.meter)
    .catch(recover(['unsupported'], () => undefined));
  result.ending.context = tokens && prompt.concat(tokens);
  return result;
}

/** A server with a projector reads a chat's prompt as a C string, whether or not it has an image. */
function checkNul(request: Generation, { instance }: ModelClient): void {
  const { vision, audio } = instance.props.modalities;
  if (!vision && !audio) return;
  const printed = request.kind === 'chat' ? [request.messages, request.tools] : [request.system, request.prompt];
  if (hasNul(printed))
    throw unsupported('the prompt has a NUL character, and llama-server with a projector would drop all that follows');
}

function hasNul(value: unknown): boolean {
  if (typeof value === 'string') return value.includes('\0');
  return typeof value === 'object' && value !== null && Object.entries(value).flat().some(hasNul);
}

function prefillOf(request: Generation): string | undefined {
  const last = request.kind === 'chat' ? request.messages.at(-1) : undefined;
  return last?.role === 'assistant' ? last.text : undefined;
}

/** Of an assistant's message at the end, llama-server keeps only the text. With none, it may open no turn to answer in. */
function checkedMessages({ messages }: Chat): Message[] {
  const at = messages.findLastIndex(
    ({ role, text, thinking, images, toolCalls }) =>
      role !== 'assistant' || text || thinking || images?.length || toolCalls?.length,
  );
  const last = messages[at];
  if (last?.role === 'assistant' && (!last.text || last.toolCalls?.length)) {
    throw unsupported(
      "messages: the last is the assistant's, and llama-server would leave out all but its text: add the tools' results, or a user's message",
    );
  }
  return last ? messages.slice(0, at + 1) : messages;
}

function checkedTools({ tools = [] }: Chat, { capabilities }: ServedModel, { plan }: Call): Tool[] {
  if (tools.length > 0 && !capabilities.includes('tools')) {
    throw unsupported('tools: the model does not support tools, and its template would leave them out');
  }
  // A tool's schema becomes a grammar too.
  for (const { parameters } of tools) checkCrashes({ format: parameters });
  return tools.map((tool) => safeTool(tool, plan.outputTokens));
}
