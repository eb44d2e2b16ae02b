// The sidecar's request path in front of one Ollama, with what only the server's side can know.
import type { SecureContext } from 'node:tls';
import type { Table } from '../core/table/table.ts';
import { Connection } from '../core/upstream/connection.ts';
import { createDialer } from '../core/upstream/dialer.ts';
import { OllamaAdmin } from '../delivery/ollama/ollama-admin.ts';
import { ManagedOllama as Server } from '../delivery/ollama/server.ts';
import { folderStore } from '../delivery/ollama/store.ts';
import { RegistryClient } from '../delivery/registry/client.ts';
import { sourcesOf } from '../delivery/sources/sources.ts';
import { ollama, ollamaByTag } from '../proxy/protocols/ollama/session.ts';
import { EVERY_ADDRESS, type Sidecar, type SidecarOptions, SYSTEM_DNS, startSidecar } from '../sidecar/sidecar.ts';
import { createGuard, OPEN_ROUTES } from './callers/guard.ts';
import type { Keys } from './callers/keys.ts';
import { withDelivery } from './delivery/check.ts';
import { Delivery, type DeliveryOptions } from './delivery/delivery.ts';
import { preload } from './delivery/preload.ts';
import { trialSlot } from './delivery/trial-slot.ts';
import { Drain, type DrainOptions } from './drain.ts';
import { FairQueue } from './queue/fair-queue.ts';
import { listLoaded } from './queue/list-loaded.ts';
import { createReadiness } from './readiness.ts';
import { resolve } from './resolve.ts';
import { deliveryRoutes } from './routes/delivery.ts';
import { gateApis } from './routes/index.ts';
import { Ollama } from './routes/ollama.ts';
import { withWeights } from './store/check.ts';
import { StoreFaults } from './store/faults.ts';
import { Weights } from './store/weights.ts';
import { acceptTls } from './tls.ts';
import { Usage } from './usage.ts';

export interface GateOptions extends SidecarOptions {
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

export async function startGate(options: GateOptions): Promise<Sidecar> {
  const { upstream, table, host = EVERY_ADDRESS, keys = () => undefined, certificate } = options;
  const { store, stateDir, log } = options;
  const connect = () => new Connection(createDialer(), { url: upstream });
  const weights = store === undefined ? undefined : new Weights({ store, stateDir, connect, log });
  const admin = new OllamaAdmin(upstream);
  const server = new Server({
    ollama: admin,
    store: weights && folderStore(weights.blobs),
    isDelivered: (name) => delivery.of(name) !== undefined,
  });
  const faults = weights && server.store && new StoreFaults(weights, server.store.proof, log);
  const { registry = new RegistryClient(), dns = SYSTEM_DNS, credentials, gateToken } = options;
  const network = { dial: createDialer({ resolve: dns.addresses }), dns, credentials, gateToken };
  const delivery: Delivery = new Delivery({
    server,
    sources: (pins) => sourcesOf(pins, registry, network, gate.state.table.gate?.neighbours),
    slot: (request) =>
      trialSlot(queue, new Ollama({ url: upstream, dial: network.dial }), gate.state.launches, request),
    preload: (pin) => preload(gate.state, pin),
    log,
    times: options.deliveryTimes,
    downloadTimes: options.downloadTimes,
  });
  let backends = table && Object.values(table.backends);
  const queue = new FairQueue({
    parallel: options.parallel,
    concurrency: () => backends?.[0]?.concurrency ?? 1,
    ready: (endpoint) => delivery.lockOf(endpoint.target.spec.model).change ?? weights?.ready(endpoint),
    loaded: () => listLoaded(upstream),
  });
  const usage = new Usage();
  const guard = createGuard(keys);
  const drain = options.drain && new Drain(options.drain, log);
  const routes = deliveryRoutes({ delivery, server, blobs: weights?.blobs, faults });

  const gate: Sidecar = await startSidecar(
    { ...options, host, table: table && aimedAt(upstream, table) },
    {
      queue,
      protocols: {
        Ollama: withDelivery(weights && faults ? withWeights(ollamaByTag, weights, faults) : ollama, delivery),
      },
      guard: drain?.around(guard) ?? guard,
      drained: drain && (() => drain.drained()),
      hooks: { resolve, ended: (route, record, outcome) => OPEN_ROUTES.has(route) || usage.add(record, outcome) },
      apis: (own, state, dial) =>
        gateApis(own, { state, upstream: { url: upstream, dial }, queue, lists: { faults, delivery }, routes }),
      metrics: () => usage.metrics(queue.waitingByCaller()) + delivery.metrics(),
      serverStatus: createReadiness({
        version: admin.version,
        backends: () => backends,
        delivered: () => delivery.settled,
        log,
      }),
      prepare: (listener) => certificate && acceptTls(listener, certificate),
    },
  );
  const loadModels = (next: Table): void => {
    weights?.load(next);
    void faults?.proving();
    delivery.load(next);
  };
  if (table) loadModels(table);
  const load = (next: Table): void => {
    backends = Object.values(next.backends);
    gate.load(aimedAt(upstream, next));
    loadModels(next);
  };
  const close = (): void => {
    delivery.close();
    weights?.close();
    admin.close();
    drain?.close();
  };
  return { ...gate, load, stop: (graceMs) => gate.stop(graceMs).finally(close) };
}

/** The table says how others reach the backend, which is through this gate. `suspend` is theirs to honour too. */
function aimedAt(url: string, table: Table): Table {
  const direct = {
    address: { kind: 'host', url },
    auth: undefined,
    tls: undefined,
    gate: undefined,
    suspend: false,
  } as const;
  const backends = Object.entries(table.backends).map(([id, backend]) => [id, { ...backend, ...direct }]);
  return { ...table, backends: Object.fromEntries(backends) };
}
