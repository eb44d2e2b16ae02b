// Which pin a name means at a gate. Apps ask by a pin's names, and sidecars by the model's name on this server.
import { canonicalName } from '../core/table/model-name.ts';
import type { GateTerms } from '../core/upstream/gate-terms.ts';
import { ownerOf } from '../delivery/ollama/names.ts';
import { ProxyError } from '../proxy/errors.ts';
import type { Route, RouteTable } from '../proxy/routing/route-table.ts';
import { allowsName, allowsPin, hasModelLimit, modelNotAllowed } from './callers/allowed-models.ts';

/** What modelpin's own programs add to a request. */
export interface Asked {
  /** With a prompt from a sidecar: what that sidecar's table allows. */
  terms?: GateTerms | undefined;
  /** The digests that the caller's own table accepts. */
  accepted?: readonly string[] | null | undefined;
  /** A name means a model on the server, and not the pin that holds it. */
  serverNames?: boolean;
}

export interface Asker {
  name: string;
  anonymous: boolean;
  namespace: string | undefined;
  asked: Asked;
}

const indexes = new WeakMap<RouteTable, Map<string, Route[]>>();

/** The pins of each model on the server, with the targets of that model alone. */
function byServerName(table: RouteTable): Map<string, Route[]> {
  const known = indexes.get(table);
  if (known) return known;
  const index = new Map<string, Route[]>();
  for (const route of table.routes) {
    for (const [name, targets] of Map.groupBy(route.targets, ({ spec }) => canonicalName(spec.model))) {
      index.set(name, [...(index.get(name) ?? []), { ...route, targets }]);
    }
  }
  indexes.set(table, index);
  return index;
}

/** Whether this is a pin's name, its alias, its name on this server or one that delivery made, in any spelling. */
export function isPinned(table: RouteTable, name: string): boolean {
  return table.has(name) || byServerName(table).has(canonicalName(name)) || ownerOf(name) !== undefined;
}

export function passes(table: RouteTable): boolean {
  return table.spec.gate?.unpinned === 'Pass';
}

export function resolve(table: RouteTable, name: string | undefined, asker: Asker): Route {
  const { terms } = asker.asked;
  const usable = (each: Route) => mayUse(table, each, asker);
  const meant = meanings(table, name, asker);
  if (isBeyondLimit(table, name, meant, asker)) throw modelNotAllowed(table, asker.name, name);
  const route = (meant.length > 0 ? meant : [table.resolve(name, usable)]).find(usable);
  if (!route) {
    throw new ProxyError('forbidden', `namespace ${asker.namespace} is not among the consumers of this model`);
  }
  if (!terms) return route;
  const { model } = route;
  const truncateEmbeddings = terms.truncateEmbeddings && model.context.truncateEmbeddings;
  // The sidecar has put in its own pin's defaults, or on the strict route none.
  return {
    ...route,
    window: terms.tokens,
    minGpuPercent: terms.minGpuPercent,
    model: {
      ...model,
      timeoutMs: Math.min(model.timeoutMs, terms.timeoutMs ?? model.timeoutMs),
      defaults: undefined,
      context: { ...model.context, truncateEmbeddings },
    },
  };
}

/** Whether the name means only pins that the caller's `models` leave out. */
function isBeyondLimit(table: RouteTable, name: string | undefined, meant: readonly Route[], asker: Asker): boolean {
  if (!hasModelLimit(table, asker.name)) return false;
  // A sidecar says which pin its app asked for, and another pin of the same model must not stand in for that.
  const stated = meant.filter(({ model }) => model.resource === asker.asked.terms?.resource);
  const pins = stated.length > 0 ? stated : meant;
  if (pins.length > 0) return !pins.some((route) => allowsPin(table, asker.name, route));
  // The error for a pin that cannot serve would describe it.
  const refusal = table.spec.refusals.find(({ names, default: isDefault }) =>
    name === undefined ? isDefault : names.some((each) => canonicalName(each) === canonicalName(name)),
  );
  return refusal !== undefined && !refusal.names.some((each) => allowsName(table, asker.name, each));
}

/** Every name of a pin that this caller may use, with the route that it means. */
export function namedRoutes(table: RouteTable, asker: Asker): { name: string; route: Route }[] {
  const names = table.routes.flatMap(({ model }) => [...model.names, ...model.targets.map((target) => target.model)]);
  return [...new Map(names.map((name) => [canonicalName(name), name])).values()].flatMap((name) => {
    const route = meanings(table, name, asker).find((each) => mayUse(table, each, asker));
    return route ? { name, route } : [];
  });
}

/** The pins that a name may mean, the likeliest first. Several may share one model, such as with two windows. */
function meanings(table: RouteTable, name: string | undefined, { asked }: Asker): Route[] {
  const holder = table.find(name);
  const canonical = name === undefined ? '' : canonicalName(name);
  const onServer = byServerName(table).get(canonical) ?? [];
  if (holder && (!asked.serverNames || onServer.length === 0)) {
    // Another pin of that very name may have lost it to the holder, and be for other namespaces.
    return [holder, ...onServer.filter(({ model }) => canonicalName(model.model) === canonical)];
  }
  const { accepted, terms } = asked;
  const traits = ({ model, targets }: Route) => [
    targets.some(({ spec }) => !accepted || !spec.digests || spec.digests.some((each) => accepted.includes(each))),
    model.resource === terms?.resource,
    model.resource === holder?.model.resource,
  ];
  const score = (route: Route) => traits(route).reduce((sum, trait) => 2 * sum + Number(trait), 0);
  return onServer.toSorted((a, b) => score(b) - score(a) || b.model.context.tokens - a.model.context.tokens);
}

/** Whether a caller may use any pin here, and with that the server's other models. */
export function isConsumer(table: RouteTable, asker: Asker): boolean {
  if (table.spec.gate?.callers !== 'Authenticated') return true;
  return (
    !asker.anonymous &&
    (table.routes.length === 0 || table.routes.some((route) => isConsumerOf(table, route, asker.namespace)))
  );
}

export function mayUse(table: RouteTable, route: Route, { name, anonymous, namespace }: Asker): boolean {
  if (!allowsPin(table, name, route)) return false;
  return table.spec.gate?.callers !== 'Authenticated' || (!anonymous && isConsumerOf(table, route, namespace));
}

/** A key's holder belongs to no namespace, and may use every pin. */
export function isConsumerOf({ spec: { gate } }: RouteTable, { model }: Route, namespace: string | undefined): boolean {
  if (!gate?.consumers || namespace === undefined) return true;
  return gate.consumers.some(
    ({ resources, namespaces }) => resources.includes(model.resource) && namespaces.includes(namespace),
  );
}
