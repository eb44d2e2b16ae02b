import type { Overflow } from '../core/upstream/error.ts';
import { formatDuration } from '../core/util/duration.ts';
import type { Deadline } from '../core/util/waiting-list.ts';

export const STATUSES = {
  unauthorized: 401,
  forbidden: 403,
  model_not_pinned: 404,
  not_found: 404,
  invalid_request: 400,
  body_too_large: 413,
  context_exceeded: 413,
  output_incomplete: 422,
  output_invalid: 422,
  answer_too_large: 422,
  crashes_backend: 422,
  client_stalled: 408,
  timeout: 504,
  busy: 429,
  quota_exceeded: 429,
  pin_mismatch: 503,
  backend_error: 502,
  backend_unavailable: 503,
  credential_missing: 503,
  credential_refused: 503,
  certificate_untrusted: 503,
  no_table: 503,
  internal_error: 500,
} as const;

export type ErrorCode = keyof typeof STATUSES;

/** What happened on a backend that did not give the answer. The reason is in modelpin's own words. */
export interface AttemptFailure {
  backend: string;
  /** Which of a headless Service's addresses. */
  address?: string | undefined;
  reason: string;
}

/** Every refusal that a client sees. The message may quote the client or a backend, so it is never logged. */
export class ProxyError extends Error {
  readonly code: ErrorCode;
  readonly status: number;
  readonly failures: readonly AttemptFailure[];
  /** What a proxy in front of this one needs to route around it. */
  details: { overflow?: Overflow | undefined; inputOnly?: boolean; crashed?: boolean | undefined } | undefined;
  /** Seconds until the refusal lifts, where that is known. */
  readonly retryAfterS: number | undefined;

  constructor(code: ErrorCode, message: string, failures: readonly AttemptFailure[] = [], retryAfterS?: number) {
    super(message);
    this.retryAfterS = retryAfterS;
    this.code = code;
    this.status = STATUSES[code];
    this.failures = failures;
  }
}

/** A prompt that does not fit. Each dialect puts its provider's own words first, since clients look for them. */
export class OverflowError extends ProxyError {
  override readonly status: number;
  readonly overflow: Overflow;
  /** The pin asks for the status and shape that the API's own provider would give. */
  readonly native: boolean;

  constructor(message: string, failures: readonly AttemptFailure[], overflow: Overflow, native: boolean) {
    super('context_exceeded', message, failures);
    this.status = native ? 400 : STATUSES.context_exceeded;
    this.overflow = overflow;
    this.native = native;
  }
}

/** Not a refusal: there is nobody left to tell. */
export class ClientGone extends Error {}

export function invalid(message: string): ProxyError {
  return new ProxyError('invalid_request', message);
}

export function queueIsFull(size: number): ProxyError {
  return new ProxyError('busy', `every slot is taken and the queue is full (${size} may wait)`);
}

export function queueDeadline(timeoutMs: number, waitedMs = 0): Deadline {
  const error = () =>
    new ProxyError('busy', `no slot came free within the queue's timeout of ${formatDuration(timeoutMs)}`);
  return { ms: Math.max(0, timeoutMs - waitedMs), error };
}
