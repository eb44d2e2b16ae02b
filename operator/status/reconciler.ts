import { INFERENCE_BACKEND, type Kind, PINNED_MODEL } from '../../crds/src/kinds.ts';
import type { RepositoryFilter } from '../compile/allowed-hosts.ts';
import { type BackendEntry, backendIds, type CompiledIndex } from '../compile/compiled-index.ts';
import type { CompiledModel } from '../compile/model.ts';
import type { GateReconciler } from '../gates/reconciler.ts';
import type { Caches } from '../kube/caches.ts';
import type { Stored } from '../kube/objects.ts';
import { keyOf, namespaceOf } from '../kube/store.ts';
import { deliveryKey } from '../probes/delivery.ts';
import type { ProbeReconciler } from '../probes/reconciler.ts';
import type { TableReconciler } from '../tables/reconciler.ts';
import { type BackendFacts, summariseBackend } from './backend.ts';
import { holding, type StatusContext } from './conditions.ts';
import type { Status } from './events.ts';
import type { ModelFacts, TargetFacts } from './facts.ts';
import { summariseModel } from './model.ts';
import { type Observation, observe, type ProgressClocks } from './progress.ts';
import { type WriterContext, writeStatus } from './writer.ts';

/** A finished probe or table write queues the status again. This covers one that was cancelled. */
const RECHECK_MS = 2000;

export interface StatusReconcilerContext extends WriterContext {
  caches: Caches;
  index: CompiledIndex;
  tableReconciler: TableReconciler;
  gateReconciler: GateReconciler;
  probeReconciler: ProbeReconciler;
  allowsRegistry: RepositoryFilter;
  clocks: ProgressClocks;
}

// A status is written only when everything in it is known for the current spec. Until then the old one stands, with
// its old observedGeneration: nothing flaps after a restart, and nothing is Ready because of an earlier probe.

export async function reconcileModelStatus(context: StatusReconcilerContext, id: string): Promise<number | undefined> {
  const resource = context.caches.models.get(id);
  const model = context.index.models.get(id);
  if (!resource || !model) return forget(context, PINNED_MODEL, id);
  const facts = modelFacts(context, model);
  if (!facts) return RECHECK_MS;
  const probes = model.targets.flatMap(({ name }, at) => {
    const probe = facts.targets[at]?.lastProbe;
    return probe ? [[name, probe] as const] : [];
  });
  const keys = new Set(model.value?.targets.map((target) => deliveryKey(id, target.model)));
  const backends = backendIds(model).flatMap((backend) => context.caches.backends.get(backend) ?? []);
  const seen = observe([resource, ...backends].map(generationOf).join(), probes, (key) => keys.has(key));
  const stored = resource.status?.observedGeneration === resource.metadata.generation ? resource.status : undefined;
  return judge(context, PINNED_MODEL, resource, seen, (status) => summariseModel({ ...facts, stored }, status));
}

export async function reconcileBackendStatus(
  context: StatusReconcilerContext,
  id: string,
): Promise<number | undefined> {
  const resource = context.caches.backends.get(id);
  const entry = context.index.backends.get(id);
  if (!resource || !entry) return forget(context, INFERENCE_BACKEND, id);
  const facts = backendFacts(context, entry);
  if (!facts) return RECHECK_MS;
  // A new gate's pod is not Ready until it has its models, so their downloads are the backend's progress too.
  const probe = context.probeReconciler.lastProbe(id);
  const seen = observe(generationOf(resource), probe ? [[id, probe]] : [], () => true);
  return judge(context, INFERENCE_BACKEND, resource, seen, (status) => summariseBackend(facts, status));
}

/** Writes the status, and returns when it would become Stalled if nothing moved. */
async function judge(
  context: StatusReconcilerContext,
  kind: Kind,
  resource: Stored<Status>,
  seen: Observation,
  summarise: (context: StatusContext) => Status,
): Promise<number | undefined> {
  const { metadata, status: stored } = resource;
  const { namespace, generation } = metadata;
  const id = keyOf(resource);
  const wasStalled = stored?.observedGeneration === generation && holding(stored, 'Stalled') !== undefined;
  const remainingMs = context.clocks.remainingMs(`${kind.kind} ${id}`, seen, wasStalled);
  const overdue = remainingMs <= 0;
  const status = summarise({ namespace, generation, previous: stored?.conditions, now: new Date(), overdue });
  await writeStatus(context, kind, resource, status);
  if (holding(status, 'Reconciling')) return remainingMs;
  return holding(status, 'Stalled') ? undefined : forget(context, kind, id);
}

function forget({ clocks }: StatusReconcilerContext, { kind }: Kind, id: string): undefined {
  clocks.forget(`${kind} ${id}`);
}

function generationOf({ metadata }: Stored<Status>): string {
  return `${metadata.uid} ${metadata.generation}`;
}

function modelFacts(
  { caches, index, tableReconciler, gateReconciler, probeReconciler, allowsRegistry }: StatusReconcilerContext,
  model: CompiledModel,
): ModelFacts | undefined {
  const targets: TargetFacts[] = [];
  for (const [at, { value }] of model.targets.entries()) {
    if (!value) continue;
    const lastProbe = probeReconciler.lastProbe(value.target.backend, model);
    if (!lastProbe) return undefined;
    // Only Ollama is sent a window, and so only Ollama reloads for another.
    const sameWeights = value.backend.protocol === 'Ollama' ? index.modelsSharing(value.target) : [];
    const { withoutDelivery } = gateReconciler.lastWrite(value.target.backend) ?? {};
    targets[at] = { lastProbe, sameWeights, noRoomForDelivery: withoutDelivery?.includes(model.id) };
  }
  const delivery = tableReconciler.delivery(model);
  const notAllowed = model.delivery?.repositories.filter((name) => !allowsRegistry(name));
  const meshes = new Set(delivery?.namespaces.flatMap((name) => caches.namespaces.get(name)?.meshes ?? []));
  return delivery && { model, targets, delivery, notAllowed, meshes: [...meshes].sort() };
}

function backendFacts(
  { caches, index, tableReconciler, gateReconciler, probeReconciler }: StatusReconcilerContext,
  entry: BackendEntry,
): BackendFacts | undefined {
  const probe = entry.problem ? { results: [], notReady: [], stuck: [] } : probeReconciler.lastProbe(entry.id);
  if (!probe) return undefined;
  const { results, notReady = [], stuck } = probe;
  const gateLabels = new Map<string, boolean>();
  for (const { name } of [...results, ...notReady]) {
    const pod = entry.service && caches.gatePods.get(`${namespaceOf(entry.service.id)}/${name}`);
    // A backend with no `gate` may share its pods with one that has.
    if (pod)
      gateLabels.set(name, entry.value?.gate ? pod.gate === entry.id : Boolean(caches.backends.get(pod.gate ?? '')));
  }
  const deliveries = [];
  for (const model of index.modelsByBackend.get(entry.id)) {
    const delivery = tableReconciler.delivery(model);
    if (!delivery) return undefined;
    deliveries.push(delivery);
  }
  return {
    compiled: entry,
    results,
    notReady,
    stuck,
    gateLabels,
    deliveries,
    gateWrite: gateReconciler.lastWrite(entry.id),
  };
}
