import type { MeshName } from '../../core/table/mesh.ts';
import type { ClaimConflict } from '../compile/claims.ts';
import type { CompiledModel } from '../compile/model.ts';
import type { CompiledTable } from '../compile/table.ts';
import { checksum } from '../kube/objects.ts';

export type TableSnapshot = ReturnType<typeof snapshotOf>;

/** The last write of one namespace's table, and its error if it failed. */
export interface TableWrite {
  snapshot: TableSnapshot;
  failure: string | undefined;
}

/** Whether a model is in the tables of the namespaces that consume it. */
export interface TablePresence {
  namespaces: string[];
  failures: { namespace: string; message: string }[];
  clashes: { namespace: string; conflict: ClaimConflict }[];
  overflowedIn: string[];
}

/** A compiled table without its text, which can be compiled again if it needs repair. */
export function snapshotOf(models: readonly CompiledModel[], meshes: readonly MeshName[], table: CompiledTable) {
  // Being shadowed is no clash.
  const clashes = table.conflicts.filter(({ shadowed }) => !shadowed);
  return {
    models: new Set(models),
    meshes,
    revision: table.revision,
    checksum: checksum(table.text),
    clashesByLoser: Map.groupBy(clashes, ({ loser }) => loser),
    overflowed: new Set(table.overflowed),
  };
}

export function isSnapshotOf(
  snapshot: TableSnapshot,
  models: readonly CompiledModel[],
  meshes: readonly MeshName[],
): boolean {
  if (snapshot.meshes.join() !== meshes.join()) return false;
  return snapshot.models.size === models.length && models.every((model) => snapshot.models.has(model));
}

/** Undefined until a write of this version of the model has been tried for every consumer. */
export function deliveryOf(
  model: CompiledModel,
  consumers: Iterable<string>,
  writes: ReadonlyMap<string, TableWrite>,
): TablePresence | undefined {
  const delivery: TablePresence = { namespaces: [], failures: [], clashes: [], overflowedIn: [] };
  for (const namespace of consumers) {
    const write = writes.get(namespace);
    if (!write?.snapshot.models.has(model)) return undefined;
    const { snapshot, failure } = write;
    delivery.namespaces.push(namespace);
    if (failure !== undefined) delivery.failures.push({ namespace, message: failure });
    if (snapshot.overflowed.has(model.id)) delivery.overflowedIn.push(namespace);
    for (const conflict of snapshot.clashesByLoser.get(model.id) ?? []) delivery.clashes.push({ namespace, conflict });
  }
  return delivery;
}
