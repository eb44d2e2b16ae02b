import type { FailureReason } from '../core/table/delivery.ts';

/** Why a model could not be delivered. Its message goes into status, so it holds no credential and no signed URL. */
export class DeliveryError extends Error {
  readonly reason: FailureReason;
  /** How long a source asked to be left alone. */
  readonly retryAfterMs: number | undefined;

  constructor(reason: FailureReason, message: string, retryAfterMs?: number) {
    super(message);
    this.reason = reason;
    this.retryAfterMs = retryAfterMs;
  }
}
