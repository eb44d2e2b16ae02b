import { backendSchema, namespaceSchema, type Surroundings } from '../../operator/inject/surroundings.ts';
import { parseDocuments } from '../manifests/documents.ts';
import { itemsOf } from '../manifests/lists.ts';

export type SurroundingsOf = (namespace: string | undefined) => Surroundings;

/** The Namespaces and InferenceBackends among the files stand for those that the webhook would find in the cluster. */
export function readSurroundings(texts: readonly string[]): SurroundingsOf {
  const objects = texts
    .filter((text) => /Namespace|InferenceBackend/.test(text))
    .flatMap((text) => parseDocuments('', text).documents.flatMap(({ value }) => itemsOf(value)));
  const ofKind = (wanted: string) => objects.filter(({ kind }) => kind === wanted);
  const namespaces = ofKind('Namespace')
    .filter(({ apiVersion }) => apiVersion === 'v1')
    .flatMap(({ value }) => namespaceSchema.safeParse(value).data?.metadata ?? []);
  const backends = ofKind('InferenceBackend').flatMap(({ value }) => backendSchema.safeParse(value).data ?? []);
  return (namespace) => ({ namespace, metadata: namespaces.findLast(({ name }) => name === namespace), backends });
}
