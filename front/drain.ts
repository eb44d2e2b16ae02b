import { setTimeout as sleep } from 'node:timers/promises';
import type { AdminRoutes } from '../proxy/listeners/http/admin.ts';
import { sendJson } from '../proxy/listeners/http/admin.ts';
import type { Middleware } from '../proxy/listeners/http/api.ts';

/** The time between SIGTERM and the closing of the port, in which a Service and an Ingress stop sending requests. */
export class FrontDrain {
  #draining = false;

  /** A client is told to close its connection. To close an idle one could lose a request that is setting out on it. */
  readonly middleware: Middleware = (next) => (exchange, params, query) => {
    if (this.#draining) exchange.reply.headers.Connection = 'close';
    return next(exchange, params, query);
  };

  withReadiness(routes: AdminRoutes): AdminRoutes {
    return {
      ...routes,
      '/readyz': (response, request) =>
        this.#draining ? sendJson(response, 503, { status: 'draining' }) : routes['/readyz']?.(response, request),
    };
  }

  async run(delayMs: number): Promise<void> {
    this.#draining = true;
    await sleep(delayMs);
  }
}
