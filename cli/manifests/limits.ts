// Entries of `gate.limits` that are valid, but will not do what they seem to.
import { type CallerLimit, limitOf, matchesEveryone } from '../../core/table/gate.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import type { GateSpec } from '../../crds/src/gate.ts';
import { closest } from '../suggest.ts';
import type { Path } from './problem.ts';

interface Finding {
  /** From the list of limits. */
  path: Path;
  message: string;
}

/** `pinned` has every name of the backend's pins in the files, which may be none. */
export function limitWarnings({ limits = [], callers, unpinned }: GateSpec, pinned: readonly string[]): Finding[] {
  const anonymous = limits.find(matchesEveryone);
  return limits.flatMap((limit, index) => {
    if (isShadowed(limit, limits.slice(0, index)))
      return { path: [index], message: 'never holds, since the first match wins: move it above the earlier entries' };
    const unknown = [
      ...prefixedNames(limit, index),
      ...(unpinned === 'Refuse' && pinned.length > 0 ? unknownModels(limit, index, pinned) : []),
    ];
    if (callers !== 'Anyone' || !isStricter(limit, anonymous)) return unknown;
    const message =
      'a caller escapes this limit by showing no key: set callers: Authenticated, ' +
      'or end the list with an entry for everyone that is as strict';
    return [{ path: [index], message }, ...unknown];
  });
}

function isShadowed(limit: CallerLimit, earlier: CallerLimit[]): boolean {
  if (matchesEveryone(limit)) return earlier.some(matchesEveryone);
  const callers = [...limit.keys.map((key) => `key/${key}`), ...limit.namespaces.map((name) => `namespace/${name}`)];
  return callers.every((caller) => limitOf({ limits: earlier }, caller));
}

function isStricter(limit: CallerLimit, other: CallerLimit | undefined): boolean {
  const isLower = (field: 'maxRunning' | 'tokensPerDay') =>
    (limit[field] ?? Number.POSITIVE_INFINITY) < (other?.[field] ?? Number.POSITIVE_INFINITY);
  const own = limit.models?.map(canonicalName);
  const hasFewerModels = own !== undefined && !other?.models?.every((name) => own.includes(canonicalName(name)));
  return isLower('maxRunning') || isLower('tokensPerDay') || hasFewerModels;
}

/** The log and `modelpin top` show `key/NAME`. A limit that is written so would hold for nobody. */
function prefixedNames(limit: CallerLimit, index: number): Finding[] {
  return (['keys', 'namespaces'] as const).flatMap((field) =>
    limit[field].flatMap((name, at) => {
      const message = `matches no caller, since no name has a slash: write ${name.split('/').at(-1)}`;
      return name.includes('/') ? { path: [index, field, at], message } : [];
    }),
  );
}

function unknownModels({ models = [] }: CallerLimit, index: number, pinned: readonly string[]): Finding[] {
  return models.flatMap((name, at) => {
    if (pinned.some((each) => canonicalName(each) === canonicalName(name))) return [];
    const meant = closest(name, pinned);
    const message = `no pin of this backend in these files is named ${name}${meant ? `; did you mean ${meant}?` : ''}`;
    return { path: [index, 'models', at], message };
  });
}
