import * as z from 'zod';

/** On Ollama's pod: the name of the InferenceBackend whose gate it gets. */
export const GATE_LABEL = 'modelpin.dev/gate';
/** Of the service-account token that a sidecar shows to a gate. Nothing else accepts it. */
export const GATE_AUDIENCE = 'modelpin.dev/gate';
/** On every response of a gate, with the version of the protocol that sidecars may speak to it. */
export const GATE_HEADER = 'modelpin-gate';
export const GATE_PROTOCOL = '1';
/** Beside it, from 0.3 on. */
export const GATE_RELEASE_HEADER = 'modelpin-gate-release';

export const GATE_CALLERS = ['Anyone', 'Authenticated'] as const;
export const GATE_UNPINNED = ['Refuse', 'Pass'] as const;
export const DEFAULT_CALLER_PRIORITY = 100;

const names = z.array(z.string());

/** What a gate's table has beside its one backend and that backend's pins. */
export const gatePolicy = z.object({
  callers: z.enum(GATE_CALLERS),
  unpinned: z.enum(GATE_UNPINNED),
  /** The first match wins. */
  priorities: z.array(z.object({ priority: z.int(), namespaces: names, keys: names })),
  /** Which namespaces may use which PinnedModels. Absent outside a cluster. */
  consumers: z.array(z.object({ resources: names, namespaces: names })).optional(),
  /** Who signs service-account tokens, and with which keys. */
  issuer: z.string().optional(),
  jwks: z.object({ keys: z.array(z.record(z.string(), z.unknown())) }).optional(),
});

export type GatePolicy = z.output<typeof gatePolicy>;

/** One in each namespace that has a gate, as RBAC can match only a whole name. */
export const GATES_CONFIG_MAP = 'modelpin-gates';

/** Where that ConfigMap has the table of a backend's gate. */
export function gateTableKey(backend: string): string {
  return `${backend}.json`;
}
