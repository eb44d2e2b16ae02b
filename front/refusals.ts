// What a caller is told when gates refuse a call, or give no answer to it.

import { GATE_HEADER, NO_TABLE_HEADER } from '../core/table/gate.ts';
import type { UpstreamResponse } from '../core/upstream/response.ts';
import { isObject, parseObject } from '../core/util/json.ts';
import { clip } from '../core/util/text.ts';
import type { AttemptFailure, ErrorCode } from '../proxy/errors.ts';
import { ProxyError, STATUSES } from '../proxy/errors.ts';
import { retryAfterIn } from '../router/gate-client.ts';

type Head = Pick<UpstreamResponse, 'status' | 'headers'>;

export function isSuccess({ status, headers }: Head): boolean {
  return status < 300 && GATE_HEADER in headers && !(NO_TABLE_HEADER in headers);
}

/** The error for a reply that is no success, to be said again in the caller's own API. */
export function refusalOf({ status, headers }: Head, body: Buffer | undefined): ProxyError {
  if (!headers[GATE_HEADER]) return new ProxyError('backend_error', `a server that is no gate answered ${status}`);
  // Such a gate answers a list with an empty one, for the sake of probes.
  if (headers[NO_TABLE_HEADER]) return new ProxyError('no_table', 'a gate has no routing table yet');
  const code = String(headers['modelpin-error']);
  if (!Object.hasOwn(STATUSES, code)) return new ProxyError('backend_error', `a gate answered ${status}`);
  const { error } = parseObject(body?.toString() ?? '') ?? {};
  const message = isObject(error) ? error.message : error;
  const text = typeof message === 'string' ? clip(message, 1000) : `a gate answered ${code}`;
  return new ProxyError(code as ErrorCode, text, [], retryAfterIn(headers));
}

/** The failures go to the log alone, since a stranger may get this error. */
export function noGateAnswers(failures: readonly AttemptFailure[]): ProxyError {
  return new ProxyError('backend_unavailable', "no gate answers; the front proxy's log says why", failures);
}

/** A gate that does not know the key says less than one that lacks the batch, and that less than one that is down. */
export function mostTelling(refusals: readonly ProxyError[]): ProxyError {
  const [first] = refusals.toSorted((a, b) => b.status - a.status);
  if (!first) return new ProxyError('backend_unavailable', 'every gate is suspended, or has no ready address in DNS');
  const failures = refusals.flatMap((refusal) => refusal.failures);
  return new ProxyError(first.code, first.message, failures, first.retryAfterS);
}
