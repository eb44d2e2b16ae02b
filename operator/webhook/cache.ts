import { GATE_LABEL } from '../../core/table/gate.ts';
import { INFERENCE_BACKEND } from '../../crds/src/kinds.ts';
import { backendSchema, gatedPodSchema, namespaceSchema, type Surroundings } from '../inject/surroundings.ts';
import { Cache, type WatchContext } from '../kube/cache.ts';
import { INJECTED_PODS, NAMESPACES, resources } from '../kube/objects.ts';

/** How long a new replica stays unready for want of the namespaces, before it admits pods without their defaults. */
const FIRST_LIST_MS = 5000;

/**
 * The webhook's view of the cluster, on every replica. A review reads only memory, so a slow API server cannot
 * delay it, and while a watch is down the last state serves.
 */
export class WebhookCache {
  readonly #namespaces = new Cache({
    ...NAMESPACES,
    trim(object) {
      const namespace = namespaceSchema.parse(object);
      delete namespace.metadata.annotations?.['kubectl.kubernetes.io/last-applied-configuration'];
      return namespace;
    },
  });
  readonly #backends = new Cache({ ...resources(INFERENCE_BACKEND), trim: (object) => backendSchema.parse(object) });
  readonly #gatedPods = new Cache({
    path: INJECTED_PODS.path,
    selector: { ...INJECTED_PODS.selector, labelSelector: GATE_LABEL },
    trim: (object) => gatedPodSchema.parse(object),
  });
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

  async watch(context: WatchContext): Promise<void> {
    const namespaces = this.#namespaces.watch(context, () => {
      this.#listed ||= this.#namespaces.synced;
    });
    await Promise.all([namespaces, this.#backends.watch(context), this.#gatedPods.watch(context)]);
  }
}
