import { join } from 'node:path';
import type { Descriptor } from '../../core/registry/manifest.ts';
import { type Blob, Blobs, type Fault, faultOf, needsHashing } from '../../core/store/blobs.ts';
import type { StoredManifest } from '../../core/store/manifest-file.ts';
import { type Lookup, lookUp, stillHolds } from '../../core/store/manifests.ts';
import { readRemembered, writeRemembered } from '../../core/store/remembered.ts';
import { unload } from '../../core/store/unload.ts';
import { allTargets, type Table, type Target } from '../../core/table/table.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import type { OllamaClient } from '../../core/upstream/ollama-client.ts';
import { messageOf } from '../../core/util/errors.ts';
import type { Logger } from '../../core/util/log.ts';

/** The queue asks for every request that waits. A change that this misses is found by the check before the answer. */
const READY_RECHECK_MS = 50;
/** The file has every blob, so it is not written for each one. */
const REMEMBER_MS = 1000;
/** Ollama reads these anew for each request. Any other layer may stay in a runner's memory. */
const READ_EACH_TIME = /\.(template|prompt|system|params|messages|license)$|\.container\.image\./;

export interface WeightsOptions {
  /** Ollama's models folder. It need not exist yet. */
  store: string;
  stateDir?: string | undefined;
  ollama: OllamaClient;
  log: Logger;
}

/** What the gate knows of the pinned models' files, and the work of finding out. */
export class Weights {
  readonly #options: WeightsOptions;
  readonly #file: string | undefined;
  readonly path: string;
  readonly blobs: Blobs;
  readonly #lookups = new Map<string, Lookup>();
  /** These three are by a manifest's digest. */
  readonly #layers = new Map<string, { model: string; layers: Descriptor[] }>();
  readonly #preparing = new Map<string, Promise<void>>();
  readonly #problems = new Map<string, Fault | undefined>();
  readonly #readiness = new WeakMap<Target, number>();
  #remembering: NodeJS.Timeout | undefined;
  #closed = false;

  constructor(options: WeightsOptions) {
    const { store, stateDir, log } = options;
    this.#options = options;
    this.path = store;
    this.#file = stateDir === undefined ? undefined : join(stateDir, 'hashes.json');
    this.blobs = new Blobs(store, this.#file ? readRemembered(this.#file, log) : []);
  }

  /** Starts on a table's pins, so that their first requests need not wait. Ollama need not be up. */
  load(table: Table): void {
    this.#lookups.clear();
    for (const target of allTargets(table)) this.#begin(target);
  }

  /** Starts to hash the model if its files have changed. */
  isHashing(target: Target): boolean {
    const now = performance.now();
    if (now - (this.#readiness.get(target) ?? Number.NEGATIVE_INFINITY) >= READY_RECHECK_MS) {
      this.#readiness.set(target, now);
      this.#begin(target);
    }
    const isPreparing = ({ digest }: StoredManifest) => this.#preparing.has(digest) && target.digests?.includes(digest);
    return this.#preparing.size > 0 && this.lookUp(target).manifests.some(isPreparing);
  }

  /** What is wrong with the blobs of a pinned manifest. A changed file is hashed, and till then the last word stands. */
  faultOf(digest: string): Fault | undefined {
    const blobs = this.blobsOf(digest);
    if (blobs.some(needsHashing)) void this.prepare(digest).catch(() => {});
    const found = firstFault(blobs);
    return found ?? (blobs.every(({ hash }) => hash) ? undefined : this.#problems.get(digest));
  }

  /** The same object for as long as the files are unchanged. */
  lookUp({ model, digests }: Target): Lookup {
    const last = this.#lookups.get(model);
    const lookup = last && stillHolds(last) ? last : lookUp(this.path, model);
    this.#lookups.set(model, lookup);
    for (const { digest, layers } of lookup.manifests) {
      if (layers && digests?.includes(digest)) this.#layers.set(digest, { model, layers });
    }
    return lookup;
  }

  /** As they are on disk now. */
  blobsOf(digest: string): Blob[] {
    this.blobs.checkFolder();
    return (this.#layers.get(digest)?.layers ?? []).map((layer) => {
      const blob = this.blobs.current(layer.digest);
      if (READ_EACH_TIME.test(layer.mediaType)) blob.unloaded = true;
      return blob;
    });
  }

  /** Hashes what has changed, and then has Ollama drop what it read before. Rejects only if Ollama does not. */
  prepare(digest: string): Promise<void> {
    const work = this.#preparing.get(digest) ?? this.#prepare(digest).finally(() => this.#preparing.delete(digest));
    this.#preparing.set(digest, work);
    return work;
  }

  close(): void {
    if (this.#remembering) this.#write();
    this.#closed = true;
    this.blobs.close();
  }

  #begin(target: Target): void {
    for (const { digest } of target.digests ? this.lookUp(target).manifests : []) {
      const isDue = target.digests?.includes(digest) && !this.#preparing.has(digest);
      if (isDue && this.blobsOf(digest).some(needsHashing)) this.prepare(digest).catch(() => {});
    }
  }

  async #prepare(digest: string): Promise<void> {
    const { log } = this.#options;
    const model = this.#layers.get(digest)?.model ?? '';
    const blobs = this.blobsOf(digest);
    const due = blobs.filter(needsHashing);
    if (due.length > 0) {
      const facts = { model, digest, blobs: due.length, bytes: due.reduce((sum, { stamp }) => sum + stamp.size, 0) };
      const began = performance.now();
      log.info(facts, 'hashing started');
      await Promise.all(due.map((blob) => this.blobs.hash(blob)));
      if (this.#closed) return;
      const problem = firstFault(blobs);
      const whole = blobs.every(({ hash }) => hash);
      if (problem || whole) this.#problems.set(digest, problem);
      const ended = { ...facts, ms: Math.round(performance.now() - began) };
      if (problem) log.error({ ...ended, problem: problem.message }, 'hashing ended; the model is not served');
      else log.info(ended, whole ? 'hashing ended' : 'hashing ended early; a file is still changing');
      this.#remember();
    }
    const held = blobs.filter(({ unloaded }) => !unloaded);
    if (held.length > 0 && blobs.every((blob) => blob.hash === blob.digest)) await this.#unload(model, held);
  }

  async #unload(model: string, blobs: Blob[]): Promise<void> {
    try {
      await this.#options.ollama.use((connection) => unload(connection, this.path, model, blobs));
    } catch (error) {
      throw new UpstreamError('overloaded', `${model} was hashed anew and must be unloaded, but ${messageOf(error)}`);
    }
    for (const blob of blobs) blob.unloaded = true;
    this.#remember();
  }

  #remember(): void {
    if (!this.#closed) this.#remembering ??= setTimeout(() => this.#write(), REMEMBER_MS).unref();
  }

  #write(): void {
    clearTimeout(this.#remembering);
    this.#remembering = undefined;
    if (this.#file) writeRemembered(this.#file, this.blobs.remembered(), this.#options.log);
  }
}

export function firstFault(blobs: Blob[]): Fault | undefined {
  return blobs.map(faultOf).find((fault) => fault !== undefined);
}
