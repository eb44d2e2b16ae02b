import { digestOf, parseManifest } from '../../core/registry/manifest.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import { short } from '../../core/upstream/pin.ts';
import { messageOf } from '../../core/util/errors.ts';
import { keyOf } from '../../operator/kube/store.ts';
import { blame, type ModelManifest } from '../manifests/cross-check.ts';
import { type Diagnostic, formatPlace } from '../manifests/problem.ts';
import { firstVariable } from '../manifests/variables.ts';
import { namedDigests } from '../pin/update/plan.ts';
import { refsOf } from './entries.ts';

const RELOCK = "'modelpin pin MODEL --lock' prints";

/** How a manifest's text gets spoilt on its way into YAML, and how to undo that. */
const SLIPS: [mend: (text: string) => string, advice: string][] = [
  [(text) => text.replace(/\n+$/, ''), 'a line break was added at its end, as | and > do: write |- instead'],
  [(text) => `${text.replace(/\n+$/, '')}\n`, 'it must end with one line break: write it as a | block'],
  [(text) => text.trim(), 'space was added around it: remove that'],
  [(text) => text.replace(/("(?:[^"\\]|\\.)*")|\s+/g, '$1'), `it was indented or wrapped: put back what ${RELOCK}`],
];

/** Each manifest is that of one of the pin's digests, and each digest that a gate would deliver has its manifest. */
export function checkLock(model: ModelManifest): Diagnostic[] {
  const { spec } = model;
  if (!spec.delivery) return [];
  const named = namedDigests(spec);
  const explained = new Set<string>();

  const problems = spec.delivery.manifests.flatMap((text, index): Diagnostic[] => {
    const say = (message: string) => blame(model, ['spec', 'delivery', 'manifests', index], message);
    const digest = digestOf(text);
    explained.add(digest);
    if (!named.has(digest)) {
      const slip = SLIPS.find(([mend]) => named.has(digestOf(mend(text))));
      if (slip) explained.add(digestOf(slip[0](text)));
      const advice = slip?.[1] ?? `remove it if its digest was removed, or else put back what ${RELOCK}`;
      const mismatch = say(`hashes to ${short(digest)}, which is none of this pin's digests; ${advice}`);
      return [{ ...mismatch, warning: firstVariable(text) !== undefined }];
    }
    try {
      parseManifest(text);
      return [];
    } catch (error) {
      return [say(messageOf(error))];
    }
  });

  for (const { name, digest, path } of targetsOf(model)) {
    if (explained.has(digest)) continue;
    const advice = `add the one that ${RELOCK.replace('MODEL', name)}`;
    problems.push(blame(model, path, `${short(digest)} has no manifest in delivery.manifests: ${advice}`));
  }
  return problems;
}

/** A server holds one digest under a name, so one of two such pins is off it, or is never delivered. */
export function checkRivals(models: readonly ModelManifest[]): Diagnostic[] {
  const places = Map.groupBy(
    models.flatMap(targetsOf),
    ({ model, backend, name }) => `${model.metadata.namespace}/${backend} ${canonicalName(name)}`,
  );
  return [...places.values()].flatMap((targets) =>
    targets.flatMap(({ model, backend, name, digest, path }, index) => {
      const rival = targets.slice(0, index).find((other) => other.model !== model && other.digest !== digest);
      if (!rival) return [];
      const holder = `PinnedModel ${keyOf(rival.model)} (${formatPlace(rival.model.locationOf(rival.path))})`;
      const message =
        `wants ${name} on ${backend} at ${short(digest)}, and ${holder} at ${short(rival.digest)}: ` +
        'give them one digest, or give one another name there with backends[].model';
      return { ...blame(model, path, message), warning: true };
    }),
  );
}

function targetsOf(model: ModelManifest) {
  return refsOf(model).flatMap(({ ref, name, digests, paths }) =>
    digests?.[0] ? { model, backend: ref.name, name, digest: digests[0], path: paths.digest } : [],
  );
}
