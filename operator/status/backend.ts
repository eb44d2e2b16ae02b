import { clip } from '../../core/util/text.ts';
import type { BackendStatus, ReplicaStatus, UnpinnedStatus, Warning } from '../../crds/src/status.ts';
import type { CompiledBackend } from '../compile/backend.ts';
import { compare } from '../compile/claims.ts';
import type { Problem, Resolved } from '../compile/resources.ts';
import type { GateWrite } from '../gates/reconciler.ts';
import type { BackendProbe, ProbeResult } from '../probes/probe.ts';
import {
  combine,
  commonStatus,
  deliveryHealth,
  isTerminal,
  type Presence,
  pendingTable,
  type StatusContext,
} from './conditions.ts';
import { type GateLabels, gateProblems } from './gates.ts';
import {
  backendHealth,
  countUsable,
  describeReplica,
  listed,
  listReplicas,
  MAX_LISTED,
  MAX_MESSAGE,
  replicaStatus,
  unusable,
} from './health.ts';

export interface BackendFacts {
  compiled: Resolved<CompiledBackend>;
  results: BackendProbe['results'];
  notReady?: BackendProbe['notReady'];
  stuck?: BackendProbe['stuck'];
  gateLabels?: GateLabels;
  /** The presence of each model that names this backend. */
  deliveries: readonly Presence[];
  /** The last write of its gate's table. */
  gateWrite?: GateWrite | undefined;
}

/** The status of an InferenceBackend: whether its servers answer, on the pinned runtime. Digests are its models'. */
export function summariseBackend(
  { compiled, results, notReady, stuck, gateLabels = new Map(), deliveries, gateWrite }: BackendFacts,
  context: StatusContext,
): BackendStatus {
  const backend = compiled.value?.backend;
  const replicas = backend ? results.map((probeResult) => replicaStatus(probeResult, backend)) : [];
  const ready = compiled.problem ? unusable(compiled.problem) : backendHealth(replicas, compiled.value.backend);
  const gates = compiled.value ? gateProblems(compiled.value, { results, notReady, stuck }, gateLabels) : [];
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
    ...commonStatus({ ready, pending, faults, delivery, summary, warnings }, context),
    address: backend && (backend.address.kind === 'socket' ? backend.address.path : backend.address.url),
    usableReplicas: countUsable(replicas),
    runtime: listed(runtimes) || undefined,
    pinnedRuntime: backend?.runtimeVersion,
    replicas: listReplicas(replicas),
    unpinned: listUnpinned(results),
  };
}

function gateOverflow(write: GateWrite | undefined): Warning[] {
  if (!write?.overflowed.length) return [];
  const message = `its gate's table has no room for ${listed(write.overflowed.toSorted())}`;
  return [{ reason: 'TableOverflow', message: clip(message, MAX_MESSAGE) }];
}

function gateDelivery({ failure }: GateWrite, { namespace }: StatusContext): Presence {
  const failures = failure === undefined ? [] : [{ namespace, message: failure }];
  return { namespaces: [namespace], failures, overflowedIn: [] };
}

export function replicaFaults(replicas: readonly ReplicaStatus[]): Problem[] {
  return replicas
    .filter(({ usable }) => !usable)
    .map((replica) => ({ reason: replica.reason, message: describeReplica(replica) }));
}

/** A table with no room is its models' concern: the backend is in it if any of them is. */
function mergeDeliveries(deliveries: readonly Presence[]): Presence {
  const namespaces = new Set<string>();
  const failures = new Map<string, Presence['failures'][number]>();
  for (const delivery of deliveries) {
    for (const namespace of delivery.namespaces) namespaces.add(namespace);
    for (const failure of delivery.failures) failures.set(failure.namespace, failure);
  }
  return { namespaces: [...namespaces], failures: [...failures.values()], overflowedIn: [] };
}

/** The models that take room on the replicas and are no longer pinned, in a total order, so status is stable. */
function listUnpinned(results: readonly ProbeResult[]): UnpinnedStatus[] | undefined {
  const models = results
    .flatMap((result) =>
      result.state === 'Listed' ? (result.unpinned ?? []).map((model) => ({ replica: result.name, ...model })) : [],
    )
    .sort((a, b) => (b.bytes ?? 0) - (a.bytes ?? 0) || compare(a.name, b.name) || compare(a.replica, b.replica));
  return models.length > 0 ? models.slice(0, MAX_LISTED) : undefined;
}
