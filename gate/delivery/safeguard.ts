// Delivery's first rule: a model that delivery did not put on the server keeps a name, and so its blobs.
// Every removal and every overwriting of a name goes through this class, which checks the rule at the last moment.
import { randomBytes } from 'node:crypto';
import { canonicalName } from '../../core/table/model-name.ts';
import type { Listing, Tags } from '../../core/upstream/ollama-api.ts';
import { short } from '../../core/upstream/pin.ts';
import { Turns } from '../../core/util/turns.ts';
import type { StoredManifest } from '../store/manifest-file.ts';
import { DeliveryError } from './error.ts';
import { has, indexOf, installedOf, isDisposable } from './installed.ts';
import { originOf, ownerOf, scratchPathOf, versionName } from './names.ts';
import type { OllamaApi } from './ollama-admin.ts';
import { OtherWriters } from './other-writers.ts';

/** The server is not as the step's plan took it to be. Nothing was changed, and the next plan starts from what is. */
export class Outdated extends DeliveryError {
  constructor(message: string) {
    super('Conflict', message);
  }
}

/** What lets a repair take a name away for a moment: the scratch model that records it, with its manifest and blobs. */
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
  readonly #ollama: OllamaApi;
  readonly #store: () => StoredNames | undefined;
  /** One change at a time: a delete that meets a manifest being written takes that manifest's blobs for unused. */
  readonly #changes = new Turns(1);

  constructor(ollama: OllamaApi, store: () => StoredNames | undefined) {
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

  /** Its blobs go with it, unless another model uses them. */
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
