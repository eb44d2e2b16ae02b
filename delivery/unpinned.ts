// Finds the models that deleted pins left on the server.
import type { UnpinnedModel } from '../core/table/delivery.ts';
import type { Table } from '../core/table/table.ts';
import type { Listing, Tags } from '../core/upstream/ollama-api.ts';
import { indexOf, isDisposable } from './ollama/installed.ts';
import { originOf, ownerId, ownerOf } from './ollama/names.ts';
import { pinsByName } from './pins.ts';

/** The names that a table has a use for, each as its `ownerId`. */
export interface Claims {
  /** Locked pins and refused ones, whose second names stay. */
  locked: ReadonlySet<string>;
  /** Every pin, locked or not. */
  pinned: ReadonlySet<string>;
  prune: boolean;
}

export function claimsOf({ models, refusals, unreadable, gate }: Table): Claims {
  const refused = refusals.flatMap(({ names }) => names);
  const served = models.flatMap(({ targets }) => targets.map(({ model }) => model));
  return {
    locked: new Set([...pinsByName(models).keys(), ...refused].map(ownerId)),
    pinned: new Set([...served, ...refused].map(ownerId)),
    // A refused pin does not always show what its model is called on the server.
    prune: Boolean(gate?.prune) && refusals.length === 0 && !unreadable,
  };
}

/** The pin's own name, if this second name shows that delivery put the model there and the name still holds it. */
export function deliveredUnder(secondName: Listing, tags: Tags): Listing | undefined {
  if (originOf(secondName.name) !== 'delivered' || !isDisposable(secondName)) return undefined;
  const owner = ownerOf(secondName.name);
  const rows = indexOf(tags).byDigest.get(secondName.digest) ?? [];
  const isAlsoUsers = rows.some((row) => ownerOf(row.name) === owner && !isDisposable(row));
  return isAlsoUsers ? undefined : rows.find(({ name }) => !ownerOf(name) && ownerId(name) === owner);
}

/** Models that the user has under an ordinary name are left out, since anyone may read this list. */
export function unpinnedModels(tags: Tags, { pinned }: Claims): UnpinnedModel[] {
  const { byOwner, byDigest } = indexOf(tags);
  const rows = [...byOwner].flatMap(([owner, names]) => (owner === undefined || pinned.has(owner) ? [] : names.flat()));
  return rows.flatMap((row): UnpinnedModel[] => {
    const { name, digest, size: bytes } = row;
    if (!originOf(name)) return [];
    const own = deliveredUnder(row, tags);
    if (own) return [{ name: own.name, secondName: name, digest, bytes }];
    return byDigest.get(digest)?.every((other) => ownerOf(other.name)) ? [{ name, digest, bytes }] : [];
  });
}
