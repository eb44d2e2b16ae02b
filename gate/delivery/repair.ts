// Replaces a corrupt blob. Ollama never overwrites a blob, and removes one only with the last model that uses it, so:
//   1. The replacement is downloaded, and kept in Ollama with a suffix, which gives it a digest of its own.
//   2. A journal records the names that use the blob, with their manifests, and keeps all their other blobs.
//   3. Those names are removed, and the blob goes with them.
//   4. The replacement is uploaded from the copy, the names are put back, and the journal is removed.
// Whoever finds a journal does step 4, so a repair that is cut off loses nothing.
import { createHash, hash, randomBytes } from 'node:crypto';
import { buffer } from 'node:stream/consumers';
import * as z from 'zod';
import { type Descriptor, digestOf } from '../../core/registry/manifest.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import { short } from '../../core/upstream/pin.ts';
import { parseObject } from '../../core/util/json.ts';
import { Turns } from '../../core/util/turns.ts';
import { DeliveryError } from './error.ts';
import { isDisposable, ownedBy } from './installed.ts';
import { ORIGINS, ownerOf, REPAIR_OWNER, scratchPath, scratchPathOf, TRANSIT_OWNER, versionName } from './names.ts';
import type { OllamaApi } from './ollama-admin.ts';
import type { Safeguard } from './safeguard.ts';
import { dropBlob, holderOf } from './scratch.ts';
import type { NamedManifests, Store } from './store.ts';

const SUFFIX = Buffer.from('\nmodelpin\n');
const RECORD_TYPE = 'application/vnd.modelpin.repair.v1+json';

const sized = z.object({ digest: z.string().regex(/^[0-9a-f]{64}$/), size: z.int().min(0) });
const recordSchema = z.object({
  blob: sized,
  /** The replacement, with the suffix. */
  copy: sized,
  /** `blobs` are the manifest's. */
  names: z.array(z.object({ name: z.string(), text: z.string(), blobs: z.array(sized) })),
});
type RepairRecord = z.output<typeof recordSchema>;

/** Gives the verified bytes of the blob to `write`. */
export type Download = (write: (bytes: AsyncIterable<Buffer>) => Promise<void>) => Promise<void>;

export interface RepairParts {
  ollama: OllamaApi;
  names: Safeguard;
  store: Store;
  /** Whether a locked pin has this name. */
  isDelivered(name: string): boolean;
}

export class Repairer {
  readonly #parts: RepairParts;
  readonly #oneAtATime = new Turns(1);
  /** The digest of the blob whose names this process has taken away, or is about to. */
  swapping: string | undefined;

  constructor(parts: RepairParts) {
    this.#parts = parts;
  }

  async replace(blob: Descriptor, download: Download): Promise<void> {
    await this.resume();
    // Before the download too, which would be in vain.
    await this.#oneAtATime.run(() => this.#namesUsing(blob));
    const copy = await this.#stage(blob, download);
    await this.#oneAtATime.run(() => {
      this.swapping = blob.digest;
      return this.#swap(blob, copy).finally(() => {
        this.swapping = undefined;
      });
    });
  }

  /** Ends the repairs that were cut off. */
  resume(): Promise<void> {
    const { names, store } = this.#parts;
    return this.#oneAtATime.run(async () => {
      const tags = await names.tags();
      for (const journal of ownedBy(REPAIR_OWNER, tags).scratch) {
        const layer = store.under(journal)[0]?.layers?.find(({ mediaType }) => mediaType === RECORD_TYPE);
        if (names.others.made(journal) || !layer || (await store.stateOf(layer.digest)) !== 'sound') continue;
        const text = (await buffer(store.read(layer.digest, layer.size))).toString();
        const { data } = recordSchema.safeParse(parseObject(text));
        if (data) await this.#finish(journal, data);
      }
      for (const name of ownedBy(TRANSIT_OWNER, tags).scratch) if (!names.others.made(name)) await names.remove(name);
    });
  }

  async #swap(blob: Descriptor, copy: RepairRecord['copy']): Promise<void> {
    const record: RepairRecord = { blob, copy, names: [] };
    let journal: string;
    try {
      record.names = await this.#namesUsing(blob);
      journal = await this.#writeJournal(record);
    } catch (error) {
      await dropBlob(this.#parts.names, copy).catch(() => {});
      throw error;
    }
    await this.#removeBlob(journal, record).finally(() => this.#finish(journal, record));
  }

  /** Throws if one of them is not delivery's, or could not be put back exactly. */
  async #namesUsing(blob: Descriptor): Promise<RepairRecord['names']> {
    const { store, isDelivered } = this.#parts;
    const users = await store.usersOf(blob.digest);
    const inUse = (names: string[]) =>
      new DeliveryError(
        'BlobInUse',
        `blob ${short(blob.digest)} is corrupt, and cannot be replaced while ${names.map(canonicalName).join(' and ')} ` +
          "uses it: put the right file in the store, or remove that model with 'ollama rm'",
      );
    const others = users.filter(({ name }) => (ownerOf(name) ? ownerOf(name) === REPAIR_OWNER : !isDelivered(name)));
    if (others.length > 0) throw inUse(others.map(({ name }) => name));

    const verdicts = new Map<string, boolean>();
    const names: RepairRecord['names'] = [];
    for (const user of users) {
      const [{ text = '', digest = '', layers = [] } = {}] = user.manifests;
      const { name } = user;
      if (!isDisposable({ name, digest })) {
        verdicts.set(digest, verdicts.get(digest) ?? (await this.#canPutBack(user)));
        if (!verdicts.get(digest) || user.manifests.length > 1) throw inUse([name]);
      }
      names.push({ name, text, blobs: layers.map(({ digest, size }) => ({ digest, size })) });
    }
    return names;
  }

  /** Ollama takes no manifest that lacks a blob, and before 0.19 it rewrites some. */
  async #canPutBack({ manifests: [manifest] }: NamedManifests): Promise<boolean> {
    const { names, store } = this.#parts;
    if (!manifest?.layers || (await this.#present(manifest.layers)).length < manifest.layers.length) return false;
    const scratch = await names.putManifest(scratchPath(TRANSIT_OWNER, manifest.digest), manifest.text);
    const same = store.under(scratch).some(({ digest }) => digest === manifest.digest);
    await names.remove(scratch);
    return same;
  }

  /** The copy's digest is known only at its end. Ollama keeps an upload under its true digest, whatever it was told. */
  async #stage(blob: Descriptor, download: Download): Promise<RepairRecord['copy']> {
    const { ollama, store } = this.#parts;
    let digest = randomBytes(32).toString('hex');
    async function* suffixed(bytes: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
      const sum = createHash('sha256');
      for await (const chunk of bytes) {
        sum.update(chunk);
        yield chunk;
      }
      digest = sum.update(SUFFIX).digest('hex');
      yield SUFFIX;
    }
    // Should it ever not, the second try tells it the true one.
    for (let tries = 0; tries < 2; tries++) {
      await download(async (bytes) => void (await ollama.upload(digest, suffixed(bytes))));
      if ((await store.stateOf(digest)) === 'sound') return { digest, size: blob.size + SUFFIX.length };
    }
    throw new DeliveryError('OllamaError', `Ollama did not keep the replacement for blob ${short(blob.digest)}`);
  }

  async #writeJournal(record: RepairRecord): Promise<string> {
    const { ollama, names } = this.#parts;
    const bytes = Buffer.from(JSON.stringify(record));
    const layer = { mediaType: RECORD_TYPE, digest: hash('sha256', bytes), size: bytes.length };
    await ollama.upload(layer.digest, bytes);
    const others = record.names.flatMap(({ blobs }) => blobs).filter(({ digest }) => digest !== record.blob.digest);
    const text = holderOf([record.copy, ...(await this.#present(others))], layer);
    return names.putManifest(scratchPath(REPAIR_OWNER, layer.digest), text);
  }

  async #removeBlob(journal: string, { blob, names: users }: RepairRecord): Promise<void> {
    const { ollama, names, store } = this.#parts;
    // Someone may have mended the file meanwhile.
    if ((await store.stateOf(blob.digest)) !== 'corrupt') return;
    for (const { name, text } of users) await names.remove(name, { journal, digest: digestOf(text) });
    if (await ollama.hasBlob(blob.digest)) await dropBlob(names, blob);
  }

  /** The journal stays for as long as it has a model that cannot be put back. */
  async #finish(journal: string, { blob, copy, names: users }: RepairRecord): Promise<void> {
    const { ollama, names, store } = this.#parts;
    if (!(await ollama.hasBlob(blob.digest)) && (await store.stateOf(copy.digest)) === 'sound') {
      await ollama.upload(blob.digest, store.read(copy.digest, blob.size));
    }
    let done = true;
    // Second names first, so that a model has one before it has a name that may be overwritten.
    for (const user of users.toSorted((a, b) => Number(!ownerOf(a.name)) - Number(!ownerOf(b.name)))) {
      done = (await this.#putBack(user)) && done;
    }
    if (done) await names.remove(journal);
  }

  /** False if a model that may exist nowhere else still lacks its name. */
  async #putBack({ name, text, blobs }: RepairRecord['names'][number]): Promise<boolean> {
    const { names, store } = this.#parts;
    const digest = digestOf(text);
    const holds = (each: string) => store.under(each).some((manifest) => manifest.digest === digest);
    const taken = store.under(name).some(({ layers }) => layers);
    if (holds(name) || (taken && ORIGINS.some((origin) => holds(versionName(name, digest, origin))))) return true;

    const present = await this.#present(blobs);
    const path = scratchPathOf(name);
    if (path) await names.putManifest(path, holderOf(present));
    else if (present.length === blobs.length) {
      const scratch = await names.putManifest(scratchPath(TRANSIT_OWNER, digest), text);
      const place = taken ? versionName(name, digest, 'replaced') : name;
      await names.copy(scratch, place).finally(() => names.remove(scratch));
    } else return isDisposable({ name, digest });
    return true;
  }

  async #present<T extends Pick<Descriptor, 'digest'>>(blobs: readonly T[]): Promise<T[]> {
    const present: T[] = [];
    for (const blob of blobs) if (await this.#parts.ollama.hasBlob(blob.digest)) present.push(blob);
    return present;
  }
}
