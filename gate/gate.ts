// The proxy in front of one Ollama: it knows who asks, shares the server among them, and delivers its models.
import type { SecureContext } from 'node:tls';
import { SERVER_READY_PATH } from '../core/table/delivery.ts';
import type { Table } from '../core/table/table.ts';
import { createDialer } from '../core/upstream/dialer.ts';
import { type Network, SYSTEM_DNS } from '../core/upstream/network.ts';
import { OllamaClient } from '../core/upstream/ollama-client.ts';
import { OllamaAdmin } from '../delivery/ollama/ollama-admin.ts';
import { ManagedOllama } from '../delivery/ollama/server.ts';
import { folderStore } from '../delivery/ollama/store.ts';
import { RegistryClient } from '../delivery/registry/client.ts';
import { sourcesOf } from '../delivery/sources/sources.ts';
import { checkBrowsers } from '../proxy/listeners/http/access.ts';
import { adminRoutes, createAdmin } from '../proxy/listeners/http/admin.ts';
import { createApp } from '../proxy/listeners/http/app.ts';
import { Listeners, type ProxyOptions, type RunningProxy } from '../proxy/listeners/listeners.ts';
import type { ProxyState } from '../proxy/pipeline/context.ts';
import { SharedState } from '../proxy/pipeline/state.ts';
import { Connections } from './callers/connections.ts';
import { Crashes } from './callers/crashes.ts';
import { identify } from './callers/identify.ts';
import type { Keys } from './callers/keys.ts';
import { limitCallers, MAX_CONNECTIONS } from './callers/limits.ts';
import { Usage } from './callers/usage.ts';
import { Delivery, type DeliveryOptions } from './delivery/delivery.ts';
import { preload, trialTurn } from './delivery/turns.ts';
import { Drain, type DrainOptions } from './drain.ts';
import { LocalBackend } from './ollama/backend.ts';
import { FairQueue } from './queue/fair-queue.ts';
import { serverReadiness } from './readiness.ts';
import { gateApis, markAsGate } from './routes/index.ts';
import { StoreFaults } from './store/faults.ts';
import { Weights } from './store/weights.ts';
import { acceptTls } from './tls.ts';

export interface GateOptions extends ProxyOptions, Partial<Omit<Network, 'dial'>> {
  /** Ollama's URL. */
  upstream: string;
  /** Ollama's models folder. */
  store?: string | undefined;
  /** Where hashes are remembered between runs. */
  stateDir?: string | undefined;
  /** Ollama's OLLAMA_NUM_PARALLEL. */
  parallel: number;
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
  const ollama = new OllamaClient(options.upstream, dial);
  const [usage, crashes, connections] = [new Usage(), new Crashes(), new Connections(MAX_CONNECTIONS.app)];
  const queue = new FairQueue({
    parallel: options.parallel,
    concurrency: () => Object.values(state.loaded?.spec.backends ?? {})[0]?.concurrency ?? 1,
    loaded: async () => (await ollama.loaded()).map(({ name }) => name),
    keepsApart: (a, b) => crashes.keepsApart(a, b),
  });

  const weights = store === undefined ? undefined : new Weights({ store, stateDir, ollama, log });
  const admin = new OllamaAdmin(ollama);
  const server = new ManagedOllama({
    ollama: admin,
    store: weights && folderStore(weights.blobs),
    isDelivered: (name) => delivery.of(name) !== undefined,
  });
  const faults = weights && server.store && new StoreFaults(weights, server.store.proof, log);
  const peers = { dial: createDialer({ resolve: dns.addresses }), dns, credentials, gateToken };
  const delivery: Delivery = new Delivery({
    server,
    sources: (pins) => sourcesOf(pins, registry, peers, state.table.spec.gate?.neighbours),
    slot: (model, signal) => trialTurn(queue, ollama, state.launches, model, signal),
    preload: (pin) => preload(state, usage, pin),
    log,
    times: options.deliveryTimes,
    downloadTimes: options.downloadTimes,
  });

  const backend = new LocalBackend({ url: options.upstream, dial, queue, crashes, delivery, faults });
  const state: ProxyState = new SharedState('gate', backend, options);
  const drain = options.drain && new Drain(options.drain, log);
  const load = (table: Table): void => {
    state.load(withoutSuspend(table));
    weights?.load(table);
    void faults?.proving();
    delivery.load(table);
  };
  const close = (): void => {
    for (const part of [delivery, weights, admin, ollama, drain]) part?.close();
  };

  const apis = gateApis(state, { ollama, queue, crashes, delivery, faults });
  const middlewares = [
    markAsGate,
    checkBrowsers(options),
    ...(drain ? [drain.middleware] : []),
    identify(keys, usage),
    limitCallers(connections),
  ];
  if (options.table) load(options.table);
  const running = await listeners
    .open(state, options, {
      app: await createApp(state, apis, middlewares),
      admin: createAdmin({
        ...adminRoutes(state, () => usage.metrics(queue.waitingByCaller()) + delivery.metrics()),
        [SERVER_READY_PATH]: serverReadiness(state, ollama, delivery),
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
  return { ...running, queue, load, stop: (graceMs) => running.stop(graceMs).finally(close) };
}

/** `suspend` keeps sidecars away from a backend. Whoever reaches its gate all the same is served. */
function withoutSuspend(table: Table): Table {
  const backends = Object.entries(table.backends).map(([id, backend]) => [id, { ...backend, suspend: false }]);
  return { ...table, backends: Object.fromEntries(backends) };
}
