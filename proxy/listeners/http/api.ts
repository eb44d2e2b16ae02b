import type { ProxyError } from '../../errors.ts';
import type { Exchange } from './exchange.ts';

export type Params = Readonly<Record<string, string | string[] | undefined>>;
export type Handler = (exchange: Exchange, params: Params, query: Params) => Promise<void> | void;

/** A set of routes that share one form of error: a dialect or a service. */
export interface HttpApi {
  /** Unknown paths that start so get its error. */
  prefix?: string;
  /** By method and path, such as `POST /api/chat`. A GET route also answers HEAD. */
  routes: Record<string, Handler>;
  /** The body of a refusal. */
  error(error: ProxyError): object;
}

/** The first also answers for the paths that none claims. */
export type HttpApis = readonly [HttpApi, ...HttpApi[]];

/** Wraps the handler of one route, such as `POST /api/chat`. A path that has no route is `unknown`. */
export type Middleware = (next: Handler, route: string) => Handler;

/** The same APIs, with `wrap` around the handler of each of their routes. */
export function wrapRoutes([first, ...rest]: HttpApis, wrap: Middleware): HttpApis {
  const wrapped = (api: HttpApi): HttpApi => ({
    ...api,
    routes: Object.fromEntries(Object.entries(api.routes).map(([route, handle]) => [route, wrap(handle, route)])),
  });
  return [wrapped(first), ...rest.map(wrapped)];
}
