import { clip } from '../../core/util/text.ts';
import type { BackendStatus, ReplicaStatus, Warning } from '../../crds/src/status.ts';
import type { CompiledBackend } from '../compile/backend.ts';
import type { Problem, Resolved } from '../compile/resources.ts';
import type { GateWrite } from '../gates/reconciler.ts';
import type { BackendProbe } from '../probes/probe.ts';
import type { TablePresence } from '../tables/snapshot.ts';
import {
  combine,
  conditionsOf,
  deliveryHealth,
  isTerminal,
  MAX_SUMMARY,
  pendingTable,
  type StatusContext,
  undeliveredIn,
} from './conditions.ts';
import { type GateLabels, gateProblems } from './gates.ts';
import {
  backendHealth,
  countUsable,
  describeReplica,
  listed,
  listReplicas,
  MAX_MESSAGE,
  replicaStatus,
  unusable,
} from './health.ts';
import { listUnpinned } from './unpinned.ts';

export interface BackendFacts {
  compiled: Resolved<CompiledBackend>;
  results: BackendProbe['results'];
  notReady?: BackendProbe['notReady'];
  gateLabels?: GateLabels;
  /** One for each model that names it. */
  deliveries: readonly TablePresence[];
  /** The last write of its gate's table. */
  gateWrite?: GateWrite | undefined;
}

/** The status of an InferenceBackend: whether its servers answer, on the pinned runtime. Digests are its models'. */
export function summariseBackend(
  { compiled, results, notReady, gateLabels = new Map(), deliveries, gateWrite }: BackendFacts,
  context: StatusContext,
): BackendStatus {
  const backend = compiled.value?.backend;
  const replicas = backend ? results.map((probeResult) => replicaStatus(probeResult, backend)) : [];
  const ready = compiled.problem ? unusable(compiled.problem) : backendHealth(replicas, compiled.value.backend);
  const gates = compiled.value ? gateProblems(compiled.value, { results, notReady }, gateLabels) : [];
  const gateFaults = gates.filter(({ reason }) => reason !== 'GateOutdated');
  const faults = [...gateFaults, ...(ready.usable ? replicaFaults(replicas) : [ready])];
  const delivery = mergeDeliveries(gateWrite ? [...deliveries, gateDelivery(gateWrite, context)] : deliveries);
  const warnings = [...gates, ...gateOverflow(gateWrite)];
  const delivered = deliveryHealth(delivery);
  // A rollout has stopped at such a pod.
  const blocked = gates.find(({ reason }) => reason === 'GateHeldBack' || reason === 'GateMislabelled');
  const waiting = isTerminal(ready) ? ready : (blocked ?? (ready.usable ? undefined : ready));
  const pending = waiting ? { ...waiting, terminal: isTerminal(waiting) } : pendingTable(delivery, context);
  const runtimes = [...new Set(replicas.flatMap(({ runtime }) => runtime ?? []))].sort();
  const healthy = warnings[0]?.message ?? ready.reason;
  const summary = faults.length > 0 ? combine(faults).message : delivered.usable ? healthy : delivered.message;

  return {
    observedGeneration: context.generation,
    conditions: conditionsOf({ ready, pending, faults, delivered }, context),
    undeliveredIn: undeliveredIn(delivery, context),
    summary: clip(summary, MAX_SUMMARY),
    address: backend && (backend.address.kind === 'socket' ? backend.address.path : backend.address.url),
    usableReplicas: countUsable(replicas),
    runtime: listed(runtimes) || undefined,
    pinnedRuntime: backend?.runtimeVersion,
    replicas: listReplicas(replicas),
    unpinned: listUnpinned(results),
    warnings: warnings.length > 0 ? warnings : undefined,
  };
}

function gateOverflow(write: GateWrite | undefined): Warning[] {
  if (!write?.overflowed.length) return [];
  const message = `its gate's table has no room for ${listed(write.overflowed.toSorted())}`;
  return [{ reason: 'TableOverflow', message: clip(message, MAX_MESSAGE) }];
}

function gateDelivery({ failure }: GateWrite, { namespace }: StatusContext): TablePresence {
  const failures = failure === undefined ? [] : [{ namespace, message: failure }];
  return { namespaces: [namespace], failures, clashes: [], overflowedIn: [] };
}

export function replicaFaults(replicas: readonly ReplicaStatus[]): Problem[] {
  return replicas
    .filter(({ usable }) => !usable)
    .map((replica) => ({ reason: replica.reason, message: describeReplica(replica) }));
}

/** A table with no room is its models' concern: the backend is in it if any of them is. */
function mergeDeliveries(deliveries: readonly TablePresence[]): Omit<TablePresence, 'clashes'> {
  const namespaces = new Set<string>();
  const failures = new Map<string, TablePresence['failures'][number]>();
  for (const delivery of deliveries) {
    for (const namespace of delivery.namespaces) namespaces.add(namespace);
    for (const failure of delivery.failures) failures.set(failure.namespace, failure);
  }
  return { namespaces: [...namespaces], failures: [...failures.values()], overflowedIn: [] };
}
