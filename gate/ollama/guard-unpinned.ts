// What crashes Ollama does so whichever model it is sent to, so a request with no pin gets a pin's guards.
import { isUpstreamError } from '../../core/upstream/error.ts';
import { readCard } from '../../core/upstream/ollama-api.ts';
import type { OllamaClient } from '../../core/upstream/ollama-client.ts';
import { runtimeMatches } from '../../core/upstream/pin.ts';
import type { Signal } from '../../core/util/abort.ts';
import { isObject, type JsonObject } from '../../core/util/json.ts';
import { fold } from '../../proxy/dialects/ollama/go-json.ts';
import { invalid } from '../../proxy/errors.ts';
import { checkCrashes } from '../../proxy/pipeline/capacity.ts';
import { safeSampling } from '../../proxy/protocols/ollama/sampling.ts';
import { safeFormat } from '../../proxy/protocols/ollama/schema/guard.ts';
import { fieldOf, keyOf } from './decide.ts';

/** Where each of Ollama's APIs has the schema of the output. */
const SCHEMAS = [
  ['format'],
  ['response_format', 'json_schema', 'schema'],
  ['text', 'format', 'schema'],
  ['output_config', 'format', 'schema'],
];
/** The sampling values that can crash a runner. */
const RISKY = ['repeat_last_n', 'repeat_penalty', 'typical_p', 'temperature'] as const;
/** No model's window is known here, and a lookback of this many tokens does no harm. */
const LONGEST_WINDOW = 1024 * 1024;
/** Before 0.30 Ollama tokenizes in its own process, where some 26,000 characters of one kind overflow the stack. */
const MAX_RUN = 20_000;
const LONG_RUN = new RegExp(
  [String.raw`\s`, String.raw`\p{L}`, String.raw`[^\s\p{L}\p{N}]`]
    .map((kind) => `(?<!${kind})${kind}{${MAX_RUN}}`)
    .join('|'),
  'u',
);
/** Base64 may have long runs too. Within a tool's schema or arguments, any key is the client's own. */
const IMAGE = /^(images|image_url|source)$/i;
const FREE_FORM = /^(tools|arguments)$/i;
/** These values stand apart in a prompt, where Ollama may join all others. */
const LABEL = /^(role|type|model)$/i;

const BYTES_PER_TOKEN = 4;

/** Rewrites `body` so that this Ollama survives it, or throws. */
export async function guardUnpinned(body: JsonObject, ollama: OllamaClient): Promise<void> {
  try {
    for (const path of SCHEMAS) await guardSchema(body, path, ollama);
    guardSampling(body);
    if (hasLongRun(body) && runtimeMatches(await ollama.version(), '<0.30.0-0')) {
      throw invalid(`the prompt has ${MAX_RUN} spaces, letters or signs in a row, which would crash this Ollama`);
    }
  } catch (error) {
    throw isUpstreamError(error, 'unsupported', 'rejected') ? invalid(error.message) : error;
  }
}

/** Reading a card costs Ollama time, so this is for a request that has its slot. */
export async function checkTokenIds(
  body: JsonObject,
  model: string,
  ollama: OllamaClient,
  signal: Signal,
): Promise<void> {
  const context = fieldOf(body, 'context');
  if (!Array.isArray(context) || context.length === 0) return;
  const { vocabulary = Number.POSITIVE_INFINITY } = await ollama.use(
    (connection) => readCard(connection, model),
    signal,
  );
  if (context.some((id) => id < 0 || id >= vocabulary))
    throw invalid('context: holds a token id that this model lacks');
}

async function guardSchema(holder: JsonObject, [field = '', ...rest]: string[], ollama: OllamaClient): Promise<void> {
  const key = keyOf(holder, field);
  const value = key && holder[key];
  if (!key || !isObject(value)) return;
  if (rest.length > 0) return guardSchema(value, rest, ollama);
  checkCrashes({ format: value });
  holder[key] = safeFormat(value, await ollama.version(), Number.POSITIVE_INFINITY);
}

/** OpenAI's and Anthropic's APIs have the temperature beside the model, and Ollama's among its options. */
function guardSampling(body: JsonObject): void {
  const isConstrained = SCHEMAS.some(([field = '']) => fieldOf(body, field));
  for (const holder of [body, fieldOf(body, 'options')].filter(isObject)) {
    for (const name of RISKY) {
      const key = keyOf(holder, name);
      const value = key && holder[key];
      if (key && typeof value === 'number')
        holder[key] = safeSampling({ [name]: value }, LONGEST_WINDOW, isConstrained)[name];
    }
  }
}

/** Goes by the body's text and token ids. The size of an image says nothing of its tokens. */
export function estimatePromptTokens(body: JsonObject): number {
  const { joined, apart } = textsOf(body);
  const context = fieldOf(body, 'context');
  const bytes = Buffer.byteLength(joined.join('') + apart.join(''));
  return Math.ceil(bytes / BYTES_PER_TOKEN) + (Array.isArray(context) ? context.length : 0);
}

function hasLongRun(body: JsonObject): boolean {
  const { joined, apart } = textsOf(body);
  // A digit ends any run.
  return LONG_RUN.test(joined.join('')) || LONG_RUN.test(apart.join('0'));
}

function textsOf(body: JsonObject): { joined: string[]; apart: string[] } {
  const [joined, apart]: [string[], string[]] = [[], []];
  function collect(value: unknown, texts: string[], isFreeForm: boolean): void {
    if (typeof value === 'string') texts.push(value);
    else if (Array.isArray(value)) for (const item of value) collect(item, texts, isFreeForm);
    else if (isObject(value)) {
      for (const [key, child] of Object.entries(value)) {
        apart.push(key);
        // Anthropic's API has a call's arguments in `input`.
        const free = isFreeForm || FREE_FORM.test(fold(key)) || (fold(key) === 'input' && isObject(child));
        if (free || !IMAGE.test(key)) collect(child, LABEL.test(key) ? apart : joined, free);
      }
    }
  }
  collect(body, joined, false);
  return { joined, apart };
}
