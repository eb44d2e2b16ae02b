// Where a gate's blobs come from, and what it does when a source, its Ollama or the gate itself fails.
import { readFileSync } from 'node:fs';
import { request } from 'node:http';
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { digestOf, parseManifest } from '../../core/registry/manifest.ts';
import { createDialer } from '../../core/upstream/dialer.ts';
import { RegistryClient } from '../../delivery/registry/client.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { startRegistry } from '../../scripts/lab/registry.ts';
import { startBalancer } from '../support/balancer.ts';
import {
  ASK,
  blobPath,
  contentsOf,
  converged,
  exactly,
  expectAnswer,
  locked,
  publish,
  ready,
  reported,
  wipe,
} from '../support/delivery.ts';
import { startGateOn } from '../support/gate.ts';
import { startHttpServer } from '../support/http-server.ts';
import { libraryModel, stocked } from '../support/library-model.ts';
import { startProxy } from '../support/sidecar.ts';
import { replace } from '../support/store.ts';
import { bearer, issuer, signer } from '../support/tokens.ts';

let origin, ollama, registry, repositories, v1, v2;

beforeAll(async () => {
  [origin, ollama, registry] = await Promise.all([startOllama(), startOllama(), startRegistry()]);
  repositories = [registry.repository('models/tiny')];
  [v1, v2] = [await publish(origin, registry, 1), await publish(origin, registry, 2)];
});
afterAll(() => Promise.all([origin, ollama, registry].map((server) => server.stop())));
beforeEach(() => wipe(ollama));

const start = (model, options, gate) => startGateOn(ollama.url, { model, gate }, { store: ollama.store, ...options });
const failed = (gate) => reported(gate, ({ state }) => state === 'Failed');

const listen = async (handle) => (await startHttpServer(handle)).url;

/** A registry that is honest but for the weights of v2. */
async function faulty(sendWeights) {
  const url = await listen((call, response) => {
    const bytes = readFileSync(registry.blobFile(call.url.split('/').at(-1)));
    if (call.url.endsWith(v2.weights.digest)) sendWeights(response, bytes, call);
    else response.end(bytes);
  });
  return `${url}/models/tiny`;
}

const withLayer = (manifest, change) => {
  const json = JSON.parse(manifest.text);
  Object.assign(json.layers[0], change);
  return parseManifest(JSON.stringify(json));
};
const unreadable = (text) => ({ text, digest: digestOf(text) });

describe('a new version that cannot be had says why, and leaves the one that serves alone', () => {
  const from = async (sendWeights) => [v2, { repositories: [await faulty(sendWeights)] }];
  test.each([
    ['BlobMismatch', 'other bytes', () => from((response, bytes) => response.end(bytes.reverse()))],
    ['SourceStalled', '/models/tiny: ', async () => [v2, { repositories: [`${await listen(() => {})}/models/tiny`] }]],
    ['AddressForbidden', 'redirect', () => from((response) => response.writeHead(307, { location: origin.url }).end())],
    ['RateLimited', '429', () => from((response) => response.writeHead(429, { 'retry-after': '600' }).end())],
    ['RegistryNotAllowed', 'allowedRegistries', () => [v2, { notAllowed: repositories }]],
    ['NoSource', 'no peer or repository', () => [v2, {}]],
    ['BlobNotFound', '404', () => [withLayer(v2, { digest: `sha256:${'0'.repeat(64)}` }), { repositories }]],
    ['DiskFull', 'it needs 9007 TB', () => [withLayer(v2, { size: 2 ** 53 - 2 ** 20 }), { repositories }]],
    ['NoManifest', 'pin --lock', () => [v2, { repositories, manifests: [v1.text] }]],
    ['ManifestList', 'list of manifests', () => [unreadable('{"manifests":[]}'), { repositories }]],
    ['ManifestInvalid', 'layers', () => [unreadable('{}'), { repositories }]],
  ])('%s', async (reason, words, prepare) => {
    const first = locked([v1], { repositories });
    // An address that the guard refuses, and that would be harmless to dial.
    const dial = createDialer({ listeners: () => [{ address: '127.0.0.1', port: origin.port }] });
    const stallMs = reason === 'SourceStalled' ? 500 : undefined;
    const gate = await start(first, { registry: new RegistryClient({ dial, stallMs }) });
    await converged(gate, v1);
    const [version, delivery] = await prepare();
    gate.load({ model: locked([version, v1], delivery) });
    const report = await reported(gate, ({ state, error }) => state === 'Failed' && error.reason === reason);
    expect(report).toMatchObject({ digest: version.digest, error: { message: expect.stringContaining(words) } });
    expect([(await gate.generate(ASK)).body.response, await ready(gate)]).toEqual([v1.answer, 'ok']);

    gate.load({ model: first });
    await converged(gate, v1);
    await expect.poll(() => contentsOf(ollama), { timeout: 20_000 }).toEqual(exactly(v1));
  });
});

test('a repository that lies is passed over for the next', async () => {
  const liar = await faulty((response, bytes) => response.end(bytes.reverse()));
  const gate = await start(locked([v2], { repositories: [liar, ...repositories] }));
  await converged(gate, v2);
  await expect.poll(() => contentsOf(ollama)).toEqual(exactly(v2));
});

test('the version that serves is repaired while the next one downloads', async () => {
  const gate = await start(locked([v1], { repositories }));
  await converged(gate, v1);
  const stalls = await faulty((response, bytes) => response.write(bytes.subarray(0, 100)));
  gate.load({ model: locked([v2, v1], { repositories: [stalls] }) });
  await reported(gate, ({ source }) => source === stalls);
  await fetch(`${ollama.url}/api/delete`, { method: 'DELETE', body: '{"model":"tiny"}' });
  await expectAnswer(gate, v1);
});

test('a gate whose pin fails for good is ready all the same, and one whose Ollama is down is not', async () => {
  const gate = await start(locked([v1], { manifests: [] }));
  await failed(gate);
  await expect.poll(() => ready(gate), { timeout: 20_000 }).toBe('ok');
  expect(await ready(await startGateOn(await listen((call) => call.destroy()), { model: locked([v1]) }))).toBe(
    'no_ollama',
  );
});

test('an Ollama that rewrites the manifest never has the name, and one whose own form it is has it', async () => {
  const old = await startOllama({ version: '0.13.5' });
  onTestFinished(old.stop);
  const indented = parseManifest(JSON.stringify(JSON.parse(v1.text), null, 1));
  const gate = await startGateOn(old.url, { model: locked([indented], { repositories }) }, { store: old.store });
  expect((await failed(gate)).error).toEqual({
    reason: 'ManifestRewritten',
    message: expect.stringContaining('0.13.5'),
  });
  expect([(await contentsOf(old)).tags, (await gate.generate(ASK)).code]).toEqual([{}, 'pin_mismatch']);

  const compact = await stocked(registry, libraryModel(1));
  gate.load({ model: locked([compact], { repositories }) });
  await converged(gate, compact);
  await expect.poll(() => contentsOf(old)).toEqual(exactly(compact));
});

describe('a gate that dies after any one change to Ollama is resumed by the next, with no debris', () => {
  /** Passes `changes` changes on to Ollama, and cuts the next off half-way. After that nothing passes. */
  async function dyingLink(changes) {
    const link = { dead: false };
    link.url = await listen((call, response) => {
      const isChange = /^\/api\/(blobs|pull|copy|delete)/.test(call.url) && call.method !== 'HEAD';
      if (link.dead) return call.destroy();
      const onward = request(ollama.url + call.url, { method: call.method, headers: call.headers }).on(
        'error',
        () => {},
      );
      if (isChange && changes-- === 0) {
        link.dead = true;
        return call.once('data', (bytes) =>
          onward.write(bytes.subarray(0, 5), () => onward.destroy() && call.destroy()),
        );
      }
      call.pipe(onward).on('response', (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.headers)));
    });
    return link;
  }

  test.each([
    ['in a roll', () => [v2, v1], () => {}],
    ['in the repair of a corrupt blob', () => [v1], () => replace(ollama, blobPath(ollama, v1.weights), 'corrupt')],
  ])('%s', { timeout: 180_000 }, async (_, versions, harm) => {
    const [model, whole] = [locked(versions(), { repositories }), exactly(...versions())];
    async function deliver(pin, contents) {
      const gate = await start(pin);
      await converged(gate, pin);
      await expect.poll(() => contentsOf(ollama), { timeout: 20_000 }).toEqual(contents);
      await gate.stop(0);
    }
    let changes = 0;
    for (let link = { dead: true }; link.dead && changes < 30; changes++) {
      await deliver(locked([v1], { repositories, keep: 0 }), exactly(v1));
      harm();
      link = await dyingLink(changes);
      const gate = await startGateOn(link.url, { model }, { store: ollama.store });
      await reported(gate, ({ state }) => link.dead || state === 'Converged');
      await gate.stop(0);
      await deliver(model, whole);
    }
    expect(changes).toBeGreaterThan(6);
    expect(changes).toBeLessThan(30);
  });
});

describe('peers', () => {
  let cluster, policy;
  beforeAll(async () => {
    cluster = await signer('one');
    const consumers = [{ resources: ['ai/pin-0'], namespaces: ['ai'] }];
    policy = { issuer, jwks: { keys: [cluster.jwk] }, consumers };
    await origin.copy('v1', 'tiny');
  });
  const startPeer = (gate, options) =>
    startGateOn(
      origin.url,
      { model: locked([v1]), gate },
      { store: origin.store, keys: { laptop: 'secret' }, ...options },
    );
  const blob = ({ digest }) => `/modelpin/blobs/sha256:${digest}`;

  test('heal a wiped replica through a ClusterIP, with no registry, and no request fails', async () => {
    const authenticated = { ...policy, callers: 'Authenticated' };
    const token = await cluster.sign('ai');
    const peer = await startPeer(authenticated);
    const ports = [];
    const address = await startBalancer(ports);
    const pin = locked([v1], { peers: [{ backend: 'ai/gpu', address, gate: true }] });
    // The Service leads also to this gate itself, and to a replica with no gate.
    ports.push(origin.port, peer.port);
    const gate = await start(pin, { gateToken: () => token, keys: { laptop: 'secret' } }, authenticated);
    ports.unshift(gate.port);
    expect(await converged(gate, v1)).toMatchObject({ source: `peer ${new URL(address.url).host}` });

    const sidecar = await startProxy(
      { backends: { a: { address: { kind: 'balanced', url: gate.url }, gate: {} } }, model: { digest: v1.digest } },
      { gateToken: () => token },
    );
    await expectAnswer(sidecar, v1);
    wipe(ollama);
    await expectAnswer(sidecar, v1);
    await expect.poll(() => contentsOf(ollama)).toEqual(exactly(v1));
  });

  test('are found behind a headless Service, and come before the registry', async () => {
    const peer = await startPeer();
    const address = { kind: 'headless', url: `http://ollama.ai.svc:${peer.port}` };
    const dns = { addresses: async () => ['127.0.0.2', '127.0.0.1'] };
    const before = registry.log();
    const gate = await start(locked([v1], { repositories, peers: [{ backend: 'ai/gpu', address }] }), { dns });
    expect(await converged(gate, v1)).toMatchObject({ source: `peer 127.0.0.1:${peer.port}` });
    expect(registry.log()).toBe(before);
  });

  test('that do not know the gate say so, and a server that is no gate is shown no token', async () => {
    const seen = [];
    const bare = await listen(
      ({ headers }, response) => seen.push(headers.authorization) && response.end('{"version":"1"}'),
    );
    const peers = [bare, (await startPeer(policy)).url].map((url) => ({
      backend: url,
      address: { kind: 'host', url },
      gate: true,
    }));
    const gate = await start(locked([v1], { peers }), { gateToken: () => 'unknown' });
    expect((await failed(gate)).error).toEqual({
      reason: 'Unauthorized',
      message: expect.stringContaining('has no gate'),
    });
    expect(new Set(seen)).toEqual(new Set([undefined]));
  });

  test('get only the blobs of pins, and in a cluster only as consumers or with a key', async () => {
    const peer = await startPeer(policy);
    const [own, other] = await Promise.all([cluster.sign('ai'), cluster.sign('other')]);
    const statuses = (...calls) =>
      Promise.all(calls.map(async ([path, how]) => (await peer.call(path, undefined, how)).status));
    expect(
      await statuses(
        ...[undefined, bearer(other), bearer(own), bearer('secret')].map((how) => [blob(v1.weights), how]),
      ),
    ).toEqual([401, 403, 200, 200]);
    expect(await statuses([blob(v2.weights), bearer(own)], [blob({ digest: '..%2F..%2Fx' }), bearer(own)])).toEqual([
      404, 400,
    ]);

    const from = (range) => peer.open(blob(v1.weights), undefined, { headers: { ...bearer(own).headers, range } });
    const rest = await from('bytes=1000-');
    const bytes = Buffer.from(await rest.body.arrayBuffer());
    expect([rest.statusCode, bytes.equals(readFileSync(blobPath(origin, v1.weights)).subarray(1000))]).toEqual([
      206,
      true,
    ]);
    expect((await from(`bytes=${v1.weights.size}-`)).statusCode).toBe(400);
  });

  test('give the exact manifest of a model that they serve, and of no other', async () => {
    const [refusing, passing] = await Promise.all([startPeer(), startPeer({ unpinned: 'Pass' })]);
    const manifest = (gate, name) => gate.call(`/modelpin/manifests/${name}`);
    expect((await manifest(refusing, 'library/Tiny:latest')).text).toBe(v1.text);
    expect((await manifest(passing, 'v2')).text).toBe(v2.text);
    expect([(await manifest(refusing, 'v2')).status, (await manifest(passing, 'none')).status]).toEqual([404, 404]);
  });
});
