// The `models` of a caller's limit.
import { limitOf } from '../../core/table/gate.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import { quoted } from '../../core/util/text.ts';
import { ProxyError } from '../../proxy/errors.ts';
import type { Route, RouteTable } from '../../proxy/routing/route-table.ts';

interface Allowed {
  /** As the limit has them, for messages. */
  listed: readonly string[];
  names: ReadonlySet<string>;
  /** The PinnedModels that those names mean. */
  resources: ReadonlySet<string>;
}

/** By the list itself, which belongs to one table. */
const known = new WeakMap<readonly string[], Allowed>();

export function hasModelLimit(table: RouteTable, caller: string): boolean {
  return allowedFor(table, caller) !== undefined;
}

export function allowsPin(table: RouteTable, caller: string, { model }: Route): boolean {
  return allowedFor(table, caller)?.resources.has(model.resource) ?? true;
}

/** For a name that leads to no working pin. */
export function allowsName(table: RouteTable, caller: string, name: string): boolean {
  return allowedFor(table, caller)?.names.has(canonicalName(name)) ?? true;
}

/** The message names no model but those that the caller has named or may use. */
export function notAllowed(table: RouteTable, caller: string, what: string): ProxyError {
  const listed = allowedFor(table, caller)?.listed.join(', ') || 'none';
  return new ProxyError(
    'forbidden',
    `${caller} may not ${what}: its limit models allows ${listed}, until the backend's gate.limits is changed`,
  );
}

export function modelNotAllowed(table: RouteTable, caller: string, name: string | undefined): ProxyError {
  return notAllowed(table, caller, `use ${name === undefined ? 'the default model' : quoted(name)}`);
}

function allowedFor(table: RouteTable, caller: string): Allowed | undefined {
  const listed = limitOf(table.spec.gate, caller)?.models;
  if (!listed) return undefined;
  const allowed = known.get(listed) ?? compile(table, listed);
  known.set(listed, allowed);
  return allowed;
}

/** A name on the server means its pins only if no pin has that name: a second pin of one model may have a larger window. */
function compile(table: RouteTable, listed: readonly string[]): Allowed {
  const names = new Set(listed.map(canonicalName));
  const isListed = (name: string) => names.has(canonicalName(name));
  const meant = table.routes.filter(
    ({ model }) =>
      [model.model, ...model.names].some(isListed) ||
      model.targets.some((target) => isListed(target.model) && !table.has(target.model)),
  );
  return { listed, names, resources: new Set(meant.map(({ model }) => model.resource)) };
}
