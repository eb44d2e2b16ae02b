import { once } from 'node:events';
import { createServer, type IncomingMessage, type RequestListener, type Server, type ServerResponse } from 'node:http';
import type { AddressInfo, Socket } from 'node:net';
import type { Listener } from '../../../core/upstream/address-guard.ts';
import { codeOf, messageOf } from '../../../core/util/errors.ts';

/** Longer than clients keep an idle connection, so that none is closed just as a request sets out on it. */
const KEEP_ALIVE_MS = 15 * 60_000;
/** Node reads all the requests that a client sends ahead, and keeps each. */
const MAX_PIPELINED = 32;
/** Of their heads and bodies together. Node stops reading at more, and would then not see the client leave. */
const MAX_PIPELINED_BYTES = 32 * 1024;

/** With what Node's HTTP server keeps on it, and offers no other way to reach. */
type HttpSocket = Socket & { parser?: { onIncoming(): number } | null; _httpMessage?: ServerResponse | null };

/** A process's HTTP listeners, opened and closed together. */
export class HttpServers {
  readonly #servers: Server[] = [];
  readonly addresses: Listener[] = [];

  /** Listens on one port of each host, and returns that port. Hosts after the first may be absent, as IPv6 can be. */
  async open(
    handler: RequestListener,
    hosts: readonly (string | undefined)[],
    port: number,
    flag: string,
    prepare?: (server: Server) => void,
  ): Promise<number> {
    let bound = port;
    for (const [index, host] of hosts.entries()) {
      // Bodies have their own deadline, which answers in the client's dialect.
      const server = createServer(
        { keepAliveTimeout: KEEP_ALIVE_MS, requestTimeout: 0, headersTimeout: 30_000 },
        oneAtATime(handler),
      );
      prepare?.(server);
      try {
        await once(server.listen({ host, port: bound, backlog: 4096 }), 'listening');
      } catch (error) {
        if (index > 0 && ['EADDRNOTAVAIL', 'EAFNOSUPPORT'].includes(codeOf(error) ?? '')) continue;
        const cause = codeOf(error) === 'EADDRINUSE' ? `it is in use; choose another with ${flag}` : messageOf(error);
        throw new Error(`cannot listen on port ${bound}${host ? ` of ${host}` : ''}: ${cause}`);
      }
      const { address, port: actual } = server.address() as AddressInfo;
      bound = actual;
      this.addresses.push({ address, port: actual });
      this.#servers.push(server);
    }
    return bound;
  }

  /** Takes no new connection, and drops those with no request under way. */
  stopAccepting(): void {
    for (const server of this.#servers) server.close();
  }

  close(): void {
    this.stopAccepting();
    for (const server of this.#servers) server.closeAllConnections();
  }
}

/** Starts a pipelined request only when the one before has been sent, so that a connection holds at most one answer. */
function oneAtATime(handler: RequestListener): RequestListener {
  const waiting = new WeakMap<Socket, { count: number; bytes: number }>();
  return (request, response) => {
    if (response.socket) return handler(request, response);
    const ahead = waiting.get(request.socket) ?? { count: 0, bytes: 0 };
    waiting.set(request.socket, ahead);
    // Over TLS, an ordinary client's next request can come before Node has let go of the answer that it follows.
    const follows = ahead.count === 0 && (request.socket as HttpSocket)._httpMessage?.writableEnded;
    const bytes = follows ? 0 : sizeOf(request);
    ahead.bytes += bytes;
    if (++ahead.count > MAX_PIPELINED || ahead.bytes > MAX_PIPELINED_BYTES) return cutOff(request.socket);
    return void response.once('socket', () => {
      ahead.count -= 1;
      ahead.bytes -= bytes;
      if (!request.socket.destroyed) handler(request, response);
    });
  };
}

function sizeOf({ url = '', rawHeaders, headers }: IncomingMessage): number {
  const body = headers['transfer-encoding'] ? Number.POSITIVE_INFINITY : Number(headers['content-length'] ?? 0);
  return rawHeaders.reduce((total, text) => total + text.length, url.length + body);
}

/** Node would still make a request of each of the thousands in what it has read. Told of an upgrade, its parser stops. */
function cutOff(socket: HttpSocket): void {
  const UPGRADE = 2;
  if (socket.parser) socket.parser.onIncoming = () => UPGRADE;
  socket.destroy();
}
