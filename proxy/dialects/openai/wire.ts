import type { ChatCompletionTokenLogprob } from 'openai/resources/chat/completions';
import type { CompletionUsage } from 'openai/resources/completions';
import type { ErrorObject } from 'openai/resources/shared';
import { OverflowError, type ProxyError } from '../../errors.ts';
import type { Ending, Logprob, TokenLogprob } from '../../inference.ts';
import type { Result } from '../../pipeline/pipeline.ts';
import { event } from '../sse.ts';

const ERROR_TYPES: Readonly<Record<number, string>> = {
  401: 'authentication_error',
  403: 'permission_error',
  404: 'not_found_error',
  429: 'rate_limit_error',
};

export function errorBody(error: ProxyError): { error: ErrorObject } {
  const { status, code } = error;
  const message = error instanceof OverflowError ? `${overflowWords(error)} ${error.message}` : error.message;
  const type = ERROR_TYPES[status] ?? (status < 500 ? 'invalid_request_error' : 'server_error');
  // Frameworks look for this one code, to shorten the history and try again.
  return {
    error: { message, type, param: null, code: code === 'context_exceeded' ? 'context_length_exceeded' : code },
  };
}

/** OpenAI has had two wordings, and clients look for either. LangChain looks for the code in the message alone. */
function overflowWords({ overflow: { window, promptTokens } }: OverflowError): string {
  const size = promptTokens ? ` However, your messages resulted in ${promptTokens} tokens.` : '';
  return `This model's maximum context length is ${window} tokens.${size} The input exceeds the context window (context_length_exceeded).`;
}

export function usageOf({ promptTokens = 0, outputTokens = 0 }: Ending): CompletionUsage {
  return { prompt_tokens: promptTokens, completion_tokens: outputTokens, total_tokens: promptTokens + outputTokens };
}

/** How a stream of chunks ends: the one that says why, then the usage if it was asked for, then the terminator. */
export function lastChunks(finish: object, { ending, provenance }: Result, includeUsage: boolean): string {
  const last = includeUsage ? { ...finish, choices: [], usage: usageOf(ending) } : finish;
  return `${includeUsage ? event(finish) : ''}${event({ ...last, inference_provenance: provenance })}data: [DONE]\n\n`;
}

export function tokenLogprob(entry: Logprob) {
  const withBytes = ({ token, logprob, bytes = [...Buffer.from(token)] }: TokenLogprob) => ({ token, logprob, bytes });
  return {
    ...withBytes(entry),
    top_logprobs: entry.top_logprobs?.map(withBytes) ?? [],
  } satisfies ChatCompletionTokenLogprob;
}

export function unixTime(): number {
  return Math.floor(Date.now() / 1000);
}
