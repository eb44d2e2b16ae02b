// The check of a pin, taken down to the files in Ollama's store.

import { type Blob, changed, needsHashing } from '../../core/store/blobs.ts';
import type { Lookup } from '../../core/store/manifests.ts';
import { wasMoved } from '../../core/store/stamp.ts';
import type { Backend, Target } from '../../core/table/table.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import { rowsOf } from '../../core/upstream/pin.ts';
import type { Verified } from '../../proxy/pipeline/pinned-connection.ts';
import type { PinCheck, Session } from '../../proxy/protocols/protocol.ts';
import { NotReady } from '../server.ts';
import type { StoreFaults } from './faults.ts';
import { firstFault, type Weights } from './weights.ts';

/** For this long, unchanged files stand in for Ollama's list, which costs it a read of every manifest. */
const LIST_MAX_AGE_MS = 3000;
/** A file that changes during this many hashes is being written. */
const HASH_TRIES = 2;
/** A name that changes during this many lists is being written. */
const LIST_TRIES = 3;

interface Listed {
  check: PinCheck;
  backend: Backend;
  lookup: Lookup;
  at: number;
}

/** Ollama's last word on each pin. It goes by connection, since a new Ollama may have another store. */
const LISTS = new WeakMap<Session, WeakMap<Target, Listed>>();

/** The checks of one request. */
export class StoreCheck {
  readonly #faults: StoreFaults;
  readonly #weights: Weights;
  #waitedForProof = false;
  #hashes = 0;
  /** Why Ollama did not unload the model after it was hashed. */
  #failure: unknown;

  constructor(faults: StoreFaults) {
    this.#faults = faults;
    this.#weights = faults.weights;
  }

  isHashing(target: Target): boolean {
    return this.#weights.isHashing(target);
  }

  async verify(session: Session, target: Target, backend: Backend): Promise<Verified> {
    const [faults, weights, failure] = [this.#faults, this.#weights, this.#failure];
    this.#failure = undefined;
    if (failure) throw failure;
    const lists = LISTS.get(session) ?? new WeakMap<Target, Listed>();
    LISTS.set(session, lists);
    const listed = await this.#list(session, target, backend, lists);
    // After the list, so that it is about the Ollama which gave that.
    const proving = faults.proving();
    if (proving && !this.#waitedForProof) {
      this.#waitedForProof = true;
      throw new NotReady(proving);
    }
    if (proving) await proving;

    const digests = listed.check.listing ? rowsOf(listed.check.listing).map(({ digest }) => digest) : [];
    const refusal = (problem: string) => new UpstreamError('drift', `${target.model} is not served: ${problem}`);
    const fault = faults.ofName(target.model, listed.lookup, digests);
    if (fault) throw refusal(fault.message);
    lists.set(target, listed);
    const blobs = digests.flatMap((digest) => weights.blobsOf(digest));
    if (!blobs.every((blob) => blob.hash === blob.digest && blob.unloaded)) {
      const known = blobs.some(needsHashing) ? undefined : faults.logged(target.model, firstFault(blobs));
      if (known) throw refusal(known.message);
      if (this.#hashes++ >= HASH_TRIES) throw refusal('its files keep changing');
      const preparing = Promise.all(digests.map((digest) => weights.prepare(digest)));
      throw new NotReady(
        preparing.catch((error: unknown) => {
          this.#failure = error;
        }),
      );
    }

    const check: PinCheck = { ...listed.check, verified: 'weights' };
    const confirm = async (): Promise<void> => {
      const now = await this.#list(session, target, backend, lists, check);
      if (!sameManifests(listed.lookup, now.lookup)) {
        throw new UpstreamError('drift', `the manifest of ${target.model} changed on disk while it answered`);
      }
      for (const digest of digests) weights.blobsOf(digest);
      const replaced = blobs.find((blob) => blob.replaced);
      if (replaced) throw changed(replaced);
      lists.set(target, now);
    };
    return { check, confirm, release: relyOn(blobs, session) };
  }

  async #list(
    session: Session,
    target: Target,
    backend: Backend,
    lists: WeakMap<Target, Listed>,
    since?: PinCheck,
  ): Promise<Listed> {
    const weights = this.#weights;
    const last = lists.get(target);
    const at = performance.now();
    const recent = last?.backend === backend && at - last.at < LIST_MAX_AGE_MS && !session.transport.closed;
    if (recent && last.lookup === weights.lookUp(target)) return last;
    lists.delete(target);
    // The list tells which of the store's manifests count, provided that they were the same before and after it.
    for (let tries = 1, earlier = weights.lookUp(target); ; tries++) {
      const check = await session.verify(target, backend, since);
      const lookup = weights.lookUp(target);
      if (sameManifests(earlier, lookup)) return { check, backend, lookup, at };
      if (tries === LIST_TRIES) throw new UpstreamError('drift', `the manifest of ${target.model} keeps changing`);
      earlier = lookup;
    }
  }
}

/** The connection is cut if a blob is found changed, so that no call on it loads an old file late. */
function relyOn(blobs: Blob[], { transport }: Session): () => void {
  for (const { users } of blobs) users.add(transport);
  return () => {
    for (const { users } of blobs) users.delete(transport);
  };
}

function sameManifests(before: Lookup, after: Lookup): boolean {
  if (before === after) return true;
  const [was, is] = [before, after].map(({ names, manifests }) =>
    [
      ...manifests.map(({ digest }) => digest),
      ...names.flatMap(({ stamps }) => stamps.map(({ value }) => value)),
    ].join(),
  );
  return was === is && !before.folders.some((folder) => wasMoved(folder));
}
