import type { Lock } from '../../core/llama/lock.ts';
import { parseLock } from '../../core/llama/lock.ts';
import { digestOf } from '../../core/registry/manifest.ts';
import type { Table } from '../../core/table/table.ts';
import { short } from '../../core/upstream/pin.ts';
import { messageOf } from '../../core/util/errors.ts';
import type { Problem } from './served-model.ts';

/** The locks in a table, by digest. */
export class Locks {
  readonly #all = new Map<string, Lock | Problem>();

  /** A lock that `last` has stays the same object, since verdicts are kept by it. */
  constructor(table?: Table, last?: Locks) {
    for (const text of table?.models.flatMap(({ delivery }) => delivery?.manifests ?? []) ?? []) {
      const digest = digestOf(text);
      this.#all.set(digest, (last ? last.#all.get(digest) : undefined) ?? read(text));
    }
  }

  get(digest: string): Lock | Problem {
    const message = `no manifest in delivery.manifests hashes to ${short(digest)}: 'modelpin pin NAME --weights SPEC' writes it`;
    return this.#all.get(digest) ?? { reason: 'NoManifest', message };
  }

  /** Those of these digests that have a lock. */
  of(digests: readonly string[]): Lock[] {
    return digests.map((digest) => this.#all.get(digest)).filter((each) => each !== undefined && 'files' in each);
  }
}

function read(text: string): Lock | Problem {
  try {
    return parseLock(text);
  } catch (error) {
    return { reason: 'ManifestInvalid', message: `the manifest ${messageOf(error)}` };
  }
}
