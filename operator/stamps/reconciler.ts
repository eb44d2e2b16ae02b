import { setTimeout as sleep } from 'node:timers/promises';
import { REVISION_ANNOTATION } from '../../core/pod/labels.ts';
import { namespaceIsGone, patch } from '../kube/api.ts';
import type { StatusReconcilerContext } from '../status/reconciler.ts';
import type { CurrentTable } from '../tables/reconciler.ts';
import { StampOrder } from './order.ts';

export const DEFAULT_STAMP_RATE = 50;

/** The kubelet watches the ConfigMap and the pod apart, so a stamp can reach it before the table does. */
const SECOND_STAMP_MS = 1000;
const TABLE_RECHECK_MS = 250;

type Parts = Pick<StatusReconcilerContext, 'api' | 'caches' | 'tableReconciler' | 'gateReconciler'>;

/**
 * Makes the kubelet refresh a pod's table now. Left alone it takes over a minute, but it syncs a pod's volumes
 * whenever the pod changes, and a changed annotation is the least of changes.
 */
export class StampReconciler {
  readonly #parts: Parts;
  readonly #spacingMs: number;
  /** The pods that have been told of a table, and wait for their second stamp. */
  readonly #secondDue = new Map<string, { version: string | undefined; due: number }>();
  #nextTurn = 0;

  readonly order = new StampOrder((id) => {
    const waiting = this.#secondDue.get(id);
    return !waiting || waiting.version !== this.#tableOf(id)?.version;
  });

  constructor(parts: Parts, rate = DEFAULT_STAMP_RATE) {
    this.#parts = parts;
    this.#spacingMs = 1000 / rate;
  }

  async reconcile(id: string): Promise<number | undefined> {
    const pod = this.#parts.caches.pods.get(id) ?? this.#parts.caches.gatePods.get(id);
    const table = this.#tableOf(id);
    if (!pod || !table) return this.#done(id);
    // The kubelet should not fetch a table that is about to be replaced or repaired.
    if (!table.intact) return TABLE_RECHECK_MS;

    // A stamp has the ConfigMap's version too, as a repaired table has its old revision and must still get through.
    const [first, second] = [`${table.revision}.${table.version}.1`, `${table.revision}.${table.version}.2`];
    if (pod.stamp === second) return this.#done(id);

    const waiting = this.#secondDue.get(id);
    if (!waiting || waiting.version !== table.version) {
      // A new pod has only just mounted its table, so the second stamp is all that it needs.
      const isNew = !waiting && pod.stamp === undefined;
      if (!isNew && pod.stamp !== first) await this.#stamp(pod.metadata, first);
      this.#secondDue.set(id, { version: table.version, due: performance.now() + SECOND_STAMP_MS });
      return SECOND_STAMP_MS;
    }
    if (performance.now() < waiting.due) return waiting.due - performance.now();
    await this.#stamp(pod.metadata, second);
    return this.#done(id);
  }

  /** A pod with the labels of both a sidecar and a gate has one stamp for its two tables. */
  #tableOf(id: string): CurrentTable | undefined {
    const { caches, tableReconciler, gateReconciler } = this.#parts;
    const namespace = caches.pods.get(id)?.metadata.namespace;
    const gate = caches.gatePods.get(id)?.gate;
    const routes = namespace === undefined ? undefined : tableReconciler.current(namespace);
    const gated = gate === undefined ? undefined : gateReconciler.current(gate);
    if (!routes || !gated) return routes ?? gated;
    return { ...routes, version: `${routes.version}-${gated.version}`, intact: routes.intact && gated.intact };
  }

  #done(id: string): undefined {
    this.#secondDue.delete(id);
  }

  async #stamp({ namespace, name }: { namespace: string; name: string }, value: string): Promise<void> {
    const now = performance.now();
    const turn = Math.max(now, this.#nextTurn);
    this.#nextTurn = turn + this.#spacingMs;
    await sleep(turn - now);
    try {
      const metadata = { annotations: { [REVISION_ANNOTATION]: value } };
      await patch(this.#parts.api, 'merge', `/api/v1/namespaces/${namespace}/pods/${name}`, { metadata });
    } catch (error) {
      if (!namespaceIsGone(error)) throw error;
    }
  }
}
