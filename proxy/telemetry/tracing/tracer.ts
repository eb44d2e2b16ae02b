import type { Backend } from '../../../core/table/table.ts';
import type { Ending, Inference } from '../../inference.ts';
import type { PinCheck } from '../../protocols/protocol.ts';
import type { ModelEndpoint } from '../../routing/model-endpoint.ts';
import type { RequestRecord } from '../record.ts';

// All that the request path knows of tracing. An untraced process has no Tracer, and so none of the rest.

export interface Tracer {
  /** `route` is as in the access log. */
  request(route: string, traceparent: string | undefined): RequestTrace;
  /** Sends the spans that are left. */
  shutdown(): Promise<void>;
}

export interface RequestTrace {
  /** Makes other work a child of the request's span. */
  readonly traceparent: string;
  /** A span that lasts until the queue has given a slot or refused one. */
  queued(slot: Promise<unknown>): void;
  attempt(attempt: { endpoint: ModelEndpoint; backend: Backend }, request: Inference): AttemptSpan;
  end(record: RequestRecord, status: number | undefined, failure: unknown): void;
}

export interface AttemptSpan {
  /** For the backend. */
  readonly traceparent: string;
  finished(ending: Ending, check: PinCheck): void;
  failed(error: unknown): void;
  end(): void;
}
