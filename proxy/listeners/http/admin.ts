import type { IncomingMessage, RequestListener, ServerResponse } from 'node:http';
import { METRICS_TYPE } from '../../../core/util/metrics.ts';
import type { ProxyState } from '../../pipeline/context.ts';
import { metricsPage } from '../../telemetry/metrics-page.ts';
import { JSON_TYPE } from './reply.ts';

export type AdminRoutes = Record<string, (response: ServerResponse, request: IncomingMessage) => unknown>;

/**
 * What the kubelet and Prometheus ask. Readiness never looks at a backend: it counts toward the app's own, and a GPU
 * that is down must not take the app out of its Service.
 */
export function adminRoutes(state: ProxyState, moreMetrics = () => ''): AdminRoutes {
  return {
    '/livez': (response) => sendJson(response, 200, { status: 'ok' }),
    '/readyz': (response) =>
      state.revision
        ? sendJson(response, 200, { status: 'ok', revision: state.revision })
        : sendJson(response, 503, { status: 'no_table' }),
    '/metrics': (response) =>
      response.writeHead(200, { 'Content-Type': METRICS_TYPE }).end(metricsPage(state) + moreMetrics()),
  };
}

export function createAdmin(routes: AdminRoutes): RequestListener {
  const byPath = new Map(Object.entries(routes));
  return (request, response) => {
    const answer = byPath.get(request.url?.split('?')[0] ?? '');
    if (answer) answer(response, request);
    else sendJson(response, 404, { error: 'the admin port serves /livez, /readyz and /metrics' });
  };
}

export function sendJson(response: ServerResponse, status: number, body: object): void {
  response.writeHead(status, { 'Content-Type': JSON_TYPE }).end(JSON.stringify(body));
}
