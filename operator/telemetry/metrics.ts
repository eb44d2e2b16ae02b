import type { Drift } from '../../core/upstream/pin.ts';
import { logMetrics } from '../../core/util/log.ts';
import { counter, gauge, histogram, type Sample, type Tally } from '../../core/util/metrics.ts';
import type { ModelStatus, TargetStatus } from '../../crds/src/status.ts';
import type { Caches } from '../kube/caches.ts';
import { keyOf, namespaceOf } from '../kube/store.ts';
import type { WorkQueue } from '../kube/work-queue.ts';
import { holding } from '../status/conditions.ts';
import { GATE_PROBLEMS } from '../status/gates.ts';
import { BELOW_MIN_GPU } from '../status/placement.ts';

const DRIFTS: Record<Drift['reason'], true> = {
  DigestMismatch: true,
  ModelMissing: true,
  RemoteModel: true,
  RuntimeMismatch: true,
};

interface LeaderFacts {
  synced: boolean;
  caches: Caches;
  queues: Readonly<Record<string, WorkQueue>>;
}

/** The metrics of every replica. A replica without a webhook has no `reviews`, and no certificate that `expires`. */
export function replicaMetrics(leading: boolean, reviews?: Tally<string>, expires?: Date): string {
  return [
    gauge('modelpin_operator_leader', 'Whether this replica is the one that reconciles.', Number(leading)),
    counter(
      'modelpin_operator_webhook_reviews_total',
      'Pods that the webhook has reviewed.',
      reviews?.samples('verdict') ?? [],
    ),
    gauge(
      'modelpin_operator_certificate_expiry_timestamp_seconds',
      "When the webhook's certificate, as this replica presents it, expires.",
      expires ? expires.getTime() / 1000 : [],
    ),
    logMetrics(),
  ].join('');
}

/** The leader's further metrics. Those read from the caches are left out while the caches may be far behind. */
export function leaderMetrics({ synced, caches, queues }: LeaderFacts): string {
  return [
    gauge(
      'modelpin_operator_caches_synced',
      'Whether every watch is up. Writes that need one pause while it is not.',
      Number(synced),
    ),
    ...ofQueues(queues),
    ...(synced ? [ofTables(caches), ofGates(caches), ...ofModels(caches)] : []),
  ].join('');
}

function ofQueues(queues: LeaderFacts['queues']): string[] {
  const each = <T>(read: (queue: WorkQueue) => T) =>
    Object.entries(queues).map(([name, queue]): Sample<T> => [{ queue: name }, read(queue)]);
  return [
    counter(
      'modelpin_operator_reconciles_total',
      'Reconciles that have ended, well or not.',
      each(({ counts }) => counts.runs),
    ),
    counter(
      'modelpin_operator_reconcile_errors_total',
      'Reconciles that failed, and are retried.',
      each(({ counts }) => counts.errors),
    ),
    histogram(
      'modelpin_operator_reconcile_duration_seconds',
      'How long a reconcile took.',
      each(({ counts }) => counts.seconds),
    ),
    gauge(
      'modelpin_operator_queue_depth',
      'Names that are due and wait for a worker.',
      each(({ depth }) => depth),
    ),
  ];
}

/** The label is not `namespace`, which Prometheus sets to the operator's own. */
function ofTables({ tables }: Caches): string {
  const samples = [...tables.values()].flatMap(({ metadata, revision }): Sample[] =>
    revision ? [[{ consumer: metadata.namespace, revision }, 1]] : [],
  );
  return gauge('modelpin_operator_table_info', 'The routing table that a namespace holds.', samples);
}

/** A label that names no backend has no status to show in, so that is read from the pods. */
function ofGates({ backends, gatePods }: Caches): string {
  const samples = [...backends.values()].flatMap((backend) => {
    const reasons = new Set(backend.status?.warnings?.map(({ reason }) => reason));
    const found = GATE_PROBLEMS.filter((reason) => reasons.has(reason));
    return found.map((reason): Sample => [{ backend: keyOf(backend), reason }, 1]);
  });
  const named = new Set([...gatePods.values()].map(({ gate, metadata }) => gate ?? `${metadata.namespace}/`));
  for (const backend of named) if (!backends.get(backend)) samples.push([{ backend, reason: 'GateMislabelled' }, 1]);
  return gauge('modelpin_operator_gate_problem', "What is wrong with a backend's gates.", samples);
}

/** Read from status, so that a graph and kubectl agree. A model that has yet to be judged has no series. */
function ofModels({ models }: Caches): string[] {
  const judged = [...models.values()].flatMap((model) =>
    model.status?.conditions ? [[keyOf(model), model.status] as const] : [],
  );
  const each = (read: (status: ModelStatus) => number) =>
    judged.map(([model, status]): Sample => [{ model }, read(status)]);
  const byBackend = judged.flatMap(([model, { targets = [] }]) =>
    [...Map.groupBy(targets, ({ backend }) => `${namespaceOf(model)}/${backend}`)].map(
      ([backend, all]) => [{ model, backend }, all] as const,
    ),
  );
  const drifted = byBackend.map(([labels, all]): Sample => [labels, Math.max(...all.map(offPin))]);
  const placed = byBackend.flatMap(([labels, all]): Sample[] => {
    const percents = all.flatMap(({ replicas = [] }) => replicas.flatMap(({ gpuPercent }) => gpuPercent ?? []));
    return percents.length > 0 ? [[labels, Math.min(...percents)]] : [];
  });
  const ready = each((status) => (holding(status, 'Ready') ? 1 : 0));
  return [
    gauge('modelpin_operator_model_ready', "Whether a model's Ready condition holds.", ready),
    gauge(
      'modelpin_operator_model_targets',
      'The backends that a model names.',
      each(({ targets = [] }) => targets.length),
    ),
    gauge(
      'modelpin_operator_model_usable_targets',
      'Those of them that can serve it.',
      each(({ targets = [] }) => targets.filter(({ usable }) => usable).length),
    ),
    gauge('modelpin_operator_model_drifted_replicas', "A backend's replicas that are off a model's pin.", drifted),
    gauge(
      'modelpin_operator_model_gpu_percent',
      "The least of a model in GPU memory among a backend's replicas.",
      placed,
    ),
  ];
}

function offPin({ replicas = [] }: TargetStatus): number {
  return replicas.filter(({ reason }) => Object.hasOwn(DRIFTS, reason) || reason === BELOW_MIN_GPU).length;
}
