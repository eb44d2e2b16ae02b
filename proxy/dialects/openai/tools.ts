import * as z from 'zod';
import { isObject } from '../../../core/util/json.ts';
import type { Tool, ToolCall } from '../../inference.ts';
import { struct, tagged } from '../common/fields.ts';
import { isSwitchedOff, type ToolChoice } from '../common/tools.ts';
import { listOf, opaqueObject, toolName } from '../schema.ts';

// A template knows one kind of tool: a function with a name and JSON arguments. OpenAI's other kinds are shown to the
// model as functions, and their calls are turned back.

/** A tool as the client declared it, and as the model is shown it. */
export interface Declared {
  kind: 'function' | 'custom' | 'search';
  name: string;
  namespace?: string | undefined;
  tool: Tool;
}

export const SEARCH_NAME = 'tool_search';

const description = z.string().optional();

export const functionTool = struct({ name: toolName, description, parameters: opaqueObject.optional() }).transform(
  (tool): Declared => ({ kind: 'function', name: tool.name, tool }),
);

const grammar = { syntax: z.string().optional(), definition: z.string().optional() };

/** A custom tool takes free text. No backend can enforce its grammar, so the grammar joins the description. */
export const customTool = struct({
  name: toolName,
  description,
  format: struct({ ...grammar, grammar: struct(grammar).optional() }).optional(),
}).transform(({ name, description, format }): Declared => {
  const { syntax, definition } = format?.grammar ?? format ?? {};
  const rule = definition && `The input must match this ${syntax ?? ''} grammar:\n${definition}`;
  const input = { type: 'string', description: "The tool's input, as plain text" };
  const parameters = { type: 'object', properties: { input }, required: ['input'] };
  return { kind: 'custom', name, tool: { name, description: paragraphs(description, rule), parameters } };
});

const searchTool = struct({
  execution: z.literal('client', 'must be client: no search is run here'),
  description,
  parameters: opaqueObject.optional(),
}).transform(
  ({ description, parameters }): Declared => ({
    kind: 'search',
    name: SEARCH_NAME,
    tool: { name: SEARCH_NAME, description, parameters },
  }),
);

/** A namespace's description goes before that of its first tool, so the model reads it once. */
const namespaceTools = struct({
  name: z.string(),
  description,
  tools: listOf(tagged('type', { function: functionTool, custom: customTool })),
}).transform(({ name: namespace, description, tools }) =>
  tools.map(({ tool, ...declared }, index): Declared => {
    const about = index === 0 && description ? `${namespace}: ${description}` : undefined;
    const shown = { ...tool, name: qualified(tool.name, namespace), description: paragraphs(about, tool.description) };
    return { ...declared, namespace, tool: shown };
  }),
);

const responsesTool = tagged<Declared | Declared[]>('type', {
  function: functionTool,
  custom: customTool,
  namespace: namespaceTools,
  tool_search: searchTool,
});

/** The tools of a Responses request. Web search that is switched off stands for no tool. */
export const toolList = listOf(
  z.preprocess(
    (value) => (isObject(value) && isSwitchedOff(value) ? { type: 'namespace', name: '', tools: [] } : value),
    responsesTool,
  ),
).transform((tools) => tools.flat());

/** Joins a namespace and a name as Ollama's own Responses route does. */
export function qualified(name: string, namespace: string | undefined): string {
  return namespace && !name.startsWith(`${namespace}.`) ? `${namespace}.${name}` : name;
}

/** The tool that a call is for. A model may leave out the namespace of a name that only one tool has. */
export function declarationOf(name: string, declared: readonly Declared[]): Declared | undefined {
  const exact = declared.find(({ tool }) => tool.name === name);
  const bare = declared.filter((each) => each.name === name);
  return exact ?? (bare.length === 1 ? bare[0] : undefined);
}

/** The text of a call of a custom tool, also from a model that gave its one argument another name. */
export function customInput({ arguments: values }: ToolCall): string {
  const [only, ...others] = Object.values(values);
  const text = values.input ?? (others.length === 0 ? only : undefined);
  return typeof text === 'string' ? text : JSON.stringify(values);
}

const named = struct({ name: z.string(), namespace: z.string().optional() });
/** Chat completions keep a tool's name in an object under its type. Responses have it beside the type. */
const reference = (type: string) => z.preprocess((value) => (value as Record<string, unknown>)[type] ?? value, named);
const references = { function: reference('function'), custom: reference('custom') };
const allowed = struct({ mode: z.enum(['auto', 'required']), tools: listOf(tagged('type', references)) });

/** `any` is the word of Anthropic and Mistral, and frameworks pass it on. */
const MODES = { auto: 'auto', none: 'none', required: 'required', any: 'required' } as const;

interface NamedChoice {
  mode: ToolChoice['mode'];
  names?: z.output<typeof named>[] | undefined;
}

/** Gives a `tool_choice` its type. Frameworks may leave it out, or send only a tool's name. */
function withType(value: unknown = 'auto'): unknown {
  if (typeof value !== 'string') return isObject(value) ? { type: 'function', ...value } : value;
  return value === '' || Object.hasOwn(MODES, value) ? { type: value || 'auto' } : { type: 'function', name: value };
}

export const toolChoice = z.preprocess(
  withType,
  tagged<NamedChoice>('type', {
    ...Object.fromEntries(Object.entries(MODES).map(([type, mode]) => [type, z.unknown().transform(() => ({ mode }))])),
    function: references.function.transform((name) => ({ mode: 'required', names: [name] })),
    custom: references.custom.transform((name) => ({ mode: 'required', names: [name] })),
    allowed_tools: z
      .preprocess((value) => (value as Record<string, unknown>).allowed_tools ?? value, allowed)
      .transform(({ mode, tools }) => ({ mode, names: tools })),
  }),
);

export function choiceAmong({ mode, names }: NamedChoice, declared: readonly Declared[]): ToolChoice {
  if (!names) return { mode };
  const chosen = names.map(({ name, namespace }) => declarationOf(qualified(name, namespace), declared)?.tool);
  return { mode, allows: (tool) => chosen.includes(tool) };
}

function paragraphs(...texts: (string | undefined)[]): string | undefined {
  return texts.filter(Boolean).join('\n\n') || undefined;
}
