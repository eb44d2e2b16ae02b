import { isObject } from '../../core/util/json.ts';
import { itemsOf } from '../manifests/lists.ts';
import { valueAt } from '../manifests/resources.ts';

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

export type Workload = ReturnType<typeof findWorkloads>[number];

/** Each `pod` is the very object within the document, not yet checked, and `path` leads to it from the root. */
export function findWorkloads(document: unknown) {
  return itemsOf(document).flatMap(({ value, path, apiVersion, kind }) => {
    const steps = POD_PATHS.get(`${apiVersion} ${kind}`);
    if (!steps || !isObject(value)) return [];
    const { metadata, spec } = value;
    const { name, generateName, namespace } = isObject(metadata) ? metadata : {};
    return {
      title: `${kind} ${name ?? generateName ?? 'with no name'}`,
      namespace: typeof namespace === 'string' ? namespace : undefined,
      replicas: isObject(spec) && typeof spec.replicas === 'number' ? spec.replicas : undefined,
      path: [...path, ...steps],
      pod: valueAt(value, steps),
    };
  });
}
