import { Connection } from '../../core/upstream/connection.ts';
import type { Dialer } from '../../core/upstream/dialer.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import { readTags, readVersion } from '../../core/upstream/ollama-api.ts';
import { shared } from '../../core/util/shared.ts';
import { ProxyError } from '../../proxy/errors.ts';
import { readLoadedByName } from '../queue/list-loaded.ts';

export interface OllamaAddress {
  url: string;
  dial: Dialer;
}

/** The gate's own Ollama, for all that is not a pinned request. Every failure of it is a 502. */
export class Ollama {
  readonly version = shared(() => this.use(readVersion));
  /** Never an older list: a sidecar asks after an answer, to learn whether a tag moved during it. */
  readonly tags = shared(() => this.use(readTags));
  readonly loaded = shared(() => this.use(readLoadedByName));
  readonly #address: OllamaAddress;

  constructor(address: OllamaAddress) {
    this.#address = address;
  }

  async use<T>(work: (connection: Connection) => Promise<T>): Promise<T> {
    const connection = new Connection(this.#address.dial, { url: this.#address.url });
    try {
      return await work(connection);
    } catch (error) {
      if (!(error instanceof UpstreamError)) throw error;
      throw new ProxyError('backend_error', `Ollama failed: ${error.message}`, [
        { backend: 'ollama', reason: error.message },
      ]);
    } finally {
      connection.close();
    }
  }
}
