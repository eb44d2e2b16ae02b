// A stream of OpenAI's API has its token counts only if the request asks for them. The gate asks in any case, and takes
// them out again for a client that did not.

import { isObject, type JsonObject } from '../../core/util/json.ts';
import { fieldOf, keyOf } from './decide.ts';

const PATHS = ['/v1/chat/completions', '/v1/completions'];
/** The last event but one, and the zeros in each event of a completion. Quotes in a model's text are escaped. */
const USAGE = /(?<![^\n])data: [^\n]*"choices":\[\][^\n]*\n\n|,"usage":\{[^{}]*\}/g;

/** Rewrites `body`. Returns true if the client had not asked itself. */
export function askForUsage(path: string, body: JsonObject): boolean {
  if (!PATHS.includes(path) || fieldOf(body, 'stream') !== true) return false;
  const key = keyOf(body, 'stream_options') ?? 'stream_options';
  const options = body[key] ?? {};
  // Ollama refuses a value of another type.
  if (!isObject(options) || (fieldOf(options, 'include_usage') ?? false) !== false) return false;
  body[key] = { ...options, [keyOf(options, 'include_usage') ?? 'include_usage']: true };
  return true;
}

/** Gives each piece of one stream without the counts. An unfinished event is held until it is whole, or `isLast`. */
export function usageRemover(): (piece: string, isLast?: boolean) => string {
  let held = '';
  return (piece, isLast) => {
    const text = held + piece;
    const lastBreak = text.lastIndexOf('\n\n');
    const end = isLast ? text.length : lastBreak < 0 ? 0 : lastBreak + 2;
    held = text.slice(end);
    return text.slice(0, end).replace(USAGE, '');
  };
}
