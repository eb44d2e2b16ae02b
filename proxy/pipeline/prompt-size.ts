import type { Model } from '../../core/table/schema.ts';
import { isUpstreamError } from '../../core/upstream/error.ts';
import { type Chat, type Inference, isLoad, isRerank, type Message, mediaOf, type Tool } from '../inference.ts';
import { toolsForOllama } from '../protocols/ollama/schema/tools.ts';

// A template wraps each message, call and tool, so this cost grows with the request, and no fixed reserve covers it.
const MESSAGE_FRAME = 16;
const TOOL_FRAME = 64;

/** More than any token of a vocabulary in use holds, white space aside. Most never cross a space. */
const TOKEN_CHARACTERS = 1024;
const TOKEN_WORDS = 16;

/**
 * An upper estimate of a prompt's tokens: no tokenizer in use makes more than one token of a UTF-8 byte.
 * Embedding inputs each have the window to themselves, so the longest counts.
 */
export function promptBytes(request: Inference): number {
  switch (request.kind) {
    case 'completion':
      return bytes(request.prompt) + bytes(request.system) + bytes(request.suffix) + (request.context?.length ?? 0);
    case 'chat':
      return chatBytes(request);
    case 'embedding':
      return bytes(request.query) + request.inputs.reduce((longest, input) => Math.max(longest, bytes(input)), 0);
  }
}

/** As `promptBytes`, which `plan` has already, but over all the inputs of an embedding. */
export function totalBytes(request: Inference, plan: { bytes: number }): number {
  return request.kind === 'embedding'
    ? sum(request.inputs, bytes) + request.inputs.length * bytes(request.query)
    : plan.bytes;
}

/** An upper estimate of the tokens that a request has in the server's cache at its end. */
export function mostTokens(request: Inference, { context }: Model): number {
  const prompt = totalBytes(request, { bytes: promptBytes(request) });
  if (request.kind === 'embedding')
    return prompt + request.inputs.length * (isRerank(request) ? context.templateReserve : MESSAGE_FRAME);
  if (mediaOf(request).length > 0) return Number.POSITIVE_INFINITY;
  const { outputTokens = request.outputCeiling ?? context.defaultOutputTokens } = request;
  const output = Math.min(typeof outputTokens === 'number' ? outputTokens : context.tokens, context.maxOutputTokens);
  return Math.min(context.tokens, prompt + context.templateReserve + output);
}

function chatBytes({ messages, tools }: Chat): number {
  return sum(messages, messageBytes) + (tools ? Math.max(sum(tools, toolBytes), inlinedBytes(tools)) : 0);
}

/** Ollama gets tools with their references written out, and other backends get them as they came. */
function inlinedBytes(tools: Tool[]): number {
  try {
    return sum(toolsForOllama(tools), toolBytes);
  } catch (error) {
    // Tools that cannot be written out are never sent to Ollama.
    if (isUpstreamError(error, 'unsupported')) return 0;
    throw error;
  }
}

function messageBytes({ role, text, thinking, toolName, toolCallId, toolCalls = [] }: Message): number {
  return MESSAGE_FRAME + sum([role, text, thinking, toolName, toolCallId], bytes) + sum(toolCalls, toolBytes);
}

/** Templates print tools with Go's JSON encoder, which writes each of these characters as six. */
function toolBytes(tool: object): number {
  return TOOL_FRAME + bytes(JSON.stringify(tool).replace(/[<>&\u2028\u2029]/g, '\\u0000'));
}

/**
 * A lower bound on a prompt's tokens, for any tokenizer and any template that marks where a turn begins. It leaves out
 * all that some template drops: thinking, an assistant's text (which may hold thinking), tools and unusual roles.
 * It does not know of a pin that has embedding inputs cut.
 */
export function fewestTokens(request: Inference): number {
  if (isLoad(request)) return 0;
  if (request.kind === 'embedding') {
    // Only words count: WordPiece reads a word of any length as one unknown token.
    const most = request.inputs.reduce((words, input) => Math.max(words, measure(input).words), 0);
    return request.truncate ? 0 : Math.ceil(most / TOKEN_WORDS);
  }
  if (request.kind === 'completion') {
    const { prompt, system = '', raw, suffix } = request;
    return textTokens([prompt, raw || suffix ? '' : system].map(measure));
  }

  const texts: TextSize[] = [];
  let turns = 0;
  let speaker = '';
  let hasCalled = false;
  for (const { role, text, toolCalls } of request.messages) {
    // Some templates print a tool's result only right after a call.
    if (role !== 'tool') hasCalled = role === 'assistant' && Boolean(toolCalls?.length);
    const isResult = role === 'tool' && hasCalled;
    if (role !== 'system' && role !== 'user' && role !== 'assistant' && !isResult) continue;
    const size = measure(text);
    if (role !== 'assistant') texts.push(size);
    // A system message may be moved and an empty turn left out. Ollama joins neighbours of one role, but for results.
    if (isResult || (role !== 'system' && (size.characters > 0 || hasCalled))) {
      // Each turn has a token that marks it, and a user's has another for its text.
      if (role !== speaker || isResult) turns += role === 'user' ? 2 : 1;
      speaker = role;
    } else if (role === 'user' && speaker === 'assistant') speaker = '';
  }
  return Math.max(turns, textTokens(texts));
}

interface TextSize {
  /** Those that no tokenizer or template trims or collapses. */
  characters: number;
  /** Stretches between spaces or line ends that have an ASCII letter or digit, which every vocabulary knows. */
  words: number;
}

function textTokens(texts: TextSize[]): number {
  const byWords = sum(texts, ({ words }) => words) / TOKEN_WORDS;
  return Math.ceil(Math.max(byWords, sum(texts, ({ characters }) => characters) / TOKEN_CHARACTERS));
}

/** A plain loop, since a text may have millions of words. */
function measure(text: string): TextSize {
  let [characters, words, inWord] = [0, 0, false];
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code === 0x20 || code === 0x0a) inWord = false;
    // Unicode's white space and control characters all lie outside these ranges.
    else if ((code > 0x20 && code < 0x7f) || (code > 0xa0 && code < 0x1680) || code > 0x3000) characters += 1;
    if (!inWord && ((code >= 0x30 && code <= 0x39) || ((code | 0x20) >= 0x61 && (code | 0x20) <= 0x7a))) {
      words += 1;
      inWord = true;
    }
  }
  return { characters, words };
}

function bytes(text: string | undefined): number {
  return text ? Buffer.byteLength(text) : 0;
}

function sum<T>(items: readonly T[], size: (item: T) => number): number {
  return items.reduce((total, item) => total + size(item), 0);
}
