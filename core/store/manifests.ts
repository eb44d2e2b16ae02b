// Where Ollama keeps a model's manifest. Its layers are always at blobs/sha256-HEX.
//   Before 0.40: a file, manifests/HOST/NAMESPACE/MODEL/TAG.
//   From 0.40:   a blob, with a link at manifests-v2/HOST/NAMESPACE/MODEL/TAG. The older folder is read too.
// Either folder can be out of date, after a downgrade or a pull, so the server's own list decides which one counts.
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { canonicalName, DEFAULT_HOSTS, parseName } from '../table/model-name.ts';
import { codeOf } from '../util/errors.ts';
import { readName, type StoredManifest, type StoredName } from './manifest-file.ts';
import { ambiguousMs, isCurrent, type Stamp, stampOf } from './stamp.ts';
import { explainUnreadable } from './unreadable.ts';

/** The newest first, as Ollama reads them. */
const LAYOUTS = ['manifests-v2', 'manifests'] as const;
export type Layout = (typeof LAYOUTS)[number];

/** What the store had under one name at one moment, in any layout. */
export interface Lookup {
  /** One for each layout, and for each spelling that differs only in case, since Ollama may take any of those. */
  names: (StoredName & { layout: Layout })[];
  manifests: StoredManifest[];
  /** Every folder in which another file for the name could appear. */
  folders: Stamp[];
  /** A further change would alter one of the stamps. */
  reliable: boolean;
  /** A file or folder on the way that could not be read, with the remedy. */
  problem: string | undefined;
}

export function lookUp(store: string, name: string): Lookup {
  const now = Date.now();
  const folders = [stampOf(store)];
  const problems: string[] = [];
  const names = LAYOUTS.flatMap((layout) => {
    let paths = [join(store, layout)];
    for (const spellings of pathOf(name)) {
      folders.push(...paths.map(stampOf));
      paths = paths.flatMap((folder) =>
        entriesOf(folder, problems).flatMap((entry) =>
          // Paths are made of what a folder lists, so no name leads out of the store.
          spellings.includes(decode(entry).toLowerCase()) ? join(folder, entry) : [],
        ),
      );
    }
    return paths.map((path) => ({ ...readName(store, path), layout }));
  });
  const stamps = [...folders, ...names.flatMap(({ stamps }) => stamps)];
  const problem = problems[0] ?? names.find(({ problem }) => problem)?.problem;
  const reliable = !problem && stamps.every((stamp) => ambiguousMs(stamp, now) === 0);
  return { names, manifests: names.flatMap(({ manifests }) => manifests), folders, reliable, problem };
}

export function stillHolds({ names, folders, reliable }: Lookup): boolean {
  return reliable && names.every(({ stamps }) => stamps.every(isCurrent)) && folders.every(isCurrent);
}

/** The manifests behind the digests that Ollama lists for the name. Undefined unless the store has just those. */
export function asListed({ names }: Lookup, digests: readonly string[]): StoredManifest[] | undefined {
  const isListed = ({ digest }: StoredManifest) => digests.includes(digest);
  const found = names.flatMap(({ manifests }) => (manifests.every(isListed) ? manifests : []));
  const manifests = digests.flatMap((digest) => found.find((each) => each.digest === digest) ?? []);
  return manifests.length === digests.length ? manifests : undefined;
}

/** Every name that a server with this layout has, also those that its list lacks because their config is corrupt. */
export function allNames(store: string, layout: Layout): (StoredName & { name: string })[] {
  const problems: string[] = [];
  const taken = new Set<string>();
  const names = LAYOUTS.slice(LAYOUTS.indexOf(layout)).flatMap((folder) => {
    let paths: string[][] = [[]];
    for (let depth = 0; depth < 4; depth++) {
      paths = paths.flatMap((parts) =>
        entriesOf(join(store, folder, ...parts), problems).map((entry) => [...parts, entry]),
      );
    }
    const own = paths
      .map((parts) => ({ parts, name: `${decode(parts.slice(0, 3).join('/'))}:${parts[3]}` }))
      .filter(({ name }) => !taken.has(canonicalName(name)));
    for (const { name } of own) taken.add(canonicalName(name));
    return own.map(({ parts, name }) => ({ name, ...readName(store, join(store, folder, ...parts)) }));
  });
  if (problems[0]) throw new Error(problems[0]);
  return names;
}

/** For each level of folders, what its entry may be called, in lower case. */
function pathOf(name: string): string[][] {
  const { host, namespace, model, tag } = parseName(name.toLowerCase());
  return [DEFAULT_HOSTS.includes(host) ? DEFAULT_HOSTS : [host], [namespace], [model], [tag]];
}

/** The newer layout escapes the colon before a port. */
function decode(entry: string): string {
  return entry.replace(/%3a/gi, ':');
}

function entriesOf(folder: string, problems: string[]): string[] {
  try {
    return readdirSync(folder);
  } catch (error) {
    if (codeOf(error) !== 'ENOENT' && codeOf(error) !== 'ENOTDIR') problems.push(explainUnreadable(folder, error));
    return [];
  }
}
