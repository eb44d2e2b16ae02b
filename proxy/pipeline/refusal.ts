import type { UpstreamErrorKind } from '../../core/upstream/error.ts';
import { ProxyError } from '../errors.ts';

/**
 * The one error for attempts that failed in these ways. A 4xx tells the client not to retry, so a backend that merely
 * could not take the request leads to one only if no other might have taken it.
 */
export function refusal(kinds: readonly UpstreamErrorKind[]): ProxyError {
  const able = kinds.filter((kind) => kind !== 'unsupported');
  const all = (kind: UpstreamErrorKind) => able.length > 0 && able.every((other) => other === kind);

  if (kinds.includes('rejected') || (kinds.length > 0 && able.length === 0)) {
    return new ProxyError('invalid_request', 'the request cannot be served');
  }
  if (kinds.includes('overflow') || all('over-budget')) {
    return new ProxyError('context_exceeded', 'the prompt does not fit the context window');
  }
  // A backend that is merely full would answer, whatever ails the others.
  if (kinds.includes('full')) return new ProxyError('busy', 'no slot came free');
  if (kinds.includes('denied')) return new ProxyError('forbidden', 'this caller was refused');
  if (kinds.includes('drift')) return new ProxyError('pin_mismatch', 'the pin did not hold');
  if (all('too-large')) {
    return new ProxyError('answer_too_large', 'the answer is too large; ask for less in one request');
  }
  if (all('credential-missing')) return new ProxyError('credential_missing', 'there is no credential to send');
  if (all('credential-refused')) return new ProxyError('credential_refused', 'the credential was refused');
  if (all('certificate-untrusted')) return new ProxyError('certificate_untrusted', 'no server proved its identity');
  if (all('error')) return new ProxyError('backend_error', 'every backend returned an error');
  return new ProxyError('backend_unavailable', 'no backend gave a whole answer');
}
