export type UpstreamErrorKind =
  /** No connection, or it broke, or the server stopped answering altogether. */
  | 'unreachable'
  /** Its certificate is not signed by a trusted CA, has expired, or is for another name. */
  | 'certificate-untrusted'
  /** It has `auth`, and there is no usable credential to send. */
  | 'credential-missing'
  /** It answered 401 or 403 to its credential. */
  | 'credential-refused'
  /** It kept silent on this call for longer than its stallTimeout. */
  | 'stalled'
  /** The server is off its pin. */
  | 'drift'
  /** Its gate will not serve this caller, which says nothing of the server. `details.code` tells why. */
  | 'denied'
  /** Its gate had no slot for the request. */
  | 'full'
  /** It answered 429 or 503. */
  | 'overloaded'
  /** It answered with a redirect, another HTTP error, or something that is not its protocol. */
  | 'error'
  /** Its answer stopped short. A prompt can cause that, so it earns no backoff. */
  | 'incomplete'
  /** Its answer outgrew the limit on answers. */
  | 'too-large'
  /** It refused the request as invalid. */
  | 'rejected'
  /** It cannot serve this kind of request, though another backend may. */
  | 'unsupported'
  /** Its tokenizer found that the prompt does not fit the window. */
  | 'overflow'
  /** The prompt does not fit by its byte count. A backend that counts tokens may still take it. */
  | 'over-budget';

/** What is known of a prompt that did not fit. */
export interface Overflow {
  window: number;
  promptTokens?: number | undefined;
  /** Which embedding input it was, from 0. */
  input?: number | undefined;
}

interface Details {
  /** The backend's own words. They can quote a prompt, so they go to the client and never to a log. */
  quote?: string | undefined;
  /** The connection was closed under the call, which a sound server also does now and then. */
  dropped?: boolean;
  /** The server or its runner died under the call. */
  crashed?: boolean | undefined;
  /** The runner had died before it got the request. The next try starts another. */
  runnerGone?: boolean;
  /** The model went on to answer another prompt, so the error says nothing against the server. */
  inputOnly?: boolean | undefined;
  /** The runner changed during the call, as when another tag launched it. The next try may find the right one. */
  wrongRunner?: boolean;
  /** Too little of the model is in GPU memory. Behind a ClusterIP, another replica may have more. */
  misplaced?: boolean;
  /** The runner died, and the request is to be tried once more, alone. */
  runsAgain?: boolean;
  /** The runner froze under the call, and is being replaced. */
  frozen?: boolean;
  /** The call was taken back before any output, and does not count as a try. */
  withdrawn?: boolean;
  overflow?: Overflow | undefined;
  /** A gate's own error code, which the client gets too. */
  code?: string | undefined;
  /** The gate's Retry-After, for a refusal that lifts at a known time. */
  retryAfterS?: number | undefined;
  cause?: unknown;
}

/** Why one attempt on one backend failed. */
export class UpstreamError extends Error {
  readonly kind: UpstreamErrorKind;
  readonly details: Readonly<Details>;

  constructor(kind: UpstreamErrorKind, message: string, details: Details = {}) {
    super(message, { cause: details.cause });
    this.kind = kind;
    this.details = details;
  }

  with(details: Details): UpstreamError {
    return new UpstreamError(this.kind, this.message, { ...this.details, ...details });
  }
}

export function isUpstreamError(error: unknown, ...kinds: UpstreamErrorKind[]): error is UpstreamError {
  return error instanceof UpstreamError && kinds.includes(error.kind);
}

/** For a promise's `catch`: an UpstreamError of these kinds gives `instead`'s result, and any other is thrown again. */
export function recover<T>(kinds: UpstreamErrorKind[], instead: (error: UpstreamError) => T): (error: unknown) => T {
  return (error) => {
    if (isUpstreamError(error, ...kinds)) return instead(error);
    throw error;
  };
}

/** The error for a request that this server cannot serve, though another backend may. */
export function unsupported(message: string, quote?: string): UpstreamError {
  return new UpstreamError('unsupported', message, { quote });
}

/** The error for a status other than 200 that is not the request's doing. */
export function statusError(status: number, path: string, quote?: string): UpstreamError {
  if (status >= 300 && status < 400) {
    return new UpstreamError('error', `${path} answered a redirect (${status}), not followed`);
  }
  const advice = status === 401 ? ', and the backend has no auth' : '';
  const kind = status === 429 || status === 503 ? 'overloaded' : 'error';
  return new UpstreamError(kind, `${path} answered ${status}${advice}`, { quote });
}

/** The error for a prompt that a server's tokenizer found too long. */
export function tooLong(overflow: Overflow, quote?: string): UpstreamError {
  const { window, promptTokens, input } = overflow;
  const subject = input === undefined ? 'the prompt' : `input ${input}`;
  const size = promptTokens ? ` of ${promptTokens} tokens` : '';
  return new UpstreamError('overflow', `${subject}${size} is too long for the window of ${window} tokens`, {
    overflow,
    quote,
  });
}
