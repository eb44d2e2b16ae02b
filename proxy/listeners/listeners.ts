import type { RequestListener, Server } from 'node:http';
import type { Table } from '../../core/table/table.ts';
import type { Listener } from '../../core/upstream/address-guard.ts';
import { settledWithin } from '../../core/util/wait.ts';
import { ProxyError } from '../errors.ts';
import type { ProxyState } from '../pipeline/context.ts';
import type { SharedOptions } from '../pipeline/state.ts';
import type { AllowLists } from './http/access.ts';
import { HttpServers } from './http/servers.ts';
import type { SocketListener } from './socket/listener.ts';

/** Node then takes IPv4 alone on a host without IPv6. */
export const EVERY_ADDRESS = '::';

/** Time for the errors of cut-off requests to reach their clients. */
const FAREWELL_MS = 1000;

/** What every role is started with. */
export interface ProxyOptions extends SharedOptions, AllowLists {
  /** Loaded before the port opens, so that the first request finds it. */
  table?: Table | undefined;
  /** Unset: 127.0.0.1 and ::1. */
  host?: string | undefined;
  port: number;
  /** Unset: every address. */
  adminHost?: string | undefined;
  adminPort: number;
}

export interface RunningProxy {
  port: number;
  adminPort: number;
  state: ProxyState;
  load(table: Table): void;
  /** Lets running requests finish, for at most this long, and then fails the rest. */
  stop(graceMs: number): Promise<void>;
}

export interface Handlers {
  app: RequestListener;
  admin: RequestListener;
  socket?: SocketListener | undefined;
  /** Each is given a port's server before it listens. */
  prepare?: Record<'app' | 'admin', (server: Server) => void>;
}

/** A process's ports and socket, opened and closed together. */
export class Listeners {
  readonly #app = new HttpServers();
  readonly #admin = new HttpServers();

  /** For the dialer, which must never reach this process itself. */
  readonly addresses = (): Listener[] => [...this.#app.addresses, ...this.#admin.addresses];

  async open(state: ProxyState, options: ProxyOptions, handlers: Handlers): Promise<Omit<RunningProxy, 'load'>> {
    const { host, adminHost } = options;
    const { socket } = handlers;
    const stop = async (graceMs: number): Promise<void> => {
      this.#app.stopAccepting();
      socket?.stopAccepting();
      if (!(await settledWithin(state.idle(), graceMs))) {
        state.abortAll(new ProxyError('backend_unavailable', `the ${state.program} is shutting down`));
        await settledWithin(state.idle(), FAREWELL_MS);
      }
      for (const part of [this.#app, this.#admin, socket, state]) part?.close();
    };
    try {
      const hosts = host === EVERY_ADDRESS ? [undefined] : host ? [host] : ['127.0.0.1', '::1'];
      const port = await this.#app.open(handlers.app, hosts, options.port, '--port', handlers.prepare?.app);
      await socket?.open();
      // Last, so that a passed startup probe means that the app's first call will connect.
      const adminPort = await this.#admin.open(
        handlers.admin,
        [adminHost],
        options.adminPort,
        '--admin-port',
        handlers.prepare?.admin,
      );
      return { port, adminPort, state, stop };
    } catch (error) {
      await stop(0);
      throw error;
    }
  }
}
