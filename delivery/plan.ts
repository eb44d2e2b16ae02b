// What to do next for one name, from the pins and what the server holds.
import type { Descriptor, Manifest } from '../core/registry/manifest.ts';
import type { Listing } from '../core/upstream/ollama-api.ts';
import { isManifestList, short } from '../core/upstream/pin.ts';
import { DeliveryError } from './error.ts';
import type { History } from './history.ts';
import { has, type Installed, timeOf, type Version } from './ollama/installed.ts';
import { isNameOf, type Origin, originOf, versionName } from './ollama/names.ts';
import { accepts, conflict, type Wanted } from './wanted.ts';

/** Sidecars and other gates get a new table within about a minute, and until then may accept only the version before. */
export const TABLE_SKEW_MS = 120_000;

export interface BlobStates {
  missing: Descriptor[];
  corrupt: Descriptor[];
}

export interface Circumstances {
  now: number;
  /** A gate serves the name. Otherwise a model that is right already is left as it is. */
  serving: boolean;
  /** Which versions need a trial before they get the name. */
  trials: 'all' | 'replacements' | 'none';
  history: Pick<History, 'placed' | 'movedAt' | 'servedAt' | 'trials'>;
  /** A request is being answered from a second name. */
  versionInUse: boolean;
  /** Another gate has moved the tag, and to move it back would undo that. */
  yielding: boolean;
  /** Whether another gate made this name, and may still need it. */
  isOthers(name: string): boolean;
  /** Ollama has refused a write. */
  readOnly: boolean;
}

/** A step that takes a moment. */
export type Change =
  /** Gives the tag's model a second name. */
  | { kind: 'save'; from: string; digest: string; as: string }
  /** Points the tag at a version. `replaces` is the tag as Ollama spells it, if it is there. `resave` marks the tag's present model as the newest one to have been put there. */
  | { kind: 'move'; version: Version; replaces: string | undefined; resave: Version | undefined }
  | { kind: 'remove'; name: string };

/** A step that may take long, and so runs beside the others. */
export type Job =
  | { kind: 'fetch'; blobs: BlobStates }
  /** Puts the manifest under its second name. */
  | { kind: 'install'; manifest: Manifest; origin: Origin }
  | { kind: 'trial'; version: Version };

export type Step = Change | Job | { kind: 'refuse'; error: DeliveryError } | { kind: 'yield' } | { kind: 'done' };

/** `blobs` are those of the wanted version. The first rule that applies gives the step. */
export function nextStep(wanted: Wanted, installed: Installed, blobs: BlobStates, around: Circumstances): Step {
  const { model, digest, manifest } = wanted;
  const { rows, versions } = installed;
  const tag = rows[0]?.digest;
  const whole = isWhole(blobs);
  const version = versions.find((each) => each.digest === digest);
  const converted = version ? undefined : conversionOf(wanted, installed);
  const save = saveStep(wanted, installed);

  // A name that cannot safely be changed is left alone.
  if (rows.length > 1) return severalRows(wanted, rows, around);
  const rival = wanted.others.find(({ accepted }) => tag && accepted.includes(tag) && !accepted.includes(digest));
  if (rival) return { kind: 'refuse', error: conflict(model, rival) };
  if (around.yielding && tag !== digest) return { kind: 'yield' };

  // Requests may be waiting, so an earlier version that can answer at once goes before one that needs a trial.
  const { trials } = around.history;
  const answers = tag === digest ? trials.get(digest) !== false : accepts(wanted, tag);
  const earlier =
    answers || wanted.isFallback
      ? []
      : versions.filter((each) => each.digest !== digest && accepts(wanted, each.digest));
  const ready = earlier.find((each) => trials.get(each.digest));
  if (ready && !(whole && version && trials.get(digest))) return promote(wanted, installed, ready, around);

  // Next come the steps towards the wanted version that need no download.
  if (whole && tag !== digest) {
    if (version) return promote(wanted, installed, version, around);
    if (converted) return { kind: 'refuse', error: converted };
    if (!(manifest instanceof DeliveryError)) {
      return save ?? { kind: 'install', manifest, origin: installed.isUsers(digest) ? 'found' : 'delivered' };
    }
  }

  // Before a long wait, any accepted version is put under the name, and made safe from a stray pull.
  const untried = earlier.find((each) => !trials.has(each.digest));
  if (untried) return promote(wanted, installed, untried, around);
  if (save && around.serving && accepts(wanted, tag) && !around.readOnly && !converted) return save;

  // A pull can put the wanted version under the name before its trial. It serves, but nothing is removed for it.
  const untrusted = around.trials === 'all' && !wanted.isFallback && !trials.get(digest);
  if (tag === digest && whole && version && untrusted) return { kind: 'trial', version };

  if (manifest instanceof DeliveryError) {
    if (tag !== digest || !whole) return { kind: 'refuse', error: manifest };
  } else if (!whole) {
    return { kind: 'fetch', blobs };
  }

  // Nothing is removed until the wanted version serves.
  const surplus = surplusVersions(wanted, installed, around).map(({ name }) => name);
  const name = [...installed.scratch, ...surplus].find((each) => !around.isOthers(each));
  return name && !around.readOnly ? { kind: 'remove', name } : { kind: 'done' };
}

export function isWhole({ missing, corrupt }: BlobStates): boolean {
  return missing.length + corrupt.length === 0;
}

/** Undefined if the tag has no model, or one that has a second name already. */
function saveStep(wanted: Wanted, { rows: [row], versions }: Installed): Step | undefined {
  if (!row || has(versions, row.digest)) return undefined;
  const { digest } = row;
  return {
    kind: 'save',
    from: row.name,
    digest,
    as: versionName(wanted.model, digest, accepts(wanted, digest) ? 'found' : 'replaced'),
  };
}

/** The next step towards giving a version the name. */
function promote(wanted: Wanted, installed: Installed, version: Version, { trials, history }: Circumstances): Step {
  const [row] = installed.rows;
  const save = saveStep(wanted, installed);
  if (save) return save;
  const needsTrial = trials === 'all' || (trials === 'replacements' && row !== undefined);
  if (needsTrial && !history.trials.get(version.digest)) return { kind: 'trial', version };
  const isStray = ({ digest, origin }: Version) =>
    digest === row?.digest && origin === 'replaced' && version.digest === history.placed;
  return { kind: 'move', version, replaces: row?.name, resave: installed.versions.find(isStray) };
}

/** Only what delivery put there counts. The accepted ones stay longest, and then those that served last. */
function surplusVersions(wanted: Wanted, { rows, versions }: Installed, around: Circumstances): Version[] {
  if (around.versionInUse) return [];
  const { servedAt, movedAt } = around.history;
  const isAccepted = ({ digest }: Listing) => accepts(wanted, digest);
  const lastServed = ({ digest }: Listing) => servedAt.get(digest) ?? 0;
  const keep = Math.max(...wanted.pins.map(({ delivery }) => delivery.keep));
  const surplus = versions
    .filter(({ digest, origin }) => digest !== wanted.digest && origin === 'delivered')
    .sort((a, b) => +isAccepted(b) - +isAccepted(a) || lastServed(b) - lastServed(a) || timeOf(b) - timeOf(a))
    .slice(keep);
  const justMoved = around.serving && around.now - Math.max(movedAt, ...rows.map(timeOf)) < TABLE_SKEW_MS;
  return surplus.filter((version) => !(justMoved && isAccepted(version)));
}

/** Nothing but Ollama writes to a second name that delivery has loaded. To install it again would start a loop. */
function conversionOf({ digest }: Wanted, { changed }: Installed): DeliveryError | undefined {
  const rows = changed.filter(({ name }) => isNameOf(name, digest) && originOf(name));
  return rows[0] && convertedError(digest, rows);
}

function convertedError(digest: string, rows: readonly Listing[]): DeliveryError {
  return new DeliveryError(
    'ModelConverted',
    `Ollama has turned ${short(digest)} into ${rows.map((row) => short(row.digest)).join(' and ')} under the name ` +
      `${rows[0]?.name}, as 0.40.0 to 0.40.2 do when they load an older build: pin a newer build of the model, ` +
      'or upgrade Ollama and remove that name',
  );
}

/** A copy would replace one row, or all of them with one, and which of those is not in Ollama's API. */
function severalRows(wanted: Wanted, rows: readonly Listing[], { history }: Circumstances): Step {
  const [first, ...siblings] = rows;
  if (has(rows, wanted.digest) && rows.every(({ digest }) => accepts(wanted, digest))) return { kind: 'done' };
  const list = `Ollama keeps ${wanted.model} as a list of manifests, which is left alone`;
  const error = !(first && isManifestList({ ...first, siblings }))
    ? new DeliveryError('Conflict', `the server has ${rows.map(({ name }) => name).join(' and ')}: remove one`)
    : history.placed
      ? convertedError(history.placed, rows)
      : new DeliveryError('ManifestList', list);
  return { kind: 'refuse', error };
}
