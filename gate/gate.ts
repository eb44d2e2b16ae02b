// The proxy in front of one server: it knows who asks, shares the server among them, and delivers its models.

import type { SecureContext } from 'node:tls';
import { SERVER_READY_PATH } from '../core/table/delivery.ts';
import { limitOf } from '../core/table/gate.ts';
import type { Table } from '../core/table/table.ts';
import { createDialer } from '../core/upstream/dialer.ts';
import { type Network, SYSTEM_DNS } from '../core/upstream/network.ts';
import { RegistryClient } from '../delivery/registry/client.ts';
import { sourcesOf } from '../delivery/sources/sources.ts';
import { checkBrowsers } from '../proxy/listeners/http/access.ts';
import { adminRoutes, createAdmin } from '../proxy/listeners/http/admin.ts';
import { createApp } from '../proxy/listeners/http/app.ts';
import { Connections } from '../proxy/listeners/http/connections.ts';
import { acceptTls } from '../proxy/listeners/http/tls.ts';
import { Listeners, type ProxyOptions, type RunningProxy } from '../proxy/listeners/listeners.ts';
import type { ProxyState } from '../proxy/pipeline/context.ts';
import { SharedState } from '../proxy/pipeline/state.ts';
import { describeActivity } from './activity/describe.ts';
import { serveActivity } from './activity/socket.ts';
import { LocalBackend } from './backend.ts';
import { Crashes } from './callers/crashes.ts';
import { DailyUse } from './callers/daily-use.ts';
import { identify } from './callers/identify.ts';
import type { Keys } from './callers/keys.ts';
import { limitCallers, MAX_CONNECTIONS } from './callers/limits.ts';
import { Quotas } from './callers/quotas.ts';
import { Usage } from './callers/usage.ts';
import { Capacity } from './capacity.ts';
import type { DeliveryOptions } from './delivery/options.ts';
import { preload } from './delivery/turns.ts';
import { Drain, type DrainOptions } from './drain.ts';
import type { LlamaOptions } from './llama/server.ts';
import { GatedLlamaServer } from './llama/server.ts';
import { gatedOllama } from './ollama/server.ts';
import { FairQueue } from './queue/fair-queue.ts';
import { serverReadiness } from './readiness.ts';
import { gateApis, markAsGate } from './routes/index.ts';
import type { ServerParts } from './server.ts';

export interface GateOptions extends ProxyOptions, Partial<Omit<Network, 'dial'>> {
  /** The server's URL. */
  upstream: string;
  /** Set for a gate before llama-server. */
  llama?: LlamaOptions | undefined;
  /** Ollama's models folder, or the folder of a router's files. */
  store?: string | undefined;
  /** Where hashes and today's use are remembered between runs. */
  stateDir?: string | undefined;
  /** Ollama's OLLAMA_NUM_PARALLEL, if the gate is told it. */
  parallel?: number | undefined;
  keys?: Keys | undefined;
  certificate?: (() => SecureContext) | undefined;
  drain?: DrainOptions | undefined;
  registry?: RegistryClient | undefined;
  deliveryTimes?: DeliveryOptions['times'];
  downloadTimes?: DeliveryOptions['downloadTimes'];
}

export async function startGate(options: GateOptions): Promise<RunningProxy & { queue: FairQueue }> {
  const { store, stateDir, log, certificate, keys = () => undefined } = options;
  const { registry = new RegistryClient(), dns = SYSTEM_DNS, credentials, gateToken } = options;
  const listeners = new Listeners();
  const dial = createDialer({ listeners: listeners.addresses, resolve: dns.addresses });
  const [crashes, connections] = [new Crashes(), new Connections(MAX_CONNECTIONS.app)];
  const peers = { dial: createDialer({ resolve: dns.addresses }), dns, credentials, gateToken };
  const parts: ServerParts = {
    url: options.upstream,
    dial,
    crashes,
    store,
    stateDir,
    log,
    state: () => state,
    queue: () => queue,
    sources: (pins) => sourcesOf(pins, registry, peers, state.table.spec.gate?.neighbours),
    preload: (pin) => preload(state, usage, pin),
    times: options.deliveryTimes,
    downloadTimes: options.downloadTimes,
  };
  const server = options.llama ? new GatedLlamaServer(parts, options.llama) : gatedOllama(parts);
  const capacity = new Capacity(server, options.llama ? undefined : options.parallel, log);
  const daily = new DailyUse(stateDir, log);
  const policy = () => state.loaded?.spec.gate;
  const usage: Usage = new Usage(new Quotas(daily, policy, () => queue.recheck()), server.routes);
  const queue: FairQueue = new FairQueue({
    ...server.limits,
    slots: capacity.slots,
    concurrency: capacity.concurrency,
    loaded: async () => (await server.loaded()).map(({ name }) => name),
    maxRunning: ({ name }) => limitOf(policy(), name)?.maxRunning,
    keepsApart: (a, b) => crashes.keepsApart(a, b),
  });
  const backend = new LocalBackend({ url: options.upstream, dial, queue, crashes, server, capacity });
  const state: ProxyState = new SharedState('gate', backend, options);
  const drain = options.drain && new Drain(options.drain, log);

  const load = (table: Table): void => {
    capacity.load(table);
    state.load(withoutSuspend(table));
    server.load(table);
  };
  const close = (): void => {
    server.close();
    daily.close();
    drain?.close();
  };

  const middlewares = [
    markAsGate(server),
    checkBrowsers(options),
    ...(drain ? [drain.middleware] : []),
    identify(keys, usage),
    limitCallers(connections),
  ];
  if (options.table) load(options.table);
  const running = await listeners
    .open(state, options, {
      app: await createApp(state, gateApis(state, server), middlewares),
      admin: createAdmin({
        ...adminRoutes(state, () => usage.metrics(queue.waitingByCaller()) + server.metrics()),
        [SERVER_READY_PATH]: serverReadiness(state, server),
        ...drain?.routes,
      }),
      prepare: {
        app(listener) {
          if (certificate) acceptTls(listener, certificate);
          connections.watch(listener);
        },
        admin: (listener) => new Connections(MAX_CONNECTIONS.admin).watch(listener),
      },
    })
    .catch((error: unknown) => {
      close();
      throw error;
    });
  const activity = await serveActivity(stateDir, log, () =>
    describeActivity({ state, server, queue, daily }, running.port),
  );
  const stop = (graceMs: number) =>
    running
      .stop(graceMs)
      .finally(() => activity?.close())
      .finally(close);
  return { ...running, queue, load, stop };
}

/** `suspend` keeps sidecars away from a backend. Whoever reaches its gate all the same is served. */
function withoutSuspend(table: Table): Table {
  const backends = Object.entries(table.backends).map(([id, backend]) => [id, { ...backend, suspend: false }]);
  return { ...table, backends: Object.fromEntries(backends) };
}
