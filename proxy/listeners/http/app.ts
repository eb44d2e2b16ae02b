import type { RequestListener } from 'node:http';
import fastify, { type FastifyReply, type FastifyRequest } from 'fastify';
import { clip } from '../../../core/util/text.ts';
import { invalid, ProxyError } from '../../errors.ts';
import type { ProxyState } from '../../pipeline/state.ts';
import { type Access, checkSource, checkToken } from './access.ts';
import type { Handler, HttpApi, Params } from './api.ts';
import { Exchange } from './exchange.ts';

/** What a gate does before each route. */
export interface Guard {
  /** Sent with every response. */
  headers: Readonly<Record<string, string>>;
  /** Finds out who asks, or throws. */
  admit(exchange: Exchange, route: string): Promise<void> | undefined;
}

/** The app port's routes. The first API also answers for paths that none claims. */
export async function createApp(
  state: ProxyState,
  apis: readonly [HttpApi, ...HttpApi[]],
  access: Access,
  guard?: Guard,
): Promise<RequestListener> {
  function serve(route: string, api: HttpApi, handle: Handler, request: FastifyRequest, reply: FastifyReply): void {
    reply.hijack();
    const exchange = new Exchange(state, request.raw, reply.raw);
    if (guard) Object.assign(exchange.reply.headers, guard.headers);
    void exchange.run(route, api.error, () => {
      const { headers, method } = request.raw;
      checkSource(headers, access);
      if (headers.origin) allowOrigin(exchange, headers.origin);
      // A browser sends no credentials with a preflight.
      if (method === 'OPTIONS') return answerPreflight(exchange);
      checkToken(headers, access);
      const proceed = () => handle(exchange, (request.params ?? {}) as Params, (request.query ?? {}) as Params);
      return guard?.admit(exchange, route)?.then(proceed) ?? proceed();
    });
  }

  function serveUnknown(handle: Handler, request: FastifyRequest, reply: FastifyReply): void {
    const api = apis.find(({ prefix }) => prefix && request.url.startsWith(prefix)) ?? apis[0];
    serve('unknown', api, handle, request, reply);
  }

  const app = fastify({
    // No route has a schema of fastify's, so its compilers need not be loaded.
    schemaController: { compilersFactory: { buildValidator: noSchemas, buildSerializer: noSchemas } },
    routerOptions: { ignoreTrailingSlash: true, ignoreDuplicateSlashes: true, maxParamLength: 1024 },
    frameworkErrors: (_error, request, reply) => serveUnknown(malformedPath, request, reply),
  });
  // Handlers read their own bodies: as JSON whatever the Content-Type, and only once the caller is let in.
  for (const method of ['POST', 'PUT', 'PATCH', 'DELETE', 'OPTIONS']) {
    app.addHttpMethod(method, { hasBody: false, overrideExisting: true });
  }
  for (const api of apis) {
    for (const [route, handle] of Object.entries(api.routes)) {
      const [method = '', url = ''] = route.split(' ');
      app.route({ method, url, handler: (request, reply) => serve(route, api, handle, request, reply) });
    }
  }
  app.setNotFoundHandler((request, reply) => serveUnknown(notFound, request, reply));
  await app.ready();
  return app.routing;
}

function noSchemas(): never {
  throw new Error('routes here take no schema');
}

const notFound: Handler = ({ request: { method, url = '' } }) => {
  throw new ProxyError('not_found', `no route ${method} ${clip(url.replace(/\?.*/s, ''))}`);
};

const malformedPath: Handler = () => {
  throw invalid('the path is not a valid URL path');
};

function allowOrigin({ reply }: Exchange, origin: string): void {
  Object.assign(reply.headers, {
    'Access-Control-Allow-Origin': origin,
    'Access-Control-Expose-Headers': '*',
    Vary: 'Origin',
  });
}

function answerPreflight({ request, reply }: Exchange): void {
  reply.headers['Access-Control-Allow-Methods'] = 'GET, HEAD, POST, DELETE';
  reply.headers['Access-Control-Allow-Headers'] = request.headers['access-control-request-headers'] ?? '*';
  reply.send('text/plain', '');
}
