import type { ErrorType } from '@anthropic-ai/sdk/resources/shared';
import { OverflowError, ProxyError } from '../../errors.ts';

/** The SDK's type lacks the one that the API gives with a 413. */
const ERROR_TYPES: Readonly<Record<number, ErrorType | 'request_too_large'>> = {
  400: 'invalid_request_error',
  401: 'authentication_error',
  403: 'permission_error',
  404: 'not_found_error',
  413: 'request_too_large',
  429: 'rate_limit_error',
  504: 'timeout_error',
};

/** The SDK knows this refusal by its `details`, and from then on sends the whole conversation. */
export class ThreadRefused extends ProxyError {
  constructor() {
    super('invalid_request', 'thread: is refused: nothing is stored here; send the whole conversation as messages');
  }
}

/** `code` is modelpin's own error code. It is in the body because a stream that has begun has no header for it. */
export function errorBody(error: ProxyError): object {
  const { status, code } = error;
  const message = error instanceof OverflowError ? `${overflowWords(error)}; ${error.message}` : error.message;
  const details =
    error instanceof ThreadRefused ? { error_code: 'thread_unsupported_request', unsupported: ['thread'] } : undefined;
  return {
    type: 'error',
    error: { type: ERROR_TYPES[status] ?? 'api_error', message, code, details },
    request_id: null,
  };
}

function overflowWords({ overflow: { window, promptTokens } }: OverflowError): string {
  return `prompt is too long: ${promptTokens ? `${promptTokens} tokens >` : 'over'} ${window} maximum`;
}
