import type { ProxyError } from '../../errors.ts';
import type { Output } from '../../inference.ts';
import type { Result } from '../../pipeline/pipeline.ts';

export interface WholeEncoder {
  whole(result: Result): object;
}

export interface StreamEncoder {
  contentType: string;
  /** Text and thinking as they come. Tool calls arrive only with the result. */
  part(output: Output): string;
  /** The rest of the output, and the terminator. */
  end(result: Result): string;
  /** Ends a stream that has begun, with no terminator. */
  error(error: ProxyError): string;
  /** Whether this error opens a stream of its own, where others that come before any output are a status. */
  reportsInStream?(error: ProxyError): boolean;
  /** Keeps a silent stream from being taken for a dead one. NDJSON has nothing that clients would skip. */
  ping?: string;
}

export type Encoder = WholeEncoder | StreamEncoder;
