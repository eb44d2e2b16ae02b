import type { Signal } from '../util/abort.ts';
import type { Connection } from './connection.ts';

const IDLE_CONNECTIONS = 8;

/** Connections to one server, for questions that no check of a pin depends on. */
export class ConnectionPool<Client extends Pick<Connection, 'closed' | 'busy' | 'close'>> {
  readonly url: string;
  /** A connection that its caller closes. */
  readonly connect: () => Client;
  #idle: Client[] = [];

  constructor(url: string, connect: () => Client) {
    this.url = url;
    this.connect = connect;
  }

  async use<T>(work: (connection: Client) => Promise<T>, signal?: Signal): Promise<T> {
    signal?.throwIfAborted();
    this.#idle = this.#idle.filter(({ closed }) => !closed);
    const connection = this.#idle.pop() ?? this.connect();
    const abort = (): void => connection.close(signal?.reason);
    signal?.addEventListener('abort', abort);
    try {
      return await work(connection);
    } finally {
      signal?.removeEventListener('abort', abort);
      if (connection.busy || this.#idle.length >= IDLE_CONNECTIONS) connection.close();
      else this.#idle.push(connection);
    }
  }

  close(): void {
    for (const connection of this.#idle.splice(0)) connection.close();
  }
}
