import { resolveSrv } from 'node:dns/promises';
import type { Server } from 'node:http';
import { isIP } from 'node:net';
import { hostMatcher, originMatcher } from '../core/pod/allow-list.ts';
import type { MeshName } from '../core/table/mesh.ts';
import type { Table } from '../core/table/table.ts';
import { isLoopback } from '../core/upstream/address-guard.ts';
import type { Credentials } from '../core/upstream/credential.ts';
import { createDialer, type Dialer, systemResolver } from '../core/upstream/dialer.ts';
import type { Logger } from '../core/util/log.ts';
import { settledWithin } from '../core/util/wait.ts';
import { anthropic } from '../proxy/dialects/anthropic/index.ts';
import { jsonLines } from '../proxy/dialects/json-lines.ts';
import { ollama } from '../proxy/dialects/ollama/index.ts';
import { openai } from '../proxy/dialects/openai/index.ts';
import { ProxyError } from '../proxy/errors.ts';
import type { Limits } from '../proxy/limits.ts';
import { type AdminExtra, createAdmin } from '../proxy/listeners/http/admin.ts';
import type { HttpApi } from '../proxy/listeners/http/api.ts';
import { createApp, type Guard } from '../proxy/listeners/http/app.ts';
import { HttpServers } from '../proxy/listeners/http/servers.ts';
import { SocketListener } from '../proxy/listeners/socket/listener.ts';
import { ProxyState, type RequestHooks } from '../proxy/pipeline/state.ts';
import type { Queue } from '../proxy/routing/queue.ts';
import { batch } from '../proxy/services/batch/index.ts';
import { health } from '../proxy/services/health.ts';
import { strict } from '../proxy/services/strict/index.ts';
import type { Tracer } from '../proxy/telemetry/tracing/tracer.ts';
import { Scheduler } from './routing/scheduler.ts';
import type { Dns, Network } from './routing/upstream.ts';

/** Node then takes IPv4 alone on a host without IPv6. */
export const EVERY_ADDRESS = '::';

export const SYSTEM_DNS: Dns = { addresses: systemResolver, services: resolveSrv };

/** Time for the errors of cut-off requests to reach their clients. */
const FAREWELL_MS = 1000;

export interface SidecarOptions {
  /** Loaded before the port opens, so that the first request finds it. */
  table?: Table | undefined;
  /** Unset: 127.0.0.1 and ::1. */
  host?: string | undefined;
  port: number;
  /** Unset: every address. */
  adminHost?: string | undefined;
  adminPort: number;
  /** Also serves JSON lines on this Unix socket. */
  socket?: string | undefined;
  token?: (() => string) | undefined;
  credentials?: Credentials | undefined;
  /** The pod's service-account token for gates, as last read. */
  gateToken?: (() => string | undefined) | undefined;
  /** Patterns, as in core/pod/allow-list.ts. */
  allowHosts?: readonly string[] | undefined;
  allowOrigins?: readonly string[] | undefined;
  prefer?: string | undefined;
  mesh?: MeshName | undefined;
  limits: Limits;
  log: Logger;
  tracer?: Tracer | undefined;
  dns?: Dns;
}

/** What makes the same proxy a gate. */
export interface Role extends AdminExtra {
  queue: Queue;
  protocols: Network['protocols'];
  hooks: RequestHooks;
  guard: Guard;
  apis(own: HttpApis, state: ProxyState, dial: Dialer): HttpApis;
  /** Is given the app port's server before it listens. */
  prepare(server: Server): void;
}

export type HttpApis = readonly [HttpApi, ...HttpApi[]];

export interface Sidecar {
  port: number;
  adminPort: number;
  state: ProxyState;
  load(table: Table): void;
  /** Lets running requests finish, for at most this long, and then fails the rest. */
  stop(graceMs: number): Promise<void>;
}

export async function startSidecar(options: SidecarOptions, role?: Role): Promise<Sidecar> {
  const { host, token, socket, dns = SYSTEM_DNS } = options;
  const loopbackOnly = host === undefined || host === 'localhost' || (isIP(host) !== 0 && isLoopback(host));
  if (!loopbackOnly && !token && !role) throw new Error(`--listen ${host} lets others in, so it needs --token-file`);

  const [app, admin] = [new HttpServers(), new HttpServers()];
  const dial = createDialer({
    listeners: () => [...app.addresses, ...admin.addresses],
    socket,
    resolve: dns.addresses,
  });
  const network = {
    dial,
    dns,
    credentials: options.credentials,
    gateToken: options.gateToken,
    mesh: options.mesh,
    protocols: role?.protocols,
  };
  const state = new ProxyState({ ...options, network, hooks: role?.hooks, queue: role?.queue ?? new Scheduler() });
  if (options.table) state.load(options.table);

  const lines = socket === undefined ? undefined : new SocketListener(state, jsonLines);

  async function stop(graceMs: number): Promise<void> {
    app.stopAccepting();
    lines?.stopAccepting();
    if (!(await settledWithin(state.idle(), graceMs))) {
      state.abortAll(new ProxyError('backend_unavailable', 'the sidecar is shutting down'));
      await settledWithin(state.idle(), FAREWELL_MS);
    }
    for (const part of [app, admin, lines, state]) part?.close();
  }

  try {
    // The first prefix that matches wins, and Anthropic's lies within OpenAI's.
    const apis = [ollama(), anthropic, openai, health, strict(), batch(state)] as const;
    const access = {
      loopbackOnly,
      token,
      allowsHost: hostMatcher(options.allowHosts ?? []),
      allowsOrigin: originMatcher(options.allowOrigins ?? []),
    };
    const handler = await createApp(state, role?.apis(apis, state, dial) ?? apis, access, role?.guard);
    const hosts = host === EVERY_ADDRESS ? [undefined] : host ? [host] : ['127.0.0.1', '::1'];
    const port = await app.open(handler, hosts, options.port, '--port', role?.prepare);
    if (socket !== undefined) await lines?.open(socket);
    // Last, so that a passed startup probe means that the app's first call will connect.
    const adminPort = await admin.open(
      createAdmin(state, role),
      [options.adminHost],
      options.adminPort,
      '--admin-port',
    );
    return { port, adminPort, state, load: (table) => state.load(table), stop };
  } catch (error) {
    await stop(0);
    throw error;
  }
}
