import type { IncomingMessage } from 'node:http';
import type { Signal } from '../../../core/util/abort.ts';
import { formatDuration } from '../../../core/util/duration.ts';
import { BytePieces } from '../../../core/util/pieces.ts';
import { invalid, ProxyError } from '../../errors.ts';
import type { MemoryReservation } from '../../pipeline/memory.ts';

export const BODY_SILENCE_MS = 10_000;
export const BODY_TIMEOUT_MS = 60_000;

/** Reads a body of any Content-Type, within a size, the memory budget and a time. */
export async function readBody(
  request: IncomingMessage,
  maxBytes: number,
  memory: MemoryReservation,
  signal: Signal,
): Promise<Buffer> {
  const { 'content-encoding': encoding = 'identity', 'content-length': declared = '0' } = request.headers;
  if (encoding !== 'identity') throw invalid('Content-Encoding is not supported: send the body uncompressed');

  let reserved = 0;
  function reserve(bytes: number): void {
    if (bytes <= reserved) return;
    if (bytes > maxBytes) throw new ProxyError('body_too_large', `the body is over the limit of ${maxBytes} bytes`);
    memory.take(bytes - reserved);
    reserved = bytes;
  }
  // All at once, so that of many large bodies some get through, rather than all failing halfway.
  reserve(Number(declared));
  // A small body arrives with its headers, and is there a moment later. That needs no listener and no timer.
  await undefined;
  signal.throwIfAborted();
  if (reserved > 0 && request.readableLength === reserved) return request.read();

  return new Promise((resolve, reject) => {
    // A body of known length is copied in as it comes, so that it is never in memory twice.
    const whole = reserved > 0 ? Buffer.allocUnsafe(reserved) : undefined;
    const chunks = new BytePieces();
    let bytes = 0;
    const giveUpAt = performance.now() + BODY_TIMEOUT_MS;
    const timer = setTimeout(() => fail(late(`stopped for ${formatDuration(BODY_SILENCE_MS)}`)), BODY_SILENCE_MS);

    function onData(chunk: Buffer): void {
      try {
        bytes += chunk.length;
        reserve(bytes);
        if (performance.now() > giveUpAt) throw late(`took over ${formatDuration(BODY_TIMEOUT_MS)}`);
        if (whole) chunk.copy(whole, bytes - chunk.length);
        else chunks.add(chunk);
        timer.refresh();
      } catch (error) {
        fail(error);
      }
    }
    function onEnd(): void {
      stopReading();
      resolve(whole?.subarray(0, bytes) ?? chunks.take());
    }
    const onAbort = (): void => fail(signal.reason);
    function fail(reason: unknown): void {
      stopReading();
      memory.forgo(Math.max(0, reserved - bytes));
      reject(reason);
    }
    function stopReading(): void {
      clearTimeout(timer);
      request.off('data', onData).off('end', onEnd);
      signal.removeEventListener('abort', onAbort);
    }
    request.on('data', onData).on('end', onEnd);
    signal.addEventListener('abort', onAbort);
  });
}

function late(what: string): ProxyError {
  return invalid(`the body ${what} before its end`);
}
