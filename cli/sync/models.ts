// The pins of any files, as the table of one server.
import { canonicalName } from '../../core/table/model-name.ts';
import type { Model } from '../../core/table/table.ts';
import { PINNED_MODEL } from '../../crds/src/kinds.ts';
import type { BackendRef } from '../../crds/src/pinned-model.ts';
import { fileLocator } from '../../operator/compile/address.ts';
import { compileBackend } from '../../operator/compile/backend.ts';
import { acceptedDigests, compileModel } from '../../operator/compile/model.ts';
import { keyOf } from '../../operator/kube/store.ts';
import { blame, type ModelManifest, validModels } from '../manifests/cross-check.ts';
import type { Diagnostic } from '../manifests/problem.ts';
import type { KubeManifest } from '../manifests/read.ts';
import { lockAt } from '../pin/update/plan.ts';

/** `backend` is NAME or NAMESPACE/NAME. The backends themselves do not matter, as the server at `url` stands for them. */
export function modelsFor(
  manifests: readonly KubeManifest[],
  url: string,
  backend: string | undefined,
): { models: Model[]; problems: Diagnostic[] } {
  const server = compileBackend({ metadata: { name: 'local', namespace: 'local' }, spec: { url } }, fileLocator);
  const models: Model[] = [];
  const problems = unreadPins(manifests);

  for (const pin of validModels(manifests)) {
    const { spec, metadata } = pin;
    const refs = refsOn(pin, backend).filter((ref) => !lockAt(spec, acceptedDigests(spec, ref)[0]));
    const byName = [...Map.groupBy(refs, ({ model = spec.model }) => canonicalName(model)).values()];
    const backends = byName.flatMap((rivals) => chooseRef(pin, rivals) ?? []);
    if (backends.length < byName.length) {
      const names = [...new Set(refs.map(({ name }) => name))].join(', ');
      problems.push(blame(pin, ['spec', 'backends'], `these have different digests: give --backend one of ${names}`));
    } else if (backends.length > 0) {
      const { id, names, value, problem } = compileModel({ metadata, spec: { ...spec, backends } }, () => server);
      const delivery = spec.delivery && { ...spec.delivery, peers: [], notAllowed: [], preload: false };
      if (value) models.push({ ...value, resource: id, names, default: false, delivery });
      else problems.push(blame(pin, ['spec'], problem.message));
    }
  }
  return { models, problems };
}

export function unreadPins(manifests: readonly KubeManifest[]): Diagnostic[] {
  return manifests
    .filter(({ kind, spec }) => kind === PINNED_MODEL.kind && !spec)
    .map((pin) => blame(pin, ['metadata', 'name'], `${keyOf(pin)} is not synced, as its spec cannot be read`));
}

/** The entries that have a digest, on this backend or on any. */
export function refsOn({ spec, metadata }: ModelManifest, backend: string | undefined): BackendRef[] {
  return spec.backends.filter(
    ({ name, unverified }) => !unverified && [undefined, name, `${metadata.namespace}/${name}`].includes(backend),
  );
}

/** Chooses among entries with the same model name: any if their digests agree, else one with the spec's own digest. */
export function chooseRef({ spec }: ModelManifest, refs: readonly BackendRef[]): BackendRef | undefined {
  const digests = new Set(refs.map((ref) => acceptedDigests(spec, ref)[0]));
  return digests.size === 1 ? refs[0] : refs.find(({ digest }) => digest === undefined);
}
