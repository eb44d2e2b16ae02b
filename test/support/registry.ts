import { hash } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { createServer as createSecureServer } from 'node:https';
import { onTestFinished } from 'vitest';
import { digestOf, MANIFEST_TYPE } from '../../core/registry/manifest.ts';
import { parseRepository } from '../../core/registry/repository.ts';
import { RegistryClient } from '../../delivery/registry/client.ts';
import { parseLogins } from '../../delivery/registry/logins.ts';
import { modelYaml } from './manifests.ts';

export const { signal } = new AbortController();

export const blobOf = (bytes) => ({
  mediaType: 'application/octet-stream',
  digest: hash('sha256', bytes),
  size: bytes.length,
});

/** With odd spacing, which a copy that is not exact would lose. */
export function manifestOf(config, ...layers) {
  const named = (blob) => ({ ...blob, digest: `sha256:${blob.digest}` });
  const manifest = { schemaVersion: 2, mediaType: MANIFEST_TYPE, config: named(config), layers: layers.map(named) };
  return `${JSON.stringify(manifest, null, 3)}\n`;
}

/** A pin on the first of these manifests that also accepts the rest. */
export function lockedYaml(name, model, manifests, repositories = []) {
  const [digest, ...others] = manifests.map((text) => `sha256:${digestOf(text)}`);
  const delivery = JSON.stringify({ manifests, repositories });
  return modelYaml(name, { model, digest, alsoAccept: JSON.stringify(others), delivery });
}

export const loginsOf = (config) => parseLogins(Buffer.from(JSON.stringify(config)), 'config.json');

export const clientWith = (auths, options = {}) =>
  new RegistryClient({ logins: () => loginsOf({ auths }), ...options });

export async function readBlob(client, repository, blob, offset = 0) {
  return Buffer.concat(await Array.fromAsync(client.source(parseRepository(repository)).read(blob, offset, signal)));
}

/** A server on loopback until the test ends, for what a real registry cannot be made to do. */
export async function scripted(handle, tls) {
  const requests = [];
  const sockets = new Set();
  const server = (tls ? createSecureServer(tls) : createServer())
    .on('request', (request, response) => {
      requests.push(request);
      handle(request, response);
    })
    .on('connection', (socket) => sockets.add(socket.on('close', () => sockets.delete(socket))));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    for (const socket of sockets) socket.destroy();
    server.close();
  });
  const { port } = server.address();
  const url = tls ? `https://localhost:${port}` : `http://127.0.0.1:${port}`;
  return { server, port, url, repository: `${url}/a/b`, requests, sockets };
}
