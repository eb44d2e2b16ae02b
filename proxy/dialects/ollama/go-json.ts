import * as z from 'zod';
import { isObject, type JsonObject } from '../../../core/util/json.ts';

/**
 * An object read as Go reads one into a struct: keys match in any case, null means absent, and other keys are
 * ignored. Where Go lets the last of two spellings win, this refuses them: the client cannot have meant both.
 */
export function goStruct<Shape extends z.ZodRawShape>(shape: Shape) {
  return z.preprocess((value, context) => {
    if (!isObject(value)) return value;
    const fields: JsonObject = {};
    for (const key of Object.keys(value)) {
      const field = Object.hasOwn(shape, key) ? key : fold(key);
      if (!Object.hasOwn(shape, field)) continue;
      if (Object.hasOwn(fields, field)) {
        context.issues.push({ code: 'custom', input: value, path: [field], message: 'is given in two spellings' });
      }
      fields[field] = value[key] ?? undefined;
    }
    return fields;
  }, z.object(shape));
}

/** A Go map: its keys are exact, and null is still absent. */
export function goMap<Shape extends z.ZodRawShape>(shape: Shape) {
  return z.preprocess(
    (value) =>
      isObject(value) ? Object.fromEntries(Object.entries(value).filter(([, item]) => item !== null)) : value,
    z.object(shape),
  );
}

/** Go folds two letters from outside ASCII into it: the long s, and the Kelvin sign, which lower case covers. */
export function fold(key: string): string {
  return key.replaceAll('ſ', 's').toLowerCase();
}
