import type { Signal } from '../util/abort.ts';
import { Connection } from './connection.ts';
import type { Dialer } from './dialer.ts';
import { createDialer } from './dialer.ts';

const IDLE_CONNECTIONS = 8;

/** Connections to one server, for questions that no check of a pin depends on. */
export class ConnectionPool {
  readonly url: string;
  readonly #dial: Dialer;
  #idle: Connection[] = [];

  constructor(url: string, dial = createDialer()) {
    this.url = url;
    this.#dial = dial;
  }

  /** A connection that its caller closes. */
  connect(): Connection {
    return new Connection(this.#dial, { url: this.url });
  }

  async use<T>(work: (connection: Connection) => Promise<T>, signal?: Signal): Promise<T> {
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
