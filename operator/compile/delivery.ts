import { digestOf } from '../../core/registry/manifest.ts';
import type { DeliveryEntry, Peer } from '../../core/table/delivery.ts';
import { reportsDigests } from '../../core/table/schema.ts';
import type { Backend } from '../../core/table/table.ts';
import type { RepositoryFilter } from './allowed-hosts.ts';
import type { CompiledModel } from './model.ts';

/** The gates and models of one namespace. */
export interface Neighbourhood {
  namespace: string;
  /** The backends with `gate`, as `namespace/name`. */
  gates: readonly string[];
  models: readonly CompiledModel[];
}

/** Where gates may take blobs from. */
export interface BlobSources {
  /** By `namespace/name`, with the address at which others reach it. */
  backend: (id: string) => Backend | undefined;
  allows: RepositoryFilter;
  neighbourhood?: Neighbourhood | undefined;
}

/** A pin's `delivery`, for the table of one backend's gate. Undefined if the pin has no digest on that backend. */
export function compileDelivery(
  model: CompiledModel,
  backendId: string,
  sources: BlobSources,
): DeliveryEntry | undefined {
  const targets = model.value?.targets.filter(({ backend }) => backend === backendId) ?? [];
  const accepted = new Set(targets.flatMap(({ digests }) => digests ?? []));
  if (!model.delivery || accepted.size === 0) return undefined;

  const { manifests, repositories, keep, preload } = model.delivery;
  const backendIds = new Set([backendId, ...model.refs.map(({ name }) => `${model.namespace}/${name}`)]);
  return {
    manifests: [...new Set(manifests)].filter((text) => accepted.has(digestOf(text))),
    peers: [...backendIds].flatMap((id) => asPeer(id, sources.backend(id), id === backendId) ?? []),
    repositories: repositories.filter((name) => sources.allows(name)),
    notAllowed: repositories.filter((name) => !sources.allows(name)),
    keep,
    preload,
  };
}

export function asPeer(id: string, backend: Backend | undefined, isOwn: boolean): Peer | undefined {
  if (!backend || !reportsDigests(backend.protocol) || backend.suspend) return undefined;
  const { address, auth, tls, gate } = backend;
  // A gate's own backend has other replicas to ask only if it is a Service.
  if (address.kind === 'socket' || (isOwn && address.kind === 'host')) return undefined;
  return { backend: id, address, auth, tls, gate: isOwn || gate };
}
