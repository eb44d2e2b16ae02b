// The headers of the one call that a sidecar makes to a gate. The body is that of Ollama's own API.
import * as z from 'zod';
import { parseObject } from '../util/json.ts';

export const TERMS_HEADER = 'modelpin-pin';
/** On a question about a model: the digests that the sidecar accepts, with commas. A gate may hold several. */
export const ACCEPT_HEADER = 'modelpin-accept';
/** With the value `server`: names mean the models on the server, as they do to every program of modelpin's. */
export const NAMES_HEADER = 'modelpin-names';
export const ERROR_DETAILS_HEADER = 'modelpin-error-details';

/** What the sidecar's table wants. The gate answers only within this and its own table. */
const terms = z.object({
  resource: z.string(),
  /** Null for an unverified backend, which leaves the digest to the gate. */
  digests: z.array(z.string()).max(32).nullable(),
  tokens: z.int().min(1),
  /** The client chose no output limit, so `num_predict` is only the most that the sidecar allows. */
  outputAtMost: z.boolean(),
  truncateEmbeddings: z.boolean(),
  /** Ollama's API has no word for these two. */
  thinkIfAble: z.boolean(),
  countOnly: z.boolean().optional(),
  /** For background work, whose timeout starts with its slot. Only the gate knows when that is. */
  timeoutMs: z.number().positive().optional(),
  /** A gate that holds an answer to this shows it with the header `Modelpin-Gpu-Percent`. */
  minGpuPercent: z.int().min(0).max(100).optional(),
  /** False if the sidecar has somewhere else to go. */
  wait: z.boolean(),
});

const count = z.number().optional();
/** What the sidecar would have learnt of an error had it called Ollama itself. */
const errorDetails = z.object({
  overflow: z.object({ window: z.number(), promptTokens: count, input: count }).optional(),
  inputOnly: z.boolean().optional(),
  crashed: z.boolean().optional(),
});

export type GateTerms = z.output<typeof terms>;
export type ErrorDetails = z.output<typeof errorDetails>;

export function readTerms(header: unknown): GateTerms | undefined {
  return terms.safeParse(parseObject(String(header))).data;
}

export function readErrorDetails(header: unknown): ErrorDetails {
  return errorDetails.safeParse(parseObject(String(header))).data ?? {};
}
