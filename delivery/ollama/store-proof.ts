// Whether a folder is the one that Ollama uses. A copy of it looks the same, so Ollama is given a name to write there.
import { randomBytes } from 'node:crypto';
import { type Layout, lookUp } from '../../core/store/manifests.ts';
import { OR_NO_STORE } from '../../core/store/unreadable.ts';
import type { Connection } from '../../core/upstream/connection.ts';
import { backoffDelay } from '../../core/util/backoff.ts';
import { shared } from '../../core/util/shared.ts';
import { DeliveryError } from '../error.ts';
import { indexOf, ownedBy } from './installed.ts';
import { PROBE_OWNER, scratchPath } from './names.ts';
import type { OllamaAdmin } from './ollama-admin.ts';
import type { Safeguard } from './safeguard.ts';
import { holderOf } from './scratch.ts';

const BACKOFF = { firstMs: 1000, maxMs: 300_000 };
/** A wipe, or another gate's own proof, can take the name away before it is seen. */
const TRIES = 2;

export class StoreProof {
  /** Resolves with the layout that Ollama wrote. Rejects if the folder is another, or if Ollama cannot write. */
  readonly prove = shared(() => this.#prove());
  /** Why the folder must not be relied on. */
  fault: DeliveryError | undefined;
  readonly #path: string;
  readonly #names: Safeguard;
  readonly #ollama: OllamaAdmin;
  /** The process that was last asked. The next may have another folder, or another layout. */
  #process: Connection | undefined;
  #layout: Layout | undefined;
  #checking: Promise<unknown> | undefined;
  #failures = 0;
  #retryAt = 0;

  constructor(path: string, names: Safeguard, ollama: OllamaAdmin) {
    this.#path = path;
    this.#names = names;
    this.#ollama = ollama;
  }

  /** Undefined unless it is proved for the Ollama that is running now. */
  get layout(): Layout | undefined {
    return this.#process?.closed === false ? this.#layout : undefined;
  }

  /** Whether `check` has to ask Ollama. */
  get due(): boolean {
    return this.#checking !== undefined || this.#process?.closed !== false || performance.now() >= this.#retryAt;
  }

  /** Proves once for each run of Ollama. An Ollama that cannot write gives no proof: its list must match the folder. */
  async check(): Promise<void> {
    if (this.due) {
      this.#checking ??= this.prove()
        .catch(() => {})
        .finally(() => {
          this.#checking = undefined;
        });
      await this.#checking;
    }
    if (this.fault) throw this.fault;
  }

  async #prove(): Promise<Layout> {
    if (this.#process?.closed !== false) {
      [this.#layout, this.#failures, this.#retryAt] = [undefined, 0, 0];
      this.#process = await this.#ollama.watch();
    }
    // An Ollama that is not up yet is asked again at once.
    const tags = await this.#names.tags();
    try {
      for (const name of ownedBy(PROBE_OWNER, tags).scratch) await this.#names.remove(name);
      const [[model] = []] = indexOf(tags).byOwner.get(undefined) ?? [];
      const layout = await this.#look(model?.name);
      [this.#layout, this.fault, this.#failures, this.#retryAt] = [layout, undefined, 0, Number.POSITIVE_INFINITY];
      return layout;
    } catch (error) {
      this.#retryAt = performance.now() + backoffDelay(++this.#failures, BACKOFF);
      throw error;
    }
  }

  async #look(model: string | undefined): Promise<Layout> {
    for (let tries = 1; ; tries++) {
      const name = await this.#write(model);
      const { names, problem } = lookUp(this.#path, name);
      await this.#names.remove(name);
      if (names[0]) return names[0].layout;
      if (tries < TRIES) continue;
      this.#layout = undefined;
      this.fault = problem
        ? new DeliveryError('StoreUnreadable', problem)
        : new DeliveryError(
            'StoreMismatch',
            `${this.#path} is not this Ollama's store, or has a layout that modelpin does not know: ` +
              `give the folder in Ollama's OLLAMA_MODELS, ${OR_NO_STORE}`,
          );
      throw this.fault;
    }
  }

  /** An Ollama in a container may be unable to pull from this process, but can still copy one of its models. */
  async #write(model: string | undefined): Promise<string> {
    const path = scratchPath(PROBE_OWNER, randomBytes(6).toString('hex'));
    try {
      return await this.#names.putManifest(path, holderOf([]));
    } catch (error) {
      if (!model) throw error;
      await this.#names.copy(model, `127.0.0.1:1/${path}`);
      return `127.0.0.1:1/${path}`;
    }
  }
}
