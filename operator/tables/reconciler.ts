import { EventEmitter } from 'node:events';
import { INJECT_LABEL } from '../../core/pod/labels.ts';
import { TABLE_CONFIG_MAP } from '../../core/table/table.ts';
import { messageOf } from '../../core/util/errors.ts';
import type { Logger } from '../../core/util/log.ts';
import { reaches } from '../compile/claims.ts';
import type { CompiledIndex } from '../compile/compiled-index.ts';
import type { CompiledModel } from '../compile/model.ts';
import { type CompiledTable, compileTable, MAX_TABLE_BYTES } from '../compile/table.ts';
import { type Api, hasStatus, namespaceIsGone } from '../kube/api.ts';
import type { Caches } from '../kube/caches.ts';
import { ROUTES, type StoredNamespace, type StoredTable } from '../kube/objects.ts';
import { deleteTable, isIntact, isInUse, writeTable } from './config-map.ts';
import {
  deliveryOf,
  isSnapshotOf,
  snapshotOf,
  type TablePresence,
  type TableSnapshot,
  type TableWrite,
} from './snapshot.ts';

export interface TableReconcilerOptions {
  api: Api;
  caches: Caches;
  index: CompiledIndex;
  sharedNamespaces: readonly string[];
  log: Logger;
}

export const CONFLICT_RETRY_MS = 500;

/** A table as it is stored, and whether it is the one last compiled. */
export type CurrentTable = { revision?: string; version?: string; intact: boolean };

type Compiled = { table: CompiledTable; snapshot: TableSnapshot };

/** Keeps each namespace's table as its resources say. Emits the models whose delivery may have changed. */
export class TableReconciler extends EventEmitter<{ written: [models: Iterable<CompiledModel>] }> {
  readonly #options: TableReconcilerOptions;
  readonly #writes = new Map<string, TableWrite>();
  #lastShared: Compiled | undefined;

  constructor(options: TableReconcilerOptions) {
    super();
    this.#options = options;
  }

  async reconcile(name: string): Promise<number | undefined> {
    const { caches } = this.#options;
    const namespace = caches.namespaces.get(name);
    const stored = caches.tables.get(`${name}/${TABLE_CONFIG_MAP}`);
    if (namespace && this.#needsTable(namespace)) return this.#write(namespace, stored);

    this.#record(name, undefined);
    if (namespace && !namespace.terminating && stored?.ours) await this.#deleteIfUnused(stored);
    return undefined;
  }

  delivery(model: CompiledModel): TablePresence | undefined {
    const consumers = this.affectedNamespaces(model)
      .filter((namespace) => this.#needsTable(namespace) && reaches(model, namespace, this.#options.sharedNamespaces))
      .map(({ name }) => name);
    return deliveryOf(model, consumers, this.#writes);
  }

  current(namespace: string): CurrentTable | undefined {
    const stored = this.#options.caches.tables.get(`${namespace}/${TABLE_CONFIG_MAP}`);
    if (!stored?.ours || this.#options.caches.namespaces.get(namespace)?.terminating) return undefined;
    const snapshot = this.#writes.get(namespace)?.snapshot;
    const intact = snapshot !== undefined && isIntact(stored, snapshot);
    return { revision: stored.revision, version: stored.metadata.resourceVersion, intact };
  }

  /** The namespaces whose tables a change to this model could touch. */
  affectedNamespaces({ namespace }: CompiledModel): StoredNamespace[] {
    const { caches, sharedNamespaces } = this.#options;
    if (sharedNamespaces.includes(namespace)) return [...caches.namespaces.values()];
    const own = caches.namespaces.get(namespace);
    return own ? [own] : [];
  }

  #needsTable({ name, labels, terminating }: StoredNamespace): boolean {
    const { caches, index } = this.#options;
    const users = index.modelsByNamespace.get(name).size + caches.podsByNamespace.get(name).size;
    return !terminating && (labels[INJECT_LABEL] === 'enabled' || users > 0);
  }

  async #write(namespace: StoredNamespace, stored: StoredTable | undefined): Promise<number | undefined> {
    const { api, index, sharedNamespaces, log } = this.#options;
    const { name, meshes } = namespace;
    const models = [...new Set([name, ...sharedNamespaces])]
      .flatMap((source) => [...index.modelsByNamespace.get(source)])
      .filter((model) => reaches(model, namespace, sharedNamespaces));

    const known = this.#writes.get(name)?.snapshot;
    if (known && isSnapshotOf(known, models, meshes) && isIntact(stored, known)) {
      return this.#record(name, { snapshot: known, failure: undefined });
    }

    const { table, snapshot } = this.#compile(models, namespace);
    try {
      if (!isIntact(stored, snapshot)) {
        await writeTable(api, { ...ROUTES, namespace: name }, table, stored);
        log.info({ namespace: name, revision: table.revision, models: models.length }, 'wrote table');
      }
      return this.#record(name, { snapshot, failure: undefined });
    } catch (error) {
      // A 404 may also be for the ConfigMap. Either way, a watch event follows.
      if (namespaceIsGone(error)) return undefined;
      // The cache is behind, which is nothing to report. A table that a finalizer holds is: it may never go.
      if (hasStatus(error, 409) && !stored?.immutable) return CONFLICT_RETRY_MS;
      this.#record(name, { snapshot, failure: messageOf(error) });
      throw error;
    }
  }

  /** Namespaces with no models of their own mostly get one and the same table, so the last of those is kept. */
  #compile(models: CompiledModel[], { name: consumer, meshes }: StoredNamespace): Compiled {
    const allShared = models.every(({ namespace }) => namespace !== consumer);
    if (allShared && this.#lastShared && isSnapshotOf(this.#lastShared.snapshot, models, meshes))
      return this.#lastShared;
    const table = compileTable(models, consumer, MAX_TABLE_BYTES, meshes);
    const compiled = { table, snapshot: snapshotOf(models, meshes, table) };
    if (allShared) this.#lastShared = compiled;
    return compiled;
  }

  async #deleteIfUnused(stored: StoredTable): Promise<void> {
    const { api, log } = this.#options;
    const { namespace } = stored.metadata;
    if (await isInUse(api, namespace)) return;
    await deleteTable(api, stored);
    log.info({ namespace }, 'deleted table, as nothing here uses it');
  }

  #record(name: string, write: TableWrite | undefined): undefined {
    const last = this.#writes.get(name);
    if (last?.snapshot === write?.snapshot && last?.failure === write?.failure) return;
    if (write) this.#writes.set(name, write);
    else this.#writes.delete(name);
    for (const each of [last, write]) if (each) this.emit('written', each.snapshot.models);
  }
}
