import { EventEmitter } from 'node:events';
import { isDeepStrictEqual } from 'node:util';
import { GATES_CONFIG_MAP } from '../../core/table/gate.ts';
import { messageOf } from '../../core/util/errors.ts';
import type { RepositoryFilter } from '../compile/allowed-hosts.ts';
import type { GateTable } from '../compile/gate-table.ts';
import { hasStatus, listMetadata, namespaceIsGone } from '../kube/api.ts';
import { checksum, type Wire } from '../kube/objects.ts';
import { keyOf, namespaceOf } from '../kube/store.ts';
import type { ProbeTokens } from '../probes/tokens.ts';
import { deleteTable, isIntact, writeConfigMap } from '../tables/config-map.ts';
import { CONFLICT_RETRY_MS, type CurrentTable, type TableReconcilerOptions } from '../tables/reconciler.ts';
import { compileGate } from './compile.ts';
import type { KeyReader } from './key-reader.ts';
import { type Signer, trusted } from './keys.ts';
import { checksumOfAll, comparedWith, GATE_PODS, gateId, keyOfGate, type StoredGateTables } from './objects.ts';
import { isInPlace } from './pruning.ts';
import { compileShares, MAX_GATES } from './share.ts';

const PODS_RETRY_MS = 5000;
const TOO_MANY = `a namespace has room for ${MAX_GATES} gates`;

/** The last write of one gate's table, and its error if it failed. */
export interface GateWrite {
  revision?: string;
  checksum?: string;
  overflowed: string[];
  withoutDelivery?: string[] | undefined;
  failure: string | undefined;
}

type Options = TableReconcilerOptions & { keyReader: KeyReader; tokens: ProbeTokens; allowsRegistry: RepositoryFilter };

/** Keeps each namespace's gates' tables as their resources say. Emits a gate's id when its last write has changed. */
export class GateReconciler extends EventEmitter<{ written: [id: string] }> {
  readonly #options: Options;
  /** By namespace, then by gate. */
  readonly #writes = new Map<string, Map<string, GateWrite>>();
  /** Indexed the same way: the keys that each table had when it was first seen, so that a restart withdraws none. */
  readonly #inherited = new Map<string, Map<string, Signer | undefined>>();

  constructor(options: Options) {
    super();
    this.#options = options;
  }

  /** The namespaces with a gate in use. */
  namespaces(): string[] {
    return [...this.#inherited.keys()];
  }

  lastWrite(id: string): GateWrite | undefined {
    return this.#writes.get(namespaceOf(id))?.get(id);
  }

  current(id: string): CurrentTable | undefined {
    const { caches } = this.#options;
    const namespace = namespaceOf(id);
    const stored = caches.gateTables.get(`${namespace}/${GATES_CONFIG_MAP}`);
    const table = stored?.tables.get(keyOfGate(id));
    if (!stored || !table || caches.namespaces.get(namespace)?.terminating) return undefined;
    const write = this.lastWrite(id);
    const intact = !stored.immutable && table.checksum === write?.checksum;
    return { revision: write?.revision, version: stored.metadata.resourceVersion, intact };
  }

  async reconcile(namespace: string): Promise<number | undefined> {
    const { api, caches, log } = this.#options;
    if (caches.namespaces.get(namespace)?.terminating) return this.#forget(namespace);
    const stored = caches.gateTables.get(`${namespace}/${GATES_CONFIG_MAP}`);
    const { ids, certain } = await this.#gatesInUse(namespace, stored);
    const retry = certain ? undefined : PODS_RETRY_MS;
    if (ids.length > 0) return (await this.#write(namespace, ids, stored)) ?? retry;

    this.#forget(namespace);
    if (stored?.ours && certain) {
      await deleteTable(api, stored);
      log.info({ namespace }, "deleted gates' tables, as nothing here uses them");
    }
    return retry;
  }

  /** Gates that have a table come first, so that new ones cannot take their room. */
  async #gatesInUse(namespace: string, stored?: StoredGateTables): Promise<{ ids: string[]; certain: boolean }> {
    const { caches, log } = this.#options;
    const backends = [...caches.gatedBackendsByNamespace.get(namespace)];
    const used = new Set([
      ...backends.flatMap(({ metadata }) => gateId(namespace, metadata.name) ?? []),
      ...[...caches.gatePodsByNamespace.get(namespace)].flatMap(({ gate }) => gate ?? []),
    ]);
    const had = new Set(
      [...(stored?.tables.keys() ?? [])].flatMap((key) => gateId(namespace, /^(.*)\.json$/.exec(key)?.[1]) ?? []),
    );
    let certain = true;
    if (stored?.ours && (used.size === 0 || [...had].some((id) => !used.has(id)))) {
      const live = await this.#gatesOfPods(namespace).catch((error: unknown) => {
        // Not thrown, as that would hold up the other gates' tables.
        log.warn({ namespace, error: messageOf(error) }, "cannot list gates' pods, so unused tables stay");
        certain = false;
        return had;
      });
      for (const id of live) used.add(id);
    }
    return { ids: [...used].sort().sort((a, b) => Number(had.has(b)) - Number(had.has(a))), certain };
  }

  /** Asks the API server itself, before a table goes: the cache may not have heard of a pod that is about to start. */
  async #gatesOfPods(namespace: string): Promise<string[]> {
    const path = `/api/v1/namespaces/${namespace}/pods`;
    const pods = await listMetadata<Wire>(this.#options.api, path, GATE_PODS.selector);
    return pods.flatMap((pod) => GATE_PODS.trim(pod).gate ?? []);
  }

  async #write(namespace: string, ids: string[], cached: StoredGateTables | undefined): Promise<number | undefined> {
    const { api, log } = this.#options;
    const known = this.#inherited.get(namespace);
    const inherited = new Map(
      ids.map((id) => [id, known?.has(id) ? known.get(id) : cached?.tables.get(keyOfGate(id))?.signer]),
    );
    this.#inherited.set(namespace, inherited);

    const tables = compileShares(ids.slice(0, MAX_GATES), (id, bytes) => this.#compile(id, inherited.get(id), bytes));
    const data = Object.fromEntries([...tables].map(([id, { text }]) => [keyOfGate(id), text]));
    const sum = checksumOfAll(data);
    const revision = sum.slice(0, 16);
    const writeOf = (id: string, failure?: string): GateWrite => {
      const table = tables.get(id);
      if (!table) return { overflowed: [], failure: TOO_MANY };
      const { revision, text, overflowed, withoutDelivery } = table;
      return { revision, checksum: checksum(text), overflowed, withoutDelivery, failure: failure ?? table.failure };
    };
    try {
      const stored = cached && comparedWith(cached, data);
      if (!isIntact(stored, { revision, checksum: sum })) {
        await writeConfigMap(api, { namespace, name: GATES_CONFIG_MAP }, { data, revision }, stored);
        log.info({ namespace, revision, gates: tables.size }, "wrote gates' tables");
      }
      return this.#record(namespace, new Map(ids.map((id) => [id, writeOf(id)])));
    } catch (error) {
      if (namespaceIsGone(error)) return undefined;
      if (hasStatus(error, 409) && !cached?.immutable) return CONFLICT_RETRY_MS;
      this.#record(namespace, new Map(ids.map((id) => [id, writeOf(id, messageOf(error))])));
      throw error;
    }
  }

  #compile(id: string, inherited: Signer | undefined, maxBytes: number): GateTable {
    const { caches, index, sharedNamespaces, keyReader, tokens, allowsRegistry } = this.#options;
    const namespace = namespaceOf(id);
    const gates = [...caches.gatedBackendsByNamespace.get(namespace)].map(keyOf);
    const neighbourhood = { namespace, gates, models: [...index.modelsByNamespace.get(namespace)] };
    const pins = (naming: boolean) =>
      neighbourhood.models
        .filter(({ refs }) => refs.some(({ name }) => `${namespace}/${name}` === id) === naming)
        .flatMap((model) => caches.models.get(model.id) ?? []);
    return compileGate({
      id,
      backend: caches.backends.get(id),
      models: pins(true),
      mayPrune: pins(false).every(isInPlace),
      namespaces: [...caches.namespaces.values()],
      sharedNamespaces,
      keys: { ...trusted(keyReader.known, inherited), operator: tokens.claims(id) },
      blobSources: {
        backend: (peer) => index.backends.get(peer)?.value?.backend,
        allows: allowsRegistry,
        neighbourhood,
      },
      maxBytes,
    });
  }

  #forget(namespace: string): undefined {
    this.#inherited.delete(namespace);
    this.#record(namespace, new Map());
  }

  #record(namespace: string, writes: Map<string, GateWrite>): undefined {
    const last = this.#writes.get(namespace);
    if (writes.size > 0) this.#writes.set(namespace, writes);
    else this.#writes.delete(namespace);
    for (const id of new Set([...(last?.keys() ?? []), ...writes.keys()])) {
      if (!isDeepStrictEqual(last?.get(id), writes.get(id))) this.emit('written', id);
    }
  }
}
