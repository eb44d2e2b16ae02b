import { EventEmitter } from 'node:events';
import { isDeepStrictEqual } from 'node:util';
import { messageOf } from '../../core/util/errors.ts';
import { describeIssues, type JsonObject } from '../../core/util/json.ts';
import type { Logger } from '../../core/util/log.ts';
import { type Api, hasStatus } from '../kube/api.ts';
import { afterRead, KEY_GRACE_MS, type KeySet, type Signer, signer, trusted } from './keys.ts';

/** The one name in its work queue. */
export const CLUSTER_KEYS = 'cluster';

const READ_TIMEOUT_MS = 5000;

export interface KeyReaderOptions {
  api: Api;
  log: Logger;
  signal: AbortSignal;
  intervalMs: number;
}

/** Reads the keys that sign service-account tokens. Emits when what a gate should trust may have changed. */
export class KeyReader extends EventEmitter<{ changed: [] }> {
  readonly #options: KeyReaderOptions;
  known: KeySet | undefined;
  #failure: string | undefined;

  constructor(options: KeyReaderOptions) {
    super();
    this.#options = options;
  }

  /** A cluster with no gate is not asked, and its keys are forgotten: they could be long withdrawn by the next gate. */
  async reconcile(needed: boolean): Promise<number | undefined> {
    const { log, signal, intervalMs } = this.#options;
    const before = this.known;
    if (!needed) {
      this.known = undefined;
      return undefined;
    }
    try {
      this.known = afterRead(before, await this.#read(), performance.now());
      this.#failure = undefined;
    } catch (error) {
      const failure = messageOf(error);
      const advice = hasStatus(error, 403) ? ' (bind the ClusterRole system:service-account-issuer-discovery)' : '';
      if (failure !== this.#failure && !signal.aborted) {
        log.warn({ error: failure }, `cannot read the cluster's signing keys${advice}; gates keep those they have`);
      }
      this.#failure = failure;
    }
    if (!isDeepStrictEqual(outcome(before), outcome(this.known))) this.emit('changed');
    return intervalMs;
  }

  /** Not from the document's `jwks_uri`, which may be a public address that the operator cannot reach. */
  async #read(): Promise<Signer> {
    const { api, signal } = this.#options;
    const get = (path: string, accept?: string) =>
      api.call<JsonObject>({ method: 'GET', path, accept, signal, timeoutMs: READ_TIMEOUT_MS });
    const [{ issuer }, jwks] = await Promise.all([
      get('/.well-known/openid-configuration'),
      get('/openid/v1/jwks', 'application/jwk-set+json'),
    ]);
    const { data, error } = signer.safeParse({ issuer, jwks });
    if (error) throw new Error(describeIssues(error.issues));
    return data;
  }
}

/** The keys, and whether those that gates inherited have run out. */
function outcome(known: KeySet | undefined): unknown {
  return known && [trusted(known), known.lastReadAt - known.firstReadAt < KEY_GRACE_MS];
}
