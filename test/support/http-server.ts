import { once } from 'node:events';
import { createServer, request } from 'node:http';
import { onTestFinished } from 'vitest';

/** An HTTP server on loopback. It stops, and drops its connections, when the test ends. */
export async function startHttpServer(handler, listen = { host: '127.0.0.1', port: 0 }) {
  const server = createServer(handler);
  await once(server.listen(listen), 'listening');
  const stop = () => server.close().closeAllConnections();
  onTestFinished(stop);
  const { port } = server.address();
  return { server, port, url: `http://${listen.host}:${port}`, stop };
}

/** Stands before a real server. `before` may wait, or may answer the call itself and return false. */
export function startRelay({ url }, before) {
  return startHttpServer(async (call, response) => {
    if ((await before(call, response)) === false) return;
    const onward = request(url + call.url, { method: call.method, headers: call.headers }).on('error', () =>
      call.destroy(),
    );
    call.pipe(onward).on('response', (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.headers)));
  });
}
