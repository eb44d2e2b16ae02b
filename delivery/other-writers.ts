import { canonicalName } from '../core/table/model-name.ts';
import type { Tags } from '../core/upstream/ollama-api.ts';
import { ownerOf } from './ollama/names.ts';

/** Longer than a roll takes to reach every replica, and than most downloads. */
const RESPECT_MS = 3_600_000;

/** Notices that another gate, or `sync`, delivers to the same store: names of delivery's appear that this one did not make. */
export class OtherWriters {
  /** Undefined before the first list, whose names may be this gate's own from before a restart. */
  #listed: Tags | undefined;
  readonly #own = new Set<string>();
  /** When this process removed each name, until a list has shown that. */
  readonly #removed = new Map<string, number>();
  readonly #theirs = new Map<string, number>();
  #lastAt = Number.NEGATIVE_INFINITY;

  /** Whether another writer has been at work lately. */
  get active(): boolean {
    return performance.now() - this.#lastAt < RESPECT_MS;
  }

  /** Whether another writer made this name lately, and may still need it. */
  made(name: string): boolean {
    return performance.now() - (this.#theirs.get(canonicalName(name)) ?? Number.NEGATIVE_INFINITY) < RESPECT_MS;
  }

  /** This process is about to make the name. */
  making(name: string): void {
    this.#own.add(canonicalName(name));
    this.#theirs.delete(canonicalName(name));
    this.#removed.delete(canonicalName(name));
  }

  removed(name: string): void {
    this.#removed.set(canonicalName(name), performance.now());
  }

  /** `askedAt` is no later than when Ollama began the list. */
  seen(tags: Tags, askedAt: number): void {
    const before = this.#listed;
    this.#listed = tags;
    for (const [name, removedAt] of this.#removed) {
      if (removedAt >= askedAt) continue;
      for (const known of [this.#removed, this.#own, this.#theirs]) known.delete(name);
      if (tags.has(name)) this.#noticed(name);
    }
    if (tags === before) return;
    for (const name of tags.keys()) {
      if (before?.has(name) || this.#theirs.has(name) || this.#own.has(name) || !ownerOf(name)) continue;
      // The name is remembered, since it can leave the list for a while, as it does when its config is corrupt.
      if (before) this.#noticed(name);
      else this.#own.add(name);
    }
  }

  #noticed(name: string): void {
    this.#lastAt = performance.now();
    this.#theirs.set(name, this.#lastAt);
  }
}
