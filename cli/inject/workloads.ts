import { isObject, type JsonObject } from '../../core/util/json.ts';
import type { Path } from '../manifests/problem.ts';

const TEMPLATE = ['spec', 'template'];

/** Where each kind keeps its pod. The API version counts: other groups have a Job or a StatefulSet of their own. */
const POD_PATHS = new Map([
  ['v1 Pod', []],
  ['v1 ReplicationController', TEMPLATE],
  ['apps/v1 Deployment', TEMPLATE],
  ['apps/v1 StatefulSet', TEMPLATE],
  ['apps/v1 DaemonSet', TEMPLATE],
  ['apps/v1 ReplicaSet', TEMPLATE],
  ['batch/v1 Job', TEMPLATE],
  ['batch/v1 CronJob', ['spec', 'jobTemplate', ...TEMPLATE]],
]);

export interface Workload {
  /** Such as `Deployment web`. */
  title: string;
  namespace: string | undefined;
  replicas: number | undefined;
  /** From the document's root to the pod or its template. */
  path: Path;
  /** The very object within the document, and not yet checked. */
  pod: unknown;
}

export function findWorkloads(object: unknown, path: Path = [], implied: JsonObject = {}): Workload[] {
  if (!isObject(object)) return [];
  const { apiVersion = implied.apiVersion, kind = implied.kind, items, metadata, spec } = object;
  if (typeof kind === 'string' && kind.endsWith('List') && Array.isArray(items)) {
    // The items of a PodList do not say that they are Pods.
    const each = { apiVersion, kind: kind.replace(/List$/, '') };
    return items.flatMap((item, index) => findWorkloads(item, [...path, 'items', index], each));
  }

  const steps = POD_PATHS.get(`${apiVersion} ${kind}`);
  if (!steps) return [];
  const { name, generateName, namespace } = isObject(metadata) ? metadata : {};
  return [
    {
      title: `${kind} ${name ?? generateName ?? 'with no name'}`,
      namespace: typeof namespace === 'string' ? namespace : undefined,
      replicas: isObject(spec) && typeof spec.replicas === 'number' ? spec.replicas : undefined,
      path: [...path, ...steps],
      pod: steps.reduce<unknown>((parent, step) => (isObject(parent) ? parent[step] : undefined), object),
    },
  ];
}
