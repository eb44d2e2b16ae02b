import { setMaxListeners } from 'node:events';
import type { Credentials } from '../core/upstream/credential.ts';
import type { Dialer } from '../core/upstream/dialer.ts';
import type { Logger } from '../core/util/log.ts';
import { clusterLocator } from './compile/address.ts';
import { allowedHosts, allowedRegistries } from './compile/allowed-hosts.ts';
import { CompiledIndex } from './compile/compiled-index.ts';
import { CLUSTER_KEYS, KeyReader } from './gates/key-reader.ts';
import { GateReconciler } from './gates/reconciler.ts';
import { connectGateTriggers } from './gates/triggers.ts';
import type { Api } from './kube/api.ts';
import { type CacheName, Caches } from './kube/caches.ts';
import { type ReadyKeys, type Reconcile, WorkQueue } from './kube/work-queue.ts';
import { ProbeReconciler } from './probes/reconciler.ts';
import { ProbeTokens } from './probes/tokens.ts';
import { StampReconciler } from './stamps/reconciler.ts';
import { ProgressClocks } from './status/progress.ts';
import { reconcileBackendStatus, reconcileModelStatus } from './status/reconciler.ts';
import { TableReconciler } from './tables/reconciler.ts';
import { leaderMetrics } from './telemetry/metrics.ts';
import { connectTriggers, type Queues } from './triggers.ts';

export interface OperatorOptions {
  /** Stays open after `stop`: it is its maker's to close. */
  api: Api;
  dial: Dialer;
  /** A backend with `auth` is probed only if its credential is among these. */
  credentials?: Credentials | undefined;
  log: Logger;
  /** Has the account whose tokens are shown to gates. Default `modelpin-system`. */
  namespace?: string | undefined;
  /** The namespaces whose models may reach others. Default none. */
  sharedNamespaces?: readonly string[];
  /** Where a backend may point, besides a Service that selects pods. Default nowhere. */
  allowedHosts?: readonly string[];
  /** Where gates may download from. Default nowhere. */
  allowedRegistries?: readonly string[];
  /** Default `cluster.local`. */
  clusterDomain?: string;
  /** Default 10 s. */
  probeIntervalMs?: number;
  /** How long a resource may make no progress before it is Stalled. Default 2 minutes. */
  stallMs?: number;
  /** How long a CRD is missing before its resources leave the tables. Default 2 minutes. */
  crdGoneMs?: number;
  /** How often the keys that sign service-account tokens are read, for gates. Default 10 s. */
  keysIntervalMs?: number;
  /** In a cluster, a loopback url is the consuming pod's own, and is not probed. Default false. */
  inCluster?: boolean;
  /** Annotate injected pods, so that the kubelet delivers a table at once. Default true. */
  stamp?: boolean;
  /** Stamps a second, in the whole cluster. Default 50. */
  stampRate?: number;
}

export interface Operator {
  /** Its part of /metrics. */
  metrics(): string;
  /** Resolves once nothing is running and nothing more will be written. */
  stop(): Promise<void>;
}

/** Objects that are applied together arrive on different watches. This lets them meet in one table. */
const GATHER_MS = 100;

const COMPILED = ['models', 'backends', 'services'] as const;
/**
 * A queue pauses while one of these caches may be behind. Tables do without pods: those decide only whether a
 * namespace has a table, and the API server itself is asked before one is deleted.
 */
const NEEDS: Record<keyof Queues, readonly CacheName[]> = {
  tables: [...COMPILED, 'namespaces', 'tables'],
  gates: [...COMPILED, 'namespaces', 'gateTables'],
  gateKeys: [],
  probes: [...COMPILED, 'slices'],
  modelStatus: [...COMPILED, 'namespaces', 'tables', 'pods'],
  backendStatus: [...COMPILED, 'namespaces', 'tables', 'pods', 'gatePods'],
  stamps: ['pods', 'tables'],
};

/**
 * Watches fill the caches, the index compiles what changed, and triggers queue the names that it touches. One
 * reconciler then writes tables, another probes servers, and a third turns what both found into status.
 * Resolves at once: a cluster that cannot be reached yet is waited for.
 */
export async function startOperator(options: OperatorOptions): Promise<Operator> {
  const { api, dial, credentials, log, sharedNamespaces = [], inCluster = false, probeIntervalMs = 10_000 } = options;
  const stopping = new AbortController();
  const { signal } = stopping;
  // One listener for each probe under way.
  setMaxListeners(0, signal);

  const caches = new Caches();
  const locate = clusterLocator({
    service: (id) => caches.services.get(id),
    allows: allowedHosts(options.allowedHosts ?? []),
    domain: options.clusterDomain ?? 'cluster.local',
  });
  const allowsRegistry = allowedRegistries(options.allowedRegistries ?? []);
  const index = new CompiledIndex(caches, locate);
  const tokens = new ProbeTokens(api, options.namespace ?? 'modelpin-system', signal);
  const common = { api, log, signal, caches, index, tokens, sharedNamespaces, allowsRegistry };
  const tableReconciler = new TableReconciler(common);
  const probeReconciler = new ProbeReconciler({ ...common, dial, credentials, inCluster, intervalMs: probeIntervalMs });
  const keyReader = new KeyReader({ ...common, intervalMs: options.keysIntervalMs ?? 10_000 });
  const gateReconciler = new GateReconciler({ ...common, keyReader });
  const clocks = new ProgressClocks(options.stallMs);
  const parts = { ...common, clocks, keyReader, tableReconciler, gateReconciler, probeReconciler };
  const stampReconciler = new StampReconciler(parts, options.stampRate);

  const queue = (name: string, workers: number, reconcile: Reconcile, ready?: ReadyKeys) =>
    new WorkQueue(reconcile, { workers, ready, gatherMs: GATHER_MS, log: log.child({ queue: name }) });
  const queues = {
    tables: queue('tables', 4, (namespace) => tableReconciler.reconcile(namespace)),
    gates: queue('gates', 4, (namespace) => gateReconciler.reconcile(namespace)),
    gateKeys: queue('gateKeys', 1, () => keyReader.reconcile(gateReconciler.namespaces().length > 0)),
    // Many, as a probe only waits: it takes this many frozen backends at once to hold up a live one.
    probes: queue('probes', 64, (id) => probeReconciler.reconcile(id)),
    modelStatus: queue('modelStatus', 8, (id) => reconcileModelStatus(parts, id)),
    backendStatus: queue('backendStatus', 4, (id) => reconcileBackendStatus(parts, id)),
    ...(options.stamp !== false && {
      stamps: queue('stamps', 8, (id) => stampReconciler.reconcile(id), stampReconciler.order),
    }),
  } satisfies Queues;
  connectTriggers(parts, queues);
  connectGateTriggers(parts, queues);

  let synced = false;
  const watching = caches.watch({ api, log, signal, crdGoneMs: options.crdGoneMs }, (behind) => {
    // An API server gets new keys by restarting, which breaks the watches.
    queues.gateKeys.add(CLUSTER_KEYS);
    const paused: string[] = [];
    for (const name of Object.keys(queues) as (keyof Queues)[]) {
      const waits = NEEDS[name].some((cache) => behind.has(cache));
      queues[name]?.setPaused(waits);
      if (waits) paused.push(name);
    }
    if (behind.size === 0) log.info('caches are in sync; reconciling');
    else if (synced) log.warn({ behind: [...behind], paused }, 'a watch is down; some writes are paused');
    synced = behind.size === 0;
  });

  return {
    metrics: () => leaderMetrics({ synced, caches, queues }),
    async stop() {
      stopping.abort();
      await Promise.all([watching, ...Object.values(queues).map((each) => each.stop())]);
    },
  };
}
