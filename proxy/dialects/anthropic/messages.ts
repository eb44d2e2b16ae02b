import * as z from 'zod';
import type { Message } from '../../inference.ts';
import { type Part, resultOf, toMessage } from '../common/conversation.ts';
import { stringOrList, struct, tagged } from '../common/fields.ts';
import { guarded } from '../common/guarded.ts';
import { base64, opaqueObject } from '../schema.ts';

function blocks<T>(kinds: Record<string, z.ZodType<T>>): z.ZodType<T[]> {
  return stringOrList(tagged('type', kinds), (text) => ({ type: 'text', text }));
}

const text = struct({ text: z.string() });

const image = struct({
  source: tagged('type', { base64: struct({ data: base64.min(1, 'holds no image') }) }),
}).transform(({ source }): Part => ({ images: [source.data] }));

/** A thinking block's signature is ignored, since only Anthropic can check it. */
const thinking = struct({ thinking: z.string() });

const toolUse = struct({ id: z.string(), name: z.string(), input: opaqueObject.default({}) }).transform(
  ({ id, name, input }): Part => ({ toolCalls: [{ id, name, arguments: input }] }),
);

/** A tool that the client's own search has found. The model is shown every tool from the start, deferred ones too. */
const toolReference = struct({ tool_name: z.string() }).transform(
  ({ tool_name }): Part => ({ text: `Available: ${tool_name}` }),
);

/** A template has no flag for a tool that failed, so that is said in words. */
const toolResult = struct({
  tool_use_id: z.string(),
  content: blocks<Part>({ text, image, tool_reference: toolReference }).default([]),
  is_error: z.boolean().optional(),
  status: z.string().optional(),
}).transform(({ tool_use_id, content, is_error, status }) => {
  const result = resultOf(tool_use_id, content);
  return is_error || status === 'failed' ? { ...result, text: `Error: ${result.text}` } : result;
});

export const system = blocks({ text }).transform((parts) => toMessage('system', parts));

/** One of this API's messages, as one or more of ours. */
export const message = tagged<Message[]>('role', {
  user: guarded({ content: blocks<Part | Message>({ text, image, tool_result: toolResult }) }).transform(
    ({ content }) => userTurn(content),
  ),
  assistant: guarded({ content: blocks<Part>({ text, thinking, tool_use: toolUse }) }).transform(({ content }) => [
    toMessage('assistant', content),
  ]),
  system: guarded({ content: system.optional() }).transform(({ content }) => (content ? [content] : [])),
});

/** Tool results are blocks of the user's message here, and messages of their own to a template. */
function userTurn(content: (Part | Message)[]): Message[] {
  const results = content.filter((block) => 'role' in block);
  const said = content.filter((block) => !('role' in block));
  return results.length > 0 && said.length === 0 ? results : [...results, toMessage('user', said)];
}
