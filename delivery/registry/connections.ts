import Client from 'undici/lib/dispatcher/client.js';
import { connect, type Destination, networkError, type Route } from './connect.ts';

/** Short, since a NAT may forget an idle connection without telling either end. */
const IDLE_MS = 10_000;

/** undici on one guarded socket. An idle one does not keep the process alive. */
export class RegistryConnection {
  readonly client: Client;
  onLoopback = false;
  /** The connection has carried a reply, so the server may have closed it since. */
  reused = false;
  readonly #closed = new AbortController();

  constructor(route: Route, destination: Destination) {
    this.client = new Client(destination.url.origin, {
      // Exchange sets the deadlines, and does not count the time for which its own reader or writer is busy.
      headersTimeout: 0,
      bodyTimeout: 0,
      keepAliveTimeout: IDLE_MS,
      keepAliveMaxTimeout: IDLE_MS,
      allowH2: false,
      connect: (_options, done) => {
        connect(route, destination, this.#closed.signal).then(
          ({ socket, onLoopback }) => {
            this.onLoopback = onLoopback;
            done(null, socket);
          },
          (error: unknown) => done(networkError(error), null),
        );
      },
    });
  }

  close(): void {
    this.client.destroy(() => {});
    this.#closed.abort();
  }
}

/**
 * Keeps connections for the next request. undici's own Agent does not say which connection gave a reply, and the rules
 * for logins and redirects depend on whether that one was on loopback. Nor can a request end the dial that it began.
 */
export class Connections {
  readonly #route: Route;
  readonly #idle = new Map<RegistryConnection, string>();

  constructor(route: Route) {
    this.#route = route;
  }

  take({ url, mayBeLoopback }: Destination): RegistryConnection {
    const wanted = keyOf({ url, mayBeLoopback });
    for (const [connection, key] of this.#idle) if (key === wanted && this.#idle.delete(connection)) return connection;
    const connection = new RegistryConnection(this.#route, { url, mayBeLoopback });
    connection.client.on('disconnect', () => this.#idle.delete(connection));
    return connection;
  }

  giveBack(connection: RegistryConnection, destination: Destination): void {
    connection.reused = true;
    this.#idle.set(connection, keyOf(destination));
  }
}

/** A connection that was allowed to reach loopback must not serve a request that is not. */
function keyOf({ url, mayBeLoopback }: Destination): string {
  return `${url.origin} ${mayBeLoopback}`;
}
