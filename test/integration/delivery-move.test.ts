// A pin moves from one backend to another, with no registry: two real Ollamas, on the tables that the operator compiles.
import { afterAll, beforeAll, beforeEach, expect, test } from 'vitest';
import { parseManifest } from '../../core/registry/manifest.ts';
import { lookUp } from '../../core/store/manifests.ts';
import { parseTable } from '../../core/table/table.ts';
import { compileBackend } from '../../operator/compile/backend.ts';
import { compileModel } from '../../operator/compile/model.ts';
import { compileGate } from '../../operator/gates/compile.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { ASK, contentsOf, converged, exactly, locked, wipe } from '../support/delivery.ts';
import { startGateOn } from '../support/gate.ts';
import { backend, pin } from '../support/operator-fixtures.ts';
import { startProxy } from '../support/sidecar.ts';
import { bearer, issuer, signer } from '../support/tokens.ts';

let servers, cluster, model, secret;

async function create(name, seed) {
  await servers.a.create(name, { gguf: tinyGguf({ seed }) });
  return parseManifest(lookUp(servers.a.store, name).manifests[0].text);
}

beforeAll(async () => {
  const [a, b] = await Promise.all([startOllama(), startOllama()]);
  servers = { a, b };
  cluster = await signer('one');
  [model, secret] = [await create('tiny', 1), await create('secret', 2)];
});
afterAll(() => Promise.all(Object.values(servers).map((server) => server.stop())));
beforeEach(() => wipe(servers.b));

async function startGates() {
  const token = await cluster.sign('ai');
  const gates = {};
  const tables = {};
  for (const name of ['a', 'b']) {
    const options = { store: servers[name].store, gateToken: () => token, keys: { laptop: 'a-key' } };
    gates[name] = await startGateOn(servers[name].url, undefined, options);
  }
  const addressOf = (name) => ({ kind: 'balanced', url: `http://127.0.0.1:${gates[name].port}` });
  const resourceOf = (name) => backend(`ai/${name}`, { service: { name }, gate: {} });
  const compiled = (id) => compileBackend(resourceOf(id.slice(3)), () => ({ value: addressOf(id.slice(3)) }));

  function pinOn(...names) {
    const tiny = pin('ai/tiny', {
      ...locked([model]),
      context: { tokens: 4096 },
      backends: names.map((name) => ({ name })),
    });
    const neighbourhood = { namespace: 'ai', gates: ['ai/a', 'ai/b'], models: [compileModel(tiny, compiled)] };
    for (const name of ['a', 'b']) {
      const { text } = compileGate({
        id: `ai/${name}`,
        backend: resourceOf(name),
        models: names.includes(name) ? [tiny] : [],
        namespaces: ['ai', 'apps'].map((each) => ({ name: each, labels: {} })),
        sharedNamespaces: ['ai'],
        keys: { issuer, jwks: { keys: [cluster.jwk] } },
        blobSources: { backend: (id) => compiled(id).value.backend, allows: () => true, neighbourhood },
      });
      tables[name] = parseTable(text);
      gates[name].loadTable(tables[name]);
    }
  }
  pinOn('a');
  await converged(gates.a, model);
  return { ...gates, pinOn, addressOf };
}

test('a pin that moves from A to B in one edit is copied from A', async () => {
  const { a, b, pinOn } = await startGates();
  pinOn('b');
  expect((await a.generate({ ...ASK, model: 'tiny' })).status).toBe(404);
  expect(await converged(b, model)).toMatchObject({ source: `peer 127.0.0.1:${a.port}` });
  expect(await contentsOf(servers.b)).toEqual(exactly(model));
  expect((await b.generate(ASK)).headers['modelpin-digest']).toBe(model.digest);
});

test("A lends only the blobs that its neighbours' pins name, and only to its own namespace", async () => {
  const { a, pinOn } = await startGates();
  pinOn('b');
  const statusOf = async ({ blobs }, credential) => {
    const url = `http://127.0.0.1:${a.port}/modelpin/blobs/sha256:${blobs[1].digest}`;
    const response = await fetch(url, credential && bearer(credential));
    await response.arrayBuffer();
    return response.status;
  };
  const [own, other] = [await cluster.sign('ai'), await cluster.sign('apps')];
  expect({
    own: await statusOf(model, own),
    other: await statusOf(model, other),
    key: await statusOf(model, 'a-key'),
    anonymous: await statusOf(model),
    neverPinned: await statusOf(secret, own),
  }).toEqual({ own: 200, other: 404, key: 404, anonymous: 401, neverPinned: 404 });
});

test("the guide's steps fail no request, even from a sidecar whose table is a step behind", async () => {
  const { b, pinOn, addressOf } = await startGates();
  const backends = { a: { address: addressOf('a') }, b: { address: addressOf('b') } };
  const on = (...refs) => ({ backends, model: { digest: model.digest, backends: refs } });
  const sidecar = await startProxy(on({ name: 'a' }));
  const statuses = [];
  const ask = async () => statuses.push((await sidecar.generate(ASK)).status);

  pinOn('a', 'b');
  await ask();
  sidecar.load(on({ name: 'a' }, { name: 'b' }));
  for (let turn = 0; turn < 4; turn++) await ask();
  await converged(b, model);
  pinOn('b');
  for (let turn = 0; turn < 8; turn++) await ask();
  sidecar.load(on({ name: 'b' }));
  await ask();
  expect(statuses).toEqual(Array(14).fill(200));
});
