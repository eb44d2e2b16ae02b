import type { Inference } from '../inference.ts';

/** How much of a stream is worked through before other requests get a turn of the event loop. */
const STREAM_SLICE_BYTES = 8 * 1024;

/** An answer that is not streamed is parsed in one piece, however it is read. */
export function readSize(request: Inference): number | undefined {
  return request.kind !== 'embedding' && request.stream ? STREAM_SLICE_BYTES : undefined;
}
