import * as z from 'zod';
import { formatPath, isObject, type JsonObject } from '../../core/util/json.ts';
import { invalid } from '../errors.ts';

/** A JSON object that is passed on as it came, such as a schema. */
export const opaqueObject = z.custom<JsonObject>(isObject, 'must be an object');

const NOT_A_NAME = 'must be the name of a model';
/** Bounded, because every frame of a stream repeats it, with any spaces around it. Ollama's longest is under 600. */
export const modelName = z.string({ error: NOT_A_NAME }).max(1024, NOT_A_NAME).regex(/\S/, NOT_A_NAME);

export const base64 = z.string().refine((text) => text.length % 4 === 0 && !/[^A-Za-z0-9+/=]/.test(text), {
  error: 'must be base64, with no data: prefix, and not a path or URL',
});

/** Reads a request's body, or throws a 400 that names the field at fault. */
export function decode<T>(schema: z.ZodType<T>, body: unknown): T {
  const { data, error } = schema.safeParse(body);
  if (!error) return data;
  const [{ path, message } = { path: [], message: 'is invalid' }] = error.issues;
  throw invalid(`${formatPath(path) || 'the body'}: ${message.replace(/^Invalid input: /, '')}`);
}

/**
 * A list that stops at its first bad item. An ordinary one reports them all, and a body of a million bad items
 * would turn into a million errors.
 */
export function listOf<T>(item: z.ZodType<T>): z.ZodType<T[]> {
  return z.custom<unknown[]>(Array.isArray, 'must be a list').transform((values, context) => {
    const items: T[] = [];
    for (const value of values) {
      const { data, error } = item.safeParse(value);
      if (error) {
        const [{ path = [], message = '' } = {}] = error.issues;
        context.issues.push({ code: 'custom', input: value, path: [items.length, ...path], message });
        return z.NEVER;
      }
      items.push(data);
    }
    return items;
  });
}

/** Ollama's parser would find a call of a tool with no name at every place in an answer. */
export const toolName = z.string().min(1, 'must not be empty');
