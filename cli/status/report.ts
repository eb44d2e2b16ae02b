import type { BackendStatus, ReplicaDelivery, ReplicaStatus, TargetStatus, Warning } from '../../crds/src/status.ts';
import type { ClusterState, Listed, ListedBackend, ListedModel } from './cluster-state.ts';
import { inspectInstallation } from './installation.ts';

// These functions build the output of `-o json`. Every key is always there, as null or [] if need be, and none is renamed.

export type Report = ReturnType<typeof buildReport>;
export type ResourceReport = ReturnType<typeof reportResource>;
export type ModelReport = ReturnType<typeof reportModel>;
export type TargetReport = ReturnType<typeof reportTarget>;
export type DeliveryReport = ReturnType<typeof reportDelivery>;
export type BackendReport = ReturnType<typeof reportBackend>;
export type ReplicaReport = ReturnType<typeof reportReplica>;

/** `Pending`: the operator has not seen this generation, so all else describes an earlier one, or is empty. */
type State = 'Ready' | 'Reconciling' | 'Degraded' | 'NotReady' | 'Stalled' | 'Pending';

export function buildReport(state: ClusterState) {
  return {
    /** Null for all namespaces. */
    namespace: state.namespace,
    models: state.models.map(reportModel),
    backends: state.backends.map(reportBackend),
    ...inspectInstallation(state),
  };
}

function reportModel(model: ListedModel) {
  const { spec, status } = model;
  const converged = status?.conditions?.find(({ type }) => type === 'Converged');
  return {
    ...reportResource(model, status?.warnings),
    model: spec.model,
    contextTokens: spec.context.tokens,
    /** Null for a pin without `delivery`. */
    converged: converged ? { status: converged.status, reason: converged.reason, message: converged.message } : null,
    targets: (status?.targets ?? []).map(reportTarget),
  };
}

function reportTarget(target: TargetStatus) {
  const { backend, model = null, usable, reason, message, pinnedDigests = [], pinnedRuntime = null } = target;
  const replicas = (target.replicas ?? []).map(reportReplica);
  // Unlike `replicas`, this also lists the replicas that are not yet Ready.
  const delivery = (target.delivery ?? []).map(reportDelivery);
  return { backend, model, usable, reason, message, pinnedDigests, pinnedRuntime, replicas, delivery };
}

function reportDelivery(delivery: ReplicaDelivery) {
  const { name, state, message = null, source = null, percent = null, bytesTotal = null, error = null } = delivery;
  return { name, state, message, source, percent, bytesTotal, error, kept: delivery.kept ?? [] };
}

function reportBackend(backend: ListedBackend) {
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

/** `gated` is null under a model, and for a replica that did not answer as Ollama, llama-server or a gate. */
function reportReplica({ name, usable, reason, message, digest, runtime, gated }: ReplicaStatus) {
  return { name, usable, reason, message, digest: digest ?? null, runtime: runtime ?? null, gated: gated ?? null };
}

type Resource = Listed<unknown, Pick<BackendStatus, 'observedGeneration' | 'conditions'>>;

function reportResource(resource: Resource, warnings: Warning[] = []) {
  const { namespace, name } = resource.metadata;
  const undelivered = (resource.status?.conditions ?? []).filter(
    // An overflow is both a condition and a warning.
    ({ type, status, reason }) =>
      type === 'Delivered' && status === 'False' && !warnings.some((warning) => warning.reason === reason),
  );
  const all = [...undelivered, ...warnings].map(({ reason, message }) => ({ reason, message }));
  return { namespace, name, ...judge(resource), warnings: all };
}

function judge({ metadata, status }: Resource): { state: State; reason: string; message: string } {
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
  // A suspended backend is Stalled only so that Flux does not wait for it.
  if (reason === 'Suspended') return { state: 'NotReady', reason, message };
  if (ready.status !== 'True') return holding('Stalled') ?? { state: 'NotReady', reason, message };
  return holding('Stalled') ?? holding('Degraded') ?? holding('Reconciling') ?? { state: 'Ready', reason, message };
}
