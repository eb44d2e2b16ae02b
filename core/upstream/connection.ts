import type { Socket } from 'node:net';
import Client from 'undici/lib/dispatcher/client.js';
import { GATE_HEADER, GATE_PROTOCOL } from '../table/gate.ts';
import { AbandonedStream, type StreamWatcher } from './abandoned-stream.ts';
import type { Credential } from './credential.ts';
import type { Dialer, ServerAddress } from './dialer.ts';
import { UpstreamError } from './error.ts';
import { ACCEPT_HEADER, NAMES_HEADER } from './gate-terms.ts';
import { openSocket, transportError } from './open-socket.ts';
import { ResponseReader, type UpstreamResponse } from './response.ts';
import type { HttpClient, HttpRequest } from './short-reply.ts';

const IDLE_TIMEOUT_MS = 60_000;

/**
 * One HTTP connection, dialled once and never again. What was checked on it therefore holds for the server that
 * gets the next request: an ordinary client would reconnect unnoticed, perhaps to another replica.
 */
export class Connection implements HttpClient {
  readonly credential: Credential | undefined;
  /** A gate has replied on it. Behind a balancer of requests, others may too. */
  isGate = false;
  /** Set while Ollama streams on it. A close then ends the stream with care. */
  streamWatcher: StreamWatcher | undefined;
  readonly #gateToken: ServerAddress['gateToken'];
  readonly #client: Client;
  readonly #host: string | undefined;
  readonly #basePath: string;
  #dialled = false;
  #closedBy: Error | undefined;
  #response: ResponseReader | undefined;
  #socket: Socket | undefined;
  #abandoned: AbandonedStream | undefined;

  constructor(dial: Dialer, address: ServerAddress) {
    const url = new URL('url' in address ? address.url : 'http://localhost');
    this.#basePath = url.pathname.replace(/\/+$/, '');
    this.credential = address.credential;
    this.#gateToken = address.gateToken;
    // A proxy picks its virtual host by this, and may refuse one that differs from the handshake's.
    const serverName = address.tls?.serverName;
    this.#host = serverName && (url.port ? `${serverName}:${url.port}` : serverName);
    this.#client = new Client(url.origin, {
      // A cold model can take many minutes to its first byte; callers set the deadlines.
      headersTimeout: 0,
      bodyTimeout: 0,
      keepAliveTimeout: IDLE_TIMEOUT_MS,
      allowH2: false,
      // Calls still go one at a time. This only spares a turn of the event loop between them.
      pipelining: 2,
      connect: (_options, done) => {
        const opening = this.#dialled ? Promise.reject(closedByServer()) : openSocket(dial, address);
        this.#dialled = true;
        opening.then(
          (socket) => {
            this.#socket = socket;
            done(null, socket);
          },
          (error: Error) => done(error, null),
        );
      },
    });
    this.#client.on('disconnect', (_origin, _targets, error) => this.close(transportError(error)));
  }

  get closed(): boolean {
    return this.#closedBy !== undefined;
  }

  /** Its lists leave out the models that this caller may not use. */
  get hidesModels(): boolean {
    return this.isGate;
  }

  /** A reply has not been read to its end. */
  get busy(): boolean {
    return this.#response !== undefined;
  }

  /** The reply that is being read has begun, and is no error. */
  get isAnswering(): boolean {
    return this.#response?.status === 200;
  }

  get silentMs(): number {
    return this.#response?.silentMs ?? 0;
  }

  /** Ends the connection. A request under way fails with `reason`, and so does any later one. */
  close(reason: Error = new UpstreamError('unreachable', 'connection closed')): void {
    if (this.#closedBy) return;
    this.#closedBy = reason;
    const [response, socket, watcher] = [this.#response, this.#socket, this.streamWatcher];
    const destroy = (): void => this.#client.destroy(reason, () => {});
    response?.fail(reason);
    if (response && socket && watcher?.mayLinger()) {
      this.#abandoned = new AbandonedStream(socket, response);
      void this.#abandoned.released.then(destroy);
      // Not within undici's parser, from which this may be called.
      setImmediate(() => response.resume());
    } else destroy();
    const hadBegun = response?.status === 200;
    if (response) watcher?.abandoned(this.#abandoned?.released ?? Promise.resolve(!hadBegun), hadBegun);
  }

  /** For questions about a model. A gate that holds several versions then answers of one of these. */
  about(digests: readonly string[] | null | undefined): HttpClient {
    if (!this.isGate || !digests) return this;
    const headers = { [ACCEPT_HEADER]: digests.join() };
    return {
      credential: this.credential,
      send: (request) => this.send({ ...request, headers }),
      close: (reason) => this.close(reason),
    };
  }

  send({ method, path, body, traceparent, headers: extra }: HttpRequest): Promise<UpstreamResponse> {
    if (this.busy) this.close();
    if (this.#closedBy) return Promise.reject(this.#closedBy);
    const headers = body === undefined ? [] : ['content-type', 'application/json'];
    if (traceparent) headers.push('traceparent', traceparent);
    if (extra) for (const header of Object.entries(extra)) headers.push(...header);
    if (this.#host) headers.push('host', this.#host);
    if (this.isGate && !extra?.[NAMES_HEADER]) headers.push(NAMES_HEADER, 'server');
    const { credential } = this;
    const token = this.isGate ? this.#gateToken?.() : undefined;
    const authorization = credential?.header() ?? (token && `Bearer ${token}`);
    if (authorization instanceof UpstreamError) return Promise.reject(authorization);
    if (authorization) headers.push('authorization', authorization);

    const response = new ResponseReader();
    this.#response = response;
    this.#client.dispatch(
      { method, path: this.#basePath + path, headers, body },
      {
        onRequestStart: () => {},
        onResponseStart: (_controller, status, received) => {
          this.isGate ||= received[GATE_HEADER] === GATE_PROTOCOL;
          (this.#abandoned ?? response).start(status, received);
        },
        onResponseData: (controller, chunk) => (this.#abandoned ?? response).push(chunk, controller),
        onResponseEnd: () => {
          this.#response = undefined;
          (this.#abandoned ?? response).end();
          // undici ends the connection after these, and says so only when the next request may already have it.
          if (response.last || method === 'HEAD' || method === 'DELETE') this.close(closedByServer());
        },
        onResponseError: (_controller, error) => this.close(transportError(error)),
      },
    );
    if (!credential) return response.started();
    return response.started().then(() => {
      if (response.status !== 401 && (response.status !== 403 || this.isGate)) return response;
      // The body is left unread: it is the likeliest place for an echo.
      const refusal = credential.refused(response.status, method);
      this.close(refusal);
      throw refusal;
    });
  }
}

export function closedByServer(): UpstreamError {
  return new UpstreamError('unreachable', 'connection closed', { dropped: true });
}
