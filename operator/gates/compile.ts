import { reportsDigests } from '../../core/table/schema.ts';
import { type CompiledBackend, compileBackend } from '../compile/backend.ts';
import { compare, reaches } from '../compile/claims.ts';
import { compileOrRefuse, uncompilable } from '../compile/compiled-index.ts';
import type { BlobSources } from '../compile/delivery.ts';
import { compileGateTable, GATE_UPSTREAM, type GateCluster, type GateTable } from '../compile/gate-table.ts';
import type { CompiledModel } from '../compile/model.ts';
import { failed, type Namespace, type Resolved, type Resource } from '../compile/resources.ts';

export interface GateSources {
  id: string;
  backend: Resource | undefined;
  /** Those that name the backend. */
  models: readonly Resource[];
  /** False holds back the backend's `prune`. */
  mayPrune?: boolean;
  namespaces: readonly Namespace[];
  sharedNamespaces: readonly string[];
  keys: Omit<GateCluster, 'consumers'>;
  blobSources: BlobSources;
  /** For its entries. The default is a whole ConfigMap. */
  maxBytes?: number;
}

/** Compiled apart from sidecars' tables: a gate is in Ollama's pod, and needs no Service or allowed host to reach it. */
export function compileGate(sources: GateSources): GateTable {
  const { id, backend, models, namespaces, sharedNamespaces, keys, blobSources, maxBytes } = sources;
  const compiled = backend && compileGated(id, backend);
  const pins = models.map((model) => compileOrRefuse(model, (named) => (named === id ? compiled : undefined)));
  const consumers = groupConsumers(pins, namespaces, sharedNamespaces);
  const { value } = compiled ?? {};
  const served =
    value?.gate && sources.mayPrune === false ? { ...value, gate: { ...value.gate, prune: false } } : value;
  return compileGateTable(id, served, pins, blobSources, { consumers, ...keys }, maxBytes);
}

function compileGated(id: string, backend: Resource): Resolved<CompiledBackend> {
  try {
    const compiled = compileBackend(backend, () => ({ value: GATE_UPSTREAM }));
    if (!compiled.value || reportsDigests(compiled.value.backend.protocol)) return compiled;
    const { protocol } = compiled.value;
    const cause =
      protocol === 'LlamaServer'
        ? 'has no gate field: add gate: {}'
        : `speaks ${protocol}, and a gate is only for Ollama and LlamaServer`;
    return failed('InvalidSpec', `InferenceBackend ${id} ${cause}`);
  } catch (error) {
    return uncompilable(error);
  }
}

/** Pins of one namespace, grouped by who may use them, so that each list of namespaces is written once. */
function groupConsumers(
  pins: readonly CompiledModel[],
  namespaces: readonly Namespace[],
  sharedNamespaces: readonly string[],
): NonNullable<GateCluster['consumers']> {
  const sorted = pins.toSorted((a, b) => compare(a.id, b.id));
  const groups = new Map<string, { resources: string[]; namespaces: string[] }>();
  for (const alike of Map.groupBy(sorted, ({ consumers }) => JSON.stringify(consumers)).values()) {
    const [pin] = alike;
    const names = namespaces.flatMap((each) => (pin && reaches(pin, each, sharedNamespaces) ? each.name : [])).sort();
    const group = groups.get(names.join()) ?? { resources: [], namespaces: names };
    group.resources.push(...alike.map(({ id }) => id));
    groups.set(names.join(), group);
  }
  return [...groups.values()];
}
