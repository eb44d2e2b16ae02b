import { namespaceOf } from '../kube/store.ts';
import type { ReadyKeys } from '../kube/work-queue.ts';

/** Second stamps get one turn in this many, so that one namespace's stream of new tables cannot starve them. */
const SECOND_STAMP_EVERY = 5;

type ByNamespace = Map<string, Set<string>>;

/** The pods that wait for a stamp. Namespaces take turns, and pods with a new table go before second stamps. */
export class StampOrder implements ReadyKeys {
  readonly #hasNewTable: (id: string) => boolean;
  readonly #first: ByNamespace = new Map();
  readonly #second: ByNamespace = new Map();
  readonly #places = new Map<string, ByNamespace>();
  #turns = 0;

  constructor(hasNewTable: (id: string) => boolean) {
    this.#hasNewTable = hasNewTable;
  }

  get size(): number {
    return this.#places.size;
  }

  has(id: string): boolean {
    return this.#places.has(id);
  }

  /** A pod that waits for its second stamp moves up if its table has changed since. */
  add(id: string): void {
    const place = this.#hasNewTable(id) ? this.#first : this.#second;
    if (this.#places.get(id) === place) return;
    this.#remove(id);
    this.#places.set(id, place);
    const namespace = namespaceOf(id);
    place.set(namespace, (place.get(namespace) ?? new Set<string>()).add(id));
  }

  delete(id: string): void {
    this.#turns += 1;
    this.#remove(id);
  }

  clear(): void {
    for (const each of [this.#first, this.#second, this.#places]) each.clear();
  }

  *[Symbol.iterator](): Iterator<string> {
    const secondsTurn = (this.#turns + 1) % SECOND_STAMP_EVERY === 0;
    for (const place of secondsTurn ? [this.#second, this.#first] : [this.#first, this.#second]) {
      for (const ids of place.values()) {
        for (const id of ids) {
          yield id;
          // The pod was taken, so its namespace is now at the back, where the outer loop will meet it again.
          if (!ids.has(id)) break;
        }
      }
    }
  }

  #remove(id: string): void {
    const namespace = namespaceOf(id);
    const place = this.#places.get(id);
    const ids = place?.get(namespace);
    if (!place || !ids) return;
    this.#places.delete(id);
    ids.delete(id);
    place.delete(namespace);
    if (ids.size > 0) place.set(namespace, ids);
  }
}
