import { statusError, tooLong, UpstreamError } from '../../../core/upstream/error.ts';
import { isObject, parseObject } from '../../../core/util/json.ts';
import { clip } from '../../../core/util/text.ts';
import type { Inference } from '../../inference.ts';
import type { Plan } from '../protocol.ts';

// The status alone does not tell what an error is: an overflow is a 400 on one route and a 500 on another, a bad schema
// is a 500, and a runner that dies while embedding is a 400. Each runner has its own words.
const OVERFLOW =
  /^[^'"]*\b(exceeds?|longer than|exceeded)\b[\w' ]{0,24}\bcontext\b|^context (length|size) (has been )?exceeded/i;
/** As llama-server and MLX give them: the prompt's, and then the window's. */
const SIZES = /\((\d+) tokens\)[^(]*\((\d+) tokens\)/;
const REQUEST_AT_FAULT =
  /^(invalid (format|JSON schema)|this (model|server) (does not support|only supports)|failed to (process|decode) image|failed to (process inputs|create new sequence).*image)/i;
/** Known to be the model's output, which spares asking whether the server still answers. */
const OUTPUT_AT_FAULT =
  /^(error parsing tool call|failed to parse XML|XML syntax error|invalid character|unexpected end of JSON)/i;
const RUNNER_AT_FAULT = /\b(embedding request|runner|server status|EOF)\b/i;
/** The runner died while it had the request, and not while it loaded the model. */
export const RUNNER_DIED =
  /\b(runner has unexpectedly stopped|encountered while running the model|embedding request.*\bEOF)\b/i;

/** Ollama asks the runner for its health before it hands over a request. These are the ways in which a dead one fails that. */
const RUNNER_GONE =
  /^(connection refused$|health resp: |read health (request|response): |llama(-server| runner) process no longer running)/;

/** The error behind an error status, or behind an error line in a 200. */
export function failure(status: number, path: string, error: unknown, request: Inference, plan: Plan): UpstreamError {
  const { words, type } = unwrap(error);
  const quote = words === undefined ? undefined : clip(words, 500);
  const said = (pattern: RegExp) => quote !== undefined && pattern.test(quote);

  if (status >= 300 && status < 400) return statusError(status, path);
  if (type === 'exceed_context_size_error' || said(OVERFLOW)) {
    const [, tokens, window = plan.window] = SIZES.exec(quote ?? '') ?? [];
    return tooLong({ window: Math.min(plan.window, Number(window)), promptTokens: Number(tokens) || undefined });
  }
  if (status !== 400 && said(OUTPUT_AT_FAULT))
    return new UpstreamError('incomplete', "the model's output could not be parsed", { quote });
  const refused = status === 400 && !(request.kind === 'embedding' && said(RUNNER_AT_FAULT));
  if (refused || said(REQUEST_AT_FAULT)) return new UpstreamError('rejected', 'Ollama refused the request', { quote });
  const broken =
    status === 200
      ? new UpstreamError('error', 'the answer broke off with an error', { quote })
      : statusError(status, path, quote);
  return broken.with({ crashed: said(RUNNER_DIED), runnerGone: said(RUNNER_GONE) });
}

/** From 0.30, Ollama passes on llama-server's whole error object as the text of its own. */
function unwrap(error: unknown): { words?: string; type?: unknown } {
  if (typeof error !== 'string') return {};
  const inner = parseObject(error.slice(error.indexOf('{')))?.error;
  return isObject(inner) && typeof inner.message === 'string'
    ? { words: inner.message, type: inner.type }
    : { words: error };
}
