import type { IncomingMessage, RequestListener } from 'node:http';
import { isIPv6 } from 'node:net';
import { DRAINED_PATH, NEXT_PARAMETER } from '../../../core/pod/drain.ts';
import { SERVER_READY_PATH } from '../../../core/table/delivery.ts';
import { METRICS_TYPE } from '../../../core/util/metrics.ts';
import type { ProxyState } from '../../pipeline/state.ts';
import { metricsPage } from '../../telemetry/metrics-page.ts';
import { JSON_TYPE } from './reply.ts';

/** What a gate adds. */
export interface AdminExtra {
  metrics(): string;
  /** `ok`, or a word for why its server should get no traffic yet. It never rejects. */
  serverStatus(): Promise<string>;
  /** Resolves when its server may be stopped. */
  drained?: (() => Promise<void>) | undefined;
}

/**
 * What the kubelet and Prometheus ask. Readiness never looks at a backend: it counts toward the app's own, and a GPU
 * that is down must not take the app out of its Service.
 */
export function createAdmin(state: ProxyState, extra?: AdminExtra): RequestListener {
  async function answer(path: string | undefined): Promise<[status: number, body: object]> {
    const { revision } = state;
    if (extra && path === SERVER_READY_PATH) {
      const status = await extra.serverStatus();
      return [status === 'ok' ? 200 : 503, { status }];
    }
    if (path === '/livez') return [200, { status: 'ok' }];
    if (path === '/readyz') return revision ? [200, { status: 'ok', revision }] : [503, { status: 'no_table' }];
    return [404, { error: 'the admin port serves /livez, /readyz and /metrics' }];
  }

  return async (request, response) => {
    const path = request.url?.split('?')[0];
    if (path === '/metrics') {
      response.writeHead(200, { 'Content-Type': METRICS_TYPE }).end(metricsPage(state) + (extra?.metrics() ?? ''));
      return;
    }
    if (extra?.drained && path === DRAINED_PATH) {
      const location = nextHook(request);
      await extra.drained();
      response.writeHead(location ? 307 : 200, location ? { Location: location } : {}).end();
      return;
    }
    const [status, body] = await answer(path);
    response.writeHead(status, { 'Content-Type': JSON_TYPE }).end(JSON.stringify(body));
  };
}

/** The server's own preStop hook, at the address by which the kubelet reached this pod. */
function nextHook({ url = '', socket }: IncomingMessage): string | undefined {
  const next = URL.parse(new URLSearchParams(url.split('?')[1]).get(NEXT_PARAMETER) ?? '');
  const address = socket.localAddress?.replace(/^::ffff:/, '');
  if (!next || !address || !/^https?:$/.test(next.protocol)) return undefined;
  next.hostname = isIPv6(address) ? `[${address}]` : address;
  return next.href;
}
