// Why the gate refuses a model that Ollama lists on its pin: its files are wrong, or cannot be found or read.

import { type Fault, faultOf } from '../../core/store/blobs.ts';
import { asListed, type Lookup, lookUp } from '../../core/store/manifests.ts';
import { OR_NO_STORE } from '../../core/store/unreadable.ts';
import type { Target } from '../../core/table/table.ts';
import type { Listing } from '../../core/upstream/ollama-api.ts';
import { short } from '../../core/upstream/pin.ts';
import type { Logger } from '../../core/util/log.ts';
import type { StoreProof } from '../../delivery/ollama/store-proof.ts';
import type { Weights } from './weights.ts';

export class StoreFaults {
  readonly weights: Weights;
  readonly #proof: StoreProof;
  readonly #log: Logger;
  /** By model, so that the log has each fault once. */
  readonly #logged = new Map<string, string>();

  constructor(weights: Weights, proof: StoreProof, log: Logger) {
    this.weights = weights;
    this.#proof = proof;
    this.#log = log;
  }

  /** Resolves once it is known whether the folder is Ollama's, or that Ollama cannot be asked now. Undefined if it is known. */
  proving(): Promise<void> | undefined {
    return this.#proof.due ? this.#proof.check().catch(() => {}) : undefined;
  }

  /** Undefined too if the rows are off the pin, which is no fault of the store. */
  ofModel(target: Target, rows: readonly Listing[]): Fault | undefined {
    const digests = rows.map(({ digest }) => digest);
    if (digests.length === 0 || !digests.every((digest) => target.digests?.includes(digest))) return undefined;
    const ofName = this.ofName(target.model, this.weights.lookUp(target), digests);
    const ofBlobs = () => digests.map((digest) => this.weights.faultOf(digest)).find(Boolean);
    return ofName ?? this.logged(target.model, ofBlobs(), true);
  }

  /** A model with no pin is not hashed, but may share a blob with one that is. */
  ofUnpinned(name: string, rows: readonly Listing[]): Fault | undefined {
    const corrupt = this.weights.blobs.corrupt();
    if (corrupt.length === 0) return undefined;
    const manifests = lookUp(this.weights.path, name).manifests.filter(({ digest }) =>
      rows.some((row) => row.digest === digest),
    );
    const blob = corrupt.find(({ digest }) => manifests.some(({ text }) => text.includes(digest)));
    return blob && faultOf(blob);
  }

  /** Undefined if the store has the very manifests that Ollama lists, in a form that is known here. */
  ofName(model: string, lookup: Lookup, digests: readonly string[]): Fault | undefined {
    const { fault } = this.#proof;
    if (fault) {
      const reason = fault.reason === 'StoreMismatch' ? 'StoreMismatch' : 'StoreUnreadable';
      return this.logged(model, { reason, message: fault.message });
    }
    const manifests = digests.length > 0 ? asListed(lookup, digests) : undefined;
    if (manifests?.every(({ layers }) => layers)) return undefined;
    if (lookup.problem) return this.logged(model, { reason: 'StoreUnreadable', message: lookup.problem });
    const stored = lookup.manifests.map(({ digest }) => short(digest)).join(' and ') || 'no manifest for it';
    const message = manifests
      ? `its manifest has a form that this version of modelpin does not know: upgrade modelpin, ${OR_NO_STORE}`
      : `Ollama lists ${model} as ${digests.map(short).join(' and ')}, but ${this.weights.path} has ${stored}: ` +
        `give the folder that Ollama uses, ${OR_NO_STORE}`;
    return this.logged(model, { reason: manifests ? 'StoreUnreadable' : 'StoreMismatch', message });
  }

  /** `clears` says that no fault means a sound model, whose next fault is news again. */
  logged(model: string, fault: Fault | undefined, clears = false): Fault | undefined {
    if (fault && this.#logged.get(model) !== fault.message) {
      this.#logged.set(model, fault.message);
      this.#log.error({ model, reason: fault.reason, problem: fault.message }, 'the model is not served');
    } else if (!fault && clears) this.#logged.delete(model);
    return fault;
  }
}
