import * as z from 'zod';
import { presetOptionsSchema } from '../llama/preset-options.ts';
import { hexDigest } from '../registry/digest.ts';
import { authSchema, tlsSchema } from './access.ts';
import { address } from './address.ts';
import { delivery } from './delivery.ts';
import { runnerOptionsSchema } from './runner-options.ts';
import { samplingSchema } from './sampling.ts';

/** In a table, `LlamaServer` is one behind a gate. With no gate it is written as `OpenAI`. */
export const PROTOCOL_NAMES = ['Ollama', 'OpenAI', 'JsonLines', 'LlamaServer'] as const;
export const OVERFLOW_ERRORS = ['Http413', 'Native'] as const;

// Unknown keys are dropped, not refused: a newer operator may add what an older sidecar can do without.
// The features that must not be dropped are listed in features.ts.

const count = z.int().min(1);
/** The longest delay that a timer takes. */
const milliseconds = z.number().positive().max(0x7fffffff);
export const DEFAULT_CONCURRENCY = 8;

export const headerSafe = z.string().regex(/^[!-~]+$/);

export const backend = z.object({
  name: headerSafe,
  protocol: z.enum(PROTOCOL_NAMES),
  address,
  auth: authSchema.optional(),
  tls: tlsSchema.optional(),
  /** A Service that is meant to have a gate, and so may be shown the pod's token. */
  gate: z.boolean().optional(),
  /** Any other host that is meant to have one. It is shown no pod's token, but a front proxy serves it. */
  externalGate: z.boolean().optional(),
  suspend: z.boolean(),
  runtimeVersion: z.string().optional(),
  concurrency: count,
  stallTimeoutMs: milliseconds.optional(),
  /** Absent: 0. */
  minGpuPercent: z.int().min(0).max(100).optional(),
  placement: z.string().optional(),
  servingConfiguration: z.record(z.string(), z.unknown()).optional(),
  query: z.record(z.string(), z.string()).optional(),
  refusesOverflow: z.boolean().optional(),
});

const target = z.object({
  /** A key of the table's `backends`. */
  backend: z.string(),
  model: headerSafe,
  /** The pinned digest, then those also accepted. Null, never absence or an empty list, waives the pin. */
  digests: z.array(hexDigest).min(1).nullable(),
  priority: z.int(),
  weight: count,
  /** The backend's, with the pin's merged over them. Never empty. An unknown one is refused, not dropped. */
  runnerOptions: runnerOptionsSchema.strict().optional(),
  /** Likewise, for a router of llama-server. */
  presetOptions: presetOptionsSchema.optional(),
});

const claim = z.object({
  /** The PinnedModel, as `namespace/name`. */
  resource: z.string(),
  /** The names that it holds in this table: `spec.model` and the aliases, less any that another won. */
  names: z.array(headerSafe),
  default: z.boolean(),
});

export const model = claim.extend({
  model: headerSafe,
  digest: hexDigest.optional(),
  targets: z.array(target).min(1),
  spillover: z.enum(['WhenDown', 'WhenBusy']),
  context: z.object({
    tokens: count,
    maxOutputTokens: count,
    defaultOutputTokens: count.optional(),
    admission: z.enum(['Exact', 'Conservative']),
    templateReserve: z.int().min(0),
    /** Absent: Http413. */
    overflowErrors: z.enum(OVERFLOW_ERRORS).optional(),
    truncateEmbeddings: z.boolean().optional(),
  }),
  defaults: samplingSchema.optional(),
  keepAlive: z.union([z.string(), z.number()]).optional(),
  allowUnload: z.boolean().optional(),
  delivery: delivery.optional(),
  timeoutMs: milliseconds,
  queue: z.object({ size: z.int().min(0), timeoutMs: milliseconds }),
});

export type Address = z.output<typeof address>;
export type Backend = z.output<typeof backend>;
export type Target = z.output<typeof target>;
export type Claim = z.output<typeof claim>;
export type Model = z.output<typeof model>;

/** A pin that cannot serve. It keeps its names, so that no other model answers to them. */
export type Refusal = Claim & { reason: string };

/** Whether such a backend lists its models with their digests, as Ollama and every gate do. */
export function reportsDigests(protocol: string): boolean {
  return protocol === 'Ollama' || protocol === 'LlamaServer';
}
