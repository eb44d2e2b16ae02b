import * as z from 'zod';
import type { Message, ToolCall } from '../../../inference.ts';
import { type Part, resultOf, toMessage } from '../../common/conversation.ts';
import { refused, stringOrList, struct, tagged } from '../../common/fields.ts';
import { guarded } from '../../common/guarded.ts';
import { anyRole } from '../../common/role.ts';
import { listOf, opaqueObject } from '../../schema.ts';
import { audioPart, callArguments, imageUrl, refusalPart, textPart } from '../fields.ts';
import { type Declared, qualified, SEARCH_NAME } from '../tools.ts';
import { toolList } from './tools.ts';

const content = stringOrList(
  tagged<Part>('type', {
    input_text: textPart,
    output_text: textPart,
    refusal: refusalPart,
    input_audio: audioPart,
    input_image: struct({ file_id: refused('no files are stored here'), image_url: imageUrl }).transform(
      ({ image_url }) => image_url,
    ),
  }),
  (text) => ({ type: 'input_text', text }),
);

const message = guarded({ role: anyRole, content }).transform(({ role, content }) => toMessage(role, content));

const thoughts = listOf(textPart.transform(({ text }): Part => ({ thinking: text }))).default([]);

/** The summary stands in for the reasoning where that is absent, as in an item from Ollama's own route. */
const reasoning = struct({ content: thoughts, summary: thoughts, encrypted_content: z.string().optional() })
  .refine(({ content, summary, encrypted_content }) => !encrypted_content || content.length + summary.length > 0, {
    path: ['encrypted_content'],
    error: 'is refused: only the provider that wrote it can read it',
  })
  .transform(({ content, summary }) => toMessage('assistant', content.length > 0 ? content : summary));

const calling = (call: ToolCall) => toMessage('assistant', [{ toolCalls: [call] }]);
const callFields = { call_id: z.string(), name: z.string(), namespace: z.string().optional() };

const functionCall = struct({ ...callFields, arguments: callArguments }).transform((call) =>
  calling({ id: call.call_id, name: qualified(call.name, call.namespace), arguments: call.arguments }),
);

const customCall = struct({ ...callFields, input: z.string() }).transform(({ call_id, name, namespace, input }) =>
  calling({ id: call_id, name: qualified(name, namespace), arguments: { input } }),
);

const result = struct({ call_id: z.string(), output: content, name: z.string().optional() }).transform(
  ({ call_id, output, name }) => resultOf(call_id, output, name),
);

const searchCall = struct({ call_id: z.string(), arguments: opaqueObject.default({}) }).transform((call) =>
  calling({ id: call.call_id, name: SEARCH_NAME, arguments: call.arguments }),
);

/** The tools that were found join the request's own, where the template prints them in full. */
const searchResult = struct({ call_id: z.string(), tools: toolList }).transform(({ call_id, tools }): Item => {
  const text =
    tools.length > 0 ? `Now available: ${tools.map(({ tool }) => tool.name).join(', ')}` : 'No tool was found';
  return { message: resultOf(call_id, [{ text }]), tools };
});

interface Item {
  message?: Message;
  tools?: Declared[];
}

const said = (schema: z.ZodType<Message>) => schema.transform((message): Item => ({ message }));

const item = tagged<Item>(
  'type',
  {
    message: said(message),
    reasoning: said(reasoning),
    function_call: said(functionCall),
    function_call_output: said(result),
    custom_tool_call: said(customCall),
    custom_tool_call_output: said(result),
    tool_search_call: said(searchCall),
    tool_search_output: searchResult,
    additional_tools: struct({ tools: toolList }),
  },
  ({ id, role }) => (id && !role ? 'item_reference' : 'message'),
);

/** The items' messages, and the tools that they add. An assistant's turn spans several, which `conversation` joins. */
export const input = z
  .preprocess(
    (value) => (value === '' ? [] : value),
    stringOrList(item, (content) => ({ role: 'user', content })),
  )
  .transform((items) => ({
    messages: items.flatMap(({ message }) => message ?? []),
    tools: items.flatMap(({ tools }) => tools ?? []),
  }))
  .refine(({ messages }) => messages.length > 0, 'must not be empty');
