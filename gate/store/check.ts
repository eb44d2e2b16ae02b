// Ollama's protocol, with each check of a pin taken down to the files in its store.

import { type Blob, changed, needsHashing } from '../../core/store/blobs.ts';
import type { Lookup } from '../../core/store/manifests.ts';
import { wasMoved } from '../../core/store/stamp.ts';
import type { Backend, Target } from '../../core/table/table.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import { rowsOf } from '../../core/upstream/pin.ts';
import { settledWithin } from '../../core/util/wait.ts';
import type { PinCheck, Protocol, Session } from '../../proxy/protocols/protocol.ts';
import type { StoreFaults } from './faults.ts';
import { firstFault, type Weights } from './weights.ts';

/** For this long, unchanged files stand in for Ollama's list, which costs it a read of every manifest. */
const LIST_MAX_AGE_MS = 3000;
/** A file that changes during this many hashes is being written. */
const HASH_TRIES = 2;
/** A name that changes during this many lists is being written. */
const LIST_TRIES = 3;
const CLOSED_POLL_MS = 100;

interface Listed {
  check: PinCheck;
  backend: Backend;
  lookup: Lookup;
  at: number;
}

/** The files that a check rests on. */
interface Evidence {
  lookup: Lookup;
  blobs: Blob[];
}

const EVIDENCE = new WeakMap<PinCheck, Evidence>();

export function withWeights(ollama: Protocol, weights: Weights, faults: StoreFaults): Protocol {
  return { ...ollama, open: (dial, address) => wrap(ollama.open(dial, address), weights, faults) };
}

/** Waits for `work`, unless the session's connection is closed first, as it is when the client has left. */
export async function whileConnected(work: Promise<unknown> | undefined, session: Session): Promise<void> {
  // A closed connection fails the ping, with the reason.
  while (work && !(await settledWithin(work, CLOSED_POLL_MS))) if (session.transport.closed) await session.ping();
  await work;
}

/** It has no `recall`: every request looks at the files for itself. */
function wrap(inner: Session, weights: Weights, faults: StoreFaults): Session {
  const { transport } = inner;
  const lists = new WeakMap<Target, Listed>();

  async function list(target: Target, backend: Backend, since?: PinCheck): Promise<Listed> {
    const last = lists.get(target);
    const at = performance.now();
    const recent = last?.backend === backend && at - last.at < LIST_MAX_AGE_MS && !transport.closed;
    if (recent && last.lookup === weights.lookUp(target)) return last;
    lists.delete(target);
    // The list tells which of the store's manifests count, provided that they were the same before and after it.
    for (let tries = 1, earlier = weights.lookUp(target); ; tries++) {
      const check = await inner.verify(target, backend, since);
      const lookup = weights.lookUp(target);
      if (sameManifests(earlier, lookup)) return { check, backend, lookup, at };
      if (tries === LIST_TRIES) throw new UpstreamError('drift', `the manifest of ${target.model} keeps changing`);
      earlier = lookup;
    }
  }

  async function before(target: Target, backend: Backend): Promise<PinCheck> {
    for (let tries = 0; ; tries++) {
      const listed = await list(target, backend);
      // After the list, so that it is about the Ollama which gave that.
      await whileConnected(faults.proving(), inner);
      const { lookup } = listed;
      const digests = digestsOf(listed.check);
      const refusal = (problem: string) => new UpstreamError('drift', `${target.model} is not served: ${problem}`);
      const fault = faults.ofName(target.model, lookup, digests);
      if (fault) throw refusal(fault.message);
      lists.set(target, listed);
      const blobs = digests.flatMap((digest) => weights.blobsOf(digest));
      if (blobs.every((blob) => blob.hash === blob.digest && blob.unloaded)) {
        const check: PinCheck = { ...listed.check, verified: 'weights' };
        EVIDENCE.set(check, { lookup, blobs });
        return check;
      }
      const known = blobs.some(needsHashing) ? undefined : faults.logged(target.model, firstFault(blobs));
      if (known) throw refusal(known.message);
      if (tries === HASH_TRIES) throw refusal('its files keep changing');
      await whileConnected(Promise.all(digests.map((digest) => weights.prepare(digest))), inner);
    }
  }

  async function after(target: Target, backend: Backend, since: PinCheck): Promise<PinCheck> {
    const listed = await list(target, backend, since);
    const evidence = EVIDENCE.get(since);
    if (!evidence || !sameManifests(evidence.lookup, listed.lookup)) {
      throw new UpstreamError('drift', `the manifest of ${target.model} changed on disk while it answered`);
    }
    for (const digest of digestsOf(since)) weights.blobsOf(digest);
    requireUnchanged(evidence.blobs);
    lists.set(target, listed);
    return since;
  }

  /** For a call that may load the model. It is cut off if a blob is found changed, so that it loads no old file late. */
  function rely(check: PinCheck): () => void {
    const { blobs = [] } = EVIDENCE.get(check) ?? {};
    requireUnchanged(blobs);
    for (const { users } of blobs) users.add(transport);
    return () => {
      for (const { users } of blobs) users.delete(transport);
    };
  }

  return {
    transport,
    verify(target, backend, since) {
      if (!target.digests) return inner.verify(target, backend, since);
      return since ? after(target, backend, since) : before(target, backend);
    },
    async *call(call) {
      const done = rely(call.check);
      try {
        return yield* inner.call(call);
      } finally {
        done();
      }
    },
    async render(chat, plan, check) {
      const done = rely(check);
      try {
        return await inner.render?.(chat, plan, check);
      } finally {
        done();
      }
    },
    ping: () => inner.ping(),
    describe: inner.describe?.bind(inner),
    inventory: inner.inventory?.bind(inner),
  };
}

function digestsOf({ listing }: PinCheck): string[] {
  return listing ? rowsOf(listing).map(({ digest }) => digest) : [];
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

function requireUnchanged(blobs: Blob[]): void {
  const replaced = blobs.find((blob) => blob.replaced);
  if (replaced) throw changed(replaced);
}
