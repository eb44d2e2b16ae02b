import { GATE_LABEL } from '../../core/table/gate.ts';
import { INFERENCE_BACKEND } from '../../crds/src/kinds.ts';
import {
  type Backend,
  backendSchema,
  type GatedPod,
  gatedPodSchema,
  type Namespace,
  namespaceSchema,
  type Surroundings,
} from '../inject/surroundings.ts';
import { INJECTED_PODS, NAMESPACES, resources } from '../kube/objects.ts';
import { type ListWatch, type ReflectorContext, reflect } from '../kube/reflector.ts';
import { Store } from '../kube/store.ts';

/** How long a new replica stays unready for want of the namespaces, before it admits pods without their defaults. */
const FIRST_LIST_MS = 5000;

const NAMESPACE_METADATA: ListWatch<unknown, Namespace> = {
  path: NAMESPACES.path,
  metadataOnly: true,
  trim(object) {
    const namespace = namespaceSchema.parse(object);
    delete namespace.metadata.annotations?.['kubectl.kubernetes.io/last-applied-configuration'];
    return namespace;
  },
};

const BACKEND_SERVICES: ListWatch<unknown, Backend> = {
  ...resources(INFERENCE_BACKEND),
  trim: (object) => backendSchema.parse(object),
};

const GATED_POD_VOLUMES: ListWatch<unknown, GatedPod> = {
  path: INJECTED_PODS.path,
  selector: { ...INJECTED_PODS.selector, labelSelector: GATE_LABEL },
  trim: (object) => gatedPodSchema.parse(object),
};

/**
 * What every replica knows of the cluster, leader or not. A review reads only memory, so a slow API server cannot
 * delay it, and while a watch is down the last state serves.
 */
export class WebhookCache {
  readonly #namespaces = new Store<Namespace>();
  readonly #backends = new Store<Backend>();
  readonly #gatedPods = new Store<GatedPod>();
  readonly #started = performance.now();
  #listed = false;

  get ready(): boolean {
    return this.#listed || performance.now() - this.#started > FIRST_LIST_MS;
  }

  surroundings(namespace: string): Surroundings {
    return {
      namespace,
      metadata: this.#namespaces.get(namespace)?.metadata,
      backends: this.#backends.values(),
      gatedPods: this.#gatedPods.values(),
    };
  }

  async watch(context: Omit<ReflectorContext, 'onSynced'>): Promise<void> {
    const onSynced = (synced: boolean) => {
      this.#listed ||= synced;
    };
    await Promise.all([
      reflect(NAMESPACE_METADATA, this.#namespaces, { ...context, onSynced }),
      reflect(BACKEND_SERVICES, this.#backends, { ...context, onSynced() {} }),
      reflect(GATED_POD_VOLUMES, this.#gatedPods, { ...context, onSynced() {} }),
    ]);
  }
}
