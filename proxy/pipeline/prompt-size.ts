import type { Chat, Inference, Message } from '../inference.ts';

// A template wraps each message, call and tool, so this cost grows with the request, and no fixed reserve covers it.
const MESSAGE_FRAME = 16;
const TOOL_FRAME = 64;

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
      return request.inputs.reduce((longest, input) => Math.max(longest, bytes(input)), 0);
  }
}

function chatBytes({ messages, tools = [] }: Chat): number {
  return sum(messages, messageBytes) + sum(tools, toolBytes);
}

function messageBytes({ role, text, thinking, toolName, toolCallId, toolCalls = [] }: Message): number {
  return MESSAGE_FRAME + sum([role, text, thinking, toolName, toolCallId], bytes) + sum(toolCalls, toolBytes);
}

/** Templates print tools with Go's JSON encoder, which writes each of these characters as six. */
function toolBytes(tool: object): number {
  return TOOL_FRAME + bytes(JSON.stringify(tool).replace(/[<>&\u2028\u2029]/g, '\\u0000'));
}

function bytes(text: string | undefined): number {
  return text ? Buffer.byteLength(text) : 0;
}

function sum<T>(items: readonly T[], size: (item: T) => number): number {
  return items.reduce((total, item) => total + size(item), 0);
}
