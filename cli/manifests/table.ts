import { reportsDigests } from '../../core/table/schema.ts';
import { isObject } from '../../core/util/json.ts';
import { INFERENCE_BACKEND, PINNED_MODEL } from '../../crds/src/kinds.ts';
import { fileLocator } from '../../operator/compile/address.ts';
import { type CompiledBackend, compileBackend } from '../../operator/compile/backend.ts';
import type { BlobSources, Neighbourhood } from '../../operator/compile/delivery.ts';
import { compileGateTable } from '../../operator/compile/gate-table.ts';
import { type CompiledModel, compileModel } from '../../operator/compile/model.ts';
import type { Resolved } from '../../operator/compile/resources.ts';
import { compileTable } from '../../operator/compile/table.ts';
import { keyOf, namespaceOf } from '../../operator/kube/store.ts';
import { printable } from '../printable.ts';
import { blame, crossCheck } from './cross-check.ts';
import { count, type Diagnostic, formatProblems } from './problem.ts';
import { type KubeManifest, readManifests } from './read.ts';

type Backends = Map<string, Resolved<CompiledBackend>>;

/** The text of `table.json` for every model in these files, whatever its namespace. Throws with every problem. */
export async function compileFiles(paths: string[], options: { namespace?: string } = {}): Promise<string> {
  const { models } = await compileResources(paths, options.namespace);
  if (models.length === 0) {
    throw new Error(`no PinnedModel in ${printable(paths.join(', '))}: 'modelpin pin MODEL --url URL' prints one`);
  }
  // No ConfigMap has to hold this table.
  return compileTable(models, undefined, Number.POSITIVE_INFINITY).text;
}

/** The same for a gate. `backend` is NAME or NAMESPACE/NAME, and is needed only if several can have a gate. */
export async function compileGateFiles(
  paths: string[],
  { namespace, backend: wanted }: { namespace?: string | undefined; backend?: string | undefined } = {},
): Promise<string> {
  const { backends, models } = await compileResources(paths, namespace);
  const gated = [...backends].filter(([, { value }]) => value && reportsDigests(value.backend.protocol));
  const [chosen, ...others] = gated.filter(
    ([id, { value }]) => wanted === undefined || wanted === id || wanted === value?.backend.name,
  );
  if (chosen && others.length === 0) {
    const [id, { value }] = chosen;
    const sources = { ...localSources(backends), neighbourhood: neighbourhoodOf(id, backends, models) };
    return compileGateTable(id, value, models, sources).text;
  }

  const where = printable(paths.join(', '));
  if (gated.length === 0)
    throw new Error(`no InferenceBackend with protocol Ollama, or LlamaServer and a gate, in ${where}`);
  const found = chosen ? 'several backends' : `no backend named ${printable(wanted ?? '')}`;
  throw new Error(`${found} in ${where}: give --backend one of ${gated.map(([id]) => id).join(', ')}`);
}

/** Local files are their user's own, so any registry goes. A Service's name means nothing outside its cluster. */
function localSources(backends: Backends): BlobSources {
  return {
    backend(id) {
      const backend = backends.get(id)?.value?.backend;
      return backend?.address.kind === 'host' ? backend : undefined;
    },
    allows: () => true,
  };
}

function neighbourhoodOf(id: string, backends: Backends, models: CompiledModel[]): Neighbourhood {
  const namespace = namespaceOf(id);
  const gates = [...backends].flatMap(([other, { value }]) =>
    value?.gate && namespaceOf(other) === namespace ? other : [],
  );
  return { namespace, gates, models: models.filter((model) => model.namespace === namespace) };
}

async function compileResources(paths: string[], namespace?: string) {
  const reading = await readManifests(paths, namespace);
  const { manifests, problems } = reading;
  const lines = formatProblems([
    ...problems,
    ...manifests.flatMap(guessedOwner),
    ...crossCheck(reading, { to: 'table' }),
  ]);
  if (lines.length > 0) throw new Error([`${count(lines.length, 'error')} in the manifests:`, ...lines].join('\n'));

  const backends: Backends = new Map(
    manifests
      .filter(({ kind }) => kind === INFERENCE_BACKEND.kind)
      .map((backend) => [keyOf(backend), compileBackend(backend, fileLocator)]),
  );
  const models = manifests
    .filter(({ kind }) => kind === PINNED_MODEL.kind)
    .map((model) => compileModel(model, (id) => backends.get(id)));
  return { backends, models };
}

/** A namespace taken from the other files would give this backend a credential of theirs. */
function guessedOwner(backend: KubeManifest): Diagnostic[] {
  const { spec, namespaceGuessed } = backend;
  if (!namespaceGuessed || !isObject(spec) || !('auth' in spec)) return [];
  const message = 'needs metadata.namespace or --namespace, since the credential is the file NAMESPACE.NAME';
  return [blame(backend, ['spec', 'auth'], message)];
}
