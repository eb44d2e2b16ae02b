// What a server's list says of one pinned name.
import type { KeptModel } from '../../core/table/delivery.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import type { Listing, Tags } from '../../core/upstream/ollama-api.ts';
import { isNameOf, ORIGINS, type Origin, originOf, ownerId, ownerOf } from './names.ts';

export type Version = Listing & { origin: Origin };

export interface Installed {
  /** Those under the name itself. */
  rows: readonly Listing[];
  /** Under their second names. Of two names for one digest, the one that cannot be removed comes first. */
  versions: Version[];
  /** The rows of second names that no longer hold just the version that they were made for. */
  changed: Listing[];
  /** Delivery's other names for it, which keep the blobs of an unfinished download. */
  scratch: string[];
  /** The models among these that delivery did not put there, and that have no ordinary name. */
  kept: KeptModel[];
  /** Whether the server has this digest under any name, other than by delivery. */
  isUsers(digest: string): boolean;
}

interface Index {
  byOwner: Map<string | undefined, (readonly Listing[])[]>;
  byDigest: Map<string, Listing[]>;
}

/** Every pin reads the same list, so it is sorted once. */
const indexes = new WeakMap<Tags, Index>();

export function indexOf(tags: Tags): Index {
  const index = indexes.get(tags) ?? {
    byOwner: Map.groupBy(tags.values(), ([row]) => row && ownerOf(row.name)),
    byDigest: Map.groupBy([...tags.values()].flat(), ({ digest }) => digest),
  };
  indexes.set(tags, index);
  return index;
}

export function installedOf(model: string, tags: Tags): Installed {
  return { ...ownedBy(ownerId(model), tags), rows: tags.get(canonicalName(model)) ?? [] };
}

export function ownedBy(owner: string, tags: Tags): Omit<Installed, 'rows'> {
  const { byOwner, byDigest } = indexOf(tags);
  const [versions, changed, scratch]: [Version[], Listing[], string[]] = [[], [], []];
  for (const rows of byOwner.get(owner) ?? []) {
    const [row] = rows;
    if (!row) continue;
    const origin = originOf(row.name);
    if (!origin) scratch.push(row.name);
    else if (rows.length === 1 && isNameOf(row.name, row.digest)) versions.push({ ...row, origin });
    else changed.push(...rows);
  }
  const namesOf = (digest: string) => byDigest.get(digest) ?? [];
  return {
    versions: versions.sort((a, b) => ORIGINS.indexOf(a.origin) - ORIGINS.indexOf(b.origin)),
    changed,
    scratch,
    kept: [...versions.filter(({ origin }) => origin !== 'delivered'), ...changed]
      .filter(({ digest }) => namesOf(digest).every(({ name }) => ownerOf(name)))
      .map(({ name, digest, size }) => ({ name, digest, bytes: size }))
      .sort((a, b) => a.name.localeCompare(b.name)),
    isUsers(digest) {
      const delivered = namesOf(digest).flatMap((row) =>
        originOf(row.name) === 'delivered' ? (ownerOf(row.name) ?? []) : [],
      );
      // Another pin's tag has its model from delivery too.
      return namesOf(digest).some((row) => !isDisposable(row) && !delivered.includes(ownerId(row.name)));
    },
  };
}

/** Whether delivery made this name, for something that delivery put there. */
export function isDisposable({ name, digest }: Pick<Listing, 'name' | 'digest'>): boolean {
  const origin = originOf(name);
  return origin ? origin === 'delivered' && isNameOf(name, digest) : ownerOf(name) !== undefined;
}

export function has(rows: readonly Listing[], digest: string | undefined): boolean {
  return rows.some((row) => row.digest === digest);
}

export function timeOf({ modified_at = '' }: Listing): number {
  return Date.parse(modified_at) || 0;
}
