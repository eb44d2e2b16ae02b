// Whose credential a request shows: a key, a signature or a service-account token.

import type { IncomingMessage } from 'node:http';
import type { GatePolicy } from '../../core/table/gate.ts';
import { messageOf } from '../../core/util/errors.ts';
import { keyNeeded, offeredTokens } from '../../proxy/listeners/http/access.ts';
import type { Params } from '../../proxy/listeners/http/api.ts';
import { isOllamaCommand, offeredSignature } from '../../proxy/listeners/http/ollama-command.ts';
import type { KeyKind, Keys } from './keys.ts';
import { type SignedCall, type UsedSignatures, verifyCall } from './signatures.ts';
import { type TokenHolder, TokenVerifier } from './tokens.ts';

const JWT = /^eyJ[\w-]+\.[\w-]+\.[\w-]*$/;
const IN_A_POD = 'in a pod, a sidecar sends its own token to a backend that has a gate field';
const UNKNOWN_SIGNER =
  'the gate does not know your public key: have its administrator add your ~/.ollama/id_ed25519.pub as a key';

interface KeyHolder {
  kind: 'key';
  name: string;
  /** False once its file has gone. */
  isValid(): boolean;
  signed?: SignedCall;
}

/** Whose credential it is, or why it is nobody's. */
export type Login = KeyHolder | TokenHolder | { problem: string };

/** Only a token that is new to the gate takes a promise. A signature is looked at, and not used up. */
type LogIn = (request: IncomingMessage, query: Params, policy: GatePolicy) => Login | Promise<Login>;

export function logins(keys: Keys, used: UsedSignatures): LogIn {
  const verifiers = new WeakMap<GatePolicy, TokenVerifier>();

  function holderOf(key: string, kind: KeyKind): KeyHolder | undefined {
    const name = keys(key, kind);
    return name ? { kind: 'key', name, isValid: () => keys(key, kind) === name } : undefined;
  }

  return (request, query, policy) => {
    const { headers } = request;
    const offers = offeredTokens(headers);
    const holder = offers.map((offer) => holderOf(offer, 'secret')).find(Boolean);
    if (holder) return holder;
    const signature = offeredSignature(headers);
    if (signature) {
      const signer = holderOf(signature.publicKey, 'public');
      if (!signer) return { problem: UNKNOWN_SIGNER };
      const signed = verifyCall(request, query.ts, signature);
      if ('problem' in signed) return signed;
      const problem = used.problemOf(signed);
      return problem ? { problem } : { ...signer, signed };
    }
    if (offers.length === 0)
      return { problem: isOllamaCommand(headers) ? keyNeeded(headers) : `${keyNeeded(headers)}; ${IN_A_POD}` };
    const token = offers.find((offer) => JWT.test(offer));
    if (!token) return { problem: 'the key is wrong' };
    const { issuer, jwks, operator } = policy;
    if (!issuer || !jwks)
      return { problem: "the token cannot be verified: this gate's table has no keys of a cluster" };
    const verifier = verifiers.get(policy) ?? new TokenVerifier(issuer, jwks, operator);
    verifiers.set(policy, verifier);
    const refused = (error: unknown) => ({ problem: `the service-account token is refused: ${messageOf(error)}` });
    return verifier.recall(token) ?? verifier.verify(token).catch(refused);
  };
}
