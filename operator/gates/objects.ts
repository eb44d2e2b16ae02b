import type { V1ConfigMap } from '@kubernetes/client-node';
import { GATE_LABEL, GATES_CONFIG_MAP, gateTableKey } from '../../core/table/gate.ts';
import { parseObject } from '../../core/util/json.ts';
import { objectName } from '../../crds/src/fields.ts';
import { checksum, INJECTED_PODS, type StoredPod, type StoredTable, tables, type Wire } from '../kube/objects.ts';
import type { ListWatch } from '../kube/reflector.ts';
import { type Signer, signer } from './keys.ts';

// What the operator watches for gates. A gate's id is its backend's: `namespace/name`.

const MAX_LABEL_VALUE = 63;
/** Far above any cluster's keys. More could only crowd the pins out of a table. */
const MAX_SIGNER_BYTES = 64 * 1024;

export type GatePod = StoredPod & { gate: string | undefined };
/** A namespace's ConfigMap. Its checksum is of all its tables, and `tables` has those by key. */
export type StoredGateTables = StoredTable & {
  tables: ReadonlyMap<string, { checksum: string; signer: Signer | undefined }>;
};

/** Undefined for a name that cannot be both a label's value and a backend's name. */
export function gateId(namespace: string, backend = ''): string | undefined {
  const usable = backend.length <= MAX_LABEL_VALUE && objectName.safeParse(backend).success;
  return usable ? `${namespace}/${backend}` : undefined;
}

export function keyOfGate(id: string): string {
  return gateTableKey(id.slice(id.indexOf('/') + 1));
}

export function checksumOfAll(data: Record<string, string>): string {
  const keys = Object.keys(data).sort();
  return checksum(keys.map((key) => `${key} ${checksum(data[key] ?? '')}`).join());
}

export const GATE_PODS: ListWatch<Wire, GatePod> = {
  ...INJECTED_PODS,
  selector: { ...INJECTED_PODS.selector, labelSelector: GATE_LABEL },
  trim: (pod) => ({
    ...INJECTED_PODS.trim(pod),
    gate: gateId(pod.metadata.namespace, pod.metadata.labels?.[GATE_LABEL]),
  }),
};

const BY_NAME = tables({ name: GATES_CONFIG_MAP, key: '' });

export const GATE_TABLES: ListWatch<Wire<V1ConfigMap>, StoredGateTables> = {
  ...BY_NAME,
  trim(configMap) {
    const { data = {} } = configMap;
    const stored = BY_NAME.trim(configMap);
    const entries = stored.ours ? Object.entries(data) : [];
    return {
      ...stored,
      checksum: checksumOfAll(data),
      tables: new Map(entries.map(([key, text]) => [key, { checksum: checksum(text), signer: signerOf(text) }])),
    };
  },
};

/** The stray keys are those that `data` lacks, which only the reconciler knows. */
export function comparedWith(stored: StoredGateTables, data: Record<string, string>): StoredTable {
  const stray = [...stored.tables.keys()].filter((key) => !Object.hasOwn(data, key));
  return { ...stored, strayKeys: { ...stored.strayKeys, data: stray } };
}

function signerOf(text: string): Signer | undefined {
  const found = signer.safeParse(parseObject(text)?.gate).data;
  return found && isSmall(found) ? found : undefined;
}

/** A public key's members are strings. Anything else is not from an API server. */
function isSmall(found: Signer): boolean {
  const flat = found.jwks.keys.every((key) => Object.values(key).every((value) => typeof value === 'string'));
  return flat && JSON.stringify(found).length <= MAX_SIGNER_BYTES;
}
