import { recover, type UpstreamErrorKind } from '../../core/upstream/error.ts';
import { isObject, type JsonObject, parseArguments } from '../../core/util/json.ts';
import { ProxyError } from '../errors.ts';
import type { Chat, Inference, Tool, ToolCall } from '../inference.ts';
import { fitsGrammar, safeFormat } from '../protocols/ollama/schema/guard.ts';
import { callSchema, nameSchema } from '../protocols/ollama/schema/tool-call.ts';
import type { Plan } from '../protocols/protocol.ts';
import type { Answer } from './lease.ts';
import type { Send } from './receive.ts';

const ignoring = (kind: UpstreamErrorKind) => recover([kind], () => undefined);

/**
 * Gets a tool call from a server that may have no way to demand one. The model is first asked as usual, so that it
 * calls in the form that it was trained on, and as many tools as it likes. If it only talks, it is asked again under a
 * schema that allows nothing but one call.
 */
export async function forceCall(send: Send, request: Chat, plan: Plan): Promise<Answer> {
  const { tools = [] } = request;
  const offered = (calls: ToolCall[] = []) => calls.filter((call) => tools.some(({ name }) => name === call.name));

  const first = await send(request).catch(ignoring('incomplete'));
  const made = offered(first?.output.toolCalls);
  if (first && made.length > 0) return { ...first, output: { ...first.output, toolCalls: made } };

  // A stop text would end the JSON halfway.
  const terms = { ...plan, sampling: { ...plan.sampling, stop: undefined } };
  const ask = async (format: JsonObject) =>
    send(
      { ...request, mustCall: false, format },
      { ...terms, format: safeFormat(format, plan.runtime, plan.outputTokens) },
    );
  const choices = await narrowed(tools, ask);
  const schema = callSchema(choices);
  const second =
    (fitsGrammar(schema) && (await ask(schema).catch(ignoring('rejected')))) ||
    (await ask(callSchema(choices.map(({ name }) => ({ name })))));
  const { text, thinking, toolCalls } = second.output;
  // Where a template writes calls as bare JSON, Ollama has parsed this one already.
  return { ...second, output: { text: '', thinking, toolCalls: offered(toolCalls ?? readCall(text)) } };
}

/** Where one schema cannot hold all the tools, the model first says which it wants. */
async function narrowed(tools: Tool[], ask: (format: JsonObject) => Promise<Answer>): Promise<Tool[]> {
  if (tools.length === 1 || fitsGrammar(callSchema(tools))) return tools;
  const names = nameSchema(tools);
  const { output } = await ask(fitsGrammar(names) ? names : nameSchema([]));
  const chosen = output.toolCalls?.[0]?.name ?? parseArguments(output.text)?.name;
  const tool = tools.find(({ name }) => name === chosen);
  if (tool) return [tool];
  throw new ProxyError('output_invalid', 'tool_choice: the model chose none of the tools that it was given');
}

/** Comes after the second pin check, so that other weights are not reported as a model that would not call. */
export function checkCalled(request: Inference, { output, ending }: Answer): void {
  if (request.kind !== 'chat' || !request.mustCall || output.toolCalls?.length) return;
  throw ending.finish === 'length'
    ? new ProxyError('output_incomplete', 'tool_choice: the answer reached its limit before a whole tool call')
    : new ProxyError('output_invalid', 'tool_choice: the model answered with no call of the tools that it was given');
}

function readCall(text: string): ToolCall[] {
  const { name, arguments: values } = parseArguments(text) ?? {};
  return typeof name === 'string' && isObject(values) ? [{ name, arguments: values }] : [];
}
