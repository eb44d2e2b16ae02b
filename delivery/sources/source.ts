import type { Descriptor } from '../../core/registry/manifest.ts';

/** A source that keeps silent for this long has stalled. Time spent waiting for its reader does not count. */
export const STALL_MS = 30_000;

/** Somewhere to get blobs: a repository, or another gate. */
export interface Source {
  /** For status and progress. */
  readonly name: string;
  /** The blob's bytes from `offset` on, unverified. Fails with a DeliveryError, or with the signal's reason. */
  read(blob: Descriptor, offset: number, signal: AbortSignal): AsyncIterable<Buffer>;
}

export function isPassingStatus(status: number): boolean {
  return status === 408 || status === 429 || (status >= 500 && status !== 501);
}
