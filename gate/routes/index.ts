import type { Handler, HttpApi } from '../../proxy/listeners/http/api.ts';
import type { ProxyState } from '../../proxy/pipeline/state.ts';
import type { HttpApis } from '../../sidecar/sidecar.ts';
import type { FairQueue } from '../queue/fair-queue.ts';
import { isPinned } from '../resolve.ts';
import { checkName, RULES } from './decide.ts';
import { type ListSources, Lists } from './lists.ts';
import { Ollama, type OllamaAddress } from './ollama.ts';
import { passBlob, passes, passNamed } from './pass.ts';

export interface GateParts {
  state: ProxyState;
  upstream: OllamaAddress;
  queue: Pick<FairQueue, 'turn'>;
  lists: ListSources;
  /** The gate's own, which do not reach Ollama. */
  routes: HttpApi['routes'];
}

/** The sidecar's routes as a gate serves them. No other path reaches Ollama. */
export function gateApis([first, ...rest]: HttpApis, parts: GateParts): HttpApis {
  const { state, upstream, queue, routes } = parts;
  const ollama = new Ollama(upstream);
  const lists = new Lists(state, ollama, parts.lists);

  function handlerFor(route: string, ordinary: Handler): Handler {
    const rule = RULES[route];
    if (rule) return passNamed(route, rule, ordinary, ollama, queue, parts.lists.faults);
    switch (route) {
      case 'GET /':
        return async (...args) => {
          await ollama.version();
          return ordinary(...args);
        };
      case 'GET /api/version':
        return async ({ reply }) => reply.json({ version: await ollama.version() });
      case 'GET /api/tags':
        return (exchange) => lists.tags(exchange);
      case 'GET /api/ps':
        return (exchange) => lists.ps(exchange);
      case 'GET /v1/models':
        return (exchange) => lists.models(exchange);
      case 'GET /v1/models/*':
        return (exchange, params) => {
          const name = String(params['*']);
          if (passes(state.table) && !isPinned(state.table, name)) checkName('model', name);
          else exchange.context.resolve(name);
          return lists.model(exchange, name);
        };
      case 'GET /api/blobs/*':
      case 'POST /api/blobs/*':
        return passBlob(ordinary, ollama);
      default:
        return ordinary;
    }
  }

  const gated = (api: HttpApi): HttpApi => ({
    ...api,
    routes: Object.fromEntries(Object.entries(api.routes).map(([route, handle]) => [route, handlerFor(route, handle)])),
  });
  return [gated({ ...first, routes: { ...first.routes, ...routes } }), ...rest.map(gated)];
}
