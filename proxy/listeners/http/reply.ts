import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import type { Signal } from '../../../core/util/abort.ts';
import { ClientGone } from '../../errors.ts';
import type { RequestContext } from '../../pipeline/context.ts';

/** How long a finished response may wait on a client that reads nothing. */
export const FLUSH_MS = 30_000;
/** Closing on an unread body resets the connection, and the client would lose the error that explains it. */
const LINGER_MS = 2000;
/** Well within the minute after which nginx and most load balancers drop a silent response. */
const PING_MS = 10_000;
/** nginx would otherwise collect a stream in its buffer, and other proxies compress or cache it. */
const UNBUFFERED = { 'X-Accel-Buffering': 'no', 'Cache-Control': 'no-cache, no-transform' };
/** Proxies and clients refuse a response with long headers. Provenance has the whole list. */
const MAX_LISTED_INPUTS = 256;

export const JSON_TYPE = 'application/json; charset=utf-8';

/** The writing side of one HTTP exchange. */
export class Reply {
  /** Sent with whatever the response turns out to be. */
  readonly headers: OutgoingHttpHeaders = {};
  /** If set, the last piece of the response is not sent before this resolves. */
  endsAfter: Promise<void> | undefined;
  readonly #response: ServerResponse;
  readonly #context: RequestContext;
  #closed: Promise<boolean> | undefined;
  #pinger: NodeJS.Timeout | undefined;

  constructor(response: ServerResponse, context: RequestContext) {
    this.#response = response;
    this.#context = context;
  }

  /** The status, once it has been sent. */
  get status(): number | undefined {
    return this.#response.headersSent ? this.#response.statusCode : undefined;
  }

  json(body: object, status = 200): void {
    this.send(JSON_TYPE, JSON.stringify(body), status);
  }

  send(contentType: string, text: string, status = 200): void {
    const length = Buffer.byteLength(text);
    this.#writeHead(status, { 'Content-Type': contentType, 'Content-Length': length });
    this.end(text);
  }

  /** Starts or continues a stream, which gets `ping` whenever it falls silent. False when the client is behind. */
  write(contentType: string, text: string, ping?: string): boolean {
    const response = this.#response;
    if (!response.headersSent) {
      this.#writeHead(200, { ...UNBUFFERED, 'Content-Type': contentType });
      if (ping) this.#pinger = setInterval(() => response.writableNeedDrain || response.write(ping), PING_MS);
    }
    this.#pinger?.refresh();
    return response.write(text);
  }

  /** Sends a body as it is read. A failure at either end breaks the connection, which is all that is left to do. */
  async pipe(status: number, headers: OutgoingHttpHeaders, body: Readable): Promise<void> {
    const response = this.#response;
    this.#writeHead(status, headers);
    response.setTimeout(FLUSH_MS, () => response.destroy());
    if (response.req.method === 'HEAD') {
      body.destroy();
      response.end();
      return;
    }
    await pipeline(body, response).catch(() => Promise.reject(new ClientGone()));
  }

  drained(signal: Signal): Promise<void> {
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const abort = (): void => reject(signal.reason);
      signal.addEventListener('abort', abort);
      this.#response.once('drain', () => {
        signal.removeEventListener('abort', abort);
        resolve();
      });
    });
  }

  /** Resolves when the response or its connection is gone, with whether the response had been ended. */
  closed(): Promise<boolean> {
    this.#closed ??= new Promise((resolve) => {
      this.#response.once('close', () => {
        clearInterval(this.#pinger);
        resolve(this.#response.writableEnded);
      });
    });
    return this.#closed;
  }

  destroy(): void {
    this.#response.destroy();
  }

  end(text: string): void {
    const response = this.#response;
    clearInterval(this.#pinger);
    const { endsAfter } = this;
    this.endsAfter = undefined;
    if (endsAfter) return void endsAfter.then(() => this.end(text));
    response.end(text);
    if (response.writableLength > 0) {
      // Room for the answer has mostly been reserved already.
      const { memory } = this.#context;
      memory.unsent = Math.max(0, response.writableLength - memory.bytes);
      response.setTimeout(FLUSH_MS, () => response.destroy());
    }
    const { req: request } = response;
    if (request.complete) return;
    request.resume();
    setTimeout(() => request.complete || request.socket.destroy(), LINGER_MS).unref();
  }

  /** Says what is known by now of who answers. */
  #writeHead(status: number, content: OutgoingHttpHeaders): void {
    const { id, state, model, head, ending } = this.#context;
    const headers = Object.assign(this.headers, content);
    const revision = head?.route.revision ?? state.revision;
    headers['Modelpin-Request-Id'] = id;
    if (revision) headers['Modelpin-Revision'] = revision;
    if (model) headers['Modelpin-Model'] = model;
    if (head) headers['Modelpin-Backend'] = head.backend.name;
    if (head?.check.digest) headers['Modelpin-Digest'] = head.check.digest;
    if (head?.check.gpuPercent !== undefined) headers['Modelpin-Gpu-Percent'] = String(head.check.gpuPercent);
    if (head?.check.runtime) headers['Modelpin-Runtime'] = head.check.runtime;
    if (ending?.truncated?.length) {
      const more = ending.truncated.length > MAX_LISTED_INPUTS ? ['...'] : [];
      headers['Modelpin-Truncated'] = [...ending.truncated.slice(0, MAX_LISTED_INPUTS), ...more].join(', ');
    }
    this.#response.writeHead(status, headers);
  }
}
