import type { PinReport, UnpinnedModel } from '../../core/table/delivery.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import type { Table } from '../../core/table/table.ts';
import type { Tags } from '../../core/upstream/ollama-api.ts';
import type { Logger } from '../../core/util/log.ts';
import { counter, gauge, type Sample, Tally } from '../../core/util/metrics.ts';
import type { ManagedOllama } from '../../delivery/ollama/server.ts';
import { pinsByName } from '../../delivery/pins.ts';
import { Reconciler, type Surroundings } from '../../delivery/reconciler.ts';
import { PEER_PREFIX } from '../../delivery/sources/peers.ts';
import { Sweeper } from '../../delivery/sweeper.ts';
import { TagLock } from '../../delivery/tag-lock.ts';
import { DeliveredModel, type Preload } from './delivered-model.ts';

const DELIVERY_TIMES = {
  /** How soon drift is found that no request has met. */
  checkMs: 5000,
  /** Versions that no pin claims go after this long, so that a pin deleted by mistake can come back. */
  sweepMs: 3_600_000,
  /** How long another gate on the volume has to claim a model that is about to be pruned. */
  noticeMs: 60_000,
};

export interface DeliveryOptions extends Pick<Surroundings, 'sources' | 'slot' | 'downloadTimes'> {
  server: ManagedOllama;
  preload: Preload;
  log: Logger;
  times?: Partial<typeof DELIVERY_TIMES> | undefined;
}

/** All that a gate delivers. Each name goes its own way, so that one slow download holds up no other model. */
export class Delivery {
  readonly #around: Surroundings;
  readonly #preload: Preload;
  readonly #models = new Map<string, DeliveredModel>();
  readonly #locks = new Map<string, TagLock>();
  readonly #timers: NodeJS.Timeout[];
  readonly #bytes = new Tally(['peer', 'registry']);
  readonly #failures = new Tally<string>();
  readonly #sweeper: Sweeper;
  #hasTable = false;
  #settled = false;

  constructor({ preload, times, ...shared }: DeliveryOptions) {
    const { checkMs, sweepMs, noticeMs } = { ...DELIVERY_TIMES, ...times };
    this.#preload = preload;
    this.#around = {
      ...shared,
      serving: true,
      trials: 'all',
      received: (source, bytes) => this.#bytes.add(source.startsWith(PEER_PREFIX) ? 'peer' : 'registry', bytes),
      failed: ({ reason }) => this.#failures.add(reason),
    };
    const inUse = (model: string) => this.lockOf(model).inUse;
    this.#sweeper = new Sweeper({ server: shared.server, log: shared.log, inUse, sweepMs, noticeMs });
    this.#timers = [
      // All at once, so that they share one list of Ollama's models.
      setInterval(() => {
        for (const model of this.#models.values()) void model.reconcile();
      }, checkMs),
      setInterval(this.#sweeper.sweep, Math.min(sweepMs, noticeMs)),
    ];
    for (const timer of this.#timers) timer.unref();
  }

  /** Whether each pin has held or has failed for good. Once true it stays so, as later drift is only repaired. */
  get settled(): boolean {
    this.#settled ||= this.#hasTable && [...this.#models.values()].every(({ settled }) => settled);
    return this.#settled;
  }

  of(model: string): DeliveredModel | undefined {
    return this.#models.size > 0 ? this.#models.get(canonicalName(model)) : undefined;
  }

  /** Every pinned name has a lock, since the next table may deliver it while its requests still run. */
  lockOf(model: string): TagLock {
    const name = canonicalName(model);
    const lock = this.#locks.get(name) ?? new TagLock();
    this.#locks.set(name, lock);
    return lock;
  }

  load(table: Table): void {
    const groups = pinsByName(table.models);
    this.#hasTable = true;
    this.#sweeper.load(table);
    for (const [name, model] of this.#models) {
      if (groups.has(name)) continue;
      model.stop();
      this.#models.delete(name);
    }
    for (const [name, pins] of groups) {
      const known = this.#models.get(name);
      if (known && !known.reconciler.update(pins)) continue;
      const model = known ?? new DeliveredModel(new Reconciler(pins, this.lockOf(name), this.#around), this.#preload);
      this.#models.set(name, model);
      void model.reconcile();
    }
  }

  reports(): PinReport[] {
    return [...this.#models.values()].flatMap((model) => model.reports());
  }

  unpinned(tags: Tags): UnpinnedModel[] {
    return this.#sweeper.unpinned(tags);
  }

  metrics(): string {
    const converged = this.reports().map(({ model, resource, state }): Sample => {
      return [{ model, resource }, Number(state === 'Converged')];
    });
    const repairs = [...this.#models].map(
      ([model, { reconciler }]): Sample => [{ model }, reconciler.state.repairs.total],
    );
    return [
      gauge('modelpin_gate_delivery_converged', 'Whether the server has the pinned digest, whole.', converged),
      counter('modelpin_gate_delivery_bytes_total', 'Bytes of blobs downloaded.', this.#bytes.samples('source')),
      counter('modelpin_gate_delivery_repairs_total', 'Tags put back, and corrupt blobs replaced.', repairs),
      counter('modelpin_gate_delivery_failures_total', 'Tries that failed.', this.#failures.samples('reason')),
    ].join('');
  }

  close(): void {
    for (const timer of this.#timers) clearInterval(timer);
    for (const model of this.#models.values()) model.stop();
  }
}
