import type { IncomingHttpHeaders } from 'node:http';

/**
 * Asks only whether the request's credential would be let in. On any method and path, a gate then runs no route and
 * uses up no signature, and answers 204 or its usual refusal.
 */
export const LOGIN_CHECK_HEADER = 'modelpin-check-login';

/** On the 204: the name that the gate gives to the caller. */
export const CALLER_HEADER = 'modelpin-caller';

/** How the refusal of a signature that the gate has seen before begins. */
export const SIGNATURE_USED = 'this signature has been used';

export function isLoginCheck(headers: IncomingHttpHeaders): boolean {
  return headers[LOGIN_CHECK_HEADER] !== undefined;
}
