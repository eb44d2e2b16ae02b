import type { Backend } from '../core/table/schema.ts';
import { reportsDigests } from '../core/table/schema.ts';
import type { Table } from '../core/table/table.ts';

/** The part of a table that is meant to have gates. Only callers' own credentials go there, and never a backend's. */
export function gatedPart(table: Table): Table {
  const gated = Object.entries(table.backends).filter(([, backend]) => isGated(backend));
  const backends = Object.fromEntries(gated.map(([id, backend]) => [id, { ...backend, auth: undefined }]));
  const all = table.models.map((model) => ({
    ...model,
    targets: model.targets.filter(({ backend }) => Object.hasOwn(backends, backend)),
  }));
  const reason = 'a front proxy serves only backends that have a gate field, and it has none';
  const ungated = all
    .filter(({ targets }) => targets.length === 0)
    .map(({ resource, names, default: isDefault }) => ({ resource, names, default: isDefault, reason }));
  const models = all.filter(({ targets }) => targets.length > 0);
  return { ...table, backends, models, refusals: [...table.refusals, ...ungated] };
}

function isGated({ gate, externalGate, protocol }: Backend): boolean {
  return Boolean(gate || externalGate) && reportsDigests(protocol);
}
