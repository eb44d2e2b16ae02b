import * as z from 'zod';
import { samplingShape } from '../../../core/table/sampling.ts';
import { parseDuration } from '../../../core/util/duration.ts';
import { isObject, type JsonObject } from '../../../core/util/json.ts';
import { anyRole } from '../common/fields.ts';
import { toolChoice } from '../openai/tools.ts';
import { base64, listOf, modelName, opaqueObject, toolName } from '../schema.ts';
import { goMap, goStruct } from './go-json.ts';

const text = z.string().optional();
/** Go's decoder skips line breaks, which the `base64` command writes. */
const images = listOf(
  z
    .string()
    .overwrite((image) => image.replace(/[\r\n]/g, ''))
    .pipe(base64),
).optional();
/** Ollama drops the fraction of a number where it wants an integer. */
const whole = z.number().min(-1e19).max(1e19).transform(Math.trunc).optional();

/** The client's `num_ctx`. It is read only so that an overflow error can say that the pin's window replaced it. */
const askedWindow = whole.catch(undefined);

const common = {
  model: modelName,
  keep_alive: z
    .custom<string | number>(
      (value) => typeof value === 'number' || (typeof value === 'string' && !Number.isNaN(parseDuration(value))),
      'must be a duration such as "5m", or a number of seconds',
    )
    .optional(),
  // Never the client's to set. They are named so that two spellings of either are noticed, as for any other key.
  truncate: z.unknown().optional(),
  shift: z.unknown().optional(),
  // Each route reads one of these. With none a request only loads the model, so a mix-up would be lost behind a 200.
  prompt: z.unknown().optional(),
  messages: z.unknown().optional(),
  input: z.unknown().optional(),
  options: goMap({ num_ctx: askedWindow }).optional().catch(undefined),
};

const generation = {
  ...common,
  stream: z.boolean().default(true),
  template: z.literal('', 'is refused: it would replace part of what is pinned').optional(),
  format: z
    .custom<'' | 'json' | JsonObject>(
      (value) => value === '' || value === 'json' || isObject(value),
      'must be "json" or a JSON schema',
    )
    .optional(),
  think: z.union([z.boolean(), z.string().regex(/^[a-z]{1,16}$/)], 'must be true, false or a level').optional(),
  logprobs: z.boolean().optional(),
  top_logprobs: z.int().min(0).max(20).optional(),
  // Options that are not named here are dropped: num_gpu and the other runner options would each reload the model.
  options: goMap({
    ...samplingShape,
    top_k: whole,
    repeat_last_n: whole,
    seed: whole,
    stop: listOf(z.string()).optional(),
    num_predict: whole,
    num_ctx: askedWindow,
  }).optional(),
};

export type Generation = z.output<z.ZodObject<typeof generation>>;

export const generateBody = goStruct({
  ...generation,
  prompt: z.string().default(''),
  suffix: text,
  system: text,
  raw: z.boolean().optional(),
  images,
  context: listOf(z.int().min(0)).optional(),
});

const toolCall = goStruct({ id: text, function: goStruct({ name: z.string(), arguments: opaqueObject.default({}) }) });

const message = goStruct({
  role: anyRole,
  content: z.string().default(''),
  thinking: text,
  images,
  tool_calls: listOf(toolCall).optional(),
  tool_name: text,
  tool_call_id: text,
});

const tool = goStruct({
  type: text,
  function: goStruct({ name: toolName, description: text, parameters: opaqueObject.optional() }).optional(),
});

export const chatBody = goStruct({
  ...generation,
  messages: listOf(message).default([]),
  tools: listOf(tool).optional(),
  // Ollama has no such key. Frameworks send it all the same, in OpenAI's form.
  tool_choice: toolChoice.optional(),
});

export const embedBody = goStruct({
  ...common,
  input: z
    .preprocess((input) => (typeof input === 'string' ? [input].filter(Boolean) : input), listOf(z.string()))
    .default([]),
  dimensions: z.int().min(0).optional(),
});

export const embeddingsBody = goStruct({ ...common, prompt: text });
