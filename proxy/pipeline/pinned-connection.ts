import type { Backend } from '../../core/table/table.ts';
import { closedByServer } from '../../core/upstream/connection.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import { BALANCED_DIALS } from '../../core/upstream/network.ts';
import type { Signal } from '../../core/util/abort.ts';
import { startReplyTimeout } from '../../core/util/wait.ts';
import type { PinCheck, Session } from '../protocols/protocol.ts';
import type { ModelEndpoint } from '../routing/model-endpoint.ts';
import type { RouteTarget } from '../routing/route-target.ts';

/** No redial starts later than this, so that a frozen server costs one timeout and not one for each. */
const REDIAL_WINDOW_MS = 2000;
/** A connection can die unannounced while idle. It gets less time than a new one, which is tried next. */
const IDLE_CHECK_MS = 1500;

/** A passed check of a pin. */
export interface Verified {
  check: PinCheck;
  /** Fails unless the server is on the pin still, with the very model that was found. */
  confirm(): Promise<unknown>;
  /** Lets that model change again. */
  release?(): void;
}

/** Checks a pin on one connection. Undefined means that the server makes the check itself, as part of a call. */
export type Verifier = (session: Session, target: RouteTarget) => Promise<Verified | undefined> | Verified | undefined;

/** The check by a server's own word. */
export async function verifyListed(
  session: Session,
  { spec, backend }: Pick<RouteTarget, 'spec' | 'backend'>,
): Promise<Verified> {
  return verifiedBy(session, { spec, backend }, await session.verify(spec, backend));
}

export function verifiedBy(
  session: Session,
  { spec, backend }: Pick<RouteTarget, 'spec' | 'backend'>,
  check: PinCheck,
): Verified {
  return { check, confirm: () => session.verify(spec, backend, check) };
}

/** A connection and the check of a pin, which holds for it alone: behind a Service, the next may reach another replica. */
export class PinnedConnection {
  readonly endpoint: ModelEndpoint;
  /** As it was at the start. */
  readonly backend: Backend;
  readonly startedAt = performance.now();
  readonly #signal: Signal;
  readonly #cancel = (): void => this.#session.transport.close(this.#signal.reason);
  #session: Session;
  #reused: boolean;
  #verified: Verified | undefined;

  constructor(endpoint: ModelEndpoint, signal: Signal, dials = false) {
    this.endpoint = endpoint;
    this.backend = endpoint.target.backend;
    this.#signal = signal;
    const idle = dials ? undefined : endpoint.server.reuse();
    this.#reused = idle !== undefined;
    this.#session = idle ?? endpoint.server.dial();
    signal.addEventListener('abort', this.#cancel);
  }

  /** Runs `work` on a connection of its own, outside any request and with no slot. With `dials`, on a new one. */
  static async run<T>(
    endpoint: ModelEndpoint,
    signal: Signal,
    verifier: Verifier,
    work: (connection: PinnedConnection) => Promise<T>,
    { dials = false } = {},
  ): Promise<T> {
    const connection = new PinnedConnection(endpoint, signal, dials);
    try {
      await connection.verify(verifier);
      return await work(connection);
    } finally {
      connection.close();
    }
  }

  get session(): Session {
    return this.#session;
  }

  get check(): PinCheck {
    if (!this.#verified) throw new Error('the pin has not been checked');
    return this.#verified.check;
  }

  /** Redials until a server passes. Returns the check, unless the verifier left that to the server. */
  async verify(verifier: Verifier): Promise<PinCheck | undefined> {
    const { server, target } = this.endpoint;
    const redialUntil = this.startedAt + REDIAL_WINDOW_MS;
    for (let dials = this.#reused ? 0 : 1; ; dials++) {
      this.#signal.throwIfAborted();
      try {
        const found = verifier(this.#session, target);
        this.#verified = found instanceof Promise ? await this.#whileAlive(found) : found;
        server.runtime = this.#verified?.check.runtime ?? server.runtime;
        return this.#verified?.check;
      } catch (error) {
        if (!(error instanceof UpstreamError) || error.kind === 'credential-missing') throw error;
        // An idle connection that turns out to be dead says nothing about the server as it is now.
        const stale = this.#reused && error.kind === 'unreachable';
        if (server.balanced) this.#session.transport.close();
        const otherReplica = server.balanced && dials < BALANCED_DIALS && performance.now() < redialUntil;
        if (!stale && !otherReplica) throw error;
        // If the next replica is good, this is the only trace of a bad one.
        if (!stale) target.stats.failures.add(error.kind);
        this.#session = server.dial();
        this.#reused = false;
      }
    }
  }

  confirm(): Promise<unknown> | undefined {
    return this.#verified?.confirm();
  }

  /** Gives the connection back to its endpoint. */
  close(): void {
    this.#signal.removeEventListener('abort', this.#cancel);
    this.#verified?.release?.();
    this.endpoint.server.keep(this.#session);
  }

  async #whileAlive(checking: Promise<Verified | undefined>): Promise<Verified | undefined> {
    if (!this.#reused || this.#session.loadsToCheck) return checking;
    const { transport } = this.#session;
    const abandon = () => transport.close(new UpstreamError('unreachable', 'an idle connection went silent'));
    const timer = startReplyTimeout(abandon, IDLE_CHECK_MS);
    const verified = await checking.finally(() => clearTimeout(timer));
    if (!transport.closed) return verified;
    verified?.release?.();
    throw closedByServer();
  }
}
