// Questions about one model. Its gates answer them, since only they know whether the caller may use it.

import type { HttpRequest } from '../../core/upstream/short-reply.ts';
import { namedBody, resolveToPull } from '../../proxy/dialects/ollama/models.ts';
import { decode } from '../../proxy/dialects/schema.ts';
import type { HttpApi } from '../../proxy/listeners/http/api.ts';
import type { Exchange } from '../../proxy/listeners/http/exchange.ts';
import type { Route } from '../../proxy/routing/route-table.ts';
import { backendsOf, modelIn } from '../../proxy/services/health.ts';
import { resolveStrict } from '../../proxy/services/strict/index.ts';
import type { Router } from '../../router/router.ts';
import { gatesOf, unsuspended } from '../gates.ts';
import { healthPath, nameOf } from './pins.ts';
import { relay } from './relay.ts';

export function questionRoutes(router: Router): HttpApi['routes'] {
  async function ask(exchange: Exchange, about: Route, request: HttpRequest): Promise<void> {
    const gates = await gatesOf(router, unsuspended(about.targets), exchange.context.prefer);
    await relay(exchange, gates, request, { about });
  }

  function health(exchange: Exchange, route: Route, path: string): Promise<void> {
    exchange.reply.headers['Modelpin-Backends'] = backendsOf(route);
    return ask(exchange, route, { method: 'GET', path });
  }

  return {
    'POST /api/show': async (exchange) => {
      const body = decode(namedBody, await exchange.json());
      const route = exchange.context.resolve(body.model);
      await ask(exchange, route, { method: 'POST', path: '/api/show', body: JSON.stringify(body) });
    },
    'POST /api/pull': async (exchange) => {
      const body = decode(namedBody, await exchange.json());
      const route = resolveToPull(exchange, body.model);
      await ask(exchange, route, { method: 'POST', path: '/api/pull', body: JSON.stringify(body) });
    },
    'GET /health': (exchange, _params, query) => {
      const name = modelIn(query);
      const route = exchange.context.resolve(name);
      return health(exchange, route, healthPath(name ?? nameOf(route)));
    },
    'GET /strict/:name/health': (exchange, params) =>
      health(exchange, resolveStrict(exchange, params), `/strict/${encodeURIComponent(String(params.name))}/health`),
  };
}
