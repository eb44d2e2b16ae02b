// A gate and sync on a bad network, between a real registry and a real Ollama.
import { randomBytes } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { afterAll, beforeAll, beforeEach, expect, test } from 'vitest';
import { createDialer } from '../../core/upstream/dialer.ts';
import { peerSources } from '../../delivery/sources/peers.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { startRegistry } from '../../scripts/lab/registry.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { converged, locked, publish, reported, wipe } from '../support/delivery.ts';
import { startGateOn } from '../support/gate.ts';
import { dropAt, startLink } from '../support/link.ts';
import { backendYaml, folderOf, MAIN, modelpin, stream } from '../support/manifests.ts';
import { blobOf, lockedYaml, scripted, signal } from '../support/registry.ts';
import { startServe } from '../support/serve.ts';

const LICENCE_BYTES = 4_000_000;
let origin, ollama, registry, model;

beforeAll(async () => {
  [origin, ollama, registry] = await Promise.all([startOllama(), startOllama(), startRegistry()]);
  model = await publish(origin, registry, 1, { license: randomBytes(LICENCE_BYTES / 2).toString('hex') });
});
afterAll(() => Promise.all([origin, ollama, registry].map((server) => server.stop())));
beforeEach(() => wipe(ollama));

const sizeOf = ({ blobs }) => blobs.reduce((sum, { size }) => sum + size, 0);
const at = ({ url }) => `${url}/models/tiny`;

async function bySync(repositories, ...args) {
  const input = lockedYaml('tiny', 'tiny', [model.text], repositories);
  const result = await modelpin(['sync', '-f', '-', '--url', ollama.url, ...args], { input });
  expect(result, result.stderr).toMatchObject({ code: 0 });
}

async function byGate(repositories, peers = []) {
  const gate = await startGateOn(
    ollama.url,
    { model: locked([model], { repositories, peers }) },
    { store: ollama.store },
  );
  await converged(gate, model);
}

/** Brings the link back once it has refused two tries, and expects that next to nothing was fetched twice. */
async function throughOutage(port, deliver) {
  const link = await startLink(port, dropAt('received', 0.9 * sizeOf(model)));
  const restore = async () => {
    await waitFor('two tries', () => link.refused >= 2);
    link.down = false;
  };
  await Promise.all([deliver(link), restore()]);
  expect(await ollama.digest('tiny')).toBe(model.digest);
  expect(link.received).toBeLessThan(1.1 * sizeOf(model));
}

test.each([
  ['sync', bySync],
  ['a gate', byGate],
])('%s resumes after the link to the registry has dropped near the end', async (_, deliver) => {
  await throughOutage(registry.port, (link) => deliver([at(link)]));
});

test('a gate resumes after the link to its only peer has dropped', async () => {
  await origin.copy(model.name, 'tiny');
  const peer = await startGateOn(origin.url, { model: locked([model]) }, { store: origin.store });
  await throughOutage(peer.port, ({ url }) => byGate([], [{ backend: 'ai/gpu', address: { kind: 'host', url } }]));
});

test('one connection to a peer serves blob after blob', async () => {
  await origin.copy(model.name, 'tiny');
  const link = await startLink(
    (await startGateOn(origin.url, { model: locked([model]) }, { store: origin.store })).port,
  );
  const peer = { backend: 'ai/gpu', address: { kind: 'host', url: link.url } };
  const [source] = await peerSources(peer, { dial: createDialer() });
  for (const blob of model.blobs) {
    expect(blobOf(Buffer.concat(await Array.fromAsync(source.read(blob, 0, signal)))).digest).toBe(blob.digest);
  }
  expect(link.connections).toBe(1);
});

test('sync leaves a repository that trickles for a sound one, and does not wait for it to finish', async () => {
  const trickle = await scripted(({ url }, reply) =>
    reply.write(readFileSync(registry.blobFile(url.split('/').at(-1))).subarray(0, 1)),
  );
  await bySync([at(trickle), at(registry)]);
  expect(await ollama.digest('tiny')).toBe(model.digest);
  expect(trickle.requests).not.toEqual([]);
});

/** A proxy that leads to the registry, for the login `me:secret` only. */
async function startTunnel() {
  const proxy = await scripted((_, reply) => reply.writeHead(405).end());
  proxy.server.on('connect', ({ headers }, socket) => {
    socket.on('error', () => {});
    if (headers['proxy-authorization'] !== `Basic ${btoa('me:secret')}`)
      return void socket.end('HTTP/1.1 407 No\r\n\r\n');
    socket.write('HTTP/1.1 200 OK\r\n\r\n');
    socket.pipe(connect(registry.port, '127.0.0.1').on('error', () => {})).pipe(socket);
  });
  return proxy;
}

const BEHIND_PROXY = ['http://registry.test/models/tiny'];

test("sync reads its proxy's login from a file", async () => {
  const login = `${folderOf({ login: '\ufeffme:secret\r\n' })}/login`;
  await bySync(BEHIND_PROXY, '--registry-proxy', (await startTunnel()).url, '--registry-proxy-auth', login);
  expect(await ollama.digest('tiny')).toBe(model.digest);
});

test("a gate takes up its proxy's login when the file changes", async () => {
  const pins = stream(backendYaml('gpu'), lockedYaml('tiny', 'tiny', [model.text], BEHIND_PROXY));
  const folder = folderOf({ login: 'me:wrong', 'pins.yaml': pins });
  const flags = ['--registry-proxy', (await startTunnel()).url, '--registry-proxy-auth', `${folder}/login`];
  const args = ['-f', `${folder}/pins.yaml`, '--upstream', ollama.url, '--listen', '127.0.0.1', ...flags];
  const gate = await startServe(args, { XDG_STATE_HOME: folder }, [MAIN, 'gate']);
  const { error } = await reported(gate, ({ state }) => state === 'Failed');
  expect(error.message).toContain('the proxy: answered 407: its login is wrong');
  writeFileSync(`${folder}/login`, 'me:secret\n');
  await converged(gate, model);
});
