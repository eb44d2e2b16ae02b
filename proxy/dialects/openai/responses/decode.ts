import type { Response } from 'openai/resources/responses/responses';
import * as z from 'zod';
import { samplingOf } from '../../../../core/table/sampling.ts';
import { isObject, type JsonObject } from '../../../../core/util/json.ts';
import type { Chat } from '../../../inference.ts';
import { toHistory } from '../../common/conversation.ts';
import { refused, struct, tagged } from '../../common/fields.ts';
import { guarded } from '../../common/guarded.ts';
import { type DecodedChat, forbidHostedTools, isSwitchedOff, offer } from '../../common/tools.ts';
import { decode, listOf, opaqueObject } from '../../schema.ts';
import { alternatives, effort, generation, outputTokens, plainFormats, toolUse } from '../fields.ts';
import { choiceAmong, type Declared, toolList } from '../tools.ts';
import { input } from './input.ts';

export interface ResponseRequest extends DecodedChat {
  declared: Declared[];
  /** The fields of the request that the response repeats. */
  echoed: Pick<Response, 'instructions' | 'tools' | 'tool_choice'>;
}

const STATELESS = 'nothing is stored here; send the whole conversation as input';

const format = tagged<Chat['format']>('type', {
  ...plainFormats,
  json_schema: struct({ schema: opaqueObject }).transform(({ schema }) => schema),
});

const responseBody = guarded({
  // First, so that a request that leans on stored state hears that, and not that its input is missing.
  previous_response_id: refused(STATELESS),
  conversation: refused(STATELESS),
  prompt: refused(STATELESS),
  background: refused('nothing is stored here, so the answer could not be fetched'),
  // `auto` is accepted and has no effect: a prompt that does not fit is refused all the same.
  truncation: z.enum(['auto', 'disabled']).optional(),
  context_management: refused('a prompt is never cut or compacted here'),
  multi_agent: refused('no agents are run here', (agents) => !isObject(agents) || !agents.enabled),
  ...generation,
  ...toolUse,
  input,
  instructions: z.string().optional(),
  tools: toolList.default([]),
  max_output_tokens: outputTokens,
  text: struct({ format: format.optional() }).optional(),
  reasoning: struct({ effort }).optional(),
  include: listOf(z.string()).default([]),
  top_logprobs: alternatives,
});

export function decodeResponse(json: JsonObject): ResponseRequest {
  forbidHostedTools(json);
  const body = decode(responseBody, json);
  const { instructions, top_logprobs } = body;
  const system = instructions ? [{ role: 'system', text: instructions }] : [];
  const wantsLogprobs = top_logprobs || body.include.includes('message.output_text.logprobs');
  // A tool that a search has found twice is shown once.
  const declared = [...new Map([...body.tools, ...body.input.tools].map((each) => [each.tool.name, each])).values()];
  const given = Array.isArray(json.tools) ? json.tools.filter(isObject) : [];
  const omitted = given.filter(isSwitchedOff).map(({ type }) => String(type));
  const think = body.input.think ?? body.reasoning?.effort;
  // In the client's own form, which decoding has found to be the API's.
  const echoed = {
    instructions: instructions ?? null,
    tools: given
      .filter((tool) => !isSwitchedOff(tool))
      .map((tool) => (tool.type === 'function' ? { parameters: null, ...tool, strict: false } : tool)),
    tool_choice: typeof json.tool_choice === 'object' && json.tool_choice ? json.tool_choice : body.tool_choice.mode,
  } as unknown as ResponseRequest['echoed'];
  return {
    model: body.model,
    declared,
    echoed,
    parallelCalls: body.parallel_tool_calls,
    request: {
      kind: 'chat',
      stream: body.stream,
      messages: [...system, ...toHistory(body.input.messages)],
      ...offer(
        declared.length > 0 ? declared.map(({ tool }) => tool) : undefined,
        choiceAmong(body.tool_choice, declared),
      ),
      omittedTools: omitted.length > 0 ? omitted : undefined,
      sampling: samplingOf(body),
      outputTokens: body.max_output_tokens,
      format: body.text?.format,
      think,
      // Agents send an effort whatever the model.
      thinkIfAble: think ? true : undefined,
      logprobs: wantsLogprobs ? (top_logprobs ?? 0) : undefined,
    },
  };
}
