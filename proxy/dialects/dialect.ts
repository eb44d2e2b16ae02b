import type { JsonObject } from '../../core/util/json.ts';
import type { Inference } from '../inference.ts';
import type { Handler } from '../listeners/http/api.ts';
import type { Encoder } from '../listeners/http/encoder.ts';
import type { RequestContext } from '../pipeline/context.ts';

/** A request in the internal form, with the model's name as the client wrote it. */
export interface Decoded<T extends Inference> {
  model: string;
  request: T;
}

/** A route that is no more than its two translations. */
export function inference<D extends Decoded<Inference>>(
  decode: (json: JsonObject, context: RequestContext) => D,
  encoder: (decoded: D, context: RequestContext) => Encoder,
): Handler {
  return async (exchange) => {
    const decoded = decode(await exchange.json(), exchange.context);
    exchange.context.resolve(decoded.model);
    await exchange.respond(decoded.request, encoder(decoded, exchange.context));
  };
}
