import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { dirname, join } from 'node:path';
import { WebSocketServer } from 'ws';

const [STDOUT, STDERR, STATUS] = [1, 2, 3];

/**
 * A node whose kubelet only runs commands, on this machine, for the real API server's `exec`. `execs` lists them. For a pod
 * named `hung` it never answers, and for one named `frozen` it accepts the connection and then reads nothing.
 */
export async function startKubelet(kubernetes, name) {
  const read = (file) => readFileSync(join(dirname(kubernetes.kubeconfig), file));
  const server = createServer({ cert: read('apiserver.crt'), key: read('apiserver.key') });
  const sockets = new WebSocketServer({ noServer: true });
  const connections = new Set();
  const execs = [];
  server.on('connection', (connection) => connections.add(connection));
  server.on('upgrade', (request, connection, head) => {
    const { pathname, searchParams } = new URL(request.url, 'https://kubelet');
    const [, , namespace, pod, container] = pathname.split('/');
    if (pod === 'hung') return;
    sockets.handleUpgrade(request, connection, head, (socket) => {
      if (pod === 'frozen') return socket.pause();
      const [program, ...args] = searchParams.getAll('command');
      const child = spawn(program === 'node' ? process.execPath : program, args);
      const send = (channel, data) => socket.send(Buffer.concat([Buffer.of(channel), Buffer.from(data)]));
      // A runtime begins with an empty message.
      send(STDOUT, '');
      child.stdout.on('data', (data) => send(STDOUT, data));
      child.stderr.on('data', (data) => send(STDERR, data));
      child.stdin.on('error', () => {});
      socket.on('message', (message) => message[0] === 0 && child.stdin.write(message.subarray(1)));
      socket.on('close', () => child.stdin.end());
      const exited = once(child, 'close').then(([code]) => {
        const details = { causes: [{ reason: 'ExitCode', message: String(code) }] };
        const failure = { status: 'Failure', reason: 'NonZeroExitCode', message: `exit code ${code}`, details };
        send(STATUS, JSON.stringify(code === 0 ? { status: 'Success' } : failure));
        socket.close();
        return code;
      });
      execs.push({ namespace, pod, container, exited });
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  await addNode(kubernetes, name, server.address().port);
  function stop() {
    server.close();
    for (const connection of connections) connection.destroy();
  }
  return { execs, stop };
}

export function addNode(kubernetes, name, port) {
  const addresses = [{ type: 'InternalIP', address: '127.0.0.1' }];
  const status = { addresses, daemonEndpoints: { kubeletEndpoint: { Port: port } } };
  return kubernetes.apply({ apiVersion: 'v1', kind: 'Node', metadata: { name }, status });
}
