import { createLocalJWKSet } from 'jose/jwks/local';
import { jwtVerify } from 'jose/jwt/verify';
import { LruMap } from 'toad-cache';
import { GATE_AUDIENCE, type GatePolicy } from '../../core/table/gate.ts';

const SUBJECT = /^system:serviceaccount:([a-z0-9-]{1,63}):/;
/** Nodes' clocks differ a little. */
const CLOCK_TOLERANCE_S = 10;
const MAX_REMEMBERED = 4096;

/** Verifies service-account tokens offline, against the keys in one table. */
export class TokenVerifier {
  readonly #issuer: string;
  readonly #keys: ReturnType<typeof createLocalJWKSet>;
  /** A pod sends the same token with every request. */
  readonly #verified = new LruMap<{ namespace: string; expiresAt: number }>(MAX_REMEMBERED);

  constructor(issuer: string, jwks: NonNullable<GatePolicy['jwks']>) {
    this.#issuer = issuer;
    this.#keys = createLocalJWKSet(jwks);
  }

  /** The namespace of a token that has been verified before, and has not expired since. */
  recall(token: string): string | undefined {
    const known = this.#verified.get(token);
    return known && Date.now() < known.expiresAt ? known.namespace : undefined;
  }

  /** Resolves with the token's namespace, or rejects with what is wrong with it. */
  async verify(token: string): Promise<string> {
    const { payload } = await jwtVerify(token, this.#keys, {
      issuer: this.#issuer,
      audience: GATE_AUDIENCE,
      requiredClaims: ['exp', 'sub'],
      clockTolerance: CLOCK_TOLERANCE_S,
    });
    const namespace = SUBJECT.exec(payload.sub ?? '')?.[1];
    if (!namespace) throw new Error("it is not a service account's");
    this.#verified.set(token, { namespace, expiresAt: (payload.exp ?? 0) * 1000 });
    return namespace;
  }
}
