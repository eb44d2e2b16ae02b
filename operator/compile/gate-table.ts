import { LIMITS_FEATURE, requiredFeatures } from '../../core/table/features.ts';
import { type GatePolicy, matchesEveryone } from '../../core/table/gate.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import type { Address, Backend, ConditionalModel, Model, Refusal } from '../../core/table/table.ts';
import { gateSpec } from '../../crds/src/gate.ts';
import type { CompiledBackend } from './backend.ts';
import { type GrantedClaim, resolveClaims } from './claims.ts';
import { type BlobSources, compileDelivery } from './delivery.ts';
import type { CompiledModel } from './model.ts';
import { compileNeighbours } from './neighbours.ts';
import { failed } from './resources.ts';
import { type CompiledTable, fit, MAX_TABLE_BYTES, serialize, size } from './table.ts';

/** A gate dials its own `--upstream`, so this only fills the table's field. */
export const GATE_UPSTREAM: Address = { kind: 'host', url: 'http://127.0.0.1:11434' };

export type GateCluster = Pick<GatePolicy, 'consumers' | 'operator' | 'issuer' | 'jwks'>;

export interface GateTable extends CompiledTable {
  /** The models that are served, but whose `delivery` did not fit. */
  withoutDelivery: string[];
}

/** The table of one backend's gate, from any models. With no backend, it serves nothing. */
export function compileGateTable(
  backendId: string,
  backend: CompiledBackend | undefined,
  models: readonly CompiledModel[],
  sources: BlobSources,
  cluster?: GateCluster,
  maxBytes = cluster ? MAX_TABLE_BYTES : Number.POSITIVE_INFINITY,
): GateTable {
  const served = backend && asUpstream(backend.backend);
  const pins = models.flatMap((model) => narrow(model, backendId, served) ?? []);
  const { grants, conflicts } = resolveClaims(pins);
  const granted = new Set(grants.map(({ model }) => model));
  // A sidecar in a namespace that the winner does not reach may still ask for such a pin.
  const nameless = pins
    .filter((model) => !granted.has(model))
    .map((model) => ({ model, claim: { resource: model.id, names: [], default: false } }));

  const { consumers, operator, ...keys } = cluster ?? {};
  const { prune, limits = [], ...spec } = backend?.gate ?? gateSpec.parse({});
  const gate: GatePolicy = { ...spec, ...(prune && { prune }), ...keys };
  if (backend && backend.concurrency === undefined) gate.concurrencyUnset = true;
  const requires = limits.length > 0 ? [LIMITS_FEATURE] : [];
  if (limits.length > 0) gate.limits = limits;
  if (gate.limits && gate.unpinned === 'Pass') Object.assign(gate, { unpinned: 'Refuse', passWithLimits: true });
  const hidesModels = gate.callers === 'Authenticated' || limits.find(matchesEveryone)?.models !== undefined;
  if (operator && hidesModels) gate.operator = operator;
  const backends = served ? { [backendId]: served } : {};
  const claims = [...grants, ...nameless];
  const held = holdBackendNames(claims, backends, requires);
  const { contents, overflowed } = fit(held, maxBytes - size(gate) - size(backends), [], requires);
  const conditional = conditionalEntries(contents.refusals, claims);
  contents.backends = backends;
  contents.gate = gate;
  // A pin that did not fit no longer guards its name on the backend, and must not pass for one that has gone.
  if (overflowed.length > 0) Object.assign(gate, { unpinned: 'Refuse', passWithLimits: undefined, prune: undefined });
  if (consumers) {
    // A group that is left out lets no namespace in, and so cannot hold up a revocation.
    const dropped = leftOut(consumers, size, maxBytes - size(contents));
    gate.consumers = consumers.filter((group) => !dropped.has(group));
    if (gate.callers === 'Authenticated') overflowed.push(...[...dropped].flatMap(({ resources }) => resources));
  }
  const deliveries = new Map(models.map((model) => [model.id, compileDelivery(model, backendId, sources)]));
  const withoutDelivery = addDeliveries([...contents.models, ...conditional], deliveries, maxBytes - size(contents));
  Object.assign(gate, compileNeighbours(backendId, sources, maxBytes - size(contents)));
  return { ...serialize(contents), conflicts, overflowed, withoutDelivery };
}

/** The pins that only a newer gate serves. It knows their names on the backend from their targets, and holds no others. */
function conditionalEntries(refusals: readonly (Refusal | ConditionalModel)[], claims: GrantedClaim[]): Model[] {
  const granted = new Map(claims.map(({ claim }) => [claim.resource, claim.names]));
  return refusals.flatMap((refusal) =>
    'entry' in refusal ? Object.assign(refusal.entry, { names: granted.get(refusal.resource) ?? [] }) : [],
  );
}

/** Deliveries are added last, so that a large one costs no pin its serving. Returns the pins that had no room. */
function addDeliveries(models: Model[], deliveries: Map<string, Model['delivery']>, maxBytes: number): string[] {
  const wanted = models.filter(({ resource }) => deliveries.get(resource));
  const dropped = leftOut(wanted, ({ resource }) => size({ delivery: deliveries.get(resource) }), maxBytes);
  for (const model of wanted) if (!dropped.has(model)) model.delivery = deliveries.get(model.resource);
  return [...dropped].map(({ resource }) => resource);
}

/** The items that have no room when the smallest go in first. */
function leftOut<T>(items: readonly T[], sizeOf: (item: T) => number, maxBytes: number): Set<T> {
  const dropped = new Set<T>();
  let room = maxBytes;
  for (const { item, bytes } of items
    .map((item) => ({ item, bytes: sizeOf(item) }))
    .sort((a, b) => a.bytes - b.bytes)) {
    room -= bytes;
    if (room < 0) dropped.add(item);
  }
  return dropped;
}

/** Without what concerns only the way to the gate, so that a change there leaves this table alone. */
function asUpstream({ auth: _auth, tls: _tls, gate: _gate, ...backend }: Backend): Backend {
  return { ...backend, address: GATE_UPSTREAM, suspend: false };
}

/** The model as this backend alone serves it, if it names the backend at all. */
function narrow(model: CompiledModel, backendId: string, backend: Backend | undefined): CompiledModel | undefined {
  const isHere = ({ name }: { name: string }) => `${model.namespace}/${name}` === backendId;
  const refs = model.refs.filter(isHere);
  if (refs.length === 0) return undefined;

  const here = model.targets.filter(isHere);
  const targets = here.flatMap(({ name, value }) =>
    value && backend ? { name, value: { target: value.target, backend } } : [],
  );
  if (model.value && targets.length > 0) {
    return { ...model, refs, targets, value: { ...model.value, targets: targets.map(({ value }) => value.target) } };
  }
  const { problem: unserved } = failed('BackendNotFound', `InferenceBackend ${backendId} cannot have a gate`);
  return { ...model, refs, targets: [], value: undefined, problem: here[0]?.problem ?? model.problem ?? unserved };
}

/** A refusal has no targets to show what the backend calls it, so it takes those names unless a pin has them. */
function holdBackendNames(
  grants: GrantedClaim[],
  backends: Record<string, Backend>,
  tableRequires: readonly string[],
): GrantedClaim[] {
  // To an older gate, a pin that needs a newer one is a refusal too.
  const servedTargets = ({ model: { value }, claim }: GrantedClaim) =>
    value && [...requiredFeatures({ ...claim, ...value }, backends, []), ...tableRequires].length === 0
      ? value.targets
      : [];
  const held = new Set(
    grants
      .flatMap((grant) => [...grant.claim.names, ...servedTargets(grant).map((target) => target.model)])
      .map(canonicalName),
  );
  return grants.map(({ model, claim }) => {
    const names = [...claim.names];
    for (const { model: name } of [...model.refs, ...(model.value?.targets ?? [])]) {
      if (name === undefined || held.has(canonicalName(name))) continue;
      held.add(canonicalName(name));
      names.push(name);
    }
    return { model, claim: { ...claim, names } };
  });
}
