import type { HttpApi, HttpApis } from '../../proxy/listeners/http/api.ts';
import type { ProxyState } from '../../proxy/pipeline/context.ts';
import { httpApis } from '../../proxy/services/apis.ts';
import type { Router } from '../../router/router.ts';
import { batchRoutes } from './batches.ts';
import { listRoutes } from './lists.ts';
import { questionRoutes } from './questions.ts';

/** The shared routes. Those that would answer from this process's own knowledge ask the gates instead. */
export function frontApis(state: ProxyState, router: Router): HttpApis {
  const own = { ...questionRoutes(router), ...batchRoutes(router) };
  const lists = listRoutes(router);
  const withOwn = (api: HttpApi): HttpApi => ({
    ...api,
    routes: Object.fromEntries(Object.entries(api.routes).map(([route, handle]) => [route, own[route] ?? handle])),
  });
  const [first, ...rest] = httpApis(state, lists);
  return [withOwn(first), ...rest.map(withOwn)];
}
