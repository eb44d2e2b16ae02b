import * as z from 'zod';
import { samplingShape } from '../../../core/table/sampling.ts';
import { isObject, type JsonObject, parseArguments } from '../../../core/util/json.ts';
import { audioFormat } from '../../inference.ts';
import type { Part } from '../common/conversation.ts';
import { nonEmpty, refused, stopTexts, stringOrList, struct } from '../common/fields.ts';
import { base64, modelName } from '../schema.ts';
import { toolChoice } from './tools.ts';

export const DATA_URL = /^data:[^,]{0,200};base64,/i;

/** Each reasoning effort as one of Ollama's four levels of thinking, or as no thinking. */
const THINK = {
  none: false,
  minimal: 'low',
  low: 'low',
  medium: 'medium',
  high: 'high',
  xhigh: 'max',
  max: 'max',
  ultra: 'max',
} as const;

export const single = refused('a request gets one answer; send it again for another', (count) => count === 1);

/** The fields that all generating routes share. Sampling options that OpenAI lacks, such as `top_k`, are taken too. */
export const generation = {
  ...samplingShape,
  model: modelName,
  stream: z.boolean().default(false),
  stream_options: struct({ include_usage: z.boolean().optional() }).optional(),
  stop: stopTexts,
  n: single,
  logit_bias: refused("its token ids are not this model's, and Ollama has no such option"),
  moderation: refused('nothing here moderates'),
};

export const toolUse = {
  tool_choice: toolChoice,
  parallel_tool_calls: z.boolean().default(true),
};

/** Apps that were written for a local server send -1 for no limit. */
export const outputTokens = z
  .int()
  .refine((count) => count > 0 || count === -1, 'must be at least 1')
  .transform((count) => (count === -1 ? ('most' as const) : count))
  .optional();

/** The other form that OpenAI takes, token ids, would be read in another model's vocabulary. */
export const texts = nonEmpty(stringOrList(nonEmpty(z.string('must be text, not token ids'))));

export const alternatives = z.int().min(0).max(20).optional();

export const effort = z
  .enum(Object.keys(THINK) as (keyof typeof THINK)[])
  .transform((level) => THINK[level])
  .optional();

/** A call's arguments are JSON in a string, which for a tool that takes none may be empty. */
export const callArguments = z.preprocess(
  (value) => (typeof value === 'string' ? parseArguments(value.trim() || '{}') : (value ?? {})),
  z.custom<JsonObject>(isObject, 'must be a JSON object, in a string'),
);

export const textPart = struct({ text: z.string() });
export const refusalPart = struct({ refusal: z.string() }).transform(({ refusal }): Part => ({ text: refusal }));

export const imageUrl = z
  .string('must be a data: URL')
  .regex(DATA_URL, 'must be a data: URL in base64; modelpin fetches nothing')
  .transform((url) => url.replace(DATA_URL, ''))
  .pipe(base64.min(1, 'holds no image'))
  .transform((image): Part => ({ images: [image] }));

export const audioPart = struct({
  input_audio: struct({ data: base64.refine(audioFormat, 'must be a WAV or MP3 file, in base64') }),
}).transform(({ input_audio }): Part => ({ images: [input_audio.data] }));

/** The kinds of output format that have no fields. */
export const plainFormats = {
  text: z.unknown().transform(() => undefined),
  json_object: z.unknown().transform(() => 'json' as const),
};
