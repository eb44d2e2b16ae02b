import type { V1Deployment, V1ListMeta, V1Pod } from '@kubernetes/client-node';
import { INJECTED_LABEL } from '../../core/pod/labels.ts';
import { GATE_LABEL } from '../../core/table/gate.ts';
import { codeOf, messageOf } from '../../core/util/errors.ts';
import { INFERENCE_BACKEND, type Kind, PINNED_MODEL } from '../../crds/src/kinds.ts';
import type { BackendStatus, ModelStatus } from '../../crds/src/status.ts';
import { type Api, ApiError, hasStatus } from '../../operator/kube/api.ts';
import { resourcePath } from '../../operator/kube/objects.ts';
import { printable } from '../printable.ts';

export const OPERATOR_SELECTOR = 'app.kubernetes.io/name=modelpin';

/** Someone is waiting at a terminal. */
const TIMEOUT_MS = 10_000;
const PAGE_SIZE = 500;

export interface Listed<Spec, Status> {
  metadata: { namespace: string; name: string; generation: number };
  spec: Spec;
  status?: Status;
}

export type ListedModel = Listed<{ model: string; context: { tokens: number } }, ModelStatus>;
export type ListedBackend = Listed<{ protocol: string; priority: number }, BackendStatus>;

/** A list that the report can do without. */
export type Optional<T> = { items: T[]; failure?: undefined } | { items?: undefined; failure: string };

export interface ClusterState {
  /** Null for all of them. */
  namespace: string | null;
  models: ListedModel[];
  backends: ListedBackend[];
  pods: Optional<V1Pod>;
  gatePods: Optional<V1Pod>;
  deployments: Optional<V1Deployment>;
}

/** Given an `earlier` state, it keeps that one's pods and Deployments. */
export async function readClusterState(
  api: Api,
  namespace: string | null,
  earlier?: ClusterState,
): Promise<ClusterState> {
  const resources = <T>(kind: Kind): Promise<T[]> =>
    list<T>(api, resourcePath(kind, namespace ?? undefined)).catch((error: unknown) => {
      throw new Error(printable(explain(error, api, kind.plural, namespace)));
    });
  const podsWith = (label: string) => optional(listPods(api, namespace, label), `pods ${where(namespace)}`);
  const [models, backends, pods, gatePods, deployments] = await Promise.all([
    resources<ListedModel>(PINNED_MODEL),
    resources<ListedBackend>(INFERENCE_BACKEND),
    earlier?.pods ?? podsWith(`${INJECTED_LABEL}=true`),
    earlier?.gatePods ?? podsWith(GATE_LABEL),
    earlier?.deployments ??
      optional(
        list<V1Deployment>(api, '/apis/apps/v1/deployments', { labelSelector: OPERATOR_SELECTOR }),
        `Deployments ${where(null)}`,
      ),
  ]);
  return { namespace, models, backends, pods, gatePods, deployments };
}

export function where(namespace: string | null): string {
  return namespace ? `in namespace ${namespace}` : 'across namespaces';
}

/** Those that have not finished. */
export function listPods(api: Api, namespace: string | null, labelSelector: string): Promise<V1Pod[]> {
  return list(api, `/api/v1${namespace ? `/namespaces/${namespace}` : ''}/pods`, {
    labelSelector,
    fieldSelector: 'status.phase!=Succeeded,status.phase!=Failed',
  });
}

type Selectors = Record<string, string>;

async function list<T>(api: Api, path: string, selectors: Selectors = {}): Promise<T[]> {
  const items: T[] = [];
  let next: string | undefined;
  do {
    const page = await api.call<{ items: T[]; metadata: V1ListMeta & { continue?: string } }>({
      method: 'GET',
      path,
      query: { ...selectors, limit: PAGE_SIZE, continue: next },
      timeoutMs: TIMEOUT_MS,
    });
    items.push(...page.items);
    next = page.metadata.continue;
  } while (next);
  return items;
}

async function optional<T>(items: Promise<T[]>, what: string): Promise<Optional<T>> {
  try {
    return { items: await items };
  } catch (error) {
    return { failure: hasStatus(error, 403) ? `you may not list ${what}` : `cannot list ${what}: ${messageOf(error)}` };
  }
}

/** Why a list of `plural` failed. */
export function explain(error: unknown, { server }: Api, plural: string, namespace: string | null): string {
  if (hasStatus(error, 401)) return `${server} does not accept your credentials: log in again`;
  if (hasStatus(error, 403)) return `you may not list ${plural} ${where(namespace)}: choose another namespace with -n`;
  if (hasStatus(error, 404))
    return `modelpin's CRDs are not installed at ${server}: install the chart, or give --context`;
  if (error instanceof ApiError) return `cannot list ${plural}: ${error.message}`;
  // When every address of a name refuses, the error has a code and no message.
  return `cannot reach the cluster at ${server}: ${messageOf(error) || codeOf(error)}`;
}
