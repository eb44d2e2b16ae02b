import { FifoMap } from 'toad-cache';
import { canonicalName } from '../../core/table/model-name.ts';

const SURVEYED_MS = 5000;
/** Ollama lists shared weights under one name only, so asking after every request for the other would tell nothing. */
const UNCHANGED_MS = 150;
/** A model that had been idle for longer may have gone because its `keep_alive` ran out. */
const RECENT_MS = 60_000;
/** Names that pass through are the callers' own. */
const MAX_MODELS = 256;

interface Use {
  loaded: boolean;
  servingSince: number | undefined;
  /** When a request for it last started or ended. */
  at: number;
  /** When the request that loaded it started. */
  loadedAt: number;
  answeredAt?: number;
  evicts: Set<string>;
}

/** Which models the server has in memory, and which of them it has no room for together. */
export class LoadedModels {
  readonly #list: (() => Promise<string[]>) | undefined;
  readonly #uses = new FifoMap<Use>(MAX_MODELS);
  /** What the server has listed since a model last appeared. In the middle of a swap it lists neither. */
  #listed: string[] = [];
  #surveyedAt = Number.NEGATIVE_INFINITY;
  #quietUntil = 0;

  constructor(list: (() => Promise<string[]>) | undefined) {
    this.#list = list;
  }

  isLoaded(model: string): boolean {
    return this.#uses.get(model)?.loaded ?? false;
  }

  /** Whether it has answered so lately that it is sure to be in memory. */
  isWarm(model: string, now: number): boolean {
    const { loaded, answeredAt } = this.#uses.get(model) ?? {};
    return Boolean(loaded) && answeredAt !== undefined && now - answeredAt < RECENT_MS;
  }

  /** Whichever of two models was seen to unload the other, there is no room for both. */
  evictedBy(model: string): Iterable<string> {
    const evicted = new Set(this.#uses.get(model)?.evicts);
    for (const [name, { value }] of this.#uses.items) if (value.evicts.has(model)) evicted.add(name);
    return evicted;
  }

  servingSince(model: string): number | undefined {
    return this.#uses.get(model)?.servingSince;
  }

  started(model: string, now: number): void {
    const known = this.#uses.get(model);
    const evicts = known?.evicts ?? new Set<string>();
    const use = known?.loaded ? known : { loaded: true, servingSince: undefined, at: now, loadedAt: now, evicts };
    use.at = now;
    this.#uses.delete(model);
    this.#uses.set(model, use);
    for (const [name, { value: other }] of this.#uses.items)
      if (evicts.has(name) || other.evicts.has(model)) other.loaded = false;
  }

  answered(model: string, now: number): void {
    const use = this.#uses.get(model);
    if (use) use.answeredAt = now;
  }

  ended(model: string, now: number): void {
    const use = this.#uses.get(model);
    if (!use) return;
    use.at = now;
    use.servingSince ??= now;
  }

  /** Asks the server, if a request for this model may have changed what it holds. No request waits for the answer. */
  async survey(model: string, isRunning: (model: string) => boolean): Promise<void> {
    const now = performance.now();
    const known = this.#listed.includes(model) && now - this.#surveyedAt < SURVEYED_MS;
    if (!this.#list || known || now < this.#quietUntil) return;
    this.#quietUntil = Number.POSITIVE_INFINITY;
    // A server that does not say is served in plain fair order.
    const listed = (await this.#list().catch(() => undefined))?.map(canonicalName);
    const changed = listed && this.#learn(listed, isRunning);
    this.#surveyedAt = performance.now();
    this.#quietUntil = changed ? 0 : this.#surveyedAt + UNCHANGED_MS;
  }

  /** Returns whether a model has appeared. */
  #learn(listed: string[], isRunning: (model: string) => boolean): boolean {
    const appeared = listed.filter((model) => !this.#listed.includes(model));
    const gone = this.#listed.filter((model) => !listed.includes(model));
    for (const model of listed) {
      const use = this.#uses.get(model);
      if (!use) continue;
      for (const other of listed) use.evicts.delete(other);
      if (!appeared.includes(model)) continue;
      const wasInUse = (other: string) =>
        isRunning(other) || (this.#uses.get(other)?.at ?? Number.NEGATIVE_INFINITY) > use.loadedAt - RECENT_MS;
      for (const other of gone.filter(wasInUse)) use.evicts.add(other);
    }
    for (const [model, { value: use }] of this.#uses.items)
      if (gone.includes(model) && !isRunning(model)) use.loaded = false;
    if (appeared.length > 0) this.#listed = listed;
    return appeared.length > 0;
  }
}
