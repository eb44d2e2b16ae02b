import { join } from 'node:path';
import { LruMap } from 'toad-cache';
import * as z from 'zod';
import type { ModelHeader } from '../../core/llama/header.ts';
import { readHeader } from '../../core/llama/header.ts';
import { FileHashes } from '../../core/store/file-hashes.ts';
import { readState, writeRemembered } from '../../core/store/remembered.ts';
import type { Stamp } from '../../core/store/stamp.ts';
import { isCurrent } from '../../core/store/stamp.ts';
import type { Logger } from '../../core/util/log.ts';
import { Turns } from '../../core/util/turns.ts';

/** The file has every hash, so it is not written for each one. */
const WRITE_AFTER_MS = 200;
const MAX_MODELS = 256;

const remembered = z.object({
  hashes: z.array(z.tuple([z.string(), z.string()])),
  /** By the identity of a process: the time before which it cannot have read a file. */
  starts: z.array(z.tuple([z.string(), z.number()])),
});

/** What the gate has learnt of files and processes, which it would be slow or impossible to learn again. */
export class FactCache {
  readonly hashes: FileHashes;
  readonly #starts = new LruMap<number>(MAX_MODELS);
  readonly #headers = new LruMap<Promise<ModelHeader>>(MAX_MODELS);
  /** A header holds the whole vocabulary while it is read. */
  readonly #reading = new Turns(1);
  readonly #file: string | undefined;
  readonly #log: Logger;
  #timer: NodeJS.Timeout | undefined;

  constructor(stateDir: string | undefined, log: Logger) {
    this.#file = stateDir === undefined ? undefined : join(stateDir, 'llama-server.json');
    this.#log = log;
    const { hashes, starts = [] } = (this.#file && readState(this.#file, remembered, log)) || {};
    for (const [identity, since] of starts) this.#starts.set(identity, since);
    this.hashes = new FileHashes(hashes, () => this.#remember());
  }

  /** The later of `since` and what was known of this process before the gate restarted. */
  started(identity: string, since: number): number {
    const latest = Math.max(since, this.#starts.get(identity) ?? since);
    this.#starts.set(identity, latest);
    this.#remember();
    return latest;
  }

  /** Of weights that have been hashed. It is kept only if they have not changed since. */
  header(shards: readonly Stamp[]): Promise<ModelHeader> {
    const key = shards.map(({ value }) => value).join();
    const read = async (): Promise<ModelHeader> => {
      const header = await readHeader(shards.map(({ path }) => path));
      if (!shards.every(isCurrent)) throw new Error('it changed while it was read');
      return header;
    };
    const header = this.#headers.get(key) ?? this.#reading.run(read);
    this.#headers.set(key, header);
    header.catch(() => this.#headers.delete(key));
    return header;
  }

  close(): void {
    if (this.#timer) this.#write();
    this.hashes.close();
  }

  #remember(): void {
    this.#timer ??= setTimeout(() => this.#write(), WRITE_AFTER_MS).unref();
  }

  #write(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    const starts = [...this.#starts.items].map(([identity, { value }]) => [identity, value]);
    if (this.#file) writeRemembered(this.#file, { hashes: this.hashes.remembered(), starts }, this.#log);
  }
}
