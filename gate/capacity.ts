// How many requests the gate lets its server have at once.

import { slotsIn } from '../core/pod/ollama-slots.ts';
import { canonicalName } from '../core/table/model-name.ts';
import { DEFAULT_CONCURRENCY } from '../core/table/schema.ts';
import type { Table } from '../core/table/table.ts';
import type { Logger } from '../core/util/log.ts';
import type { GatedServer } from './server.ts';

export class Capacity {
  readonly #server: Pick<GatedServer, 'name' | 'slots'>;
  readonly #flag: number | undefined;
  readonly #log: Logger;
  readonly #warned = new Set<string>();
  #written: number | undefined;
  #most = DEFAULT_CONCURRENCY;

  /** `flag` is `--parallel`. */
  constructor(server: Pick<GatedServer, 'name' | 'slots'>, flag: number | undefined, log: Logger) {
    this.#server = server;
    this.#flag = flag;
    this.#log = log;
  }

  load({ backends, models, gate }: Table): void {
    this.#written = gate?.concurrencyUnset ? undefined : Object.values(backends)[0]?.concurrency;
    for (const { model } of models.flatMap(({ targets }) => targets)) this.slots(canonicalName(model));
  }

  /** For one model, by its canonical name. */
  readonly slots = (model: string): number => {
    const own = this.#server.slots(model);
    const slots = this.#flag ?? own ?? this.#written ?? slotsIn(process.env);
    this.#most = Math.max(this.#most, slots + 1);
    if (this.#flag && own && this.#flag < own) this.#warn('--parallel', this.#flag, own);
    const known = this.#flag ?? own;
    if (this.#written && known && this.#written < known) this.#warn("the backend's concurrency", this.#written, known);
    return slots;
  };

  /** For all models together. Unless it is written, it has room for a model's slots and a request that is sent ahead. */
  readonly concurrency = (): number => this.#written ?? this.#most;

  #warn(setting: string, cap: number, slots: number): void {
    const message = `${setting} is ${cap}, but ${this.#server.name} has ${slots} slots: raise it or remove it to use them all`;
    if (!this.#warned.has(message)) this.#log.warn(message);
    this.#warned.add(message);
  }
}
