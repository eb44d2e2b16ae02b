import * as z from 'zod';
import { samplingShape } from '../../../core/table/sampling.ts';
import { isObject, type JsonObject } from '../../../core/util/json.ts';
import type { Tool } from '../../inference.ts';
import { toHistory } from '../common/conversation.ts';
import { isBlank, nonEmpty, refused, stopTexts, struct, tagged } from '../common/fields.ts';
import { guarded } from '../common/guarded.ts';
import { type DecodedChat, forbidHostedTools, offer, type ToolChoice } from '../common/tools.ts';
import { decode, listOf, modelName, opaqueObject, toolName } from '../schema.ts';
import { ThreadRefused } from './errors.ts';
import { message, system } from './messages.ts';

/** The last two leave it to the effort or the model, as Ollama does when it is not told. */
const THINK = { enabled: true, disabled: false, adaptive: undefined, between_tools: undefined };
const EFFORT = { low: 'low', medium: 'medium', high: 'high', xhigh: 'high', max: 'max' };
const MODES = { auto: 'auto', none: 'none', any: 'required', tool: 'required' } as const;

/** A template prints only a tool's name, description and schema, so its examples join the description. */
const tool = struct({
  name: toolName,
  description: z.string().optional(),
  input_schema: opaqueObject,
  input_examples: listOf(opaqueObject).default([]),
}).transform(({ name, description, input_schema, input_examples }): Tool => {
  const examples = input_examples.map((example) => `Example input: ${JSON.stringify(example)}`);
  return {
    name,
    description: [description, ...examples].filter(Boolean).join('\n') || undefined,
    parameters: input_schema,
  };
});

const format = tagged('type', { json_schema: struct({ schema: opaqueObject }) }).optional();

const messagesBody = guarded({
  model: modelName,
  stream: z.boolean().default(false),
  system: system.optional(),
  messages: nonEmpty(listOf(message)),
  max_tokens: z.int().min(1).optional(),
  temperature: samplingShape.temperature,
  top_p: samplingShape.top_p,
  top_k: samplingShape.top_k,
  stop_sequences: stopTexts,
  tools: listOf(tagged('type', { custom: tool }, () => 'custom')).optional(),
  tool_choice: struct({
    type: z.enum(['auto', 'none', 'any', 'tool']),
    name: z.string().optional(),
    disable_parallel_tool_use: z.boolean().optional(),
  }).optional(),
  thinking: struct({ type: z.enum(['enabled', 'disabled', 'adaptive', 'between_tools']) }).optional(),
  output_config: struct({ format, effort: z.enum(['low', 'medium', 'high', 'xhigh', 'max']).optional() }).optional(),
  // The name that `output_config.format` had as a beta.
  output_format: format,
  container: refused('no code is run here'),
  resumption: refused('nothing is stored here to resume', (value) => !isObject(value) || !value.token),
  compaction: refused('a prompt is never compacted here'),
});

export function decodeMessages(json: JsonObject): DecodedChat {
  forbidHostedTools(json);
  if (!isBlank(json.thread)) throw new ThreadRefused();
  const body = decode(messagesBody, json);
  const { system, temperature, top_p, top_k, tool_choice, thinking, output_config } = body;
  const choice: ToolChoice = {
    mode: MODES[tool_choice?.type ?? 'auto'],
    allows: tool_choice?.type === 'tool' ? ({ name }) => name === tool_choice.name : undefined,
  };
  const think = (thinking && THINK[thinking.type]) ?? (output_config?.effort && EFFORT[output_config.effort]);
  return {
    model: body.model,
    parallelCalls: !tool_choice?.disable_parallel_tool_use,
    request: {
      kind: 'chat',
      stream: body.stream,
      messages: [...(system?.text ? [system] : []), ...toHistory(body.messages.flat())],
      ...offer(body.tools, choice),
      sampling: { temperature, top_p, top_k, stop: body.stop_sequences },
      outputTokens: body.max_tokens,
      format: (output_config?.format ?? body.output_format)?.schema,
      think,
      // As on Ollama's own route: agents ask for thinking whatever the model.
      thinkIfAble: think ? true : undefined,
    },
  };
}
