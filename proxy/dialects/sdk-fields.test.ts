// Every field of both SDKs' request types has been looked at. When an SDK gains one, this fails until someone has
// decided whether an answer may be made without it. Kinds of block, item and tool need no list: unknown ones are refused.
import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { decodeMessages } from './anthropic/decode.ts';
import { decodeChat } from './openai/chat/decode.ts';
import { decodeCompletion } from './openai/completions.ts';
import { decodeEmbeddings } from './openai/embeddings.ts';
import { decodeResponse } from './openai/responses/decode.ts';

function fieldsOf(file, name) {
  const source = readFileSync(new URL(`../../node_modules/${file}.d.ts`, import.meta.url), 'utf8');
  const [body] = new RegExp(`^export interface ${name} \\{$.*?^\\}`, 'ms').exec(source);
  return [...body.matchAll(/^ {4}(\w+)\??:/gm)].map(([, field]) => field);
}

const words = (text) => text.split(/\s+/);
const messages = [{ role: 'user', content: 'hi' }];
const ANTHROPIC = [
  '@anthropic-ai/sdk/resources/messages/messages',
  '@anthropic-ai/sdk/resources/beta/messages/messages',
];
const RESPONSES = ['openai/resources/responses/responses', 'openai/resources/beta/responses/responses'];
const CHAT = 'openai/resources/chat/completions/completions';
/** Billing, routing, tracking and caching at the provider. None of it is part of a prompt, or shapes an answer. */
const PROVIDERS_OWN =
  'metadata service_tier safety_identifier user store prompt_cache_key prompt_cache_options prompt_cache_retention';

describe.each([
  {
    api: 'Anthropic messages',
    types: ANTHROPIC.map((file) => [file, 'MessageCreateParamsBase']),
    decode: (fields) => decodeMessages({ model: 'm', messages, ...fields }),
    read: 'model messages max_tokens system stream stop_sequences thinking tools tool_choice output_config output_format',
    refused: {
      thread: { type: 'create' },
      resumption: { type: 'enabled', token: 'a' },
      container: 'container_1',
      compaction: { type: 'summarize' },
      mcp_servers: [{}],
    },
    // `diagnostics` names an earlier message only to compare caches with it. `context_management` would drop context.
    ignored: `metadata service_tier speed inference_geo cache_control user_profile_id workspace_id betas billing_policy
      server_timeout_minutes fallbacks fallback_credit_token diagnostics context_management`,
  },
  {
    api: 'Responses',
    types: RESPONSES.map((file) => [file, 'ResponseCreateParamsBase']),
    decode: (fields) => decodeResponse({ model: 'm', input: 'hi', ...fields }),
    read: `model input instructions stream stream_options max_output_tokens temperature top_p top_logprobs include reasoning
      text tools tool_choice parallel_tool_calls truncation`,
    refused: {
      previous_response_id: 'resp_1',
      conversation: 'conv_1',
      prompt: { id: 'pmpt_1' },
      background: true,
      context_management: [{ type: 'compaction' }],
      moderation: { model: 'a' },
      multi_agent: { enabled: true },
    },
    // `max_tool_calls` bounds hosted tools, and `image` is the detail at which the provider would read images.
    ignored: `${PROVIDERS_OWN} access_programs background_options storage_routing betas max_tool_calls image`,
  },
  {
    api: 'chat completions',
    types: [[CHAT, 'ChatCompletionCreateParamsBase']],
    decode: (fields) => decodeChat({ model: 'm', messages, ...fields }),
    read: `model messages stream stream_options max_tokens max_completion_tokens temperature top_p seed stop frequency_penalty
      presence_penalty logprobs top_logprobs reasoning_effort response_format tools tool_choice parallel_tool_calls`,
    refused: {
      audio: { voice: 'a' },
      modalities: ['audio'],
      functions: [{}],
      function_call: { name: 'a' },
      logit_bias: { 1: 1 },
      moderation: { model: 'a' },
      n: 2,
      web_search_options: {},
    },
    // `prediction` only speeds an answer up.
    ignored: `${PROVIDERS_OWN} prediction verbosity`,
  },
  {
    api: 'completions',
    types: [['openai/resources/completions', 'CompletionCreateParamsBase']],
    decode: (fields) => decodeCompletion({ model: 'm', prompt: 'hi', ...fields }),
    read: 'model prompt suffix stream stream_options max_tokens temperature top_p seed stop frequency_penalty presence_penalty logprobs',
    refused: { best_of: 2, n: 2, echo: true, logit_bias: { 1: 1 } },
    ignored: 'user',
  },
  {
    api: 'embeddings',
    types: [['openai/resources/embeddings', 'EmbeddingCreateParams']],
    decode: (fields) => decodeEmbeddings({ model: 'm', input: 'hi', ...fields }),
    read: 'model input dimensions encoding_format',
    refused: {},
    ignored: 'user',
  },
])('$api', ({ types, decode, read, refused, ignored }) => {
  test('each field is read, refused or ignored', () => {
    const fields = new Set(types.flatMap(([file, name]) => fieldsOf(file, name)));
    expect([...fields].sort()).toEqual([...words(read), ...Object.keys(refused), ...words(ignored)].sort());
  });

  test('and is treated so', () => {
    const nonsense = [[7]];
    for (const field of words(read)) expect(() => decode({ [field]: nonsense }), field).toThrow(field);
    for (const [field, value] of Object.entries(refused))
      expect(() => decode({ [field]: value }), field).toThrow(`${field}:`);
    for (const field of words(ignored)) expect(decode({ [field]: nonsense }), field).toEqual(decode({}));
  });
});

// The parts that are taken could gain such a field too. `id`, `file_id` and `audio` name stored things: an `id` is
// ignored only beside the content that it names, and the other two are refused.
test.each([
  [ANTHROPIC[1], 'BetaUserMessageParam', 'role content'],
  [ANTHROPIC[1], 'BetaAssistantMessageParam', 'role content'],
  [ANTHROPIC[1], 'BetaSystemMessageParam', 'role content clear_at output_config'],
  [ANTHROPIC[1], 'BetaTextBlockParam', 'type text cache_control citations'],
  [ANTHROPIC[1], 'BetaToolUseBlockParam', 'type id name input cache_control caller toolset_name'],
  [ANTHROPIC[1], 'BetaToolResultBlockParam', 'type tool_use_id content is_error status cache_control toolset_name'],
  [
    ANTHROPIC[1],
    'BetaTool',
    'type name description input_schema input_examples allowed_callers cache_control defer_loading eager_input_streaming strict',
  ],
  [RESPONSES[0], 'EasyInputMessage', 'type role content phase'],
  [RESPONSES[0], 'ResponseFunctionToolCall', 'type id call_id name namespace arguments status async caller'],
  [RESPONSES[0], 'ResponseCustomToolCall', 'type id call_id name namespace input async caller'],
  [
    RESPONSES[0],
    'FunctionTool',
    'type name description parameters strict allowed_callers async defer_loading output_schema',
  ],
  [RESPONSES[0], 'ResponseInputImage', 'type image_url file_id detail prompt_cache_breakpoint'],
  [RESPONSES[0], 'ResponseReasoningItem', 'type id summary content encrypted_content status'],
  [CHAT, 'ChatCompletionAssistantMessageParam', 'role content name refusal tool_calls function_call audio'],
  [CHAT, 'ChatCompletionUserMessageParam', 'role content name'],
  [CHAT, 'ChatCompletionToolMessageParam', 'role content tool_call_id'],
])('%s: %s has no new field', (file, name, known) => {
  expect(fieldsOf(file, name).sort()).toEqual(words(known).sort());
});
