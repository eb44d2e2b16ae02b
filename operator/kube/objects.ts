import { hash } from 'node:crypto';
import type { V1ConfigMap, V1EndpointSlice, V1ObjectMeta, V1Service } from '@kubernetes/client-node';
import { INJECTED_LABEL, MANAGED_BY_LABEL, MANAGER, REVISION_ANNOTATION } from '../../core/pod/labels.ts';
import { OPAQUE_PORTS_ANNOTATION } from '../../core/table/mesh.ts';
import { TABLE_CONFIG_MAP, TABLE_KEY } from '../../core/table/table.ts';
import { withBoundedSize } from '../../crds/src/depth.ts';
import { API_VERSION, type Kind } from '../../crds/src/kinds.ts';
import type { Resource, Service } from '../compile/resources.ts';
import { meshesOfNamespace } from '../inject/mesh.ts';
import type { ListWatch } from './reflector.ts';

// The objects that the operator watches, and the few fields that it keeps of each.

const SERVICE_NAME_LABEL = 'kubernetes.io/service-name';

interface Identity {
  name: string;
  namespace: string;
}
export type Wire<T = unknown> = T & { metadata: V1ObjectMeta & Identity & { uid: string } };

export interface Stored<Status> extends Resource {
  metadata: Resource['metadata'] & { uid: string; generation: number; resourceVersion: string };
  status?: Status | undefined;
}

export type StoredNamespace = ReturnType<typeof NAMESPACES.trim>;
export type StoredEndpointSlice = ReturnType<typeof SLICES.trim>;

export interface StoredPod {
  metadata: Identity;
  stamp: string | undefined;
}

/** A table's ConfigMap, with a hash for its text: a thousand models in each of many namespaces would not fit. */
export interface StoredTable {
  metadata: Identity & { uid: string; resourceVersion: string | undefined };
  /** Whether the ConfigMap has the operator's label, the revision, or a field that the operator manages. */
  ours: boolean;
  labelled: boolean;
  immutable: boolean;
  revision: string | undefined;
  checksum: string;
  strayKeys: { data: string[]; binaryData: string[] };
}

export function checksum(text: string): string {
  return hash('sha256', text);
}

export function resourcePath({ plural }: Kind, namespace?: string): string {
  return `/apis/${API_VERSION}${namespace ? `/namespaces/${namespace}` : ''}/${plural}`;
}

function identity({ metadata: { name, namespace } }: Wire): Identity {
  return { name, namespace };
}

export function resources<Status>(kind: Kind): ListWatch<Stored<Status>, Stored<Status>> {
  return {
    path: resourcePath(kind),
    custom: true,
    // A page is parsed whole, and a backend may hold a megabyte of free-form data.
    pageSize: kind.kind === 'InferenceBackend' ? 20 : undefined,
    trim: ({ metadata: { name, namespace, uid, generation, resourceVersion, creationTimestamp }, spec, status }) => ({
      metadata: { name, namespace, uid, generation, resourceVersion, creationTimestamp },
      spec: withBoundedSize(spec),
      status,
    }),
  };
}

export const NAMESPACES = {
  path: '/api/v1/namespaces',
  metadataOnly: true,
  trim: ({ metadata: { name, labels = {}, annotations, deletionTimestamp } }) => ({
    metadata: { name },
    name,
    labels,
    terminating: Boolean(deletionTimestamp),
    /** The meshes that take this namespace's pods by default. */
    meshes: meshesOfNamespace({ labels, annotations }),
  }),
} satisfies ListWatch<Wire, unknown>;

export const INJECTED_PODS: ListWatch<Wire, StoredPod> = {
  path: '/api/v1/pods',
  // A pod that has finished needs neither a table nor a stamp.
  selector: { labelSelector: `${INJECTED_LABEL}=true`, fieldSelector: 'status.phase!=Succeeded,status.phase!=Failed' },
  metadataOnly: true,
  trim: (pod) => ({ metadata: identity(pod), stamp: pod.metadata.annotations?.[REVISION_ANNOTATION] }),
};

export const SERVICES: ListWatch<Wire<V1Service>, Service> = {
  path: '/api/v1/services',
  trim: (service) => {
    const { type, clusterIP, externalName, selector, ports, ipFamilies } = service.spec ?? {};
    const opaquePorts = service.metadata.annotations?.[OPAQUE_PORTS_ANNOTATION];
    return {
      metadata: identity(service),
      opaquePorts,
      spec: { type, clusterIP, externalName, selector, ports, ipFamilies },
    };
  },
};

export const SLICES = {
  path: '/apis/discovery.k8s.io/v1/endpointslices',
  selector: { labelSelector: SERVICE_NAME_LABEL },
  trim: (slice) => ({
    metadata: identity(slice),
    service: `${slice.metadata.namespace}/${slice.metadata.labels?.[SERVICE_NAME_LABEL]}`,
    addressType: slice.addressType,
    ports: (slice.ports ?? []).map(({ name = '', port }) => ({ name, port })),
    // As kube-proxy reads them: unknown readiness is ready, and only the first address counts.
    endpoints: (slice.endpoints ?? []).flatMap(({ addresses: [ip], conditions, targetRef }) => {
      const notReady = conditions?.ready === false;
      if (!ip || (notReady && conditions.terminating)) return [];
      return { ip, pod: targetRef?.kind === 'Pod' ? targetRef.name : undefined, notReady };
    }),
  }),
} satisfies ListWatch<Wire<V1EndpointSlice>, unknown>;

/** Where one kind of table is kept in each namespace. */
export interface TableLocation {
  name: string;
  key: string;
}

export const ROUTES: TableLocation = { name: TABLE_CONFIG_MAP, key: TABLE_KEY };

export function tables({ name, key }: TableLocation): ListWatch<Wire<V1ConfigMap>, StoredTable> {
  return {
    path: '/api/v1/configmaps',
    // By name and not by label: RBAC can then name this one ConfigMap, and one that lost its label is still seen.
    selector: { fieldSelector: `metadata.name=${name}` },
    pageSize: 20,
    trim({ metadata, immutable = false, data = {}, binaryData = {} }) {
      const { namespace, uid, resourceVersion, labels, annotations, managedFields = [] } = metadata;
      const labelled = labels?.[MANAGED_BY_LABEL] === MANAGER;
      const revision = annotations?.[REVISION_ANNOTATION];
      return {
        metadata: { name, namespace, uid, resourceVersion },
        ours: labelled || revision !== undefined || managedFields.some(({ manager }) => manager === MANAGER),
        labelled,
        immutable,
        revision,
        checksum: checksum(data[key] ?? ''),
        strayKeys: { data: Object.keys(data).filter((each) => each !== key), binaryData: Object.keys(binaryData) },
      };
    },
  };
}

export const TABLES = tables(ROUTES);
