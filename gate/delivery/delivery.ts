import type { PinReport, UnpinnedModel } from '../../core/table/delivery.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import type { Table } from '../../core/table/table.ts';
import type { Tags } from '../../core/upstream/ollama-api.ts';
import { pinsByName } from '../../delivery/pins.ts';
import { Reconciler, type Surroundings } from '../../delivery/reconciler.ts';
import { Sweeper } from '../../delivery/sweeper.ts';
import { TagLock } from '../../delivery/tag-lock.ts';
import { DeliveredModel } from './delivered-model.ts';
import { DeliveryMetrics } from './metrics.ts';
import type { DeliveryOptions, Preload } from './options.ts';
import { DELIVERY_TIMES } from './options.ts';

/** All that a gate delivers to Ollama. Each name goes its own way, so that one slow download holds up no other model. */
export class Delivery {
  readonly #around: Surroundings;
  readonly #preload: Preload;
  readonly #models = new Map<string, DeliveredModel>();
  readonly #locks = new Map<string, TagLock>();
  readonly #timers: NodeJS.Timeout[];
  readonly #metrics = new DeliveryMetrics();
  readonly #sweeper: Sweeper;
  #hasTable = false;
  #settled = false;

  constructor({ preload, times, ...shared }: DeliveryOptions & Pick<Surroundings, 'server' | 'slot'>) {
    const { checkMs, sweepMs, noticeMs } = { ...DELIVERY_TIMES, ...times };
    this.#preload = preload;
    this.#around = {
      ...shared,
      serving: true,
      trials: 'all',
      received: this.#metrics.received,
      failed: this.#metrics.failed,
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
    const repairs = [...this.#models].map(([model, { reconciler }]): [string, number] => [
      model,
      reconciler.state.repairs.total,
    ]);
    return this.#metrics.text(this.reports(), repairs);
  }

  close(): void {
    for (const timer of this.#timers) clearInterval(timer);
    for (const model of this.#models.values()) model.stop();
  }
}
