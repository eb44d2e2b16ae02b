import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { METRICS_TYPE } from '../../core/util/metrics.ts';

/** Metrics, and the kubelet's probes. None asks the API server: restarting the operator would not bring that back. */
export async function startHealthServer(
  listen: { host: string; port: number },
  isReady: () => boolean,
  metrics: () => string,
): Promise<{ port: number; close(): void }> {
  function answer(path: string | undefined): [status: number, text: string, type?: string] {
    if (path === '/metrics') return [200, metrics(), METRICS_TYPE];
    if (path === '/livez' || (path === '/readyz' && isReady())) return [200, 'ok\n'];
    return path === '/readyz' ? [503, 'stopping, or the webhook has no trusted certificate\n'] : [404, 'not found\n'];
  }

  const server = createServer((request, response) => {
    const [status, text, type = 'text/plain'] = answer(request.url?.split('?')[0]);
    response.writeHead(status, { 'Content-Type': type, Connection: 'close' }).end(text);
  });
  await once(server.listen(listen), 'listening');
  return { port: (server.address() as AddressInfo).port, close: () => server.close() };
}
