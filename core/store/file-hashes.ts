import { setTimeout as sleep } from 'node:timers/promises';
import { LruMap } from 'toad-cache';
import { Hasher } from './hasher.ts';
import { ambiguousMs, isCurrent, type Stamp } from './stamp.ts';

const MAX_FILES = 4096;

/** The SHA-256 of files, each for as long as its stamp stays the same. Two paths to one file share it. */
export class FileHashes {
  readonly #known = new LruMap<string>(MAX_FILES);
  readonly #running = new Map<string, Promise<string | undefined>>();
  readonly #hasher = new Hasher();
  readonly #learnt: (() => void) | undefined;
  #closed = false;

  constructor(remembered: readonly [stamp: string, hash: string][] = [], learnt?: () => void) {
    for (const [stamp, hash] of remembered) this.#known.set(stamp, hash);
    this.#learnt = learnt;
  }

  known({ value }: Stamp): string | undefined {
    return this.#known.get(value);
  }

  /** Undefined if the file is missing, or changed meanwhile. Rejects with the system's code if it cannot be read. */
  async hash(stamp: Stamp): Promise<string | undefined> {
    const { value } = stamp;
    const known = this.known(stamp);
    if (known || !value) return known;
    const running = this.#running.get(value) ?? this.#read(stamp).finally(() => this.#running.delete(value));
    this.#running.set(value, running);
    return running;
  }

  remembered(): [string, string][] {
    return [...this.#known.items].map(([stamp, { value }]) => [stamp, value]);
  }

  close(): void {
    this.#closed = true;
    this.#hasher.stop();
  }

  async #read(stamp: Stamp): Promise<string | undefined> {
    await sleep(ambiguousMs(stamp));
    if (this.#closed) return undefined;
    const hash = await this.#hasher.hash(stamp.path, stamp.size).hash;
    if (!hash || !isCurrent(stamp)) return undefined;
    this.#known.set(stamp.value, hash);
    this.#learnt?.();
    return hash;
  }
}
