// What may stand between modelpin and a real registry.
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { freePort } from '../../scripts/lab/ports.ts';
import { startServer } from '../../scripts/lab/server.ts';
import { toolPath } from '../../scripts/lab/tools.ts';
import { folderOf } from './manifests.ts';

/**
 * A TCP link to a port on loopback. `cuts(link, request)` is asked before each piece in either direction, with the
 * bytes that the connection has sent since its last reply. While `down`, the link resets every new connection.
 */
export async function startLink(port, cuts = () => false) {
  const link = { down: false, refused: 0, connections: 0, sent: 0, received: 0 };
  const sockets = new Set();
  const server = createServer((near) => {
    if (link.down && ++link.refused) return void near.resetAndDestroy();
    link.connections++;
    const far = connect(port, '127.0.0.1');
    let request = 0;
    for (const [from, to, counter] of [
      [near, far, 'sent'],
      [far, near, 'received'],
    ]) {
      sockets.add(from.setNoDelay(true));
      from.on('error', () => {}).on('close', () => to.end());
      from.on('data', (piece) => {
        request = from === near ? request + piece.length : 0;
        if (cuts(link, request)) return void from.destroy();
        link[counter] += piece.length;
        to.write(piece);
      });
    }
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return Object.assign(link, { port: server.address().port, url: `http://127.0.0.1:${server.address().port}` });
}

/** For `startLink`: takes the link down once, when `counter` reaches `bytes`. */
export function dropAt(counter, bytes) {
  let dropped = false;
  return (link) => {
    if (!dropped && link[counter] >= bytes) link.down = dropped = true;
    return link.down;
  };
}

/** A real nginx before a port on loopback, with these directives in its one location. */
export async function startNginx(port, directives = '') {
  const own = await freePort();
  const scratch = folderOf({});
  const paths = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((kind) => `${kind}_temp_path ${scratch};`);
  const location = `proxy_pass http://127.0.0.1:${port}; proxy_set_header Host $http_host; ${directives}`;
  const folder = folderOf({
    conf: `${process.getuid() === 0 ? 'user root root;' : ''} daemon off; master_process off; pid ${scratch}/pid; events {}
      http { access_log off; ${paths.join(' ')} server { listen 127.0.0.1:${own}; location / { ${location} } } }`,
  });
  const url = `http://127.0.0.1:${own}`;
  const nginx = await startServer(toolPath('nginx'), ['-e', 'stderr', '-c', join(folder, 'conf')], {
    isReady: async () => (await fetch(`${url}/v2/`, { method: 'HEAD' })).status > 0,
  });
  onTestFinished(nginx.stop);
  return { port: own, url, log: nginx.output };
}
