// Each function returns the keywords to replace, if any. An undefined value removes its keyword.
import type { JsonObject } from '../../../../core/util/json.ts';
import { Unsafe } from './characters.ts';
import { isSmall, lengthPattern, MAX_REPEAT } from './pattern.ts';

/** A token of 256 bytes, which is as long as they come, holds this many of `0,`. */
const ITEMS_PER_TOKEN = 128;
/** Ollama holds a bound in 64 bits, and writes no more than 17 digits where there is none. */
const MAX_BOUND = 9e18;
/** From here, a bound with no other opposite it makes a count that runs backwards, and the runner fills its memory. */
const MAX_LONE_BOUND = 1e15;

export function safeLength({ minLength, maxLength }: JsonObject): JsonObject | undefined {
  const [min, max] = counts(minLength, maxLength);
  return isSmall(min, max)
    ? undefined
    : { minLength: undefined, maxLength: undefined, pattern: lengthPattern(min, max) };
}

export function safeItems(schema: JsonObject, limit: number, outputTokens: number): JsonObject | undefined {
  const [min, max] = counts(schema.minItems, Number.isInteger(schema.maxItems) ? schema.maxItems : undefined);
  if (min <= limit && (max <= limit || max === Infinity)) return undefined;
  if (min <= limit && max >= outputTokens * ITEMS_PER_TOKEN) return { maxItems: undefined };
  if (min <= MAX_REPEAT && outputTokens <= MAX_REPEAT) return { maxItems: MAX_REPEAT };
  throw new Unsafe(`is over ${limit}`);
}

export function safeRange(schema: JsonObject): JsonObject | undefined {
  const [min, max] = integerRange(schema);
  if (min > max) throw new Unsafe('leaves no integer');
  if (min > MAX_BOUND || max < -MAX_BOUND) throw new Unsafe('does not fit 64 bits');
  const [low, high] = [min < -MAX_BOUND, max > MAX_BOUND];
  const edit = {
    ...(low && { minimum: max <= -MAX_LONE_BOUND ? -MAX_BOUND : undefined, exclusiveMinimum: undefined }),
    ...(high && { maximum: min >= MAX_LONE_BOUND ? MAX_BOUND : undefined, exclusiveMaximum: undefined }),
  };
  return Object.entries(edit).some(([keyword, value]) => schema[keyword] !== value) ? edit : undefined;
}

/** As Ollama reads the bounds. */
export function integerRange({ minimum, maximum, exclusiveMinimum, exclusiveMaximum }: JsonObject): [number, number] {
  return [
    whole(minimum) ?? (whole(exclusiveMinimum) ?? -Infinity) + 1,
    whole(maximum) ?? (whole(exclusiveMaximum) ?? Infinity) - 1,
  ];
}

function counts(least: unknown, most: unknown): [min: number, max: number] {
  const [min, max] = [whole(least) ?? 0, whole(most) ?? Infinity];
  if (min < 0 || min > max) throw new Unsafe('is negative, or the least is above the most');
  return [min, max];
}

function whole(value: unknown): number | undefined {
  return typeof value === 'number' || typeof value === 'boolean' ? Math.trunc(Number(value)) : undefined;
}
