import type { Descriptor } from '../../core/registry/manifest.ts';
import type { FailureReason } from '../../core/table/delivery.ts';
import { DeliveryError } from '../error.ts';

/** A source that keeps silent for this long has stalled. Time spent waiting for its reader does not count. */
export const STALL_MS = 30_000;

const PASSING: readonly FailureReason[] = ['SourceUnreachable', 'SourceStalled', 'RateLimited'];

/** Somewhere to get blobs: a repository, or another gate. */
export interface Source {
  /** For status and progress. */
  readonly name: string;
  /** The blob's bytes from `offset` on, unverified. Fails with a DeliveryError, or with the signal's reason. */
  read(blob: Descriptor, offset: number, signal: AbortSignal): AsyncIterable<Buffer>;
}

interface Details {
  /** Whether it may end by itself, where the reason alone does not tell. */
  passing?: boolean | undefined;
  retryAfterMs?: number | undefined;
  status?: number | undefined;
  /** The distribution spec's, such as `BLOB_UNKNOWN`. */
  code?: string | undefined;
}

/** A failure of a registry or a peer, with what a caller needs to choose its next step. */
export class SourceFailure extends DeliveryError {
  readonly details: Details;

  constructor(reason: FailureReason, message: string, details: Details = {}) {
    super(reason, message, details.retryAfterMs);
    this.details = details;
  }
}

export function detailsOf(error: unknown): Details {
  return error instanceof SourceFailure ? error.details : {};
}

/** Whether trying again later may help. */
export function isPassing(error: unknown): boolean {
  return error instanceof DeliveryError && (detailsOf(error).passing ?? PASSING.includes(error.reason));
}

export function isPassingStatus(status: number): boolean {
  return status === 408 || status === 429 || (status >= 500 && status !== 501);
}
