import type { Server } from 'node:http';
import type { Socket } from 'node:net';

interface Entry {
  socket: Socket;
  /** Whoever sent its last request. Until one comes, it is the anonymous caller at its address. */
  owner: { name: string; label: string };
  busy: boolean;
}

/**
 * Bounds a port's connections. At the bound, a new one closes one of the caller that has the most, so a flood costs
 * its sender alone. All anonymous callers count as one at first, since addresses are easy to come by.
 */
export class Connections {
  readonly #limit: number;
  /** Oldest first. They go by address and port, which a TLS socket shares with the one beneath it. */
  readonly #entries = new Map<string, Entry>();
  /** Spares each further request of a connection the making of that key. */
  readonly #bySocket = new WeakMap<Socket, Entry | undefined>();

  constructor(limit: number) {
    this.#limit = limit;
  }

  /** For a server whose other listeners are in place. */
  watch(server: Server): void {
    server.prependListener('connection', (socket: Socket) => {
      if (this.#entries.size >= this.#limit) this.#closeOne();
      const key = keyOf(socket);
      const entry = { socket, owner: anonymousAt(socket.remoteAddress), busy: false };
      this.#entries.set(key, entry);
      socket.once('close', () => this.#entries.get(key) === entry && this.#entries.delete(key));
    });
  }

  /** Charges a connection to the sender of a request. Returns what to call when that request has ended. */
  use(socket: Socket, owner: Entry['owner']): () => void {
    if (!this.#bySocket.has(socket)) this.#bySocket.set(socket, this.#entries.get(keyOf(socket)));
    const entry = this.#bySocket.get(socket);
    if (entry) Object.assign(entry, { owner, busy: true });
    return () => entry && Object.assign(entry, { busy: false });
  }

  #closeOne(): void {
    const own = largest(largest([...this.#entries], 'label'), 'name');
    // An idle one costs nothing but a new dial. Of the busy ones, the newest has had the least done for it.
    const [key, entry] = own.find(([, { busy }]) => !busy) ?? own.at(-1) ?? [];
    if (key !== undefined) this.#entries.delete(key);
    entry?.socket.destroy();
  }
}

export function anonymousAt(address: string | undefined): Entry['owner'] {
  return { name: `anonymous/${address?.replace(/^::ffff:/, '')}`, label: 'anonymous' };
}

function keyOf({ remoteAddress, remotePort, localAddress }: Socket): string {
  return `${remoteAddress} ${remotePort} ${localAddress}`;
}

function largest(entries: [string, Entry][], by: 'name' | 'label'): [string, Entry][] {
  const groups = Map.groupBy(entries, ([, { owner }]) => owner[by]).values();
  return [...groups].reduce((most, group) => (group.length > most.length ? group : most), []);
}
