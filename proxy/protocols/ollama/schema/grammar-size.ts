// Upper estimates of the grammar that Ollama writes for a schema. It cuts one that outgrows its buffer, and the runner
// crashes on what is left. A rule is named for its whole path, so `name` is that path's length in bytes.
import type { JsonObject } from '../../../../core/util/json.ts';
import { integerRange } from './bounds.ts';

const MIN_BUFFER = 32 * 1024;
export const MAX_BUFFER = 1024 * 1024;
const BUFFER_PER_SCHEMA_BYTE = 4;
/** All the rules for strings, numbers, dates and so on. */
export const BUILT_IN_BYTES = 2000;

export const ruleBytes = (name: number): number => 3 * name + 60;

export function propertyBytes(key: string, name: number, optional: boolean, open: boolean): number {
  // Where other keys are allowed, a rule spells out, byte by byte, that they are not this one.
  return (optional ? 2 : 1) * ruleBytes(name) + literalBytes(key) + (open ? 30 * Buffer.byteLength(key) : 0);
}

export function literalBytes(value: unknown): number {
  return Buffer.byteLength(JSON.stringify(JSON.stringify(value))) + 3;
}

export function patternBytes(pattern: string, name: number): number {
  return 4 * Buffer.byteLength(pattern) + (pattern.split('{').length - 1) * (2 * name + 20);
}

/** A range is spelt out digit by digit, for each length of number. */
export function rangeBytes(schema: JsonObject): number {
  const digits = integerRange(schema).map((bound) => (Number.isFinite(bound) ? String(Math.abs(bound)).length : 0));
  return digits.reduce((sum, count) => sum + 12 * count ** 2 + 60 * count, 0);
}

/** Ollama sizes the buffer by the schema's text, so a comment makes room. */
export function withRoomFor(schema: JsonObject, bytes: number): JsonObject {
  if (bytes < MIN_BUFFER) return schema;
  const length = Math.ceil(bytes / BUFFER_PER_SCHEMA_BYTE);
  return JSON.stringify(schema).length > length ? schema : { ...schema, $comment: ' '.repeat(length) };
}
