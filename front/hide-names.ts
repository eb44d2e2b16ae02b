import { quoted } from '../core/util/text.ts';
import { ProxyError } from '../proxy/errors.ts';
import type { Middleware } from '../proxy/listeners/http/api.ts';

/**
 * A gate is asked by a model's own name or its name on the server, and quotes that when it refuses the caller. As at a
 * gate, a refused caller should not learn which model is the default, or which one an alias means.
 */
export const hideNames: Middleware = (next) => async (exchange, params, query) => {
  try {
    await next(exchange, params, query);
  } catch (error) {
    const { context, state, reply } = exchange;
    const isDenial = error instanceof ProxyError && (error.code === 'forbidden' || error.code === 'unauthorized');
    const model = context.model && state.table.find(context.asked)?.model;
    if (!isDenial || !model) throw error;
    context.model = undefined;
    delete reply.headers['Modelpin-Backends'];
    const asked = context.asked === undefined ? 'the default model' : quoted(context.asked);
    const prefix = `${model.model}: `;
    let message = error.message.startsWith(prefix) ? error.message.slice(prefix.length) : error.message;
    for (const name of [...model.names, ...model.targets.map((target) => target.model)])
      message = message.replaceAll(quoted(name), () => asked);
    throw new ProxyError(error.code, message, error.failures);
  }
};
