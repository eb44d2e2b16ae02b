import type { PinReport } from '../../core/table/delivery.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import type { Table } from '../../core/table/table.ts';
import { messageOf } from '../../core/util/errors.ts';
import type { Logger } from '../../core/util/log.ts';
import { counter, gauge, type Sample, Tally } from '../../core/util/metrics.ts';
import { DeliveredModel, type Preload } from './delivered-model.ts';
import { ownerId, ownerOf, REPAIR_OWNER } from './names.ts';
import { PEER_PREFIX } from './peers.ts';
import { pinsByName } from './pins.ts';
import { Reconciler, type Surroundings } from './reconciler.ts';
import { lostWith } from './safeguard.ts';
import type { Server } from './server.ts';
import { TagLock } from './tag-lock.ts';

const DELIVERY_TIMES = {
  /** How soon drift is found that no request has met. */
  checkMs: 5000,
  /** Versions that no pin claims go after one or two of these, so that a pin deleted by mistake can come back. */
  sweepMs: 3_600_000,
};

export interface DeliveryOptions extends Pick<Surroundings, 'sources' | 'slot' | 'downloadTimes'> {
  server: Server;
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
  /** Undefined until there is a table. */
  #claimed: ReadonlySet<string> | undefined;
  #unclaimed = new Set<string>();
  #settled = false;

  constructor({ preload, times, ...shared }: DeliveryOptions) {
    const { checkMs, sweepMs } = { ...DELIVERY_TIMES, ...times };
    this.#preload = preload;
    this.#around = {
      ...shared,
      serving: true,
      trials: 'all',
      received: (source, bytes) => this.#bytes.add(source.startsWith(PEER_PREFIX) ? 'peer' : 'registry', bytes),
      failed: ({ reason }) => this.#failures.add(reason),
    };
    this.#timers = [setInterval(() => this.#check(), checkMs), setInterval(() => this.#sweep(), sweepMs)];
    for (const timer of this.#timers) timer.unref();
  }

  /** Whether each pin has held or has failed for good. Once true it stays so, as later drift is only repaired. */
  get settled(): boolean {
    this.#settled ||= this.#claimed !== undefined && [...this.#models.values()].every(({ settled }) => settled);
    return this.#settled;
  }

  of(model: string): DeliveredModel | undefined {
    return this.#models.size > 0 ? this.#models.get(canonicalName(model)) : undefined;
  }

  /** Every pinned name has one, since the next table may deliver it while its requests still run. */
  lockOf(model: string): TagLock {
    const name = canonicalName(model);
    const lock = this.#locks.get(name) ?? new TagLock();
    this.#locks.set(name, lock);
    return lock;
  }

  load({ models, refusals }: Table): void {
    const groups = pinsByName(models);
    this.#claimed = new Set([...groups.keys(), ...refusals.flatMap(({ names }) => names)].map(ownerId));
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

  /** All at once, so that they share one list of Ollama's models. */
  #check(): void {
    for (const model of this.#models.values()) void model.reconcile();
  }

  async #sweep(): Promise<void> {
    const { server, log } = this.#around;
    // Another gate on the same volume may have pins that this one lacks.
    const isUnclaimed = (name: string): boolean => {
      const owner = ownerOf(name);
      const ordinary = owner !== undefined && owner !== REPAIR_OWNER;
      return ordinary && this.#claimed?.has(owner) === false && !server.names.others.active;
    };
    try {
      const tags = await server.tags();
      const names = [...tags.values()].flatMap(([row]) => row?.name ?? []);
      const before = this.#unclaimed;
      this.#unclaimed = new Set(names.filter((name) => isUnclaimed(name) && !lostWith(name, tags)));
      for (const name of this.#unclaimed) {
        if (!before.has(name) || !isUnclaimed(name)) continue;
        await server.names.remove(name);
        log.info({ name }, 'removed a second name that no pin claims');
      }
    } catch (error) {
      log.warn({ problem: messageOf(error) }, 'cannot remove the versions that no pin claims');
    }
  }
}
