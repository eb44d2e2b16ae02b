import type {
  BackendStatus,
  Condition,
  Health,
  KeptStatus,
  ReplicaDelivery,
  ReplicaStatus,
  TargetStatus,
  UnpinnedStatus,
  Warning,
} from '../../crds/src/status.ts';
import type { ClusterState, Listed, ListedBackend, ListedModel } from './cluster-state.ts';
import { type Installation, inspectInstallation } from './installation.ts';

// These types are the output of `-o json`. Every key is always there, as null or [] if need be, and none is renamed.

export interface Report extends Installation {
  /** Null for all of them. */
  namespace: string | null;
  models: ModelReport[];
  backends: BackendReport[];
}

/** `Pending`: the operator has not seen this generation, so all else describes an earlier one, or is empty. */
export type State = 'Ready' | 'Reconciling' | 'Degraded' | 'NotReady' | 'Stalled' | 'Pending';

export interface ResourceReport {
  namespace: string;
  name: string;
  state: State;
  /** Why it is in that state. */
  reason: string;
  message: string;
  warnings: Warning[];
}

export interface ModelReport extends ResourceReport {
  model: string;
  contextTokens: number;
  /** Null without `delivery`. */
  converged: Pick<Condition, 'status' | 'reason' | 'message'> | null;
  targets: TargetReport[];
}

export interface TargetReport extends Health {
  backend: string;
  model: string | null;
  pinnedDigests: string[];
  pinnedRuntime: string | null;
  replicas: ReplicaReport[];
  /** Also of the replicas that are not yet Ready. */
  delivery: DeliveryReport[];
}

export interface DeliveryReport {
  name: string;
  state: string;
  message: string | null;
  source: string | null;
  percent: number | null;
  bytesTotal: number | null;
  error: Warning | null;
  kept: KeptStatus[];
}

export interface BackendReport extends ResourceReport {
  protocol: string;
  priority: number;
  address: string | null;
  pinnedRuntime: string | null;
  replicas: ReplicaReport[];
  unpinned: UnpinnedStatus[];
}

export interface ReplicaReport extends Health {
  name: string;
  digest: string | null;
  runtime: string | null;
  /** Null under a model, and for a replica that did not answer as Ollama. */
  gated: boolean | null;
}

export function buildReport(state: ClusterState): Report {
  return {
    namespace: state.namespace,
    models: state.models.map(reportModel),
    backends: state.backends.map(reportBackend),
    ...inspectInstallation(state),
  };
}

function reportModel(model: ListedModel): ModelReport {
  const { spec, status } = model;
  const converged = status?.conditions?.find(({ type }) => type === 'Converged');
  return {
    ...reportResource(model, status?.warnings),
    model: spec.model,
    contextTokens: spec.context.tokens,
    converged: converged ? { status: converged.status, reason: converged.reason, message: converged.message } : null,
    targets: (status?.targets ?? []).map(reportTarget),
  };
}

function reportTarget(target: TargetStatus): TargetReport {
  const { backend, model = null, usable, reason, message, pinnedDigests = [], pinnedRuntime = null } = target;
  const replicas = (target.replicas ?? []).map(reportReplica);
  const delivery = (target.delivery ?? []).map(reportDelivery);
  return { backend, model, usable, reason, message, pinnedDigests, pinnedRuntime, replicas, delivery };
}

function reportDelivery(delivery: ReplicaDelivery): DeliveryReport {
  const { name, state, message = null, source = null, percent = null, bytesTotal = null, error = null } = delivery;
  return { name, state, message, source, percent, bytesTotal, error, kept: delivery.kept ?? [] };
}

function reportBackend(backend: ListedBackend): BackendReport {
  const { spec, status } = backend;
  return {
    ...reportResource(backend, status?.warnings),
    protocol: spec.protocol,
    priority: spec.priority,
    address: status?.address ?? null,
    pinnedRuntime: status?.pinnedRuntime ?? null,
    replicas: (status?.replicas ?? []).map(reportReplica),
    unpinned: status?.unpinned ?? [],
  };
}

function reportReplica({ name, usable, reason, message, digest, runtime, gated }: ReplicaStatus): ReplicaReport {
  return { name, usable, reason, message, digest: digest ?? null, runtime: runtime ?? null, gated: gated ?? null };
}

type Resource = Listed<unknown, Pick<BackendStatus, 'observedGeneration' | 'conditions'>>;

function reportResource(resource: Resource, warnings: Warning[] = []): ResourceReport {
  const { namespace, name } = resource.metadata;
  const undelivered = (resource.status?.conditions ?? []).filter(
    // An overflow is both a condition and a warning.
    ({ type, status, reason }) =>
      type === 'Delivered' && status === 'False' && !warnings.some((warning) => warning.reason === reason),
  );
  const all = [...undelivered, ...warnings].map(({ reason, message }) => ({ reason, message }));
  return { namespace, name, ...judge(resource), warnings: all };
}

function judge({ metadata, status }: Resource): Pick<ResourceReport, 'state' | 'reason' | 'message'> {
  const find = (wanted: string) => status?.conditions?.find(({ type }) => type === wanted);
  const ready = find('Ready');
  if (!ready) return { state: 'Pending', reason: 'NotObserved', message: 'the operator has not seen it yet' };
  if (status?.observedGeneration !== metadata.generation) {
    return { state: 'Pending', reason: 'NotObserved', message: 'the operator has not seen its last edit yet' };
  }

  const holding = (state: State) => {
    const condition = find(state);
    return condition?.status === 'True' ? { state, reason: condition.reason, message: condition.message } : undefined;
  };
  const { reason, message } = ready;
  // It is Stalled only so that Flux does not wait for it.
  if (reason === 'Suspended') return { state: 'NotReady', reason, message };
  if (ready.status !== 'True') return holding('Stalled') ?? { state: 'NotReady', reason, message };
  return holding('Stalled') ?? holding('Degraded') ?? holding('Reconciling') ?? { state: 'Ready', reason, message };
}
