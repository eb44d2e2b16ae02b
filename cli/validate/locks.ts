import { isLock, parseLock } from '../../core/llama/lock.ts';
import { byDigest, digestOf, parseManifest } from '../../core/registry/manifest.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import { reportsDigests } from '../../core/table/schema.ts';
import { short } from '../../core/upstream/pin.ts';
import { messageOf } from '../../core/util/errors.ts';
import { keyOf } from '../../operator/kube/store.ts';
import { blame, type ModelManifest } from '../manifests/cross-check.ts';
import { type Diagnostic, formatPlace } from '../manifests/problem.ts';
import { firstVariable } from '../manifests/variables.ts';
import { namedDigests } from '../pin/update/plan.ts';
import { refsOf } from './entries.ts';

const RELOCK = "'modelpin pin MODEL --lock' prints";
const RELOCK_FILES = "'modelpin pin MODEL --weights SPEC' prints";

/** How a manifest's text gets spoilt on its way into YAML, and how to undo that. */
const SLIPS: [mend: (text: string) => string, advice: string][] = [
  [(text) => text.replace(/\n+$/, ''), 'a line break was added at its end, as | and > do: write |- instead'],
  [(text) => `${text.replace(/\n+$/, '')}\n`, 'it must end with one line break: write it as a | block'],
  [(text) => text.trim(), 'space was added around it: remove that'],
  [(text) => text.replace(/("(?:[^"\\]|\\.)*")|\s+/g, '$1'), `it was indented or wrapped: put back what ${RELOCK}`],
];

/** Each manifest is that of one of the pin's digests, and each digest that a gate would deliver has its manifest. */
export function checkLock(model: ModelManifest, protocols: ReadonlyMap<string, string> = new Map()): Diagnostic[] {
  const { spec, metadata } = model;
  const manifests = spec.delivery?.manifests ?? [];
  const protocolOf = (backend: string) => protocols.get(`${metadata.namespace}/${backend}`);
  const named = namedDigests(spec);
  const explained = new Set<string>();

  const problems = manifests.flatMap((text, index): Diagnostic[] => {
    const say = (message: string) => blame(model, ['spec', 'delivery', 'manifests', index], message);
    const digest = digestOf(text);
    explained.add(digest);
    if (!named.has(digest)) {
      const slip = SLIPS.find(([mend]) => named.has(digestOf(mend(text))));
      if (slip) explained.add(digestOf(slip[0](text)));
      const usual = slip?.[1] ?? `remove it if its digest was removed, or else put back what ${RELOCK}`;
      const advice = isLock(text) ? usual.replace(RELOCK, RELOCK_FILES) : usual;
      const mismatch = say(`hashes to ${short(digest)}, which is none of this pin's digests; ${advice}`);
      return [{ ...mismatch, warning: firstVariable(text) !== undefined }];
    }
    try {
      (isLock(text) ? parseLock : parseManifest)(text);
      return [];
    } catch (error) {
      return [say(messageOf(error))];
    }
  });

  for (const { backend, name, digest, path } of targetsOf(model)) {
    const needsLock = protocolOf(backend) === 'LlamaServer';
    if (explained.has(digest) || !(spec.delivery || needsLock)) continue;
    const cause = needsLock ? `, so the gate of ${backend} cannot know its files` : '';
    const advice = `add the one that ${(needsLock ? RELOCK_FILES : RELOCK).replace('MODEL', name)}`;
    problems.push(blame(model, path, `${short(digest)} has no manifest in delivery.manifests${cause}: ${advice}`));
  }
  return [...problems, ...checkKinds(model, protocolOf)];
}

/** Neither kind of server can load the other's manifest. */
function checkKinds(model: ModelManifest, protocolOf: (backend: string) => string | undefined): Diagnostic[] {
  const texts = byDigest(model.spec.delivery?.manifests);
  return refsOf(model).flatMap(({ ref, name, digests, paths }) => {
    const protocol = protocolOf(ref.name) ?? '';
    const needsLock = protocol === 'LlamaServer';
    const wrong = digests?.find((digest) => texts.has(digest) && isLock(texts.get(digest) ?? '') !== needsLock);
    if (!wrong || !reportsDigests(protocol)) return [];
    const [kind, command] = needsLock ? ["a model of Ollama's", RELOCK_FILES] : ['a lock of files', RELOCK];
    const advice =
      wrong === digests?.[0]
        ? `give that entry the digest that ${command.replace('MODEL', name)}`
        : "remove it from that entry's alsoAccept";
    return blame(model, paths.digest, `${short(wrong)} is ${kind}, but ${ref.name} speaks ${protocol}: ${advice}`);
  });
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
