import { unsupported } from '../../../../core/upstream/error.ts';
import { LLAMA_SERVER, runtimeMatches } from '../../../../core/upstream/pin.ts';
import { isObject, type JsonObject } from '../../../../core/util/json.ts';
import { quoted } from '../../../../core/util/text.ts';
import type { Chat, Tool } from '../../../inference.ts';
import { Unsafe } from './characters.ts';
import { withRoomFor } from './grammar-size.ts';
import { MAX_REPEAT } from './pattern.ts';
import { type Limits, SchemaWalk } from './walk.ts';

const MAX_REASON = 300;

/**
 * The schema to send to this version of Ollama: the same object if it is safe, or else one that allows no other
 * answers. Throws an UpstreamError if there is none. It must already be known not to loop on itself.
 */
export function safeFormat(schema: Chat['format'], runtime: string | undefined, outputTokens: number): Chat['format'] {
  if (!isObject(schema) || runtime === undefined) return schema;
  const late = runtime === LLAMA_SERVER || runtimeMatches(runtime, '>=0.30.0-0');
  const maxItems = runtimeMatches(runtime, '<=0.13.0') ? 10 * MAX_REPEAT : MAX_REPEAT + 1;
  try {
    return rewrite(schema, {
      maxItems: late ? Infinity : maxItems,
      outputTokens,
      late,
      early: runtimeMatches(runtime, '<0.13.5'),
    });
  } catch (error) {
    throw refusal(error, 'the output', runtime === LLAMA_SERVER ? runtime : `Ollama ${runtime}`);
  }
}

/** As `safeFormat`, for llama-server, which makes a grammar of every tool that it is given. */
export function safeTool(tool: Tool, outputTokens: number): Tool {
  if (!tool.parameters) return tool;
  const limits = { maxItems: Infinity, outputTokens, late: true, early: false, ofTool: true };
  try {
    const parameters = rewrite(tool.parameters, limits);
    // With one keyword gone, the converter reads others.
    if (parameters === tool.parameters || rewrite(parameters, limits) === parameters) return { ...tool, parameters };
    throw new Unsafe('it has a value with several keywords that a grammar cannot express');
  } catch (error) {
    throw refusal(error, `the tool ${quoted(tool.name)}`, LLAMA_SERVER);
  }
}

function refusal(error: unknown, subject: string, server: string): unknown {
  if (!(error instanceof Unsafe)) return error;
  const { message } = error;
  const reason = message.length > MAX_REASON ? `${message.slice(0, 100)}…${message.slice(-150)}` : message;
  return unsupported(
    `the schema of ${subject} could crash ${server}: ${reason}. Change or remove that, and check the answer for it yourself`,
  );
}

/** Whether every version of Ollama can take the schema as it is. */
export function fitsGrammar(schema: JsonObject): boolean {
  try {
    return rewrite(schema, { maxItems: MAX_REPEAT, outputTokens: Infinity, early: true, late: false }) === schema;
  } catch (error) {
    if (error instanceof Unsafe) return false;
    throw error;
  }
}

function rewrite(schema: JsonObject, limits: Limits): JsonObject {
  const { edits, renamed, bytes: estimate } = new SchemaWalk(schema, limits);
  const bytes = limits.late ? 0 : estimate;
  if (edits.size === 0) return withRoomFor(schema, bytes);
  const root = { ...schema, ...edits.get(schema), ...(Object.keys(renamed).length > 0 && { 'x-defs': renamed }) };
  const text = JSON.stringify(root, (_key, value: unknown) =>
    isObject(value) && edits.has(value) ? { ...value, ...edits.get(value) } : value,
  );
  return withRoomFor(JSON.parse(text), bytes);
}
