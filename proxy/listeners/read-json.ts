import { parseMessage } from '../../core/util/exact-json.ts';
import { isObject, type JsonObject } from '../../core/util/json.ts';
import { decodeText } from '../../core/util/text.ts';
import { invalid } from '../errors.ts';
import type { MemoryReservation } from '../pipeline/memory.ts';

const [QUOTE, BACKSLASH, COMMA, OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] = Buffer.from('"\\,[]{}');

/** Parsed and decoded, `{},` takes far more than its three bytes, so values are charged for apart from their text. */
const BYTES_PER_VALUE = 64;
/** One letter beyond Latin-1, written out or escaped, makes V8 keep every letter of its string in two bytes. */
const WIDE_LETTER = /[^\0-\xff]|\\u(?!00)/;

/** Reads a client's JSON object. Its shape is measured first, because parsing cannot be stopped halfway. */
export function readJson(bytes: Uint8Array, maxDepth: number, memory: MemoryReservation): JsonObject {
  const text = decodeText(bytes);
  if (text === undefined) throw invalid('the body is not UTF-8 text: save it as UTF-8');
  if (text.trim() === '') throw invalid('the body is empty: send a JSON object');
  const widening = WIDE_LETTER.test(text) ? Math.max(0, 2 * text.length - bytes.length) : 0;
  memory.take(countValues(text, maxDepth) * BYTES_PER_VALUE + widening);

  let value: unknown;
  try {
    value = parseMessage(text);
  } catch (error) {
    throw invalid(`the body is not valid JSON: ${(error as SyntaxError).message}`);
  }
  memory.budget.drop(bytes.length);
  if (!isObject(value)) throw invalid('the body must be a JSON object');
  return value;
}

function countValues(text: string, maxDepth: number): number {
  let values = 0;
  let depth = 0;
  for (let at = 0; at < text.length; at++) {
    const char = text.charCodeAt(at);
    if (char === QUOTE) at = endOfString(text, at);
    else if (char === COMMA) values += 1;
    else if (char === CLOSE_ARRAY || char === CLOSE_OBJECT) depth -= 1;
    else if (char === OPEN_ARRAY || char === OPEN_OBJECT) {
      values += 1;
      depth += 1;
      if (depth > maxDepth) throw invalid(`the body is nested more than ${maxDepth} levels deep`);
    }
  }
  return values;
}

/** A quote ends the string if the backslashes before it pair up. */
function endOfString(text: string, start: number): number {
  for (let at = text.indexOf('"', start + 1); at !== -1; at = text.indexOf('"', at + 1)) {
    let slashes = 0;
    while (text.charCodeAt(at - 1 - slashes) === BACKSLASH) slashes += 1;
    if (slashes % 2 === 0) return at;
  }
  return text.length;
}
