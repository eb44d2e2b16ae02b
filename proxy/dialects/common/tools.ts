import { isObject, type JsonObject } from '../../../core/util/json.ts';
import { quoted } from '../../../core/util/text.ts';
import { invalid, ProxyError } from '../../errors.ts';
import type { Chat, Output, Tool, ToolCall } from '../../inference.ts';
import type { Decoded } from '../dialect.ts';
import { isBlank } from './fields.ts';
import { newId } from './ids.ts';

/** Tools that the provider would run. Their types end in a date or a version. */
const HOSTED_TYPE =
  /^(web_search|web_fetch|file_search|tool_search|code_interpreter|code_execution|image_generation|mcp|advisor)/;

export interface DecodedChat extends Decoded<Chat> {
  /** Whether the client takes more than one tool call in a turn. */
  parallelCalls: boolean;
}

export interface IdentifiedCall extends ToolCall {
  id: string;
}

export interface ToolChoice {
  mode: 'auto' | 'none' | 'required';
  /** Whether a tool is among those that the client has named. Undefined if it has named none. */
  allows?: ((tool: Tool) => boolean) | undefined;
}

/** The tools to show the model. One that may not be called is not shown, as no server could keep the model from it. */
export function offer(tools: Tool[] | undefined, { mode, allows }: ToolChoice): Pick<Chat, 'tools' | 'mustCall'> {
  if (mode === 'none') return { tools: undefined };
  const offered = allows ? tools?.filter(allows) : tools;
  if (mode === 'auto') return { tools: offered };
  if (offered?.length) return { tools: offered, mustCall: true };
  throw invalid(
    `tool_choice: ${allows ? 'names no tool that is in tools' : 'requires a call, but there are no tools'}`,
  );
}

/** Call this before decoding, so that a hosted tool is a 403 whatever else is wrong with the request. */
export function forbidHostedTools({ tools, web_search_options, mcp_servers }: JsonObject): void {
  if (isObject(web_search_options)) throw hosted('web_search_options', 'web search');
  if (!isBlank(mcp_servers)) throw hosted('mcp_servers', 'an MCP server');
  if (!Array.isArray(tools)) return;
  for (const [index, tool] of tools.entries()) {
    if (!isObject(tool) || typeof tool.type !== 'string' || isSwitchedOff(tool)) continue;
    const runByClient = tool.type === 'tool_search' && tool.execution === 'client';
    if (HOSTED_TYPE.test(tool.type) && !runByClient) throw hosted(`tools[${index}]`, quoted(tool.type));
  }
}

/** Agents declare web search in every request, and say here that it may not reach the web. */
export function isSwitchedOff({ type, external_web_access }: JsonObject): boolean {
  return typeof type === 'string' && type.startsWith('web_search') && external_web_access === false;
}

/**
 * An answer's calls, each with an id of its own. No backend can be held to one call, so for a client that takes only
 * one the turn ends at the first, as it would at a stop text. The model asks for the others once it has that result.
 */
export function callsOf({ toolCalls = [] }: Output, { parallelCalls }: DecodedChat, prefix: string): IdentifiedCall[] {
  const taken = new Set<string>();
  return (parallelCalls ? toolCalls : toolCalls.slice(0, 1)).map((call) => {
    const id = call.id && !taken.has(call.id) ? call.id : newId(prefix);
    taken.add(id);
    return { ...call, id };
  });
}

function hosted(field: string, what: string): ProxyError {
  return new ProxyError('forbidden', `${field}: ${what} is a hosted tool, and nothing may leave the cluster`);
}
