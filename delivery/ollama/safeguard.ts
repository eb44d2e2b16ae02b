// Delivery's first rule: a model that delivery did not put on the server keeps a name, and so its blobs.
// Every removal and every overwriting of a name goes through this class, which checks the rule at the last moment.
import { randomBytes } from 'node:crypto';
import type { StoredManifest } from '../../core/store/manifest-file.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import type { Listing, Tags } from '../../core/upstream/ollama-api.ts';
import { short } from '../../core/upstream/pin.ts';
import { Turns } from '../../core/util/turns.ts';
import { DeliveryError } from '../error.ts';
import { OtherWriters } from '../other-writers.ts';
import { deliveredUnder } from '../unpinned.ts';
import { has, indexOf, installedOf, isDisposable } from './installed.ts';
import { originOf, ownerOf, scratchPathOf, versionName } from './names.ts';
import type { OllamaAdmin } from './ollama-admin.ts';

/** The server is not as the step's plan took it to be. Nothing was changed, and the next plan starts from what is. */
export class Outdated extends DeliveryError {
  constructor(message: string) {
    super('Conflict', message);
  }
}

/** A repair may take a name away for a moment only if this journal records it, with its manifest and blobs. */
export interface Recorded {
  journal: string;
  digest: string;
}

/** The part of a store that the checks read. It shows a name whether or not Ollama lists it. */
export interface StoredNames {
  /** True only if the store is proved to be Ollama's, and has no file for the name in any layout. */
  isFree(name: string): boolean;
  under(name: string): StoredManifest[];
}

/** The model that would have no name left if this one were removed or overwritten. */
export function lostWith(name: string, tags: Tags): Listing | undefined {
  const own = canonicalName(name);
  const isSecondName = ownerOf(name) !== undefined;
  const keeps = (other: Listing): boolean =>
    isSecondName
      ? canonicalName(other.name) !== own && !isDisposable(other)
      : // Another ordinary name would not do, as it may be pinned too, and be overwritten at the same moment.
        installedOf(name, tags).versions.some((version) => version.name === other.name);
  return tags.get(own)?.find((row) => !isDisposable(row) && !indexOf(tags).byDigest.get(row.digest)?.some(keeps));
}

export class Safeguard {
  readonly others = new OtherWriters();
  readonly #ollama: OllamaAdmin;
  readonly #store: () => StoredNames | undefined;
  /** One change at a time: a delete that meets a manifest being written takes that manifest's blobs for unused. */
  readonly #changes = new Turns(1);
  /** The delivered models that may be pruned, as Ollama listed them when they lost their second names. */
  readonly #released = new Map<string, Listing>();

  constructor(ollama: OllamaAdmin, store: () => StoredNames | undefined) {
    this.#ollama = ollama;
    this.#store = store;
  }

  async tags(): Promise<Tags> {
    const askedAt = performance.now();
    const tags = await this.#ollama.tags();
    this.others.seen(tags, askedAt);
    return tags;
  }

  /** Returns the scratch name that Ollama now has the manifest under. */
  putManifest(path: string, text: string): Promise<string> {
    return this.#changes.run(() => this.#ollama.putManifest(path, text, (name) => this.others.making(name)));
  }

  /** `digest` is what the source must hold. Without it, the source may be one that Ollama does not list. */
  copy(source: string, destination: string, digest?: string): Promise<void> {
    return this.#changes.run(async () => {
      if (!this.#isFree(destination, source, digest)) await this.#checkCopy(source, destination, digest);
      if (!(await this.#copy(source, destination))) throw new Outdated(`${source} has gone`);
    });
  }

  /** The name's blobs go with it, unless another model uses them. */
  remove(name: string, recorded?: Recorded): Promise<void> {
    return this.#changes.run(async () => {
      if (recorded) this.#checkRecord(name, recorded);
      else if (!scratchPathOf(name)) {
        const tags = await this.tags();
        if (!originOf(name)) throw new Error(`${name} is not delivery's to remove`);
        if (!tags.has(canonicalName(name))) return;
        this.#check(name, tags);
      }
      await this.#ollama.remove(name);
      if (ownerOf(name)) this.others.removed(name);
    });
  }

  /** Removes the second name of a delivered model that still has its pin's name, which lets `prune` take that name. */
  release(secondName: string): Promise<void> {
    return this.#changes.run(async () => {
      const tags = await this.tags();
      const [row, another] = tags.get(canonicalName(secondName)) ?? [];
      const own = row && !another && deliveredUnder(row, tags);
      if (!own) throw new Outdated(`${secondName} no longer shows that its model was delivered`);
      await this.#ollama.remove(secondName);
      this.others.removed(secondName);
      this.#released.set(canonicalName(own.name), own);
    });
  }

  /** Returns false, and leaves the model, if it was not released, or if anyone has written or claimed it since. */
  prune(name: string, isUnwanted: () => boolean): Promise<boolean> {
    return this.#changes.run(async () => {
      const released = this.#released.get(canonicalName(name));
      const mayGo = async (): Promise<boolean> => {
        const { rows, versions } = installedOf(name, await this.tags());
        const [row, another] = rows;
        if (!released || !row || another || has(versions, row.digest)) return false;
        return row.digest === released.digest && row.modified_at === released.modified_at && isUnwanted();
      };
      // A runner keeps its memory and its deleted files, and can be unloaded only by name. If that fails, it expires.
      if (await mayGo()) await this.#ollama.unload(name).catch(() => undefined);
      const goes = await mayGo();
      if (goes) await this.#ollama.remove(name);
      this.#released.delete(canonicalName(name));
      return goes;
    });
  }

  /** The store answers the usual case with no list, which costs more with each model. */
  #isFree(destination: string, source: string, digest: string | undefined): boolean {
    const store = this.#store();
    return Boolean(store?.isFree(destination) && store.under(source).some((manifest) => manifest.digest === digest));
  }

  async #checkCopy(source: string, destination: string, digest: string | undefined): Promise<void> {
    const tags = await this.tags();
    if (digest && !has(tags.get(canonicalName(source)) ?? [], digest)) {
      throw new Outdated(`${source} is no longer ${short(digest)}`);
    }
    const present = tags.get(canonicalName(destination));
    if (!present) await this.#keepUnlisted(destination);
    else if (!present.every((row) => row.digest === digest)) this.#check(destination, tags);
  }

  #check(name: string, tags: Tags): void {
    const lost = lostWith(name, tags);
    if (lost) throw new Outdated(`${name} is the only name of the model ${short(lost.digest)}, so it is left alone`);
  }

  /** By the store, since Ollama does not list a model whose config is the corrupt blob. */
  #checkRecord(name: string, { journal, digest }: Recorded): void {
    const store = this.#store();
    if (store?.under(journal).length && store.under(name).every((manifest) => manifest.digest === digest)) return;
    throw new Outdated(`${name} changed during a repair`);
  }

  /** Ollama's list lacks a model whose config is damaged, though its weights may be sound. */
  async #keepUnlisted(name: string): Promise<void> {
    if (ownerOf(name)) return;
    const stored = this.#store()?.under(name);
    const digest = stored ? stored.find(({ layers }) => layers)?.digest : randomBytes(32).toString('hex');
    if (digest) await this.#copy(name, versionName(name, digest, 'replaced'));
  }

  #copy(source: string, destination: string): Promise<boolean> {
    this.others.making(destination);
    return this.#ollama.copy(source, destination);
  }
}
