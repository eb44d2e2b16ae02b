// Which pin a name means at a gate. Apps ask by a pin's names, and sidecars by the model's name on this server.
import { canonicalName } from '../core/table/model-name.ts';
import { ownerOf } from '../delivery/ollama/names.ts';
import { ProxyError } from '../proxy/errors.ts';
import type { RequestOptions } from '../proxy/pipeline/options.ts';
import type { Route, RouteTable } from '../proxy/routing/route-table.ts';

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

export function resolve(table: RouteTable, name: string | undefined, options: RequestOptions): Route {
  const { terms, caller } = options;
  const onServer = name === undefined ? undefined : byServerName(table).get(canonicalName(name));
  const all = onServer && !terms ? unambiguous(onServer, table.find(name)) : (onServer ?? [table.resolve(name)]);
  const [route] = all.filter((each) => mayUse(table, each, caller?.namespace)).sort(byFit(table, name, options));
  if (!route) {
    throw new ProxyError('forbidden', `namespace ${caller?.namespace} is not among the consumers of this model`);
  }
  if (!terms) return route;
  const { model } = route;
  const truncateEmbeddings = terms.truncateEmbeddings && model.context.truncateEmbeddings;
  // The sidecar has put in its own pin's defaults, or on the strict route none.
  return {
    ...route,
    terms,
    model: { ...model, defaults: undefined, context: { ...model.context, truncateEmbeddings } },
  };
}

/** With no terms, a name may mean the pin that holds it or a model on the server. Only what both mean may answer. */
function unambiguous(onServer: Route[], holder: Route | undefined): Route[] {
  if (!holder) return onServer;
  const digestsOf = ({ targets }: Route) => targets.flatMap(({ spec }) => spec.digests ?? 'any');
  const accepted = digestsOf(holder);
  const agreeing = onServer.filter(
    (route) => accepted.includes('any') || digestsOf(route).every((digest) => accepted.includes(digest)),
  );
  if (agreeing.length > 0) return agreeing;
  throw new ProxyError(
    'pin_mismatch',
    `this name means PinnedModel ${holder.model.resource}, and on this server the model of ${onServer[0]?.model.resource}: ` +
      'ask by an alias, or through a sidecar of release 0.2 or later',
  );
}

/** Whether a namespace may use any pin here, and with that the server's other models. */
export function isConsumer(table: RouteTable, namespace: string | undefined): boolean {
  return table.routes.length === 0 || table.routes.some((route) => mayUse(table, route, namespace));
}

function mayUse(table: RouteTable, route: Route, namespace: string | undefined): boolean {
  return table.gate?.callers !== 'Authenticated' || isConsumerOf(table, route, namespace);
}

/** A key's holder belongs to no namespace, and may use every pin. */
export function isConsumerOf({ gate }: RouteTable, { model }: Route, namespace: string | undefined): boolean {
  if (!gate?.consumers || namespace === undefined) return true;
  return gate.consumers.some(
    ({ resources, namespaces }) => resources.includes(model.resource) && namespaces.includes(namespace),
  );
}

/** Several pins may share one model, such as with two windows. */
function byFit(
  table: RouteTable,
  name: string | undefined,
  { terms, window }: RequestOptions,
): (a: Route, b: Route) => number {
  const traits = ({ model, targets }: Route) => [
    targets.some(
      ({ spec }) => !terms?.digests || !spec.digests || spec.digests.some((each) => terms.digests?.includes(each)),
    ),
    model.resource === terms?.resource,
    model.context.tokens === window,
    model.resource === table.find(name)?.model.resource,
  ];
  const score = (route: Route) => traits(route).reduce((sum, trait) => 2 * sum + Number(trait), 0);
  return (a, b) => score(b) - score(a) || b.model.context.tokens - a.model.context.tokens;
}
