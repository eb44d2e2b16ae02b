// Stores as they really are: with links, other owners, no room, no writing, or a second server.
import { chmodSync, cpSync, mkdirSync, readdirSync, renameSync, rmSync, statSync, symlinkSync } from 'node:fs';
import { request } from 'node:http';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test } from 'vitest';
import { parseManifest } from '../../core/registry/manifest.ts';
import { createDialer } from '../../core/upstream/dialer.ts';
import { probeBackend } from '../../operator/probes/probe.ts';
import { replicaStatus } from '../../operator/status/health.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { startRegistry } from '../../scripts/lab/registry.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import {
  ASK,
  blobPath,
  contentsOf,
  converged,
  failed,
  locked,
  reported,
  reportsOf,
  sync,
  wipe,
} from '../support/delivery.ts';
import { startGateOn } from '../support/gate.ts';
import { startRelay } from '../support/http-server.ts';
import { libraryModel, stocked, withLayers } from '../support/library-model.ts';
import { folderOf } from '../support/manifests.ts';
import { signal } from '../support/registry.ts';
import { replace } from '../support/store.ts';

const NOBODY = 65534;
let ollama, registry, repositories, v1, v2, weights;

beforeAll(async () => {
  [ollama, registry] = await Promise.all([startOllama(), startRegistry()]);
  repositories = [registry.repository('models/tiny')];
  [v1, v2] = [await stocked(registry, libraryModel(1)), await stocked(registry, libraryModel(2))];
  weights = blobPath(ollama, v1.blobs[1]);
});
afterAll(() => Promise.all([ollama, registry].map((server) => server.stop())));
beforeEach(() => wipe(ollama));

const pin = (versions, delivery) => locked(versions, { repositories, ...delivery });
const start = (model, options, { url } = ollama) => startGateOn(url, { model }, { store: ollama.store, ...options });
const digestAt = async (gate) => (await gate.generate(ASK)).headers['modelpin-digest'];
const fill = async () => expect(await sync(ollama, [v1], repositories)).toMatchObject({ code: 0 });

/** With a lock and without: requests are refused, and the report, the operator's status and the log all say why. */
async function expectFault(reason, words, options) {
  const message = expect.stringMatching(words);
  for (const model of [pin([v1]), { digest: v1.digest }]) {
    const gate = await start(model, options);
    expect(await gate.generate(ASK)).toMatchObject({ status: 503, body: { error: message } });
    if (model.delivery) expect((await failed(gate, reason)).error.message).toEqual(message);
    const [backend, target] = [{ protocol: 'Ollama' }, { model: 'tiny', digests: [v1.digest] }];
    const plan = {
      id: 'ai/gpu',
      backend,
      replicas: [{ name: 'pod', url: gate.url }],
      pins: [target],
      known: new Map(),
    };
    const { results } = await probeBackend(plan, { dial: createDialer(), signal });
    expect(replicaStatus(results[0], backend, target)).toMatchObject({ usable: false, reason, message });
    expect(gate.logs).toContainEqual(expect.objectContaining({ level: 'error', reason, problem: message }));
    await gate.stop(0);
  }
}

/** The store as a container sees it that has only that volume. */
function withoutOtherVolumes() {
  const view = folderOf({});
  mkdirSync(join(view, 'blobs'));
  for (const entry of readdirSync(ollama.store)) {
    if (entry !== 'blobs') symlinkSync(join(ollama.store, entry), join(view, entry));
  }
  for (const file of readdirSync(join(ollama.store, 'blobs'))) {
    const path = join(ollama.store, 'blobs', file);
    symlinkSync(path === weights ? '/other-volume/weights.gguf' : path, join(view, 'blobs', file));
  }
  return view;
}

test('a blob that is a link to another folder is hashed, served and repaired', async () => {
  await fill();
  const elsewhere = join(folderOf({}), 'weights.gguf');
  renameSync(weights, elsewhere);
  symlinkSync(elsewhere, weights);
  const gate = await start(pin([v1]));
  expect((await gate.generate(ASK)).body.inference_provenance.verified).toBe('weights');
  replace(ollama, elsewhere, v2.contents[1]);
  expect(await digestAt(gate)).toBe(v1.digest);
  expect(statSync(elsewhere).size).toBe(v2.contents[1].length);
});

test('a link to a volume that the gate lacks is a fault that names the file and the remedy', async () => {
  await fill();
  const words = `${v1.weights} is a link to /other-volume/weights.gguf.*gate-store: none`;
  await expectFault('StoreUnreadable', words, { store: withoutOtherVolumes() });
});

test('so is a blob that only its owner can read', async () => {
  await fill();
  // Root reads everything, so this process gives that up. Ollama has been started, and keeps it.
  const asRoot = process.geteuid() === 0;
  chmodSync(dirname(ollama.store), 0o755);
  chmodSync(weights, asRoot ? 0o600 : 0);
  if (asRoot) process.seteuid(NOBODY);
  try {
    await expectFault('StoreUnreadable', `${v1.weights} has the owner.*chmod a\\+rX`);
  } finally {
    if (asRoot) process.seteuid(0);
  }
});

test.each([
  ['is empty', () => folderOf({})],
  ['does not exist', () => join(folderOf({}), 'absent')],
  ['has an unknown layout', () => folderOf({ 'manifests-v9/tiny': v1.text })],
])('a store that %s is a fault, and no reason to check less', async (_, store) => {
  await fill();
  await expectFault('StoreMismatch', "is not this Ollama's store, or has a layout", { store: store() });
});

test('an empty folder of the newer layout, as a downgrade leaves, is ignored', async () => {
  await fill();
  mkdirSync(join(ollama.store, 'manifests-v2'), { recursive: true });
  expect((await (await start(pin([v1]))).generate(ASK)).body.inference_provenance.verified).toBe('weights');
});

test('a read-only volume serves, and a roll says that it cannot be written', async () => {
  await fill();
  for (const { name } of (await (await fetch(`${ollama.url}/api/tags`)).json()).models) {
    if (name !== 'tiny:latest')
      await fetch(`${ollama.url}/api/delete`, { method: 'DELETE', body: JSON.stringify({ model: name }) });
  }
  // Mounting needs a privilege that tests lack, so this gives Ollama's own words for each write.
  const readOnly = await startRelay(ollama, (call, response) => {
    if (!/^\/api\/(blobs|pull|copy|delete)/.test(call.url) || call.method === 'HEAD') return true;
    const error = 'mkdir /models/manifests/modelpin.invalid: read-only file system';
    call.resume().on('end', () => response.writeHead(500).end(JSON.stringify({ error })));
    return false;
  });
  const gate = await start(pin([v1]), {}, readOnly);
  const error = { reason: 'StoreReadOnly', message: expect.stringMatching(/\/models\/manifests.*mount the volume/) };
  expect(await converged(gate, v1)).toMatchObject({ error });
  gate.load({ model: pin([v2, v1]) });
  expect(await failed(gate, 'StoreReadOnly')).toMatchObject({ error });
  expect((await gate.generate(ASK)).body.inference_provenance).toMatchObject({
    model_digest: v1.digest,
    verified: 'weights',
  });
});

test('a full disk names what an upload left when Ollama was killed', async () => {
  const upload = request(`${ollama.url}/api/blobs/sha256:${'0'.repeat(64)}`, { method: 'POST' }).on('error', () => {});
  upload.write(Buffer.alloc(3e6));
  const folder = join(ollama.store, 'blobs');
  const partial = await waitFor('the upload', () =>
    readdirSync(folder).find((file) => statSync(join(folder, file)).size === 3e6),
  );
  await ollama.restart();
  const huge = JSON.parse(v1.text);
  huge.layers[0].size = 2 ** 52;
  const { error } = await failed(await start(pin([parseManifest(JSON.stringify(huge))])), 'DiskFull');
  expect(error.message).toContain(`unfinished uploads take 3.0 MB: remove ${join(folder, partial)}`);
});

test('two replicas on one volume roll and revert without undoing each other', async () => {
  const twin = await startOllama();
  onTestFinished(twin.stop);
  rmSync(twin.store, { recursive: true });
  symlinkSync(ollama.store, twin.store);
  const often = { deliveryTimes: { checkMs: 50 } };
  const first = await start(pin([v1], { keep: 0 }), often);
  await converged(first, v1);
  const second = await start(pin([v1], { keep: 0 }), often, twin);
  await converged(second, v1);

  for (const [next, before] of [
    [pin([v2, v1]), v1],
    [pin([v1]), v2],
  ]) {
    first.load({ model: next });
    await converged(first, next);
    await reported(second, ({ error }) => error?.reason === 'StoreShared');
    expect([await digestAt(first), await digestAt(second)]).toEqual([next.digest, before.digest]);
    expect((await second.call('/api/tags')).body.models).toMatchObject([{ digest: before.digest }]);
    second.load({ model: next });
    await converged(second, next);
    expect(await digestAt(second)).toBe(next.digest);
  }
  const moves = [first, second].map(({ logs }) => logs.filter(({ step }) => step === 'move').length);
  expect([moves, (await contentsOf(ollama)).versions]).toEqual([[3, 0], [v1.digest, v2.digest].sort()]);
});

test('two replicas that accept only their own version do not remove it from each other in a loop', async () => {
  const often = { deliveryTimes: { checkMs: 50 } };
  const first = await start(pin([v1], { keep: 0 }), often);
  await converged(first, v1);
  const second = await start(pin([v1], { keep: 0 }), often);
  await converged(second, v1);
  first.load({ model: pin([v2], { keep: 0 }) });
  await converged(first, v2);
  const steps = ({ logs }, kind) => logs.filter(({ step }) => step === kind).length;
  await waitFor('the second to deliver its own again', () => steps(second, 'install') > 0);
  for (let round = 0; round < 20; round++)
    await waitFor('an answer', async () => (await digestAt(second)) === v1.digest);
  expect([steps(first, 'remove'), steps(second, 'install')]).toEqual([1, 1]);
});

test('a store is proved again when Ollama restarts, which it may do on another folder', async () => {
  const server = await startOllama();
  onTestFinished(server.stop);
  const [old, moved] = [folderOf({}), folderOf({})];
  const useFolder = async (folder) => {
    await server.kill();
    rmSync(server.store, { recursive: true });
    symlinkSync(folder, server.store);
    await server.restart();
  };
  await useFolder(old);
  const gate = await start(pin([v1]), { store: old }, server);
  await converged(gate, v1);
  cpSync(old, moved, { recursive: true, preserveTimestamps: true, verbatimSymlinks: true });
  replace({ store: moved }, blobPath({ store: moved }, v1.blobs[1]), v2.contents[1]);
  await useFolder(moved);
  expect((await gate.generate(ASK)).body.error).toContain("is not this Ollama's store");
  await failed(gate, 'StoreMismatch');
});

test('a manifest of 1,500 layers fits a pin, and is delivered with a bounded number of calls for each', async () => {
  const model = await stocked(registry, withLayers(1500));
  const before = ollama.log().length;
  const { code, stderr } = await sync(ollama, [model], repositories, '--store', ollama.store);
  expect(code, stderr).toBe(0);
  expect(await ollama.digest('tiny')).toBe(model.digest);
  expect(
    ollama
      .log()
      .slice(before)
      .match(/\[GIN\]/g).length,
  ).toBeLessThan(4 * 1500);
});

test('of many pins on an empty server, the first serves before the last is installed', async () => {
  const versions = await Promise.all(Array.from({ length: 12 }, (_, seed) => stocked(registry, libraryModel(seed))));
  const models = versions.map((version, index) => ({ ...pin([version]), model: `m${index}` }));
  const gate = await startGateOn(ollama.url, { models }, { store: ollama.store });
  const states = async () => (await reportsOf(gate)).map(({ state }) => state);
  await expect.poll(states, { timeout: 50_000 }).toEqual(versions.map(() => 'Converged'));
  const steps = gate.logs.map(({ step }) => step);
  expect(steps.indexOf('move')).toBeLessThan(steps.lastIndexOf('install'));
});
