import type { RequestListener } from 'node:http';
import fastify, { type FastifyReply, type FastifyRequest } from 'fastify';
import { clip } from '../../../core/util/text.ts';
import { invalid, ProxyError } from '../../errors.ts';
import type { ProxyState } from '../../pipeline/context.ts';
import type { Handler, HttpApi, HttpApis, Middleware, Params } from './api.ts';
import { Exchange } from './exchange.ts';

/** The app port's routes. A request passes through the middlewares in order, and then reaches its handler. */
export async function createApp(
  state: ProxyState,
  apis: HttpApis,
  middlewares: readonly Middleware[],
): Promise<RequestListener> {
  function serving(route: string, handler: Handler, own?: HttpApi) {
    const handle = middlewares.reduceRight((next, wrap) => wrap(next, route), handler);
    return (request: FastifyRequest, reply: FastifyReply): void => {
      reply.hijack();
      const api = own ?? apis.find(({ prefix }) => prefix && request.url.startsWith(prefix)) ?? apis[0];
      const exchange = new Exchange(state, request.raw, reply.raw);
      const { params, query } = request;
      void exchange.run(route, api.error, () => handle(exchange, (params ?? {}) as Params, (query ?? {}) as Params));
    };
  }

  const malformed = serving('unknown', malformedPath);
  const app = fastify({
    // No route has a schema of fastify's, so its compilers need not be loaded.
    schemaController: { compilersFactory: { buildValidator: noSchemas, buildSerializer: noSchemas } },
    routerOptions: { ignoreTrailingSlash: true, ignoreDuplicateSlashes: true, maxParamLength: 1024 },
    frameworkErrors: (_error, request, reply) => malformed(request, reply),
  });
  // Handlers read their own bodies: as JSON whatever the Content-Type, and only once the caller is let in.
  for (const method of ['POST', 'PUT', 'PATCH', 'DELETE', 'OPTIONS', 'QUERY']) {
    app.addHttpMethod(method, { hasBody: false, overrideExisting: true });
  }
  for (const api of apis) {
    for (const [route, handle] of Object.entries(api.routes)) {
      const [method = '', url = ''] = route.split(' ');
      app.route({ method, url, handler: serving(route, handle, api) });
    }
  }
  app.setNotFoundHandler(serving('unknown', notFound));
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
