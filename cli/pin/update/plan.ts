// Works out which fields change when a pin moves, as plain data.

import { isLock, type Lock, parseLock } from '../../../core/llama/lock.ts';
import { digestOf } from '../../../core/registry/manifest.ts';
import { canonicalName } from '../../../core/table/model-name.ts';
import { bareDigest } from '../../../core/upstream/ollama-api.ts';
import { messageOf } from '../../../core/util/errors.ts';
import type { DeliverySpec } from '../../../crds/src/delivery.ts';
import type { BackendRef, ModelSpec } from '../../../crds/src/pinned-model.ts';

/** The fields that an update reads. */
export type PinFields = Pick<ModelSpec, 'model' | 'digest' | 'alsoAccept'> & {
  delivery?: Pick<DeliverySpec, 'manifests' | 'repositories'> | undefined;
  backends: Pick<BackendRef, 'name' | 'model' | 'digest' | 'alsoAccept' | 'unverified'>[];
  /** The annotation that names its branches. */
  follow?: string | undefined;
};

/** One digest of a pin, and the name whose tag it follows. */
export interface Followed {
  model: string;
  digest: string;
  /** The entries of `spec.backends` that are held to it. */
  backends: number[];
  /** Whether this is `spec.digest`. */
  shared: boolean;
}

export interface Move extends Followed {
  to: string;
  manifest?: string | undefined;
}

/** A field of the spec, and its new value. Digests are bare. */
export type Change =
  | { at: (string | number)[]; key: 'digest'; value: string }
  | { at: (string | number)[]; key: 'alsoAccept' | 'manifests' | 'repositories'; value: string[] };

/**
 * The digests that follow a tag. One tag cannot be two digests, so where backends differ under one name, `spec.digest`
 * follows it and the others are `held`. With `backend`, only that one's digests count.
 */
export function digestsOf(pin: PinFields, backend?: string): { followed: Followed[]; held: Followed[] } {
  const entries = pin.backends.flatMap((ref, index) => {
    const digest = ref.unverified ? undefined : (ref.digest ?? pin.digest);
    return digest ? { index, model: ref.model ?? pin.model, digest: bareDigest(digest), inherits: !ref.digest } : [];
  });
  // A lock of files follows its weights, whatever the model is called.
  const leadOf = ({ model, digest }: Pick<Followed, 'model' | 'digest'>) =>
    weightsOf(lockAt(pin, digest)) ?? canonicalName(model);
  const keyOf = (entry: Pick<Followed, 'model' | 'digest'>) => `${entry.digest} ${leadOf(entry)}`;
  // `spec.digest` may go by several names, of which the pin's own is the likeliest to be the registry's.
  const heirs = entries.filter(({ inherits }) => inherits);
  const users = heirs.length > 0 ? heirs : entries.filter(({ digest }) => digest === bareDigest(pin.digest ?? ''));
  const main = users.find(({ model }) => canonicalName(model) === canonicalName(pin.model)) ?? users[0];
  const groups = Map.groupBy(entries, (entry) => keyOf(entry.inherits && main ? main : entry));
  const all = [...groups.values()].flatMap((group): Followed[] => {
    const head = main && group.includes(main) ? main : group[0];
    const backends = group.map(({ index }) => index);
    return head ? [{ model: head.model, digest: head.digest, backends, shared: head === main }] : [];
  });
  const wanted = all.filter(({ backends }) => !backend || backends.some((at) => pin.backends[at]?.name === backend));
  const held = wanted.filter(
    (one) => !one.shared && wanted.some((other) => other !== one && leadOf(other) === leadOf(one)),
  );
  return { followed: wanted.filter((one) => !held.includes(one)), held };
}

/** Each old digest goes first in its `alsoAccept`, which keeps `accept` of them. A dropped one takes its manifest along. */
export function plan(pin: PinFields, moves: readonly Move[], accept: number): { changes: Change[]; dropped: string[] } {
  const after = structuredClone(pin);
  const changes: Change[] = [];
  for (const { digest, to, backends, shared } of moves) {
    const holders = [
      ...(shared ? [{ at: [], fields: after }] : []),
      ...backends.map((index) => ({ at: ['backends', index], fields: after.backends[index] })),
    ];
    for (const { at, fields } of holders) {
      // An entry with neither field has the spec's.
      if (!fields || (fields.digest === undefined && fields.alsoAccept === undefined)) continue;
      if (fields.digest !== undefined) {
        fields.digest = to;
        changes.push({ at, key: 'digest', value: to });
      }
      const earlier = new Set([digest, ...(fields.alsoAccept ?? []).map(bareDigest)]);
      fields.alsoAccept = [...earlier].filter((each) => each !== to).slice(0, accept);
      changes.push({ at, key: 'alsoAccept', value: fields.alsoAccept });
    }
  }

  const accepted = namedDigests(after);
  const dropped = [...namedDigests(pin)].filter((digest) => !accepted.has(digest));
  if (pin.delivery) {
    const { manifests } = pin.delivery;
    const added = moves.flatMap(({ manifest }) => (manifest && !manifests.includes(manifest) ? manifest : []));
    const kept = manifests.filter((text) => !dropped.includes(digestOf(text)));
    changes.push({ at: ['delivery'], key: 'manifests', value: [...new Set(added), ...kept] });
  }
  return { changes, dropped };
}

/** The pin's manifest of this digest, if that is a lock of files and not a model of Ollama's. */
export function lockAt({ delivery }: Pick<PinFields, 'delivery'>, digest: string | undefined): string | undefined {
  return delivery?.manifests.find((text) => digestOf(text) === digest && isLock(text));
}

/** An error's message is written to follow the pin's name. */
export function parsePinnedLock(text: string): Lock {
  try {
    return parseLock(text);
  } catch (error) {
    throw new Error(`its manifest ${messageOf(error)}`);
  }
}

function weightsOf(lock: string | undefined): string | undefined {
  try {
    return lock && parseLock(lock).files[0]?.name;
  } catch {
    return lock;
  }
}

/** Every digest that the pin has in a field. */
export function namedDigests(pin: PinFields): Set<string> {
  const written = [pin, ...pin.backends].flatMap(({ digest, alsoAccept = [] }) => [digest ?? [], alsoAccept].flat());
  return new Set(written.map(bareDigest));
}
