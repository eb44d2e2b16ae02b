import { hash } from 'node:crypto';
import type { MeshName } from '../../core/table/mesh.ts';
import { type Refusal, TABLE_VERSION, type Table, writtenEntry } from '../../core/table/table.ts';
import { isObject } from '../../core/util/json.ts';
import { type ClaimConflict, compare, type GrantedClaim, resolveClaims } from './claims.ts';
import type { CompiledModel } from './model.ts';

/** A ConfigMap holds 1 MiB; the rest is room for the frame around the entries. */
export const MAX_TABLE_BYTES = 1_040_000;
const TOO_LARGE = "this namespace's routing table is full";

type Contents = Omit<Table, 'version' | 'revision' | 'unreadable'>;

export interface CompiledTable {
  revision: string;
  /** The bytes of `table.json`. The same resources always give the same. */
  text: string;
  conflicts: ClaimConflict[];
  /** The models that did not fit, and refuse requests instead. */
  overflowed: string[];
}

/** The routing table of one namespace, from the models that reach it. `meshes` are those that its pods are in. */
export function compileTable(
  models: readonly CompiledModel[],
  consumer?: string,
  maxBytes = MAX_TABLE_BYTES,
  meshes: readonly MeshName[] = [],
): CompiledTable {
  const { grants, conflicts } = resolveClaims(models, consumer);
  const { contents, overflowed } = fit(grants, maxBytes, meshes);
  return { ...serialize(contents), conflicts, overflowed };
}

export function serialize(contents: Contents): { revision: string; text: string } {
  const sorted = sortKeys(contents) as Contents;
  const revision = hash('sha256', JSON.stringify(sorted)).slice(0, 16);
  return { revision, text: `${JSON.stringify({ version: TABLE_VERSION, revision, ...sorted })}\n` };
}

/**
 * Every model first gets room for a refusal, and then, in order of precedence, for its whole entry. A table that is
 * too large could not be written at all, and would leave pods on the old one, with pins that were since revoked.
 */
export function fit(
  grants: GrantedClaim[],
  maxBytes: number,
  meshes: readonly MeshName[] = [],
  tableRequires: readonly string[] = [],
): { contents: Contents; overflowed: string[] } {
  const contents: Contents = { backends: {}, models: [], refusals: [] };
  const overflowed: string[] = [];
  let room = maxBytes;

  const reserved = grants.flatMap(({ model, claim }) => {
    const stub: Refusal = { ...claim, reason: TOO_LARGE };
    if (size(stub) > room) {
      overflowed.push(model.id);
      return [];
    }
    room -= size(stub);
    return [{ model, claim, stub }];
  });

  for (const { model, claim, stub } of reserved) {
    const used = model.targets.flatMap(({ value }) => (value ? [[value.target.backend, value.backend] as const] : []));
    const backends = Object.fromEntries(used.filter(([id]) => !(id in contents.backends)));
    const entry = model.problem
      ? { ...claim, reason: model.problem.message }
      : writtenEntry({ ...claim, ...model.value }, Object.fromEntries(used), meshes, tableRequires);
    const growth = size(entry) + size(backends) - size(stub);
    if (growth > room) {
      contents.refusals.push(stub);
      overflowed.push(model.id);
      continue;
    }
    room -= growth;
    Object.assign(contents.backends, backends);
    if ('reason' in entry) contents.refusals.push(entry);
    else contents.models.push(entry);
  }

  // By name, so that recreating a resource, which changes its age, leaves the table as it was.
  for (const list of [contents.models, contents.refusals]) list.sort((a, b) => compare(a.resource, b.resource));
  return { contents, overflowed };
}

export function size(value: object): number {
  return Buffer.byteLength(JSON.stringify(value)) + 1;
}

function sortKeys(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(sortKeys);
  if (!isObject(value)) return value;
  const keys = Object.keys(value).sort();
  return Object.fromEntries(keys.map((key) => [key, sortKeys(value[key])]));
}
