import { INJECT_LABEL, MANAGED_BY_LABEL, MANAGER, REVISION_ANNOTATION } from '../../core/pod/labels.ts';
import { PINNED_MODEL } from '../../crds/src/kinds.ts';
import { type Api, hasStatus, listMetadata, patch } from '../kube/api.ts';
import { INJECTED_PODS, resourcePath, type StoredTable, type TableLocation } from '../kube/objects.ts';

/** A version that no ConfigMap has. An apply that names it can create one, and conflicts with any that exists. */
const ONLY_IF_ABSENT = { resourceVersion: '1' };

function pathOf({ namespace, name }: { namespace: string; name: string }): string {
  return `/api/v1/namespaces/${namespace}/configmaps/${name}`;
}

/** Compares the contents too, since someone who edits a table leaves its revision as it was. */
export function isIntact(stored: StoredTable | undefined, wanted: { revision: string; checksum: string }): boolean {
  if (!stored?.labelled || stored.immutable || hasStrayKeys(stored)) return false;
  return stored.checksum === wanted.checksum && stored.revision === wanted.revision;
}

function hasStrayKeys({ strayKeys }: StoredTable): boolean {
  return strayKeys.data.length + strayKeys.binaryData.length > 0;
}

export function writeTable(
  api: Api,
  { key, ...configMap }: TableLocation & { namespace: string },
  { text, revision }: { text: string; revision: string },
  stored: StoredTable | undefined,
): Promise<void> {
  return writeConfigMap(api, configMap, { data: { [key]: text }, revision }, stored);
}

/**
 * The ConfigMap gets no owner and no finalizer: it outlives the operator, so pods keep serving after an uninstall.
 * Someone else's ConfigMap is never changed, even one that the cache has yet to hear of: that is a 409.
 */
export async function writeConfigMap(
  api: Api,
  { namespace, name }: { namespace: string; name: string },
  { data, revision }: { data: Record<string, string>; revision: string },
  stored: StoredTable | undefined,
): Promise<void> {
  if (stored && !stored.ours) throw new Error(`ConfigMap ${name} is someone else's; rename or delete it`);
  if (stored?.immutable) await deleteTable(api, stored);
  else if (stored && hasStrayKeys(stored)) await removeStrayKeys(api, stored);
  await patch(api, 'apply', pathOf({ namespace, name }), {
    apiVersion: 'v1',
    kind: 'ConfigMap',
    metadata: {
      name,
      namespace,
      ...(stored && !stored.immutable ? { uid: stored.metadata.uid } : ONLY_IF_ABSENT),
      labels: { [MANAGED_BY_LABEL]: MANAGER },
      annotations: { [REVISION_ANNOTATION]: revision },
    },
    data,
  });
}

/** An apply leaves other managers' keys alone, and those could take the room that the next table needs. */
async function removeStrayKeys(api: Api, { metadata, strayKeys }: StoredTable): Promise<void> {
  const nulls = (keys: string[]) => Object.fromEntries(keys.map((key) => [key, null]));
  const removals = { data: nulls(strayKeys.data), binaryData: nulls(strayKeys.binaryData) };
  await patch(api, 'merge', pathOf(metadata), { metadata: { uid: metadata.uid }, ...removals });
}

/** Deletes this very object. If it is gone, or another has its name, the watch is about to say so. */
export async function deleteTable(api: Api, { metadata }: StoredTable): Promise<void> {
  try {
    await api.call({ method: 'DELETE', path: pathOf(metadata), body: { preconditions: { uid: metadata.uid } } });
  } catch (error) {
    if (!hasStatus(error, 404, 409)) throw error;
  }
}

/** Asks the API server itself, before a deletion: a cache may not have heard of a pod that is about to start. */
export async function isInUse(api: Api, namespace: string): Promise<boolean> {
  const any = async (path: string, selector: object = {}) =>
    (await listMetadata(api, path, { ...selector, limit: 1 })).length > 0;
  const uses = await Promise.all([
    any('/api/v1/namespaces', {
      fieldSelector: `metadata.name=${namespace}`,
      labelSelector: `${INJECT_LABEL}=enabled`,
    }),
    any(`/api/v1/namespaces/${namespace}/pods`, INJECTED_PODS.selector),
    any(resourcePath(PINNED_MODEL, namespace)).catch((error: unknown) => {
      // The CRD has been deleted, and its resources with it.
      if (hasStatus(error, 404)) return false;
      throw error;
    }),
  ]);
  return uses.includes(true);
}
