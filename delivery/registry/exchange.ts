import type { Dispatcher } from 'undici';
import type { FailureReason } from '../../core/table/delivery.ts';
import { ResponseReader } from '../../core/upstream/response.ts';
import { formatDuration } from '../../core/util/duration.ts';
import { startReplyTimeout } from '../../core/util/wait.ts';
import { DeliveryError } from '../error.ts';
import { type Destination, networkError } from './connect.ts';
import type { Connections, RegistryConnection } from './connections.ts';

const USER_AGENT = 'modelpin';
/** In stalls. A registry may build or fetch a blob before it sends the first byte, as Hugging Face's does. */
const FIRST_BYTE_STALLS = 6;
/** A registry may hash or move a whole blob before it answers the upload. */
const COMMIT_STALLS = 20;
const PIECE_BYTES = 256 * 1024;

export interface Network {
  connections: Connections;
  stallMs: number;
}

export interface Call extends Destination {
  method: string;
  headers?: Record<string, string>;
  /** Bytes need a content-length. A stream can be sent only once. */
  body?: string | Buffer | AsyncIterable<Buffer> | undefined;
  /** Put before its errors, where the server is not the registry. */
  label?: string | undefined;
  /** Logins and tokens that no error may show, even if a server echoes them. */
  secrets?: readonly string[] | undefined;
  signal: AbortSignal;
}

/** One request and its reply. It fails with a DeliveryError, or the signal's reason. */
export class Exchange {
  readonly call: Call;
  status = 0;
  headers: Record<string, string | undefined> = {};
  onLoopback = false;
  readonly #network: Network;
  readonly #response = new ResponseReader();
  /** Until the reply has ended or failed. */
  #connection: RegistryConnection | undefined;
  #timer: NodeJS.Timeout | undefined;

  private constructor(network: Network, call: Call) {
    this.call = call;
    this.#network = network;
  }

  /** Resolves with the reply's headers. The caller must then read the body or close it. */
  static async start(network: Network, call: Call): Promise<Exchange> {
    for (;;) {
      call.signal.throwIfAborted();
      const connection = network.connections.take(call);
      const mayBeStale = connection.reused && typeof call.body !== 'object';
      const exchange = new Exchange(network, call);
      try {
        await exchange.#send(connection);
        return exchange;
      } catch (error) {
        if (!mayBeStale || !(error instanceof DeliveryError) || error.reason !== 'SourceUnreachable') throw error;
      }
    }
  }

  close(): void {
    this.#fail(this.error('SourceUnreachable', 'connection closed'));
  }

  error(reason: FailureReason, message: string, details?: DeliveryError['details']): DeliveryError {
    return new DeliveryError(reason, this.call.label ? `${this.call.label}: ${message}` : message, details);
  }

  /** Only time spent waiting here counts as a stall, so a slow reader is not blamed on the server. */
  async *body(): AsyncGenerator<Buffer> {
    try {
      for (let stalls = FIRST_BYTE_STALLS; ; stalls = 1) {
        this.#expect('sent nothing', stalls);
        const chunk = await this.#response.read();
        clearTimeout(this.#timer);
        if (!chunk) return;
        yield chunk;
      }
    } finally {
      this.close();
    }
  }

  /** A short body, which has one deadline for the whole. Undefined if it is longer than `limit`. */
  async whole(limit: number): Promise<Buffer | undefined> {
    const chunks: Buffer[] = [];
    let size = 0;
    try {
      this.#expect('left its reply unfinished', this.status === 200 ? FIRST_BYTE_STALLS : 1);
      for (let chunk = await this.#response.read(); chunk; chunk = await this.#response.read()) {
        size += chunk.length;
        if (size > limit) return undefined;
        chunks.push(chunk);
      }
      return Buffer.concat(chunks);
    } finally {
      this.close();
    }
  }

  async #send(connection: RegistryConnection): Promise<void> {
    const { method, url, body, signal } = this.call;
    this.#connection = connection;
    signal.addEventListener('abort', this.#abort);
    this.#expect('gave no connection');
    const request = {
      method,
      path: url.pathname + url.search,
      headers: { 'user-agent': USER_AGENT, ...this.call.headers },
      // undici takes any async iterable, though its types do not say so.
      body: (typeof body === 'object' ? this.#timed(body) : body) as Dispatcher.DispatchOptions['body'],
      // Otherwise undici closes the connection after a HEAD.
      reset: false,
    };
    connection.client.dispatch(request, {
      onRequestStart: () => this.#expectAnswer(),
      onResponseStart: (_controller, status, headers) => {
        if (status < 200) return;
        clearTimeout(this.#timer);
        this.status = status;
        this.headers = Object.fromEntries(Object.entries(headers).map(([name, value]) => [name, oneOf(name, value)]));
        this.onLoopback = connection.onLoopback;
        this.#response.start(status, headers);
      },
      onResponseData: (controller, chunk) => this.#response.push(chunk, controller),
      onResponseEnd: () => {
        if (!this.#release()) return;
        this.#response.end();
        if (this.#response.last) connection.close();
        else this.#network.connections.giveBack(connection, this.call);
      },
      onResponseError: (_controller, cause) => {
        const error = networkError(cause);
        this.#fail(this.error(error.reason, error.message, error.details));
      },
    });
    await this.#response.started();
  }

  /** Gives the server a deadline for each piece. An error of `body` is passed on as it is. */
  async *#timed(body: Buffer | AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    try {
      clearTimeout(this.#timer);
      for await (const chunk of Buffer.isBuffer(body) ? [body] : body) {
        for (let at = 0; at < chunk.length; at += PIECE_BYTES) {
          if (!this.status) this.#expect('took nothing');
          yield chunk.subarray(at, at + PIECE_BYTES);
          if (!this.status) clearTimeout(this.#timer);
        }
      }
      if (!this.status) this.#expectAnswer();
    } catch (error) {
      this.#fail(error as Error);
    }
  }

  #expectAnswer(): void {
    this.#expect('did not answer', this.call.method === 'PUT' ? COMMIT_STALLS : FIRST_BYTE_STALLS);
  }

  #expect(silence: string, stalls = 1): void {
    clearTimeout(this.#timer);
    if (!this.#connection) return;
    const ms = stalls * this.#network.stallMs;
    const stall = (): void => this.#fail(this.error('SourceStalled', `${silence} for ${formatDuration(ms)}`));
    this.#timer = startReplyTimeout(stall, ms);
  }

  readonly #abort = (): void => this.#fail(this.call.signal.reason);

  #fail(error: Error): void {
    const connection = this.#release();
    if (!connection) return;
    this.#response.fail(error);
    connection.close();
  }

  #release(): RegistryConnection | undefined {
    const connection = this.#connection;
    this.#connection = undefined;
    clearTimeout(this.#timer);
    this.call.signal.removeEventListener('abort', this.#abort);
    return connection;
  }
}

/** Of a repeated header the first counts, but each challenge is a way to log in. */
function oneOf(name: string, value: string | string[] | undefined): string | undefined {
  if (!Array.isArray(value)) return value;
  return name === 'www-authenticate' ? value.join(', ') : value[0];
}
