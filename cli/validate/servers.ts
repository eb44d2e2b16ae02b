// Checks the Ollama pods among the files against the backends that they serve.
import * as z from 'zod';
import { GATE_LABEL } from '../../core/table/gate.ts';
import { runtimeMatches } from '../../core/upstream/pin.ts';
import { backendSpec } from '../../crds/src/inference-backend.ts';
import { INFERENCE_BACKEND } from '../../crds/src/kinds.ts';
import { keyOf } from '../../operator/kube/store.ts';
import type { LocatedDocument } from '../manifests/documents.ts';
import type { Diagnostic } from '../manifests/problem.ts';
import type { KubeManifest, ManifestSet } from '../manifests/read.ts';
import { firstVariable, substitute, type Variables } from '../manifests/variables.ts';
import { closest } from '../suggest.ts';
import { type ServerPod, serverPods } from './server-pods.ts';

/** Only Ollama's own image, also on a mirror: another owner's tags need not be Ollama's versions. */
const RELEASE = /(?:^|\/)ollama\/ollama:(\d+\.\d+\.\d+)(?:-rocm)?(@.*)?$/;

const kustomization = z.object({ images: z.array(z.object({ name: z.string() })) });
const imageChanges = z.union([kustomization, z.object({ spec: kustomization }).transform(({ spec }) => spec)]);

export function checkServers(reading: ManifestSet, variables: Variables): Diagnostic[] {
  const documents = reading.documents.map((each) => ({ ...each, value: substitute(each.value, variables) }));
  const backends = reading.manifests.filter(({ kind }) => kind === INFERENCE_BACKEND.kind);
  const isOverridden = documents.some(changesOllamaImage);
  return serverPods(documents).flatMap((pod) => {
    const near = backends.filter((backend) => mayShareNamespace(pod, backend));
    const served = near.filter((backend) => serves(pod, backend));
    return [
      ...(reading.whole && reading.rendered ? checkLabel(pod, near, backends) : []),
      ...(isOverridden ? [] : checkImage(pod, served)),
    ];
  });
}

function changesOllamaImage({ value }: LocatedDocument): boolean {
  return Boolean(imageChanges.safeParse(value).data?.images.some(({ name }) => name.includes('ollama')));
}

/** Kustomize may give either of them any namespace. */
function mayShareNamespace({ namespace }: ServerPod, { metadata, namespaceGuessed }: KubeManifest): boolean {
  return namespace === undefined || Boolean(namespaceGuessed) || namespace === metadata.namespace;
}

function serves({ gate, services }: ServerPod, { metadata, spec }: KubeManifest): boolean {
  if (gate) return gate.name === metadata.name;
  const service = backendSpec.safeParse(spec).data?.service;
  return service !== undefined && services.includes(service.name);
}

function checkLabel(
  { gate, namespace }: ServerPod,
  near: readonly KubeManifest[],
  all: readonly KubeManifest[],
): Diagnostic[] {
  const names = near.map(({ metadata }) => metadata.name);
  if (!gate || all.length === 0 || firstVariable(gate.name) || names.includes(gate.name)) return [];
  const meant = closest(gate.name, names);
  const elsewhere = all.find(({ metadata }) => metadata.name === gate.name);
  const isCertain = near.some(
    ({ metadata, namespaceGuessed }) => !namespaceGuessed && metadata.namespace === namespace,
  );
  let advice = isCertain ? `that namespace has ${names.join(', ')}` : 'it must exist in the cluster';
  if (meant) advice = `did you mean ${meant}?`;
  if (elsewhere) advice = `${keyOf(elsewhere)} is, but a gate serves only a backend of its pod's namespace`;
  const message = `${GATE_LABEL} names InferenceBackend ${gate.name}, which is not in these files: ${advice}`;
  return [{ ...gate.place, message, warning: !isCertain && !meant }];
}

function checkImage({ image }: ServerPod, served: readonly KubeManifest[]): Diagnostic[] {
  const [, version, digest] = RELEASE.exec(image?.name ?? '') ?? [];
  if (!image || !version) return [];
  const problems = served.flatMap((backend) => {
    const range = backendSpec.safeParse(backend.spec).data?.runtimeVersion;
    if (range === undefined || runtimeMatches(version, range)) return [];
    const message =
      `Ollama ${version} is outside the runtimeVersion of InferenceBackend ${keyOf(backend)}, so it would serve ` +
      `nothing: to upgrade, set runtimeVersion to "${range} || ${version}"`;
    // A digest decides which image runs, whatever the tag says.
    return [{ ...image.place, message, warning: digest !== undefined }];
  });
  // A pod with no namespace is only in one of those that have such a backend.
  const namespaces = new Set(served.map(({ metadata }) => metadata.namespace));
  return namespaces.size > 1 && problems.length < served.length ? [] : problems;
}
