// What crashes Ollama does so whichever model it is sent to, so a request with no pin gets a pin's guards.
import { isUpstreamError } from '../../core/upstream/error.ts';
import { readCard } from '../../core/upstream/ollama-api.ts';
import type { OllamaClient } from '../../core/upstream/ollama-client.ts';
import { runtimeMatches } from '../../core/upstream/pin.ts';
import { isObject, type JsonObject } from '../../core/util/json.ts';
import { invalid } from '../../proxy/errors.ts';
import { checkCrashes } from '../../proxy/pipeline/capacity.ts';
import { safeSampling } from '../../proxy/protocols/ollama/sampling.ts';
import { safeFormat } from '../../proxy/protocols/ollama/schema/guard.ts';
import { fieldOf, keyOf } from '../routes/decide.ts';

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
const NOT_IN_PROMPT = /^(images?|image_url|role|type|model)$/i;

/** Rewrites `body` so that this Ollama survives it, or throws. */
export async function guardUnpinned(body: JsonObject, model: string, ollama: OllamaClient): Promise<void> {
  try {
    for (const path of SCHEMAS) await guardSchema(body, path, ollama);
    guardSampling(body);
    // Ollama joins the texts of neighbouring messages.
    if (LONG_RUN.test(textsOf(body).join('')) && runtimeMatches(await ollama.version(), '<0.30.0-0')) {
      throw invalid(`the prompt has ${MAX_RUN} spaces, letters or signs in a row, which would crash this Ollama`);
    }
    const context = fieldOf(body, 'context');
    if (!Array.isArray(context) || context.length === 0) return;
    const { vocabulary } = await ollama.use((connection) => readCard(connection, model));
    checkCrashes({ context: context.map(Number) }, vocabulary);
  } catch (error) {
    throw isUpstreamError(error, 'unsupported', 'rejected') ? invalid(error.message) : error;
  }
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

function textsOf(value: unknown): string[] {
  if (typeof value !== 'object' || value === null) return typeof value === 'string' ? [value] : [];
  return Object.entries(value).flatMap(([key, child]) => (NOT_IN_PROMPT.test(key) ? [] : textsOf(child)));
}
