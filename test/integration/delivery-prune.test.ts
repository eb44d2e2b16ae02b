// What becomes of a model after its pin has gone, on a real Ollama.
import { afterAll, beforeAll, beforeEach, expect, test } from 'vitest';
import { parseTable } from '../../core/table/table.ts';
import { versionName } from '../../delivery/ollama/names.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { startRegistry } from '../../scripts/lab/registry.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { ASK, contentsOf, converged, exactly, locked, wipe } from '../support/delivery.ts';
import { gateTableText, startGateOn } from '../support/gate.ts';
import { startRelay } from '../support/http-server.ts';
import { libraryModel, stocked } from '../support/library-model.ts';
import { clientOf } from '../support/sidecar.ts';

const NOTHING = { tags: {}, versions: [], replaced: [], blobs: [] };
const PRUNE = { prune: true };
const SOON = { timeout: 20_000 };
let ollama, direct, registry, repositories, v1, v2;

beforeAll(async () => {
  [ollama, registry] = await Promise.all([startOllama(), startRegistry()]);
  direct = clientOf(ollama.url);
  repositories = [registry.repository('models/tiny')];
  v1 = await stocked(registry, libraryModel(1));
  v2 = await stocked(registry, libraryModel(2));
});
afterAll(() => Promise.all([ollama, registry].map((server) => server.stop())));
beforeEach(() => wipe(ollama));

const pin = (...versions) => locked(versions, { repositories });
const start = (resources, times, url = ollama.url) =>
  startGateOn(url, resources, { store: ollama.store, deliveryTimes: { sweepMs: 100, noticeMs: 100, ...times } });
async function serving(gate, times, url) {
  const started = await start({ model: pin(v1), gate }, times, url);
  await converged(started, v1);
  return started;
}
const contents = () => expect.poll(() => contentsOf(ollama), SOON);
const unpinned = async (gate) => (await gate.call('/modelpin/delivery')).body.unpinned;
const logged = (gate, words) => waitFor(words, () => gate.logs.some(({ msg }) => msg.includes(words)));

/**
 * Starts a new gate on this table, and waits until it has swept a second name that was planted before it started.
 * By then, whatever else has no pin has been due too.
 */
async function restartAndWait(gate, text) {
  await gate.stop(0);
  const marker = versionName('marker', v1.digest, 'found');
  await direct.call('/api/copy', { source: 'tiny', destination: marker });
  const next = await start(undefined);
  next.loadTable(parseTable(text));
  await logged(next, 'removed a second name');
  await contents().toEqual(exactly(v1));
  return next;
}

test('prune removes every version that was delivered, and unloads the model', async () => {
  const gate = await serving(PRUNE);
  gate.load({ model: pin(v2, v1), gate: PRUNE });
  await converged(gate, v2);
  expect((await gate.generate(ASK)).status).toBe(200);
  gate.load({ models: [], gate: PRUNE });
  await contents().toEqual(NOTHING);
  expect([await unpinned(gate), (await direct.call('/api/ps')).body.models]).toEqual([undefined, []]);
});

test('without prune the model stays and is listed, and prune removes it when it is set later', async () => {
  const gate = await restartAndWait(await serving(), gateTableText({ models: [] }));
  const [secondName, bytes] = [versionName('tiny', v1.digest, 'delivered'), expect.any(Number)];
  expect(await unpinned(gate)).toEqual([{ name: 'tiny:latest', secondName, digest: v1.digest, bytes }]);
  gate.load({ models: [], gate: PRUNE });
  await contents().toEqual(NOTHING);
});

test('a pin that comes back, even for a moment, starts the wait again', async () => {
  const gate = await serving(PRUNE, { sweepMs: 1500, noticeMs: 20 });
  gate.load({ models: [], gate: PRUNE });
  await expect.poll(() => unpinned(gate)).toHaveLength(1);
  await direct.generate({ ...ASK, model: 'tiny' });
  gate.load({ model: pin(v1), gate: PRUNE });
  const goneAt = performance.now();
  gate.load({ models: [], gate: PRUNE });
  await logged(gate, 'removed a second name');
  expect(performance.now() - goneAt).toBeGreaterThanOrEqual(1500);
});

test('a refused pin holds off pruning', async () => {
  const table = JSON.parse(gateTableText({ models: [], gate: PRUNE }));
  table.refusals = [{ resource: 'ai/other', names: ['other'], default: false, reason: 'invalid' }];
  const gate = await restartAndWait(await serving(PRUNE), JSON.stringify(table));
  expect(await unpinned(gate)).toMatchObject([{ name: 'tiny:latest' }]);
});

test("the user's models stay: one that was found, one that was replaced, and one made over the name", async () => {
  await ollama.create('found', { gguf: tinyGguf({ seed: 6 }) });
  await ollama.create('tiny', { gguf: tinyGguf({ seed: 7 }) });
  const [found, replaced] = [await ollama.digest('found'), await ollama.digest('tiny')];
  const models = [pin(v1), { model: 'found', digest: found, delivery: {} }];
  const first = await start({ models, gate: PRUNE });
  await converged(first, v1);
  await converged(first, { digest: found }, 1);
  await first.stop(0);
  await ollama.create('tiny', { gguf: tinyGguf({ seed: 8 }) });
  const tags = { 'found:latest': found, 'tiny:latest': await ollama.digest('tiny') };

  const gate = await start({ models: [], gate: PRUNE });
  await contents().toMatchObject({ versions: [] });
  expect(await contentsOf(ollama)).toMatchObject({ tags, replaced: [replaced] });
  expect(await unpinned(gate)).toMatchObject([{ name: versionName('tiny', replaced, 'replaced') }]);
});

test.each([
  ['its pin comes back', (gate) => gate.load({ model: { digest: v1.digest }, gate: PRUNE })],
  ['prune is turned off', (gate) => gate.load({ models: [] })],
])('a model stays if, between the two steps, %s', async (_, change) => {
  const models = [pin(v1), { ...pin(v2), model: 'other' }];
  const gate = await start({ models, gate: PRUNE }, { noticeMs: 1500 });
  await Promise.all([converged(gate, v1), converged(gate, v2, 1)]);
  gate.load({ models: [models[1]], gate: PRUNE });
  await logged(gate, 'removed a second name');
  change(gate);
  // The other model's pin goes later, so this one's turn has passed once that is pruned.
  gate.load({ models: [], gate: PRUNE });
  await logged(gate, 'pruned a model');
  expect((await contentsOf(ollama)).tags).toEqual({ 'tiny:latest': v1.digest });
});

test('a model that is written between the two steps stays', async () => {
  const gate = await serving(PRUNE, { noticeMs: 3000 });
  await ollama.create('mine', { gguf: tinyGguf({ seed: 9 }) });
  gate.load({ models: [], gate: PRUNE });
  await logged(gate, 'removed a second name');
  await direct.call('/api/copy', { source: 'mine', destination: 'tiny' });
  await logged(gate, 'did not prune');
  expect(await ollama.digest('tiny')).toBe(await ollama.digest('mine'));
});

test('a model that another gate on the volume still pins stays', async () => {
  await serving(undefined, { checkMs: 50, sweepMs: 60_000 });
  const gate = await start({ models: [], gate: PRUNE }, { noticeMs: 2000 });
  await logged(gate, 'did not prune');
  expect(await contentsOf(ollama)).toEqual(exactly(v1));
});

test('a model stays while a request runs on it', async () => {
  const [arrived, held] = [Promise.withResolvers(), Promise.withResolvers()];
  let holdsNext = false;
  const relay = await startRelay(ollama, ({ url }) => {
    if (!holdsNext || !/^\/api\/(chat|generate)$/.test(url)) return true;
    holdsNext = false;
    arrived.resolve();
    return held.promise;
  });
  const models = [pin(v1), { ...pin(v2), model: 'other' }];
  const gate = await start({ models, gate: PRUNE }, undefined, relay.url);
  await Promise.all([converged(gate, v1), converged(gate, v2, 1)]);
  // A first request has the model unloaded after its hashing, by the same route.
  await gate.generate(ASK);
  holdsNext = true;
  const answer = gate.generate(ASK);
  await arrived.promise;
  gate.load({ models: [], gate: PRUNE });
  await logged(gate, 'pruned a model');
  expect(await contentsOf(ollama)).toEqual(exactly(v1));
  held.resolve();
  expect((await answer).status).toBe(200);
  await contents().toEqual(NOTHING);
});
