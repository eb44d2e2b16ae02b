import * as z from 'zod';
import type { Model } from '../../../core/table/table.ts';
import { isObject, type JsonObject } from '../../../core/util/json.ts';
import { invalid, ProxyError } from '../../errors.ts';
import type { Completion } from '../../inference.ts';

const MAX_SCHEMA_BYTES = 32_768;
const DEFAULT_OUTPUT_TOKENS = 256;

const KEYS = 'model, prompt, stream, format and options';
const OPTIONS = 'num_ctx, num_predict, temperature, top_p, top_k and seed';

/** Every message is fixed text: none may repeat a key or a value of the caller's. */
function bodySchema({ model, context }: Model) {
  const { tokens, maxOutputTokens, defaultOutputTokens = Math.min(DEFAULT_OUTPUT_TOKENS, maxOutputTokens) } = context;
  const number = (name: string, min: number, max: number, whole = false) =>
    z.custom<number>(
      (value) => typeof value === 'number' && value >= min && value <= max && (!whole || Number.isInteger(value)),
      `options.${name} must be ${whole ? 'an integer' : 'a number'} from ${min} to ${max}`,
    );
  const options = z.strictObject(
    {
      num_ctx: z.literal(tokens, `options.num_ctx must be ${tokens}`).optional(),
      num_predict: number('num_predict', 1, maxOutputTokens, true).default(defaultOutputTokens),
      temperature: number('temperature', 0, 2).default(0),
      top_p: number('top_p', 0, 1).default(1),
      top_k: number('top_k', 1, 100, true).default(40),
      seed: number('seed', 0, 0x7fffffff, true).default(0),
    },
    `options must be an object with no keys but ${OPTIONS}`,
  );
  return z.strictObject(
    {
      model: z.literal(model, `model must be ${model}`),
      stream: z.literal(false, 'stream must be present, and false'),
      prompt: z.custom<string>(
        (value) => typeof value === 'string' && value.isWellFormed() && value.trim() !== '',
        'prompt must be well-formed text, and not blank',
      ),
      format: z
        .custom<'json' | JsonObject>(
          (value) => value === 'json' || (isObject(value) && value.type === 'object'),
          'format must be "json", or a schema with type: object',
        )
        .refine(refersWithin, 'every $ref and $dynamicRef in format must be a string that starts with #')
        .optional(),
      options: options.prefault({}),
    },
    `the body may have no keys but ${KEYS}`,
  );
}

/** Reads strict requests. A schema depends on its model, and is kept for as long as the model's table is. */
export function strictDecoder(): (json: JsonObject, model: Model) => Completion {
  const schemas = new WeakMap<Model, ReturnType<typeof bodySchema>>();
  return (json, model) => {
    const schema = schemas.get(model) ?? bodySchema(model);
    schemas.set(model, schema);
    const { data, error } = schema.safeParse(json);
    if (error) throw invalid(error.issues[0]?.message ?? 'the body is invalid');

    const { prompt, format } = data;
    if (isObject(format) && Buffer.byteLength(JSON.stringify(format)) > MAX_SCHEMA_BYTES) {
      throw new ProxyError('body_too_large', `the schema is over ${MAX_SCHEMA_BYTES} bytes`);
    }
    const { num_ctx: _pinned, num_predict: outputTokens, ...sampling } = data.options;
    return { kind: 'completion', stream: false, prompt, format, outputTokens, sampling };
  };
}

function refersWithin(value: unknown): boolean {
  if (typeof value !== 'object' || value === null) return true;
  return Object.entries(value).every(([key, child]) =>
    key === '$ref' || key === '$dynamicRef' ? typeof child === 'string' && child.startsWith('#') : refersWithin(child),
  );
}
