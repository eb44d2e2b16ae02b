// What one process has seen of one name. Ollama's list does not tell, and after a restart it is found out anew.
import type { Listing } from '../core/upstream/ollama-api.ts';
import { runnerOf } from '../core/upstream/pin.ts';
import type { Installed } from './ollama/installed.ts';

export class History {
  /** The accepted digest that the tag was last known to have. To move it there again is a repair. */
  placed: string | undefined;
  /** When the tag last came to have another accepted version. */
  movedAt = 0;
  /** Since when the tag has had another of the pin's versions, which this process did not put there. */
  displacedAt: number | undefined;
  /** When each version last had the name. */
  readonly servedAt = new Map<string, number>();
  /** Whether each version passed its last trial. One that had the name at the start counts as passed. */
  readonly trials = new Map<string, boolean>();
  #stray: string | undefined;

  /** `holds` says that the tag's model is accepted and whole. */
  saw({ rows: [row], versions }: Installed, holds: boolean, wanted: string, now: number): void {
    const { placed } = this;
    const moved = row && placed !== undefined && row.digest !== placed && row.digest !== wanted;
    const isVersion = versions.some(({ digest, origin }) => digest === row?.digest && origin !== 'replaced');
    if (moved && isVersion) this.displacedAt ??= now;
    else if (row?.digest === wanted || !isVersion) this.displacedAt = undefined;

    const own = versions.find(({ digest }) => digest === placed);
    if (moved && own && row.digest !== this.#stray && mayBeConversion(own, row)) this.trials.delete(placed);
    this.#stray = moved ? row.digest : undefined;
    // The model that has the name at the start is in service. One that someone puts there later has yet to answer.
    const passed = row && (this.trials.get(row.digest) ?? (placed === undefined || row.digest !== wanted));
    if (row && holds && passed) this.moved(row.digest, now);
  }

  moved(digest: string, now: number): void {
    if (this.placed !== undefined && digest !== this.placed) this.movedAt = now;
    this.placed = digest;
    this.servedAt.set(digest, now);
    this.trials.set(digest, true);
  }
}

/** Ollama converts a model to another runner when it loads it. A new trial then converts the second name too. */
function mayBeConversion(version: Listing, row: Listing): boolean {
  return runnerOf(version) !== runnerOf(row);
}
