// The parts of reading a server's answer that the HTTP protocols share.
import * as z from 'zod';
import type { UpstreamResponse } from '../../core/upstream/response.ts';
import { readBody } from '../../core/upstream/short-reply.ts';
import { type JsonObject, parseObject } from '../../core/util/json.ts';
import type { Inference } from '../inference.ts';

/** How much of a stream is worked through before other requests get a turn of the event loop. */
const STREAM_SLICE_BYTES = 8 * 1024;
const MAX_ERROR_BYTES = 16 * 1024;

/** Checked in place: a schema would copy millions of numbers. */
export const numbers = z.custom<number[]>((list) => Array.isArray(list) && list.every((n) => typeof n === 'number'));

/** An answer that is not streamed is parsed in one piece, however it is read. */
export function readSize(request: Inference): number | undefined {
  return request.kind !== 'embedding' && request.stream ? STREAM_SLICE_BYTES : undefined;
}

/** The body of a status other than 200, if it is a short JSON object. */
export async function readErrorBody(response: UpstreamResponse): Promise<JsonObject | undefined> {
  const body = await readBody(response, MAX_ERROR_BYTES);
  return body && parseObject(body.toString());
}
