import type { AuthenticationV1TokenRequest } from '@kubernetes/client-node';
import type { GatePolicy } from '../../core/table/gate.ts';
import { messageOf } from '../../core/util/errors.ts';
import type { Api } from '../kube/api.ts';

/** In the operator's namespace. It has no rights, so the right to get its tokens adds none at the API server. */
const ACCOUNT = 'modelpin-probe';
/** Renewed at half its life, which leaves four hours for an outage. */
const LIFE_SECONDS = 8 * 3600;
/** A server that refuses every token must not make the operator flood the API server. */
const RETRY_MS = 10_000;
const REQUEST_TIMEOUT_MS = 5000;

interface Entry {
  token?: { text: string; renewAt: number; expiresAt: number };
  failure?: string | undefined;
  askedAt: number;
}

/** The tokens that the operator shows to gates. Each backend has its own audience, so no gate can replay one at another's. */
export class ProbeTokens {
  readonly #api: Api;
  readonly #namespace: string;
  readonly #signal: AbortSignal;
  readonly #entries = new Map<string, Entry>();

  constructor(api: Api, namespace: string, signal: AbortSignal) {
    this.#api = api;
    this.#namespace = namespace;
    this.#signal = signal;
  }

  /** The claims by which this backend's gates recognise the operator. */
  claims(id: string): NonNullable<GatePolicy['operator']> {
    return { subject: `system:serviceaccount:${this.#namespace}:${ACCOUNT}`, audience: `modelpin.dev/probe/${id}` };
  }

  /** Never waits, so a slow API server holds up no probe. */
  current(id: string): string | undefined {
    const token = this.#entries.get(id)?.token;
    if (token && Date.now() >= token.renewAt) void this.renew(id);
    return token && Date.now() < token.expiresAt ? token.text : undefined;
  }

  /** Why the last request for a token failed. */
  failure(id: string): string | undefined {
    return this.#entries.get(id)?.failure;
  }

  /** Whether there is a new token. After a failure the old one stays. */
  async renew(id: string): Promise<boolean> {
    const entry = this.#entries.get(id) ?? { askedAt: Number.NEGATIVE_INFINITY };
    if (performance.now() - entry.askedAt < RETRY_MS) return false;
    entry.askedAt = performance.now();
    this.#entries.set(id, entry);
    try {
      const { status } = await this.#api.call<Required<AuthenticationV1TokenRequest>>({
        method: 'POST',
        path: `/api/v1/namespaces/${this.#namespace}/serviceaccounts/${ACCOUNT}/token`,
        body: { spec: { audiences: [this.claims(id).audience], expirationSeconds: LIFE_SECONDS } },
        signal: this.#signal,
        timeoutMs: REQUEST_TIMEOUT_MS,
      });
      // The API server may grant less time than was asked for.
      const expiresAt = Date.parse(String(status.expirationTimestamp));
      entry.token = { text: String(status.token), renewAt: (Date.now() + expiresAt) / 2, expiresAt };
      entry.failure = undefined;
    } catch (error) {
      entry.failure = `the operator gets none for ServiceAccount ${this.#namespace}/${ACCOUNT}: ${messageOf(error)}`;
    }
    return entry.failure === undefined;
  }

  forget(id: string): void {
    this.#entries.delete(id);
  }
}
