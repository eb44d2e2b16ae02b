import * as z from 'zod';
import { isObject } from '../../../../core/util/json.ts';
import type { Chat, Message, ToolCall } from '../../../inference.ts';
import { type Part, resultOf, toMessage } from '../../common/conversation.ts';
import { anyRole, refused, stringOrList, struct, tagged } from '../../common/fields.ts';
import { guarded } from '../../common/guarded.ts';
import { listOf, opaqueObject } from '../../schema.ts';
import { audioPart, callArguments, DATA_URL, effort, imageUrl, refusalPart, textPart } from '../fields.ts';
import { type Declared, qualified, SEARCH_NAME, toolList } from '../tools.ts';

const asInputText = (text: string) => ({ type: 'input_text', text });

/** Codex sends sound as a data: URL, where OpenAI's SDKs send an object. */
const audio = z.preprocess((part) => {
  const url = isObject(part) ? part.audio_url : undefined;
  return typeof url === 'string' ? { input_audio: { data: url.replace(DATA_URL, '') } } : part;
}, audioPart);

const content = stringOrList(
  tagged<Part>('type', {
    input_text: textPart,
    output_text: textPart,
    refusal: refusalPart,
    input_audio: audio,
    input_image: struct({ file_id: refused('no files are stored here'), image_url: imageUrl }).transform(
      ({ image_url }) => image_url,
    ),
  }),
  asInputText,
);

const message = guarded({ role: anyRole, content }).transform(({ role, content }) => toMessage(role, content));

const UNREADABLE = 'is refused: only the provider that wrote it can read it';
/** OpenAI's ciphertext is a Fernet token. */
const CIPHERTEXT = /^gAAAAA[\w-]+=*$/;

/** Codex labels a task as encrypted whoever wrote it, so from any model but OpenAI's this holds plain text. */
const agentTask = struct({
  encrypted_content: z.string().refine((text) => !CIPHERTEXT.test(text), UNREADABLE),
}).transform(({ encrypted_content }): Part => ({ text: encrypted_content }));

/** One of Codex's agents writes to another. To the model that receives it, that is a user's turn. */
const agentMessage = struct({
  author: z.string().optional(),
  recipient: z.string().optional(),
  content: stringOrList(tagged<Part>('type', { input_text: textPart, encrypted_content: agentTask }), asInputText),
}).transform(({ author = 'another agent', recipient = 'you', content }) =>
  toMessage('user', [{ text: `Message from ${author} to ${recipient}:` }, ...content]),
);

const thoughts = listOf(textPart.transform(({ text }): Part => ({ thinking: text }))).default([]);

/** The summary stands in for the reasoning where that is absent, as in an item from Ollama's own route. */
const reasoning = struct({ content: thoughts, summary: thoughts, encrypted_content: z.string().optional() })
  .refine(({ content, summary, encrypted_content }) => !encrypted_content || content.length + summary.length > 0, {
    path: ['encrypted_content'],
    error: UNREADABLE,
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

/** Codex also sends named outputs that answer no call. Some templates would drop such a result, so it is a user's turn. */
const result = struct({ call_id: z.string().optional(), output: content, name: z.string().optional() })
  .refine(({ call_id, name }) => call_id !== undefined || name, { path: ['call_id'], error: 'is required' })
  .transform(({ call_id, output, name }) =>
    call_id === undefined
      ? toMessage('user', [{ text: `Output of ${name}:` }, ...output])
      : resultOf(call_id, output, name),
  );

const configurationUpdate = struct({ reasoning: struct({ effort }).optional() }).transform(
  ({ reasoning }): Item => ({ think: reasoning?.effort }),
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
  think?: Chat['think'];
}

const said = (schema: z.ZodType<Message>) => schema.transform((message): Item => ({ message }));

const item = tagged<Item>(
  'type',
  {
    message: said(message),
    agent_message: said(agentMessage),
    reasoning: said(reasoning),
    function_call: said(functionCall),
    function_call_output: said(result),
    custom_tool_call: said(customCall),
    custom_tool_call_output: said(result),
    tool_search_call: said(searchCall),
    tool_search_output: searchResult,
    additional_tools: struct({ tools: toolList }),
    configuration_update: configurationUpdate,
  },
  ({ id, role }) => (id && !role ? 'item_reference' : 'message'),
);

/** The items' messages, the tools that they add, and the last effort that they set. */
export const input = z
  .preprocess(
    (value) => (value === '' ? [] : value),
    stringOrList(item, (content) => ({ role: 'user', content })),
  )
  .transform((items) => ({
    messages: items.flatMap(({ message }) => message ?? []),
    tools: items.flatMap(({ tools }) => tools ?? []),
    think: items.findLast(({ think }) => think !== undefined)?.think,
  }))
  .refine(({ messages }) => messages.length > 0, 'must not be empty');
