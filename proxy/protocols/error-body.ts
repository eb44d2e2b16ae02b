import type { UpstreamResponse } from '../../core/upstream/response.ts';
import { type JsonObject, parseObject } from '../../core/util/json.ts';
import { BytePieces } from '../../core/util/pieces.ts';

const MAX_BYTES = 16 * 1024;

/** The body of a status other than 200, if it is a short JSON object. */
export async function readErrorBody(response: UpstreamResponse): Promise<JsonObject | undefined> {
  const body = new BytePieces();
  for (let chunk = await response.read(); chunk; chunk = await response.read()) {
    body.add(chunk);
    if (body.length > MAX_BYTES) return undefined;
  }
  return parseObject(body.take().toString());
}
