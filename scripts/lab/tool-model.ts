// A generated model with which a real server calls tools. Its layer is all zeros, so each token depends on the one
// before it alone. The template ends the prompt with a marker for the tools on offer, and one token holds the reply.
import { chatTemplate } from './chat-template.ts';
import { BASE_TOKENS, END, llamaGguf, tokenOf, WIDTH } from './gguf-llama.ts';

export interface ToolCall {
  name: string;
  arguments: Record<string, unknown>;
}

export interface ToolModelOptions {
  /** It makes each one whose tool is offered, all in one turn and in this order. At most five. */
  calls?: ToolCall[];
  /** What it says once the history holds a tool's result, or when it has no call to make. Default `ANSWER`. */
  answer?: string;
  /** Under a `format` it says the first of these that fits. Keys must be in the schema's order. */
  json?: unknown[];
  /** It says `answer` even when its tools are offered, so that only a `format` gets a call from it. */
  reluctant?: boolean;
  /** The trained length. Default 131072. */
  contextLength?: number;
  /** Reads up to three letters as one token, which makes a long prompt far quicker. Otherwise a byte is about one. */
  compact?: boolean;
}

export interface ToolGgufOptions extends ToolModelOptions {
  /** What it thinks before each reply, unless `enable_thinking` is false. Leaves room for four calls. */
  thinking?: string;
}

export const ANSWER = 'Rain at noon';
/** Each set of calls takes one of the model's coordinates. */
const MAX_CALLS = Math.log2(WIDTH) - 1;
/** Ends a marker after which the model thinks. */
const THINKS = 't';
/** Where no whole reply fits a `format`, these lead to a short value that does. The most wanted is first. */
const CLOSERS = [END, '"', '}', ']', ','];

/**
 * The files for `ollama.create`. Under a `format` the model says, of those that fit: one of `json`, or else one of
 * `calls` as `{"name", "arguments"}`, or else a short value with empty strings. The temperature makes no difference
 * to a whole reply.
 */
export function toolModel(options: ToolModelOptions = {}): { gguf: Buffer; template: string } {
  return { gguf: encode(options), template: goTemplate(options.calls ?? []) };
}

/** `toolModel` for llama-server, which reads a Jinja template from the file. */
export function toolGguf(options: ToolGgufOptions = {}): Buffer {
  return encode(options, jinjaTemplate(options));
}

function encode(options: ToolGgufOptions, template?: string): Buffer {
  const { calls = [], answer = ANSWER, json = [], reluctant, thinking, contextLength = 131_072 } = options;
  const most = thinking ? MAX_CALLS - 1 : MAX_CALLS;
  if (calls.length > most) throw new Error(`a tool model holds at most ${most} calls, not ${calls.length}`);

  const sets = Array.from({ length: 2 ** calls.length }, (_, bits) => calls.filter((_, i) => (bits >> i) & 1));
  const turns = (thinking ? [false, true] : [false]).flatMap((thinks) => sets.map((set) => ({ set, thinks })));
  const markers = turns.map(
    ({ set, thinks }) => `<|calls:${set.map((call) => calls.indexOf(call)).join('')}${thinks ? THINKS : ''}|>`,
  );
  const replies = turns.map(({ set, thinks }) => {
    const thought = thinks ? `<think>${thinking}</think>` : '';
    const written = set.map((call) => `<tool_call>\n${JSON.stringify(call)}\n</tool_call>`).join('');
    const formatted = [...json, ...set, ...calls].map((value) => JSON.stringify(value));
    return [written && !reluctant ? written : answer, ...formatted].map((reply) => tokenOf(thought + reply));
  });
  // What may follow each marker, and last, what may follow any other token.
  const rankings = [...replies, []].map((reply) => [...new Set([...reply, ...CLOSERS])]);
  const row = (value: (index: number) => number): number[] => Array.from({ length: WIDTH }, (_, i) => value(i));

  const merges = options.compact ? letterMerges() : [];
  const merged = merges.map((pair) => pair.replace(' ', ''));

  return llamaGguf({
    tokens: [...new Set([...BASE_TOKENS, ...merged, ...markers, ...replies.flat()])],
    markers,
    merges,
    heads: 1,
    contextLength,
    template,
    embed: (token) => row((i) => Number(i === (markers.includes(token) ? markers.indexOf(token) : markers.length))),
    unembed: (token) => row((i) => score(token, rankings[i] ?? [])),
    layer: () => row(() => 0),
  });
}

/** Threes come first, so that a pair takes a third letter as soon as it is made. */
function letterMerges(): string[] {
  const letters = [...'abcdefghijklmnopqrstuvwxyz'];
  const extend = (starts: string[]): string[] => starts.flatMap((start) => letters.map((next) => `${start} ${next}`));
  const pairs = extend([tokenOf(' '), ...letters]);
  return [...extend(pairs.map((pair) => pair.replace(' ', ''))), ...pairs];
}

/** Each rank is worth half as much again as the next, which no temperature or repeat penalty overturns. */
function score(token: string, ranking: string[]): number {
  if (ranking.includes(token)) return 5 * 1.5 ** (ranking.length - ranking.indexOf(token));
  // A grammar allows white space almost anywhere.
  return /^[!-~]$/.test(token) ? 0 : -5;
}

function jinjaTemplate({ calls = [], thinking }: ToolGgufOptions): string {
  const offered = calls.map(
    ({ name }, index) =>
      `{% for tool in tools or [] %}{% if tool.function.name == ${JSON.stringify(name)} %}${index}{% endif %}{% endfor %}`,
  );
  const unanswered = `not (messages | selectattr('role', 'equalto', 'tool') | list)`;
  const thinks = thinking ? `{% if enable_thinking is not defined or enable_thinking %}${THINKS}{% endif %}` : '';
  const marker = `<|calls:{% if ${unanswered} %}${offered.join('')}{% endif %}${thinks}|>`;
  return chatTemplate({ thinking: Boolean(thinking), ending: marker });
}

/** ChatML. Ollama learns from the part under `.ToolCalls` how calls are written. */
function goTemplate(calls: ToolCall[]): string {
  const offered = calls.map(
    ({ name }, index) =>
      `{{ range $.Tools }}{{ if eq .Function.Name ${JSON.stringify(name)} }}${index}{{ end }}{{ end }}`,
  );
  return `{{ $answered := false }}{{ if .Tools }}<|im_start|>tools
{{ range .Tools }}{{ json . }}
{{ end }}<|im_end|>
{{ end }}{{ range .Messages }}{{ if eq .Role "tool" }}{{ $answered = true }}{{ end }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ json .Function.Arguments }}}
</tool_call>{{ end }}{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
<|calls:{{ if not $answered }}${offered.join('')}{{ end }}|>`;
}
