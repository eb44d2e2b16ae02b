import { DeliveryError } from '../error.ts';
import type { Exchange } from './exchange.ts';
import { statusError } from './send.ts';

/** The bytes from `start` to before `end` of a blob of `size`. */
export interface Part {
  size: number;
  start: number;
  end?: number | undefined;
}

/** Reads blobs by range, and leaves a server alone for as long as it has asked. Other sources are tried meanwhile. */
export class BlobReader {
  /** By origin. */
  readonly #waits = new Map<string, { error: DeliveryError; until: number }>();

  /** `get` makes the request, with these headers. */
  async *read(
    origin: string,
    { size, start, end }: Part,
    get: (headers: Record<string, string>) => Promise<Exchange>,
  ): AsyncGenerator<Buffer> {
    const wait = this.#waits.get(origin);
    if (wait && performance.now() < wait.until) throw wait.error;
    let reply: Exchange | undefined;
    try {
      // Some registries refuse a range with no end.
      reply = await get(start > 0 || end ? { range: `bytes=${start}-${(end ?? size) - 1}` } : {});
      if (reply.status === 404) throw await statusError(reply, undefined, 'BlobNotFound');
      if (reply.status !== 200 && reply.status !== 206) throw await statusError(reply);
      let at = startOf(reply, size, start);
      for await (const chunk of reply.body()) {
        const wanted = chunk.subarray(Math.max(0, start - at), end && Math.max(0, end - at));
        if (wanted.length > 0) yield wanted;
        at += chunk.length;
        if (end && at > end) return;
      }
    } catch (error) {
      if (error instanceof DeliveryError && error.details.retryAfterMs) {
        this.#waits.set(origin, { error, until: performance.now() + error.details.retryAfterMs });
      }
      throw error;
    } finally {
      reply?.close();
    }
  }
}

/** Where in the blob a reply's body begins. A server may ignore Range, and send it all. */
function startOf(reply: Exchange, size: number, offset: number): number {
  const { 'content-range': range = '', 'content-length': length } = reply.headers;
  const [, start, total] =
    reply.status === 206 ? (/^bytes (\d+)-\d+\/(?:(\d+)|\*)$/i.exec(range) ?? []) : ['', '0', length];
  if (start === undefined || Number(start) > offset)
    throw reply.error('SourceError', 'sent another range than asked for');
  if (total !== undefined && Number(total) !== size) {
    throw reply.error('BlobMismatch', `has ${Number(total)} bytes for a blob of ${size}`);
  }
  return Number(start);
}
