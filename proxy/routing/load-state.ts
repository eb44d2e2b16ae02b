import { settledWithin } from '../../core/util/wait.ts';

/** A model stays loaded for at least a minute after an answer, unless another pushes it out. */
const ANSWERED_MS = 30_000;
const SURVEYED_MS = 5000;
const SURVEY_WAIT_MS = 100;
/** Past this many requests a minute, the traffic is worth loading the model on one more GPU, and weights rule again. */
const SKIPS_A_MINUTE = 4;

/** Whether a server has a model in memory, so that a stray request need not wait for it to load. */
export class LoadState {
  #loaded = true;
  #knownUntil = 0;
  #survey: Promise<void> | undefined;
  #skips = 0;
  #skipsSince = Number.NEGATIVE_INFINITY;

  /** Asks the server unless its state is known. Callers who come meanwhile share the short wait that this returns. */
  survey(isLoaded: () => Promise<boolean>): Promise<unknown> | undefined {
    if (performance.now() < this.#knownUntil) return this.#survey;
    this.#note(this.#loaded, SURVEYED_MS);
    // A server that does not say counts as loaded.
    const asking = isLoaded()
      .catch(() => true)
      .then((loaded) => this.#note(loaded, SURVEYED_MS));
    this.#survey = settledWithin(asking, SURVEY_WAIT_MS).then(() => {
      this.#survey = undefined;
    });
    return this.#survey;
  }

  answered(): void {
    this.#note(true, ANSWERED_MS);
  }

  /** Whether a request that could go elsewhere should. */
  isAvoided(now: number): boolean {
    return !this.#loaded && (this.#skips < SKIPS_A_MINUTE || now - this.#skipsSince > 60_000);
  }

  skipped(now: number): void {
    if (now - this.#skipsSince > 60_000) [this.#skips, this.#skipsSince] = [0, now];
    this.#skips += 1;
  }

  #note(loaded: boolean, forMs: number): void {
    this.#loaded = loaded;
    this.#knownUntil = performance.now() + forMs;
  }
}
