import type { HttpApis } from '../../proxy/listeners/http/api.ts';
import { wrapRoutes } from '../../proxy/listeners/http/api.ts';
import type { ProxyState } from '../../proxy/pipeline/context.ts';
import { httpApis } from '../../proxy/services/apis.ts';
import type { Router } from '../../router/router.ts';
import { batchRoutes } from './batches.ts';
import { listRoutes } from './lists.ts';
import { questionRoutes } from './questions.ts';

/** The shared routes. Those that would answer from this process's own knowledge ask the gates instead. */
export function frontApis(state: ProxyState, router: Router): HttpApis {
  const own = { ...questionRoutes(router), ...batchRoutes(router) };
  return wrapRoutes(httpApis(state, listRoutes(router)), (handle, route) => own[route] ?? handle);
}
