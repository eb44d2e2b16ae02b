import { statusError, UpstreamError, unsupported } from '../../../core/upstream/error.ts';
import { isObject, type JsonObject } from '../../../core/util/json.ts';
import { clip } from '../../../core/util/text.ts';

/** llama-server's refusals. They count the prompt alone; the one for an embedding is a 500 with no type of its own. */
const PROMPT_TOO_LONG = /^input (\(\d+ tokens\) )?is (too large to process|larger than the max context size)/i;
/** vLLM's and OpenAI's. They may count `max_tokens` too, and the wording varies by version. */
const REQUEST_TOO_LONG =
  /\b(maximum context length|model's context length|maximum model length|greater than max_model_len)\b/i;
/** llama-server answers these with a 500, though nothing is wrong with it. */
const BEYOND_THE_MODEL = /^(image input is not supported|tools param requires)|\bJinja Exception\b/i;
const OUTPUT_AT_FAULT = /^Failed to parse (input|tool call)/i;

const TOO_LONG = "the prompt is longer than the server's window";

/** An overflow that may be the doing of the output limit rather than of the prompt. */
export class NoRoomForLimit extends UpstreamError {}

/** Whether a frame of a 200 reports an error. Older versions of vLLM put its fields at the top. */
export function isError({ error, object }: JsonObject): boolean {
  return (error !== undefined && error !== null) || object === 'error';
}

/** The error behind an error status, or behind an error frame in a 200. */
export function failure(status: number, route: string, body: JsonObject = {}): UpstreamError {
  const fields = isObject(body.error) ? body.error : body;
  const { type, code, message = body.error ?? body.detail, n_ctx, n_prompt_tokens } = fields;
  const quote = typeof message === 'string' ? clip(message, 500) : undefined;
  const said = (pattern: RegExp) => quote !== undefined && pattern.test(quote);

  if (status >= 300 && status < 400) return statusError(status, route);
  if (type === 'exceed_context_size_error' || said(PROMPT_TOO_LONG)) {
    const sized = typeof n_ctx === 'number' && typeof n_prompt_tokens === 'number';
    const overflow = sized ? { window: n_ctx, promptTokens: n_prompt_tokens } : undefined;
    return new UpstreamError('overflow', TOO_LONG, { quote, overflow });
  }
  if (code === 'context_length_exceeded' || said(REQUEST_TOO_LONG)) {
    return status === 200
      ? new UpstreamError('overflow', TOO_LONG, { quote })
      : new NoRoomForLimit('overflow', TOO_LONG, { quote });
  }
  if (status === 501 || said(BEYOND_THE_MODEL)) {
    return unsupported('the server cannot serve this kind of request', quote);
  }
  if (status === 400 || status === 422)
    return new UpstreamError('rejected', 'the server refused the request', { quote });
  if (said(OUTPUT_AT_FAULT))
    return new UpstreamError('incomplete', "the model's output could not be parsed", { quote });
  return status === 200
    ? new UpstreamError('error', 'the answer broke off with an error', { quote })
    : statusError(status, route, quote);
}

export function malformed(): UpstreamError {
  return new UpstreamError('incomplete', "the answer is cut or is not in OpenAI's format");
}
