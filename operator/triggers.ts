import { backendIds } from './compile/compiled-index.ts';
import { keyOf, namespaceOf } from './kube/store.ts';
import type { WorkQueue } from './kube/work-queue.ts';
import type { StatusReconcilerContext } from './status/reconciler.ts';

export interface Queues {
  /** By namespace. */
  tables: WorkQueue;
  /** By backend. */
  probes: WorkQueue;
  /** By namespace. */
  gates: WorkQueue;
  gateKeys: WorkQueue;
  modelStatus: WorkQueue;
  backendStatus: WorkQueue;
  /** By pod. Absent when stamping is off. */
  stamps?: WorkQueue;
}

type Parts = Pick<StatusReconcilerContext, 'caches' | 'index' | 'tableReconciler' | 'probeReconciler'>;

/** Which change calls for which work. A change that is not named here, such as an unrelated Service, calls for none. */
export function connectTriggers({ caches, index, tableReconciler, probeReconciler }: Parts, queues: Queues): void {
  const { tables, probes, modelStatus, backendStatus, stamps } = queues;

  caches.namespaces.subscribe(({ key }) => tables.add(key));
  caches.pods.subscribe(({ key }) => tables.add(namespaceOf(key)));
  caches.tables.subscribe(({ key }) => tables.add(namespaceOf(key)));

  caches.pods.subscribe(({ key }) => stamps?.add(key));
  caches.tables.subscribe(({ after }) => {
    for (const pod of caches.podsByNamespace.get(after?.metadata.namespace ?? '')) stamps?.add(keyOf(pod), 0);
  });

  function probeService(service: string): void {
    for (const { id } of index.backendsByService.get(service)) probes.add(id);
  }
  caches.services.subscribe(({ key }) => probeService(key));
  caches.slices.subscribe(({ before, after }) => {
    for (const slice of [before, after]) if (slice) probeService(slice.service);
  });

  // Any change at all, so that an overwritten status is restored and a write that met a conflict is made again.
  caches.models.subscribe(({ key }) => modelStatus.add(key));
  caches.backends.subscribe(({ key }) => backendStatus.add(key));

  index.on('backend', (id) => {
    probes.add(id);
    backendStatus.add(id);
  });
  index.on('model', ({ key, before, after }) => {
    modelStatus.add(key);
    for (const model of [before, after]) {
      if (!model) continue;
      for (const { name } of tableReconciler.affectedNamespaces(model)) tables.add(name);
      for (const id of backendIds(model)) probes.add(id);
    }
  });

  probeReconciler.on('probed', (id) => {
    backendStatus.add(id);
    for (const model of index.modelsByBackend.get(id)) modelStatus.add(model.id);
  });
  tableReconciler.on('written', (models) => {
    for (const model of models) {
      modelStatus.add(model.id);
      for (const id of backendIds(model)) backendStatus.add(id);
    }
  });
}
