/** Lets the requests on one name finish before its tag moves, while new ones wait. */
export class TagLock {
  /** Resolves when the change that is waiting or under way has ended. */
  change: Promise<void> | undefined;
  #users = 0;
  #idle: (() => void) | undefined;
  #changing = false;

  get inUse(): boolean {
    return this.#users > 0;
  }

  /**
   * Returns a function to leave with, or undefined if `change` has to be waited for. A `brief` user may go ahead of a
   * change that is only waiting, since a request that holds the lock may be waiting for that user.
   */
  enter(brief = false): (() => void) | undefined {
    if (brief ? this.#changing : this.change) return undefined;
    this.#users += 1;
    return () => {
      if (--this.#users === 0) this.#idle?.();
    };
  }

  /** For one caller at a time. An abort ends the wait, and not the work. */
  async exclusively(work: () => Promise<void>, signal: AbortSignal): Promise<void> {
    const change = Promise.withResolvers<void>();
    const wake = (): void => this.#idle?.();
    this.change = change.promise;
    signal.addEventListener('abort', wake);
    try {
      while (this.#users > 0 && !signal.aborted) {
        await new Promise<void>((resolve) => {
          this.#idle = resolve;
        });
      }
      signal.throwIfAborted();
      this.#changing = true;
      await work();
    } finally {
      signal.removeEventListener('abort', wake);
      this.#changing = false;
      this.change = undefined;
      change.resolve();
    }
  }
}
