import type { Access } from '../../core/upstream/access.ts';
import type { Dialer, ServerAddress } from '../../core/upstream/dialer.ts';
import type { Inventory, Protocol, Session } from '../protocols/protocol.ts';
import { CircuitBreaker } from './circuit-breaker.ts';

/** Through a ClusterIP a connection stays with its replica. Renewing it lets new replicas have their share. */
const MAX_SESSION_AGE_MS = 5 * 60_000;

export interface EndpointOptions {
  protocol: Protocol;
  dial: Dialer;
  access?: Access;
  /** Each connection may reach another replica. */
  balanced?: boolean;
  /** Tells it from the backend's other addresses, in errors. */
  label?: string | undefined;
}

/** One address of a backend: its slots, its breaker and its idle connections, shared by all its models. */
export class Endpoint {
  readonly address: ServerAddress;
  readonly access: Access;
  readonly balanced: boolean;
  readonly label: string | undefined;
  readonly breaker = new CircuitBreaker();
  inFlight = 0;
  /** The server limits and queues its requests itself, so they need no slot here. */
  queues = false;
  /** The runtime version that it last reported. */
  runtime: string | undefined;
  /** For each way to launch a model, when another tag's runner that would change its answers was last seen. */
  readonly wrongRunnerAt = new Map<string, number>();

  readonly #open: () => Session;
  readonly #openedAt = new WeakMap<Session, number>();
  #idle: Session[] = [];
  #retired = false;
  #inventory: Promise<Inventory> | undefined;

  constructor(address: ServerAddress, { protocol, dial, access = {}, balanced = false, label }: EndpointOptions) {
    this.address = address;
    this.access = access;
    this.balanced = balanced;
    this.label = label;
    this.#open = () => protocol.open(dial, { ...address, ...access });
  }

  /** The connection that was used last, if one is idle. */
  reuse(): Session | undefined {
    let session = this.#idle.pop();
    while (session?.transport.closed) session = this.#idle.pop();
    return session;
  }

  dial(): Session {
    const session = this.#open();
    this.#openedAt.set(session, performance.now());
    return session;
  }

  /** Takes back a session. One that was left in the middle of a reply is closed, which also stops the server's work. */
  keep(session: Session): void {
    const aged = this.balanced && performance.now() - (this.#openedAt.get(session) ?? 0) > MAX_SESSION_AGE_MS;
    if (this.#retired || aged || session.transport.busy) session.transport.close();
    else if (!session.transport.closed) this.#idle.push(session);
  }

  /** The server's listed and loaded models. Callers share a question, so that polling cannot pile up connections. */
  inventory(): Promise<Inventory> {
    this.#inventory ??= this.#takeInventory().finally(() => {
      this.#inventory = undefined;
    });
    return this.#inventory;
  }

  closeIdle(): void {
    for (const session of this.#idle) session.transport.close();
    this.#idle = [];
  }

  /** For an address that has left the table. Requests that began before may go on using it. */
  retire(): void {
    this.#retired = true;
    this.closeIdle();
  }

  async #takeInventory(): Promise<Inventory> {
    const session = this.reuse() ?? this.dial();
    try {
      if (!session.inventory) throw new Error('this protocol lists no models');
      const inventory = await session.inventory();
      this.runtime = inventory.runtime;
      return inventory;
    } finally {
      this.keep(session);
    }
  }
}
