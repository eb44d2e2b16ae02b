// Replaces a corrupt blob. Ollama never overwrites a blob, and removes one only with the last model that uses it, so:
//   1. The replacement is downloaded, and kept in Ollama with a suffix, which gives it a digest of its own.
//   2. A journal records the names that use the blob, with their manifests, and keeps all their other blobs.
//   3. Those names are removed, and the blob goes with them.
//   4. The replacement is uploaded from the copy, the names are put back, and the journal is removed.
// Whoever finds a journal does step 4, so a repair that is cut off loses nothing.
import { createHash, randomBytes } from 'node:crypto';
import { type Descriptor, digestOf } from '../../core/registry/manifest.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import { short } from '../../core/upstream/pin.ts';
import { Turns } from '../../core/util/turns.ts';
import { DeliveryError } from '../error.ts';
import { isDisposable, ownedBy } from './installed.ts';
import {
  type Entry,
  finishJournal,
  type JournalParts,
  type RepairRecord,
  readJournal,
  writeJournal,
} from './journal.ts';
import { ownerOf, REPAIR_OWNER, scratchPath, TRANSIT_OWNER } from './names.ts';
import { present } from './presence.ts';
import { Outdated } from './safeguard.ts';
import { dropBlob } from './scratch.ts';
import type { NamedManifests } from './store.ts';

const SUFFIX = Buffer.from('\nmodelpin\n');

/** Gives the verified bytes of the blob to `write`. */
export type Download = (write: (bytes: AsyncIterable<Buffer>) => Promise<void>) => Promise<void>;

export interface RepairParts extends JournalParts {
  /** Whether a locked pin has this name. */
  isDelivered(name: string): boolean;
}

export class Repairer {
  readonly #parts: RepairParts;
  readonly #oneAtATime = new Turns(1);
  /** The blob whose names this process has taken away, or is about to. */
  swapping: Descriptor | undefined;
  /** How many swaps have ended. */
  swaps = 0;

  constructor(parts: RepairParts) {
    this.#parts = parts;
  }

  async replace(blob: Descriptor, download: Download): Promise<void> {
    await this.resume();
    // Checked before the download too, which would otherwise be in vain.
    await this.#oneAtATime.run(() => this.#namesUsing(blob));
    const copy = await this.#stage(blob, download);
    await this.#oneAtATime.run(() => {
      this.swapping = blob;
      return this.#swap(blob, copy).finally(() => {
        this.swapping = undefined;
        this.swaps += 1;
      });
    });
  }

  /** Ends the repairs that were cut off. */
  resume(): Promise<void> {
    const { names } = this.#parts;
    return this.#oneAtATime.run(async () => {
      const tags = await names.tags();
      for (const journal of ownedBy(REPAIR_OWNER, tags).scratch) {
        const record = names.others.made(journal) ? undefined : await readJournal(this.#parts, journal);
        if (record) await finishJournal(this.#parts, journal, record);
      }
      for (const name of ownedBy(TRANSIT_OWNER, tags).scratch) if (!names.others.made(name)) await names.remove(name);
    });
  }

  async #swap(blob: Descriptor, copy: RepairRecord['copy']): Promise<void> {
    const record: RepairRecord = { blob, copy, names: [] };
    let journal: string;
    try {
      record.names = await this.#namesUsing(blob);
      journal = await writeJournal(this.#parts, record);
    } catch (error) {
      await dropBlob(this.#parts.names, copy).catch(() => {});
      throw error;
    }
    await this.#removeBlob(journal, record).finally(() => finishJournal(this.#parts, journal, record));
  }

  /** Throws if a name that uses the blob is not delivery's, or could not be put back exactly. */
  async #namesUsing(blob: Descriptor): Promise<Entry[]> {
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
    const names: Entry[] = [];
    for (const user of users) {
      const [{ text = '', digest = '', layers = [] } = {}] = user.manifests;
      const { name } = user;
      if (!isDisposable({ name, digest })) {
        verdicts.set(digest, verdicts.get(digest) ?? (await this.#canPutBack(user)));
        if (!verdicts.get(digest) || user.manifests.length > 1) throw inUse([name]);
      }
      names.push({ name, text, blobs: layers.map(({ digest, size }) => ({ digest, size })) });
    }
    // Another pin's step may have been under way.
    return names.filter(({ name, text }) => store.under(name).some((manifest) => manifest.text === text));
  }

  /** Ollama takes no manifest that lacks a blob, and before 0.19 it rewrites some. */
  async #canPutBack({ manifests: [manifest] }: NamedManifests): Promise<boolean> {
    const { names, store } = this.#parts;
    if (!manifest?.layers || (await present(this.#parts, manifest.layers)).length < manifest.layers.length)
      return false;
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
    // If Ollama ever discards such an upload, the second try gives it the true digest.
    for (let tries = 0; tries < 2; tries++) {
      await download(async (bytes) => void (await ollama.upload(digest, suffixed(bytes))));
      if ((await store.stateOf(digest)) === 'sound') return { digest, size: blob.size + SUFFIX.length };
    }
    throw new DeliveryError('OllamaError', `Ollama did not keep the replacement for blob ${short(blob.digest)}`);
  }

  async #removeBlob(journal: string, { blob, copy, names: users }: RepairRecord): Promise<void> {
    const { ollama, names, store } = this.#parts;
    // Someone may have mended the file meanwhile.
    if ((await store.stateOf(blob.digest)) !== 'corrupt') return;
    if ((await store.stateOf(copy.digest)) !== 'sound') throw new Outdated('the replacement has gone');
    for (const { name, text } of users) await names.remove(name, { journal, digest: digestOf(text) });
    if (await ollama.hasBlob(blob.digest)) await dropBlob(names, blob);
  }
}
