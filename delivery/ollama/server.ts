import type { Descriptor } from '../../core/registry/manifest.ts';
import type { Tags } from '../../core/upstream/ollama-api.ts';
import { shared } from '../../core/util/shared.ts';
import { Turns } from '../../core/util/turns.ts';
import { BlobFetcher } from '../download/blob-fetcher.ts';
import type { BlobStates } from '../plan.ts';
import { ownedBy } from './installed.ts';
import { REPAIR_OWNER, TRANSIT_OWNER } from './names.ts';
import type { OllamaAdmin } from './ollama-admin.ts';
import { hasBlob, type OllamaParts, present } from './presence.ts';
import { Repairer } from './repair.ts';
import { Safeguard } from './safeguard.ts';
import type { OllamaStore } from './store.ts';

/** Ollama reads every manifest for a list, and each pin needs several. With a rest between two, many pins share each. */
const LIST_REST = 9;
const MAX_LIST_REST_MS = 500;
/** A repair that cannot be ended, as on a full disk, copies a whole blob at each try. */
const RESUME_RETRY_MS = 30_000;

export interface ManagedOllamaOptions {
  ollama: OllamaAdmin;
  /** Opens Ollama's models folder. Without one, corruption and a full disk are not seen in advance. */
  store?: ((names: Safeguard, ollama: OllamaAdmin) => OllamaStore) | undefined;
  /** Whether a locked pin has this name. */
  isDelivered(name: string): boolean;
}

/** The Ollama that models are delivered to, with the parts that all their deliveries share. */
export class ManagedOllama {
  readonly ollama: Pick<OllamaAdmin, 'version' | 'trial' | 'unload'>;
  readonly names: Safeguard;
  readonly store: OllamaStore | undefined;
  readonly fetcher: BlobFetcher;
  /** Few models are downloaded at once, and few installed and tried, so that the first serves long before the last. */
  readonly turns = { download: new Turns(4, 2000), finish: new Turns(8, 30_000), trial: new Turns(2, 30_000) };
  readonly #parts: OllamaParts;
  readonly #repairer: Repairer | undefined;
  readonly #list = shared(
    () => this.names.tags(),
    (tookMs) => Math.min(LIST_REST * tookMs, MAX_LIST_REST_MS),
  );
  readonly #resume = shared(async () => this.#repairer?.resume());
  #resumeAt = 0;

  constructor({ ollama, store, isDelivered }: ManagedOllamaOptions) {
    this.ollama = ollama;
    this.names = new Safeguard(ollama, () => this.store);
    this.store = store?.(this.names, ollama);
    this.#parts = { ollama, names: this.names, store: this.store };
    this.#repairer = this.store && new Repairer({ ...this.#parts, store: this.store, isDelivered });
    this.fetcher = new BlobFetcher(this.#parts, this.#repairer);
  }

  /** Ollama's list, once any repair that was cut off has been ended, so that it has the names which that took away. */
  async tags(): Promise<Tags> {
    const tags = await this.#list();
    const unfinished = [REPAIR_OWNER, TRANSIT_OWNER].some((owner) => ownedBy(owner, tags).scratch.length > 0);
    if (!unfinished || !this.#repairer || this.#repairer.swapping || performance.now() < this.#resumeAt) return tags;
    await this.store?.proof.check();
    // If it fails, the pins that it concerns find their blob missing, and report what keeps that from arriving.
    await this.#resume().catch(() => {
      this.#resumeAt = performance.now() + RESUME_RETRY_MS;
    });
    return this.names.tags();
  }

  get repairs(): Pick<Repairer, 'swapping' | 'swaps'> {
    return this.#repairer ?? { swapping: undefined, swaps: 0 };
  }

  async inspect(blobs: readonly Descriptor[]): Promise<BlobStates> {
    const { store } = this;
    await store?.proof.check();
    // All at once, so that the hasher can take the smallest first.
    const hashed = await Promise.all(blobs.map(({ digest }) => store?.stateOf(digest) ?? 'absent'));
    const states = new Map(blobs.map((blob, at) => [blob, hashed[at]]));
    for (const blob of await this.present(blobs.filter((each) => states.get(each) === 'absent'))) {
      // The blob may have arrived, or gone, only just now.
      const state = (await store?.stateOf(blob.digest)) ?? 'sound';
      if (store && state === 'absent' && (await hasBlob(this.#parts, blob.digest))) throw store.whyAbsent(blob.digest);
      states.set(blob, state);
    }
    return {
      missing: blobs.filter((blob) => states.get(blob) === 'absent'),
      corrupt: blobs.filter((blob) => states.get(blob) === 'corrupt'),
    };
  }

  /** The blobs that Ollama has, whole or not. */
  present(blobs: readonly Descriptor[]): Promise<Descriptor[]> {
    return present(this.#parts, blobs);
  }
}
