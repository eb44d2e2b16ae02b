import * as z from 'zod';
import { peer } from './delivery.ts';

/** On Ollama's pod: the name of the InferenceBackend whose gate it gets. */
export const GATE_LABEL = 'modelpin.dev/gate';
/** Of its container in Ollama's pod. */
export const GATE_NAME = 'modelpin-gate';
/** Of the service-account token that a sidecar shows to a gate. Nothing else accepts it. */
export const GATE_AUDIENCE = 'modelpin.dev/gate';
/** On every response of a gate, with the version of the protocol that sidecars may speak to it. */
export const GATE_HEADER = 'modelpin-gate';
export const GATE_PROTOCOL = '1';
/** Beside it, from 0.3 on. */
export const GATE_RELEASE_HEADER = 'modelpin-gate-release';
/** On a gate's answer to a probe until it has a table, since its empty list then says nothing of its models. */
export const NO_TABLE_HEADER = 'modelpin-no-table';

export const GATE_CALLERS = ['Anyone', 'Authenticated'] as const;
export const GATE_UNPINNED = ['Refuse', 'Pass'] as const;
export const DEFAULT_CALLER_PRIORITY = 100;

const names = z.array(z.string());

const callerLimit = z.object({
  namespaces: names,
  keys: names,
  models: names.optional(),
  maxRunning: z.int().min(1).optional(),
  tokensPerDay: z.int().min(1).optional(),
});

export type CallerLimit = z.output<typeof callerLimit>;

/** What a gate's table has beside its one backend and that backend's pins. */
export const gatePolicy = z.object({
  callers: z.enum(GATE_CALLERS),
  unpinned: z.enum(GATE_UNPINNED),
  /** The first match wins. */
  priorities: z.array(
    z.object({ priority: z.int(), namespaces: names, keys: names, preemptible: z.boolean().optional() }),
  ),
  /** The first match wins. Absent unless it has entries. */
  limits: z.array(callerLimit).optional(),
  /** Stands for `unpinned: Pass` beside `limits`, so that a gate that ignores both passes nothing. */
  passWithLimits: z.boolean().optional(),
  /** The backend's `concurrency` is only the default, so the gate goes by the server's slots. */
  concurrencyUnset: z.boolean().optional(),
  /** Absent unless true, as are the next two unless they have entries. */
  prune: z.boolean().optional(),
  /** The namespace's other gates, which are asked for blobs after a pin's own peers. */
  neighbours: z.array(peer).optional().catch(undefined),
  /** The blobs that they may have from this gate, beside those of its own pins. Each is a `blobKey`. */
  lends: names.optional(),
  /** Which namespaces may use which PinnedModels. Absent outside a cluster. */
  consumers: z.array(z.object({ resources: names, namespaces: names })).optional(),
  /** The gate's own. Written only with `lends`. */
  namespace: z.string().optional(),
  /** The claims of the token that lets the operator look, and do nothing else. Only where it needs one. */
  operator: z.object({ subject: z.string(), audience: z.string() }).optional(),
  /** Who signs service-account tokens, and with which keys. */
  issuer: z.string().optional(),
  jwks: z.object({ keys: z.array(z.record(z.string(), z.unknown())) }).optional(),
});

export type GatePolicy = z.output<typeof gatePolicy>;

/**
 * The limit of the caller named `key/NAME`, `namespace/NAME` or `anonymous/ADDRESS`. The operator and the gate's own
 * work have other names, and no limit.
 */
export function limitOf(policy: Pick<GatePolicy, 'limits'> | undefined, caller: string): CallerLimit | undefined {
  if (!policy?.limits) return undefined;
  const [, kind, name = ''] = /^(key|namespace|anonymous)\/(.*)$/s.exec(caller) ?? [];
  if (!kind) return undefined;
  const lists = ({ keys, namespaces }: CallerLimit) =>
    (kind === 'key' && keys.includes(name)) || (kind === 'namespace' && namespaces.includes(name));
  return policy.limits.find((limit) => matchesEveryone(limit) || lists(limit));
}

export function matchesEveryone({ namespaces, keys }: CallerLimit): boolean {
  return namespaces.length + keys.length === 0;
}

/** The start of a blob's digest, since every gate's table lists the blobs of a whole namespace. */
export function blobKey(digest: string): string {
  return digest.slice(0, 16);
}

/** One in each namespace that has a gate, as RBAC can match only a whole name. */
export const GATES_CONFIG_MAP = 'modelpin-gates';

/** Where that ConfigMap has the table of a backend's gate. */
export function gateTableKey(backend: string): string {
  return `${backend}.json`;
}
