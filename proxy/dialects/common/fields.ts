import * as z from 'zod';
import { isObject, type JsonObject } from '../../../core/util/json.ts';
import { quoted } from '../../../core/util/text.ts';
import { listOf } from '../schema.ts';

/** An object in which null means absent, as SDKs write what was not set. Other keys are ignored. */
export function struct<Shape extends z.ZodRawShape>(shape: Shape) {
  const absent = Object.fromEntries(Object.keys(shape).map((key): [string, unknown] => [key, undefined]));
  function withoutNulls(value: JsonObject): JsonObject {
    const fields = { ...absent };
    for (const key of Object.keys(value)) if (Object.hasOwn(shape, key)) fields[key] = value[key] ?? undefined;
    return fields;
  }
  return z.preprocess((value) => (isObject(value) ? withoutNulls(value) : value), z.object(shape));
}

/**
 * One of several objects, told apart by `key`. Any other kind is refused by name: to skip it would be to cut the
 * prompt. `implied` gives the kind of an object that does not state its own, and `*` stands for every other kind.
 */
export function tagged<T>(
  key: string,
  kinds: Record<string, z.ZodType<T>>,
  implied?: (value: JsonObject) => string,
): z.ZodType<T> {
  const choices = Object.keys(kinds)
    .filter((kind) => kind !== '*')
    .join(', ');
  return z.custom<JsonObject>(isObject, 'must be an object').transform((value, context) => {
    const fail = (path: PropertyKey[], message: string): never => {
      context.issues.push({ code: 'custom', input: value, path, message });
      return z.NEVER;
    };
    const kind = value[key] ?? implied?.(value);
    if (typeof kind !== 'string') return fail([key], kinds['*'] ? 'must be a string' : `must be one of ${choices}`);
    const schema = Object.hasOwn(kinds, kind) ? kinds[kind] : kinds['*'];
    if (!schema) return fail([key], `${quoted(kind)} is not supported here, only ${choices}`);
    const { data, error } = schema.safeParse(value);
    if (!error) return data;
    const [{ path = [], message = '' } = {}] = error.issues;
    return fail(path, message);
  });
}

/** A list, for which a string may stand as its only item. */
export function stringOrList<T>(
  item: z.ZodType<T>,
  expand: (text: string) => unknown = (text) => text,
): z.ZodType<T[]> {
  return z
    .custom<string | unknown[]>(
      (value) => typeof value === 'string' || Array.isArray(value),
      'must be a string or a list',
    )
    .transform((value): unknown => (typeof value === 'string' ? [expand(value)] : value))
    .pipe(listOf(item));
}

/** To Ollama an empty prompt means "load the model". These APIs have no such request. */
export function nonEmpty<T extends { length: number }>(schema: z.ZodType<T>): z.ZodType<T> {
  return schema.refine(({ length }) => length > 0, 'must not be empty');
}

/** A parameter that would change the answer and cannot be honoured. `isIdle` passes the values that ask nothing. */
export function refused(reason: string, isIdle: (value: unknown) => boolean = isBlank) {
  return z.custom(isIdle, `is refused: ${reason}`).optional();
}

/** Frameworks spell out their defaults: false, "", [] and {}. */
export function isBlank(value: unknown): boolean {
  return !value || (typeof value === 'object' && Object.keys(value).length === 0);
}

/** An empty list is no choice, and must not displace the stop texts of the pin or the model. */
export const stopTexts = stringOrList(z.string())
  .transform((texts) => (texts.length > 0 ? texts : undefined))
  .optional();

/** Few templates know `developer`, OpenAI's newer name for `system`. Whether one prints another role is asked later. */
export const anyRole = z
  .string()
  .max(64)
  .overwrite((role) => role.toLowerCase().replace(/^developer$/, 'system'));

export function roleAmong(...roles: string[]): z.ZodType<string> {
  return anyRole.refine((role) => roles.includes(role), {
    error: ({ input }) => `${quoted(String(input))} is not supported here, only ${roles.join(', ')}`,
  });
}
