import { createLocalJWKSet } from 'jose/jwks/local';
import { jwtVerify } from 'jose/jwt/verify';
import { LruMap } from 'toad-cache';
import { GATE_AUDIENCE, type GatePolicy } from '../../core/table/gate.ts';

const SUBJECT = /^system:serviceaccount:([a-z0-9-]{1,63}):/;
/** Nodes' clocks differ a little. */
const CLOCK_TOLERANCE_S = 10;
const MAX_REMEMBERED = 4096;

export interface TokenHolder {
  kind: 'namespace' | 'operator';
  /** The account's namespace. */
  name: string;
}

/** Verifies service-account tokens offline, against the keys in one table. */
export class TokenVerifier {
  readonly #issuer: string;
  readonly #operator: GatePolicy['operator'];
  readonly #keys: ReturnType<typeof createLocalJWKSet>;
  /** A pod sends the same token with every request. */
  readonly #verified = new LruMap<{ holder: TokenHolder; expiresAt: number }>(MAX_REMEMBERED);

  constructor(issuer: string, jwks: NonNullable<GatePolicy['jwks']>, operator: GatePolicy['operator']) {
    this.#operator = operator;
    this.#issuer = issuer;
    this.#keys = createLocalJWKSet(jwks);
  }

  /** The holder of a token that has been verified before, and has not expired since. */
  recall(token: string): TokenHolder | undefined {
    const known = this.#verified.get(token);
    return known && Date.now() < known.expiresAt ? known.holder : undefined;
  }

  /** Resolves with the token's holder, or rejects with what is wrong with it. */
  async verify(token: string): Promise<TokenHolder> {
    const { payload } = await jwtVerify(token, this.#keys, {
      issuer: this.#issuer,
      audience: this.#operator ? [GATE_AUDIENCE, this.#operator.audience] : GATE_AUDIENCE,
      requiredClaims: ['exp', 'sub'],
      clockTolerance: CLOCK_TOLERANCE_S,
    });
    const namespace = SUBJECT.exec(payload.sub ?? '')?.[1];
    if (!namespace) throw new Error("it is not a service account's");
    const kind = [payload.aud].flat().includes(GATE_AUDIENCE) ? 'namespace' : 'operator';
    // Any pod can have a token for any audience.
    if (kind === 'operator' && payload.sub !== this.#operator?.subject) throw new Error("it is not the operator's");
    const holder: TokenHolder = { kind, name: namespace };
    this.#verified.set(token, { holder, expiresAt: (payload.exp ?? 0) * 1000 });
    return holder;
  }
}
