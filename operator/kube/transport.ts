import type { RequestOptions } from 'node:https';
import { isDeepStrictEqual } from 'node:util';
import type { KubeConfig } from '@kubernetes/client-node';
import { Agent, type Dispatcher, ProxyAgent } from 'undici';
import { settledWithin } from '../../core/util/wait.ts';

const CREDENTIALS_TIMEOUT_MS = 15_000;

/** Callers set the deadlines. Idle connections are dropped before the API server's 90 s would drop them. */
const POOL = { headersTimeout: 0, bodyTimeout: 0, keepAliveTimeout: 60_000, allowH2: false };
const TCP_KEEPALIVE = { keepAlive: true, keepAliveInitialDelay: 15_000 };

export interface ApiConnection {
  dispatcher: Dispatcher;
  headers: Record<string, string>;
}

/**
 * Credentials from the library, on connections of our own: its client opens one for every call. They are asked for
 * each time, so that tokens rotate, and the pool is replaced only when a certificate changes.
 */
export class Transport {
  readonly #config: KubeConfig;
  #pool: { tls: object; dispatcher: Dispatcher } | undefined;
  #pending: Promise<ApiConnection> | undefined;

  constructor(config: KubeConfig) {
    this.#config = config;
  }

  /** Concurrent callers share one answer, or each would start the exec plugin when its token expires. */
  connection(): Promise<ApiConnection> {
    this.#pending ??= this.#authenticate().finally(() => {
      this.#pending = undefined;
    });
    return this.#pending;
  }

  async close(): Promise<void> {
    await this.#pool?.dispatcher.destroy();
  }

  async #authenticate(): Promise<ApiConnection> {
    const headers: Record<string, string> = {};
    const options: RequestOptions = { headers };
    const applying = this.#config.applyToHTTPSOptions(options);
    if (!(await settledWithin(applying, CREDENTIALS_TIMEOUT_MS)))
      throw new Error('the credential plugin gave no answer');
    await applying;

    const { ca, cert, key, servername, rejectUnauthorized = true, auth } = options;
    if (auth) headers.Authorization = `Basic ${Buffer.from(auth).toString('base64')}`;
    // The library keeps the newline that ends a token file.
    if (headers.Authorization) headers.Authorization = headers.Authorization.trim();
    return { dispatcher: this.#poolFor({ ca, cert, key, servername, rejectUnauthorized }), headers };
  }

  #poolFor(tls: object): Dispatcher {
    if (this.#pool && isDeepStrictEqual(this.#pool.tls, tls)) return this.#pool.dispatcher;
    // Closing lets the calls and watches on the old pool run to their end.
    this.#pool?.dispatcher.close(() => {});
    const uri = this.#config.getCurrentCluster()?.proxyUrl;
    const connect = { ...tls, ...TCP_KEEPALIVE };
    const dispatcher = uri ? new ProxyAgent({ ...POOL, uri, requestTls: connect }) : new Agent({ ...POOL, connect });
    this.#pool = { tls, dispatcher };
    return dispatcher;
  }
}
