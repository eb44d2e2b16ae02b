import { canonicalName } from '../../core/table/model-name.ts';
import { backendSpec } from '../../crds/src/inference-backend.ts';
import { INFERENCE_BACKEND, PINNED_MODEL } from '../../crds/src/kinds.ts';
import { type ModelSpec, modelSpec } from '../../crds/src/pinned-model.ts';
import { presetKeyProblem } from '../../crds/src/preset-options.ts';
import { fileLocator } from '../../operator/compile/address.ts';
import { keyOf } from '../../operator/kube/store.ts';
import { closest } from '../suggest.ts';
import { limitWarnings } from './limits.ts';
import { type Diagnostic, formatPlace, type Path } from './problem.ts';
import type { KubeManifest, ManifestSet } from './read.ts';

/**
 * What the files are meant for. A cluster may hold more than they do, and gives each namespace a table of its own.
 * `serve -f` has nothing else, and makes one table of them all.
 */
export type Destination = { to: 'cluster'; sharedNamespaces: readonly string[] } | { to: 'table' };

export type ModelManifest = KubeManifest & { spec: ModelSpec };

/** The problems that no resource shows by itself. The operator reports the same ones in status. */
export function crossCheck(reading: ManifestSet, destination: Destination): Diagnostic[] {
  const { manifests } = reading;
  const backends = manifests.filter(({ kind }) => kind === INFERENCE_BACKEND.kind);
  const models = validModels(manifests);
  return [
    ...backends.flatMap((backend) => checkAddress(backend, destination)),
    ...models.flatMap((model) => checkReferences(model, backends, reading, destination)),
    ...backends.flatMap((backend) =>
      checkPresetKeys(backend, ['spec'], backendSpec.safeParse(backend.spec).data?.presetOptions),
    ),
    ...models.flatMap((model) =>
      model.spec.backends.flatMap((ref, at) => checkPresetKeys(model, ['spec', 'backends', at], ref.presetOptions)),
    ),
    // These are only warnings, and any problem would keep a table from being made.
    ...(destination.to === 'cluster' ? backends.flatMap((backend) => checkLimits(backend, models)) : []),
    ...checkClaims(models, destination),
  ];
}

export function validModels(manifests: readonly KubeManifest[]): ModelManifest[] {
  return manifests
    .filter(({ kind, spec }) => kind === PINNED_MODEL.kind && spec)
    .map((model) => ({ ...model, spec: modelSpec.parse(model.spec) }));
}

function checkAddress(backend: KubeManifest, { to }: Destination): Diagnostic[] {
  const problem = backend.spec ? fileLocator(backendSpec.parse(backend.spec), '').problem : undefined;
  return problem ? [{ ...blame(backend, ['spec', 'url'], problem.message), warning: to === 'cluster' }] : [];
}

function checkLimits(backend: KubeManifest, models: readonly ModelManifest[]): Diagnostic[] {
  const gate = backendSpec.safeParse(backend.spec).data?.gate;
  const pinned = models.flatMap(({ metadata, spec }) =>
    spec.backends
      .filter(({ name }) => name === backend.metadata.name && metadata.namespace === backend.metadata.namespace)
      .flatMap(({ model = spec.model }) => [spec.model, ...spec.aliases, model]),
  );
  return (gate ? limitWarnings(gate, pinned) : []).map(({ path, message }) => ({
    ...blame(backend, ['spec', 'gate', 'limits', ...path], message),
    warning: true,
  }));
}

/** The API server lets these through, and the operator refuses them. */
function checkPresetKeys(resource: KubeManifest, at: Path, options: object = {}): Diagnostic[] {
  return Object.keys(options).flatMap((key) => {
    const problem = presetKeyProblem(key);
    return problem ? blame(resource, [...at, 'presetOptions', key], problem) : [];
  });
}

function checkReferences(
  model: ModelManifest,
  backends: readonly KubeManifest[],
  { whole, rendered }: ManifestSet,
  { to }: Destination,
): Diagnostic[] {
  const { namespace } = model.metadata;
  const neighbours = backends.filter(({ metadata }) => metadata.namespace === namespace);
  const names = neighbours.map(({ metadata }) => metadata.name);

  return model.spec.backends.flatMap(({ name, unverified, runnerOptions = {}, presetOptions }, index) => {
    const path = ['spec', 'backends', index, 'name'];
    const backend = neighbours.find(({ metadata }) => metadata.name === name);
    if (backend) {
      const spec = backendSpec.safeParse(backend.spec).data;
      if (!spec) return [];
      const { protocol, gate } = spec;
      if (protocol !== 'Ollama' && Object.keys(runnerOptions).length > 0) {
        const message = `${name} speaks ${protocol}, and only Ollama takes these: remove them`;
        return blame(model, path.with(-1, 'runnerOptions'), message);
      }
      if (presetOptions && !(protocol === 'LlamaServer' && gate)) {
        const message = `only a LlamaServer with a gate takes these, and ${name} is not one: remove them`;
        return blame(model, path.with(-1, 'presetOptions'), message);
      }
      if (protocol === 'Ollama' || gate || unverified) return [];
      const other = protocol === 'LlamaServer' ? 'add gate: {} to it, or ' : 'add ';
      return blame(model, path, `${name} speaks ${protocol}, which reports no digest: ${other}unverified: true here`);
    }
    if (!whole) return [];

    const absent = `InferenceBackend ${namespace}/${name} is not in these files`;
    const elsewhere = backends.find(({ metadata }) => metadata.name === name);
    const meant = closest(name, names);
    let advice = to === 'cluster' ? 'it must exist in the cluster' : 'add it';
    if (names.length > 0) advice = meant ? `did you mean ${meant}?` : `that namespace has ${names.join(', ')}`;
    if (elsewhere) advice = `${keyOf(elsewhere)} is, but a model uses only backends of its own namespace`;
    const warning = to === 'cluster' && (names.length === 0 || !rendered);
    return { ...blame(model, path, `${absent}; ${advice}`), warning };
  });
}

/** In a cluster the older resource would win a clash. Files have no age, so neither may. */
function checkClaims(models: readonly ModelManifest[], destination: Destination): Diagnostic[] {
  const claims = models.flatMap((model) => {
    const { spec } = model;
    return [
      { model, name: spec.model, path: ['spec', 'model'] },
      ...spec.aliases.map((name, index) => ({ model, name, path: ['spec', 'aliases', index] })),
      ...(spec.default ? [{ model, name: undefined, path: ['spec', 'default'] }] : []),
    ];
  });
  return [...Map.groupBy(claims, ({ name }) => name && canonicalName(name)).values()].flatMap((rivals) =>
    rivals.flatMap(({ model, name, path }, index) => {
      const rival = rivals.slice(0, index).find((other) => shareTable(model, other.model, destination));
      if (!rival) return [];
      const holder = `PinnedModel ${keyOf(rival.model)} (${formatPlace(rival.model.locationOf(rival.path))})`;
      const message = name
        ? `${name} is also a name of ${holder}: give one of them another`
        : `${holder} is the default too: keep default: true on one of them`;
      return blame(model, path, message);
    }),
  );
}

function shareTable(a: ModelManifest, b: ModelManifest, destination: Destination): boolean {
  if (a === b) return false;
  if (destination.to === 'table' || a.metadata.namespace === b.metadata.namespace) return true;
  if (![a, b].every(({ metadata }) => destination.sharedNamespaces.includes(metadata.namespace))) return false;
  // Selectors that want different values for one label can never match the same namespace.
  const [ours = {}, theirs = {}] = [a, b].map(({ spec }) => spec.consumers.namespaceSelector.matchLabels);
  return Object.keys(ours).every((key) => !Object.hasOwn(theirs, key) || theirs[key] === ours[key]);
}

export function blame({ locationOf }: KubeManifest, path: Path, message: string): Diagnostic {
  return { ...locationOf(path), path, message };
}
