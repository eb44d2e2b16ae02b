// Questions about one model. Its gates answer them, since only they know whether the caller may use it.

import type { HttpRequest } from '../../core/upstream/short-reply.ts';
import { namedBody } from '../../proxy/dialects/ollama/models.ts';
import { decode } from '../../proxy/dialects/schema.ts';
import type { Handler, HttpApi } from '../../proxy/listeners/http/api.ts';
import type { Exchange } from '../../proxy/listeners/http/exchange.ts';
import type { Route } from '../../proxy/routing/route-table.ts';
import { backendsOf, modelIn } from '../../proxy/services/health.ts';
import type { Router } from '../../router/router.ts';
import { gatesOf, unsuspended } from '../gates.ts';
import { relay } from './relay.ts';

export function questionRoutes(router: Router): HttpApi['routes'] {
  const named =
    (path: string): Handler =>
    async (exchange) => {
      const body = decode(namedBody, await exchange.json());
      await askAboutModel(router, exchange, body.model, () => ({ method: 'POST', path, body: JSON.stringify(body) }));
    };

  function health(exchange: Exchange, name: string | undefined, path: (name: string) => string): Promise<void> {
    exchange.reply.headers['Modelpin-Backends'] = backendsOf(exchange.context.resolve(name));
    return askAboutModel(router, exchange, name, (known) => ({ method: 'GET', path: path(encodeURIComponent(known)) }));
  }

  return {
    'POST /api/show': named('/api/show'),
    'POST /api/pull': named('/api/pull'),
    'GET /health': (exchange, _params, query) => health(exchange, modelIn(query), (name) => `/health?model=${name}`),
    'GET /strict/:name/health': (exchange, { name }) =>
      health(exchange, String(name), (known) => `/strict/${known}/health`),
  };
}

/** `request` is given the name by which a gate knows the pin. */
export async function askAboutModel(
  router: Router,
  exchange: Exchange,
  name: string | undefined,
  request: (name: string) => HttpRequest,
): Promise<void> {
  const { context } = exchange;
  const route = context.resolve(name);
  const gates = await gatesOf(router, unsuspended(route.targets), context.prefer);
  await relay(exchange, gates, request(name ?? nameOf(route)));
}

/** A gate may have another default model, so it is always given a name. */
export function nameOf({ model }: Route): string {
  return model.names[0] ?? model.model;
}
