import type { CompiledIndex } from '../compile/compiled-index.ts';
import type { Caches } from '../kube/caches.ts';
import { keyOf, namespaceOf } from '../kube/store.ts';
import type { Queues } from '../triggers.ts';
import { CLUSTER_KEYS, type KeyReader } from './key-reader.ts';
import { isInPlace } from './pruning.ts';
import type { GateReconciler } from './reconciler.ts';

interface Parts {
  caches: Caches;
  index: CompiledIndex;
  gateReconciler: GateReconciler;
  keyReader: KeyReader;
  sharedNamespaces: readonly string[];
}

/** Which change calls for work on a gate. */
export function connectGateTriggers(
  { caches, index, gateReconciler, keyReader, sharedNamespaces }: Parts,
  { gates, gateKeys, backendStatus, modelStatus, stamps }: Queues,
): void {
  index.on('backend', (id) => gates.add(namespaceOf(id)));
  index.on('model', ({ before, after }) => {
    const model = after ?? before;
    if (model) gates.add(model.namespace);
  });

  caches.models.subscribe(({ key, before, after }) => {
    if (before && after && isInPlace(before) !== isInPlace(after)) gates.add(namespaceOf(key));
  });

  caches.namespaces.subscribe(({ key }) => {
    for (const namespace of gateReconciler.namespaces()) {
      if (namespace === key || sharedNamespaces.includes(namespace)) gates.add(namespace);
    }
  });

  caches.gatePods.subscribe(({ key, before, after }) => {
    stamps?.add(key);
    if (before?.gate === after?.gate) return;
    gates.add(namespaceOf(key));
    for (const backend of caches.gatedBackendsByNamespace.get(namespaceOf(key))) backendStatus.add(keyOf(backend));
  });
  caches.gateTables.subscribe(({ key }) => {
    const namespace = namespaceOf(key);
    gates.add(namespace);
    for (const pod of caches.gatePodsByNamespace.get(namespace)) stamps?.add(keyOf(pod), 0);
  });

  keyReader.on('changed', () => {
    for (const namespace of gateReconciler.namespaces()) gates.add(namespace, 0);
  });
  gateReconciler.on('written', (id) => {
    backendStatus.add(id);
    for (const model of index.modelsByBackend.get(id)) if (model.delivery) modelStatus.add(model.id);
    if (!keyReader.known) gateKeys.add(CLUSTER_KEYS, 0);
  });
}
