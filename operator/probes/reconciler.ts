import { EventEmitter } from 'node:events';
import { isDeepStrictEqual } from 'node:util';
import type { Address } from '../../core/table/table.ts';
import type { BackendEntry, CompiledIndex } from '../compile/compiled-index.ts';
import type { CompiledModel } from '../compile/model.ts';
import type { Caches } from '../kube/caches.ts';
import { deliveryKey, deliveryStates, type WantedDigests } from './delivery.ts';
import { type BackendProbe, type ProbeContext, probeBackend } from './probe.ts';
import { type Replica, serviceReplicas, soleReplica } from './replicas.ts';

const DELIVERING_INTERVAL_MS = 2000;
/** How long a gate that is not delivering is asked as often. A table may take two minutes to reach it. */
const EXPECT_CHANGE_MS = 180_000;

export interface ProbeReconcilerOptions extends ProbeContext {
  caches: Caches;
  index: CompiledIndex;
  inCluster: boolean;
  intervalMs: number;
}

/** A finished round, with the index's entries as they were when it began. */
interface Round {
  entry: BackendEntry;
  models: ReadonlySet<CompiledModel>;
  probe: BackendProbe;
  /** Those of its deliveries, and when they or a spec last changed. */
  states: ReadonlySet<string>;
  changedAt: number;
}

/** Probes backends and keeps the last round of each. Emits a backend's id when a round differs from the last. */
export class ProbeReconciler extends EventEmitter<{ probed: [id: string] }> {
  readonly #options: ProbeReconcilerOptions;
  readonly #rounds = new Map<string, Round>();

  constructor(options: ProbeReconcilerOptions) {
    super();
    this.#options = options;
  }

  /** Undefined until there has been a round that began after the last change to the backend, and to this model. */
  lastProbe(id: string, model?: CompiledModel): BackendProbe | undefined {
    const round = this.#rounds.get(id);
    if (!round || round.entry !== this.#options.index.backends.get(id)) return undefined;
    return !model || round.models.has(model) ? round.probe : undefined;
  }

  async reconcile(id: string): Promise<number | undefined> {
    const { index, intervalMs } = this.#options;
    const entry = index.backends.get(id);
    // A backend that did not compile, such as one outside allowedHosts, has no address to dial.
    if (!entry?.value) {
      this.#rounds.delete(id);
      this.#options.tokens?.forget(id);
      return undefined;
    }

    const { backend } = entry.value;
    const last = this.#rounds.get(id);
    const models = new Set(index.modelsByBackend.get(id));
    const pins = [...models].flatMap(({ value }) => value?.targets.filter((target) => target.backend === id) ?? []);
    const replicas = this.#replicas(entry, backend.address);
    const known = last?.probe.trainedTokens ?? new Map();
    const wanted = wantedDigests(id, models);
    const probe = await probeBackend({ id, backend, replicas, pins, wanted, known }, this.#options);
    // A round that was cut short says nothing about the servers.
    if (this.#options.signal.aborted) return undefined;

    const sameModels = last?.models.size === models.size && [...models].every((model) => last.models.has(model));
    const sameSpecs = last?.entry === entry && sameModels;
    const states = deliveryStates(probe.deliveries ?? [], wanted);
    const changedAt = sameSpecs && isDeepStrictEqual(last.states, states) ? last.changedAt : performance.now();
    this.#rounds.set(id, { entry, models, probe, states, changedAt });
    if (!sameSpecs || !isDeepStrictEqual(last.probe, probe)) this.emit('probed', id);
    // Up to a tenth early, so that backends fall out of step.
    return probeInterval(intervalMs, states, performance.now() - changedAt) * (1 - Math.random() / 10);
  }

  #replicas({ service: named }: BackendEntry, address: Address): Replica[] {
    const { caches, inCluster } = this.#options;
    const service = named && caches.services.get(named.id);
    // An ExternalName Service compiles to a host.
    if (!service || address.kind === 'host') return [soleReplica(address, inCluster)];
    const secure = 'url' in address && address.url.startsWith('https:');
    return serviceReplicas(service, named.port, caches.slicesByService.get(named.id), secure);
  }
}

export function probeInterval(usualMs: number, states: ReadonlySet<string>, unchangedMs: number): number {
  const unsettled = ['Waiting', 'Failed', 'Unreachable'].some((state) => states.has(state));
  const soon = states.has('Delivering') || (unsettled && unchangedMs < EXPECT_CHANGE_MS);
  return soon ? Math.min(usualMs, DELIVERING_INTERVAL_MS) : usualMs;
}

function wantedDigests(backendId: string, models: Iterable<CompiledModel>): WantedDigests {
  const wanted = new Map<string, string>();
  for (const { id, delivery, value } of models) {
    for (const { backend, model, digests } of (delivery && value?.targets) ?? []) {
      if (backend === backendId && digests?.[0]) wanted.set(deliveryKey(id, model), digests[0]);
    }
  }
  return wanted;
}
