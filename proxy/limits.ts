const MIB = 1024 * 1024;

export interface Limits {
  bodyBytes: number;
  jsonDepth: number;
  answerBytes: number;
  /** Bodies and unsent answers, over all requests at once. */
  heldBytes: number;
  batchItems: number;
  /** Batch jobs and their results. This comes on top of `heldBytes`. */
  batchBytes: number;
  /** How long a finished job is kept. */
  batchTtlMs: number;
}

export const DEFAULT_LIMITS: Limits = {
  bodyBytes: 32 * MIB,
  jsonDepth: 64,
  answerBytes: 64 * MIB,
  heldBytes: 80 * MIB,
  batchItems: 10_000,
  batchBytes: 40 * MIB,
  batchTtlMs: 3_600_000,
};
