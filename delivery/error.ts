import type { FailureReason } from '../core/table/delivery.ts';

interface Details {
  /** Whether the failure may end by itself, where the reason alone does not tell. */
  passing?: boolean;
  /** How long a source asked to be left alone. */
  retryAfterMs?: number;
  status?: number;
  /** The distribution spec's, such as `BLOB_UNKNOWN`. */
  code?: string;
}

const PASSING: readonly FailureReason[] = ['SourceUnreachable', 'SourceStalled', 'RateLimited'];

/** Why a model could not be delivered. Its message goes into status, so it holds no credential and no signed URL. */
export class DeliveryError extends Error {
  readonly reason: FailureReason;
  /** Set for a failure of a registry or a peer, so that a caller can choose its next step. */
  readonly details: Details;

  constructor(reason: FailureReason, message: string, details: Details = {}) {
    super(message);
    this.reason = reason;
    this.details = details;
  }

  /** Whether trying again later may help. */
  get passing(): boolean {
    return this.details.passing ?? PASSING.includes(this.reason);
  }
}

export function detailsOf(error: unknown): Details {
  return error instanceof DeliveryError ? error.details : {};
}
