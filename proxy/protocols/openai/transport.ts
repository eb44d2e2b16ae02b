import { Connection } from '../../../core/upstream/connection.ts';
import type { Credential } from '../../../core/upstream/credential.ts';
import type { Dialer, ServerAddress } from '../../../core/upstream/dialer.ts';
import { isUpstreamError, UpstreamError } from '../../../core/upstream/error.ts';
import type { UpstreamResponse } from '../../../core/upstream/response.ts';
import type { HttpRequest } from '../../../core/upstream/short-reply.ts';
import type { Transport } from '../protocol.ts';

/** A close that crossed a request on the wire shows within a round trip. A later one is the server's answer to it. */
const CROSSING_MS = 1000;

/**
 * A connection that is dialled again when the server has finished with it. llama-server closes one unannounced after
 * a stream, and simple gateways after every reply. No pin was checked on it, so nothing is lost with it.
 */
export class OpenAiTransport implements Transport {
  readonly #dial: Dialer;
  readonly #address: ServerAddress;
  #connection: Connection | undefined;
  #closedBy: Error | undefined;

  constructor(dial: Dialer, address: ServerAddress) {
    this.#dial = dial;
    this.#address = address;
  }

  get credential(): Credential | undefined {
    return this.#address.credential;
  }

  get closed(): boolean {
    return this.#closedBy !== undefined || Boolean(this.#connection?.closed);
  }

  get silentMs(): number {
    return this.#connection?.silentMs ?? 0;
  }

  close(reason: Error = new UpstreamError('unreachable', 'connection closed')): void {
    this.#closedBy ??= reason;
    this.#connection?.close(reason);
  }

  get busy(): boolean {
    return this.#connection?.busy ?? false;
  }

  async send(request: HttpRequest): Promise<UpstreamResponse> {
    const used = this.#connection;
    if (!used || used.closed) return this.#redial().send(request);

    const sentAt = performance.now();
    try {
      return await used.send(request);
    } catch (error) {
      const denied = isUpstreamError(error, 'credential-missing', 'credential-refused');
      if (denied || !this.mayRepeat(request) || performance.now() - sentAt > CROSSING_MS) throw error;
      return this.#redial().send(request).catch(lastTry);
    }
  }

  /** The next request gets a new connection. */
  protected hangUp(): void {
    this.#connection?.close();
    this.#connection = undefined;
  }

  protected mayRepeat(_request: HttpRequest): boolean {
    return true;
  }

  #redial(): Connection {
    if (this.#closedBy) throw this.#closedBy;
    this.#connection = new Connection(this.#dial, this.#address);
    return this.#connection;
  }
}

/** Routing retries a dropped call once. This one was retried here already, so it is not reported as dropped. */
function lastTry(error: unknown): never {
  throw error instanceof UpstreamError ? error.with({ dropped: false }) : error;
}
