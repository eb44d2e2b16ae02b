import type { UnpinnedModel } from '../core/table/delivery.ts';
import type { Table } from '../core/table/table.ts';
import type { Listing, Tags } from '../core/upstream/ollama-api.ts';
import { messageOf } from '../core/util/errors.ts';
import type { Logger } from '../core/util/log.ts';
import { shared } from '../core/util/shared.ts';
import { ownerId, ownerOf, REPAIR_OWNER } from './ollama/names.ts';
import { lostWith } from './ollama/safeguard.ts';
import type { ManagedOllama } from './ollama/server.ts';
import { type Claims, claimsOf, deliveredUnder, unpinnedModels } from './unpinned.ts';

export interface SweeperOptions {
  server: ManagedOllama;
  log: Logger;
  /** Whether a request is running on this name. */
  inUse(model: string): boolean;
  sweepMs: number;
  noticeMs: number;
}

/**
 * Removes the models of deleted pins. Its clocks are in memory, so a restart only makes it wait longer.
 *
 * A model is pruned in two steps, its second name first. Another gate on the same volume that still pins the model
 * gives it a second name again within seconds, and then it stays.
 */
export class Sweeper {
  /** Never rejects. */
  readonly sweep = shared(() => this.#sweep());
  readonly #options: SweeperOptions;
  /** Undefined until there is a table. */
  #claims: Claims | undefined;
  /** When each of delivery's names was first seen with no locked pin. */
  #unclaimedAt = new Map<string, number>();
  /** When each model that is being pruned lost its second name. */
  readonly #releasedAt = new Map<string, number>();
  #problem: string | undefined;

  constructor(options: SweeperOptions) {
    this.#options = options;
  }

  load(table: Table): void {
    const before = this.#claims;
    this.#claims = claimsOf(table);
    const { locked, pinned } = this.#claims;
    // The wait starts again for a pin that comes or goes, even between two sweeps.
    for (const name of this.#unclaimedAt.keys()) {
      const owner = ownerOf(name) ?? '';
      if (locked.has(owner) || pinned.has(owner) !== before?.pinned.has(owner)) this.#unclaimedAt.delete(name);
    }
    for (const name of this.#releasedAt.keys()) if (!this.#mayPrune(name)) this.#releasedAt.delete(name);
  }

  unpinned(tags: Tags): UnpinnedModel[] {
    return this.#claims ? unpinnedModels(tags, this.#claims) : [];
  }

  async #sweep(): Promise<void> {
    const { server, log, sweepMs, noticeMs } = this.#options;
    try {
      const tags = await server.tags();
      const now = performance.now();
      const rows = [...tags.values()].flatMap(([row]) => (row && this.#isUnclaimed(row.name) ? row : []));
      this.#unclaimedAt = new Map(rows.map(({ name }) => [name, this.#unclaimedAt.get(name) ?? now]));
      for (const [name, releasedAt] of this.#releasedAt) if (now - releasedAt >= noticeMs) await this.#prune(name);
      for (const row of rows) {
        const isDue = now - (this.#unclaimedAt.get(row.name) ?? now) >= sweepMs;
        if (isDue && this.#isUnclaimed(row.name) && !lostWith(row.name, tags)) await this.#remove(row, tags);
      }
      this.#problem = undefined;
    } catch (error) {
      const problem = messageOf(error);
      if (problem !== this.#problem) log.warn({ problem }, 'cannot remove the versions that no pin claims');
      this.#problem = problem;
    }
  }

  async #remove(row: Listing, tags: Tags): Promise<void> {
    const { server, log, inUse } = this.#options;
    const own = deliveredUnder(row, tags);
    if (own && !this.#claims?.pinned.has(ownerId(own.name))) {
      // Until the model is pruned its second name stays, as the only record that it was delivered.
      if (!this.#mayPrune(own.name) || inUse(own.name)) return;
      await server.names.release(row.name);
      this.#releasedAt.set(own.name, performance.now());
    } else {
      await server.names.remove(row.name);
    }
    log.info({ name: row.name }, 'removed a second name that no pin claims');
  }

  async #prune(name: string): Promise<void> {
    const { server, log, inUse } = this.#options;
    const isUnwanted = () => this.#releasedAt.has(name) && this.#mayPrune(name) && !inUse(name);
    const pruned = await server.names.prune(name, isUnwanted);
    this.#releasedAt.delete(name);
    log.info({ name }, pruned ? 'pruned a model whose pin has gone' : 'did not prune a model that is in use again');
  }

  #isUnclaimed(name: string): boolean {
    const owner = ownerOf(name);
    if (owner === undefined || owner === REPAIR_OWNER) return false;
    // Another gate on the same volume may have pins that this one lacks.
    return this.#claims?.locked.has(owner) === false && !this.#options.server.names.others.active;
  }

  #mayPrune(model: string): boolean {
    return Boolean(this.#claims?.prune && !this.#claims.pinned.has(ownerId(model)));
  }
}
