import * as z from 'zod';
import { samplingOf } from '../../../../core/table/sampling.ts';
import type { JsonObject } from '../../../../core/util/json.ts';
import type { Chat, Message, ToolCall } from '../../../inference.ts';
import { type Part, resultOf, toHistory, toMessage } from '../../common/conversation.ts';
import { anyRole, nonEmpty, refused, stringOrList, struct, tagged } from '../../common/fields.ts';
import { guarded } from '../../common/guarded.ts';
import { type DecodedChat, forbidHostedTools, offer } from '../../common/tools.ts';
import { decode, listOf, opaqueObject } from '../../schema.ts';
import {
  alternatives,
  audioPart,
  callArguments,
  effort,
  generation,
  imageUrl,
  outputTokens,
  plainFormats,
  refusalPart,
  textPart,
  toolUse,
} from '../fields.ts';
import { choiceAmong, customTool, type Declared, functionTool } from '../tools.ts';

export interface ChatRequest extends DecodedChat {
  includeUsage: boolean;
  declared: Declared[];
}

const text = z.string().optional();

/** The URL is in an object, or as older clients have it, bare. */
const image = z.preprocess((value) => (typeof value === 'string' ? { url: value } : value), struct({ url: imageUrl }));

const content = stringOrList(
  tagged<Part>('type', {
    text: textPart,
    refusal: refusalPart,
    image_url: struct({ image_url: image }).transform(({ image_url }) => image_url.url),
    input_audio: audioPart,
  }),
  (text) => ({ type: 'text', text }),
);

const toolCall = struct({ id: text, function: struct({ name: z.string(), arguments: callArguments }) }).transform(
  ({ id, function: call }) => ({ id, ...call }),
);

const customCall = struct({ id: text, custom: struct({ name: z.string(), input: z.string() }) }).transform(
  ({ id, custom: { name, input } }) => ({ id, name, arguments: { input } }),
);

const message = tagged<Message>('role', {
  '*': guarded({ role: anyRole, content }).transform(({ role, content }) => toMessage(role, content)),
  assistant: guarded({
    content: content.default([]),
    refusal: text,
    // Neither is OpenAI's. The first is Ollama's name for it, and the second most other servers'.
    reasoning: text,
    reasoning_content: text,
    tool_calls: listOf(
      tagged<ToolCall>('type', { function: toolCall, custom: customCall }, () => 'function'),
    ).optional(),
    function_call: refused('use tool_calls'),
    audio: refused('it names an earlier answer, and nothing is stored here'),
  }).transform(({ content, refusal, reasoning, reasoning_content, tool_calls }) =>
    toMessage('assistant', [
      ...content,
      { text: refusal, thinking: reasoning || reasoning_content, toolCalls: tool_calls },
    ]),
  ),
  tool: guarded({ content: content.default([]), tool_call_id: text, name: text }).transform((entry) =>
    resultOf(entry.tool_call_id, entry.content, entry.name),
  ),
});

const tool = tagged(
  'type',
  {
    function: struct({ function: functionTool }).transform((entry) => entry.function),
    custom: struct({ custom: customTool }).transform((entry) => entry.custom),
  },
  () => 'function',
);

const chatBody = guarded({
  ...generation,
  ...toolUse,
  messages: nonEmpty(listOf(message)),
  tools: listOf(tool).optional(),
  max_completion_tokens: outputTokens,
  max_tokens: outputTokens,
  response_format: tagged<Chat['format']>('type', {
    ...plainFormats,
    json_schema: struct({ json_schema: struct({ schema: opaqueObject }) }).transform(
      (format) => format.json_schema.schema,
    ),
  }).optional(),
  reasoning_effort: effort,
  reasoning: struct({ effort }).optional(),
  logprobs: z.boolean().optional(),
  top_logprobs: alternatives,
  functions: refused('use tools'),
  function_call: refused('use tool_choice', (choice) => choice === 'auto' || choice === 'none'),
  audio: refused('answers are text'),
  modalities: refused('answers are text', (kinds) => Array.isArray(kinds) && kinds.every((kind) => kind === 'text')),
});

export function decodeChat(json: JsonObject): ChatRequest {
  forbidHostedTools(json);
  const body = decode(chatBody, json);
  const declared = body.tools ?? [];
  return {
    model: body.model,
    declared,
    parallelCalls: body.parallel_tool_calls,
    includeUsage: body.stream_options?.include_usage ?? false,
    request: {
      kind: 'chat',
      stream: body.stream,
      messages: toHistory(body.messages),
      ...offer(
        body.tools?.map(({ tool }) => tool),
        choiceAmong(body.tool_choice, declared),
      ),
      sampling: samplingOf(body),
      outputTokens: body.max_completion_tokens ?? body.max_tokens,
      format: body.response_format,
      think: body.reasoning_effort ?? body.reasoning?.effort,
      logprobs: body.logprobs ? (body.top_logprobs ?? 0) : undefined,
    },
  };
}
