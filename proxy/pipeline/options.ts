import type { GateTerms } from '../../core/upstream/gate-terms.ts';
import type { Caller } from '../routing/queue.ts';

/** What the caller asks of routing. */
export interface RequestOptions {
  /** The one backend that may answer. */
  only?: string | undefined;
  prefer?: string | undefined;
  traceparent?: string | undefined;
  /** Waits behind every other request and does not fill the queue. Its timeout starts once it has a slot. */
  background?: boolean | undefined;
  /** The rest are set only in a gate. */
  caller?: Caller | undefined;
  noWait?: boolean | undefined;
  terms?: GateTerms | undefined;
  /** For a question that has no terms: the digests that the asking sidecar's table accepts. */
  accepted?: readonly string[] | undefined;
  /** The client's `num_ctx`, by which a sidecar of release 0.1 tells which pin it means. */
  window?: number | undefined;
}
