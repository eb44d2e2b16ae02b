// Delivery's two rules on a real Ollama: nothing of the user's is lost, and nothing serves before it has answered.
import { cpSync, mkdirSync, readFileSync, rmSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { parseManifest } from '../../core/registry/manifest.ts';
import { lookUp } from '../../core/store/manifests.ts';
import { versionName } from '../../delivery/ollama/names.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { startRegistry } from '../../scripts/lab/registry.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import {
  ASK,
  blobPath,
  blobsAskedSince,
  contentsOf,
  converged,
  failed,
  locked,
  reported,
  sync,
  wipe,
} from '../support/delivery.ts';
import { startGateOn } from '../support/gate.ts';
import { startRelay } from '../support/http-server.ts';
import { libraryModel, stocked } from '../support/library-model.ts';
import { backendYaml, folderOf, modelpin, stream } from '../support/manifests.ts';
import { lockedYaml } from '../support/registry.ts';
import { clientOf, startProxy } from '../support/sidecar.ts';
import { filesOf, overwrite, replace } from '../support/store.ts';

const LICENCE = 'Do as you please.';
let ollama, direct, registry, repositories, v1, v2;

beforeAll(async () => {
  [ollama, registry] = await Promise.all([startOllama(), startRegistry()]);
  direct = clientOf(ollama.url);
  repositories = [registry.repository('models/tiny')];
  v1 = await stocked(registry, libraryModel(1, 0, { layers: [['license', LICENCE]] }));
  v2 = await stocked(registry, libraryModel(2));
});
afterAll(() => Promise.all([ollama, registry].map((server) => server.stop())));
beforeEach(() => wipe(ollama));

const pin = (versions, delivery) => locked(versions, { repositories, ...delivery });
async function start(model, options, more) {
  const gate = await startGateOn(ollama.url, { model, ...more }, { store: ollama.store, ...options });
  return { ...gate, pin: (next) => gate.load({ model: next, ...more }) };
}
async function serving(version, ...rest) {
  const gate = await start(pin([version]), ...rest);
  await converged(gate, version);
  return gate;
}
/** As `ollama create` does. */
async function create(name, seed, settings) {
  await ollama.create(name, { gguf: tinyGguf({ seed }), ...settings });
  const manifest = parseManifest(lookUp(ollama.store, name).manifests[0].text);
  const weights = manifest.blobs.find(({ mediaType }) => mediaType.endsWith('.model'));
  return { ...manifest, weights, bytes: readFileSync(blobPath(ollama, weights)) };
}
async function expectKept(own, origin = 'replaced', model = 'tiny') {
  expect(await ollama.digest(versionName(model, own.digest, origin))).toBe(own.digest);
  expect(readFileSync(blobPath(ollama, own.weights)).equals(own.bytes)).toBe(true);
}
const digestAt = async (client, model = 'tiny') =>
  (await client.generate({ ...ASK, model })).headers['modelpin-digest'];

describe("a model of the user's", () => {
  test('with a flipped bit and no source is refused, and left on disk', async () => {
    const own = await create('tiny', 7);
    overwrite(blobPath(ollama, own.weights), Buffer.from(own.bytes.with(-1, own.bytes.at(-1) ^ 1)));
    const before = filesOf(ollama);
    const { code, stderr } = await sync(ollama, [own], [], '--store', ollama.store);
    expect([code, stderr]).toEqual([1, expect.stringMatching(/NoSource.*corrupt, and stays/)]);
    expect(filesOf(ollama)).toEqual(before);

    const gate = await start(locked([own]));
    await failed(gate, 'NoSource');
    expect([(await gate.generate(ASK)).code, await ollama.digest('tiny')]).toEqual(['pin_mismatch', own.digest]);
    expect(filesOf(ollama)).toEqual(expect.arrayContaining(before));
  });

  test.each(['sync', 'a gate'])('that shares a damaged licence with the pin is kept by %s, and mended', async (by) => {
    const own = await create('tiny', 7, { license: LICENCE });
    replace(ollama, blobPath(ollama, v1.blobs.at(-1)), 'damaged');
    const name = versionName('tiny', own.digest, 'replaced');
    if (by === 'sync') {
      const { code, stdout } = await sync(ollama, [v1], repositories, '--store', ollama.store);
      expect([code, stdout]).toEqual([0, expect.stringMatching(`kept: .* kB.* to remove it: ollama rm ${name}\n`)]);
    } else {
      const { kept } = await converged(await start(pin([v1])), v1);
      expect(kept).toEqual([{ name, digest: own.digest, bytes: expect.toSatisfy((size) => size > own.weights.size) }]);
    }
    await expectKept(own);
    expect([await ollama.digest('tiny'), readFileSync(blobPath(ollama, v1.blobs.at(-1)), 'utf8')]).toEqual([
      v1.digest,
      LICENCE,
    ]);
  });

  test.each([true, false])(
    'that Ollama does not list, as its config is damaged, keeps its weights (store: %s)',
    async (store) => {
      const own = await create('tiny', 7);
      replace(ollama, blobPath(ollama, own.blobs[0]), 'damaged');
      await ollama.restart();
      expect(await sync(ollama, [v1], repositories, ...(store ? ['--store', ollama.store] : []))).toMatchObject({
        code: 0,
      });
      const names = filesOf(ollama)
        .map(([path]) => path)
        .filter((path) => /replaced-.*latest$/.test(path));
      expect(names.map((path) => readFileSync(join(ollama.store, path), 'utf8'))).toEqual([own.text]);
    },
  );

  test('under ollama.com is left alone by an Ollama that tells it from the pinned name, and is else kept', async () => {
    const old = await startOllama({ version: '0.24.0' });
    onTestFinished(old.stop);
    const name = 'ollama.com/library/tiny:latest';
    const own = await old.create(name, { gguf: tinyGguf({ seed: 7 }) });
    const gate = await startGateOn(old.url, { model: pin([v1]) }, { store: old.store });
    expect((await converged(gate, v1)).kept).toMatchObject([{ digest: own }]);
    expect(await digestAt(gate)).toBe(v1.digest);

    await old.copy(name, 'tiny');
    const other = await old.create(name, { gguf: tinyGguf({ seed: 8 }) });
    expect([await digestAt(gate), await old.digest(name)]).toEqual([v1.digest, other]);
  });

  test('that has two pinned names and no other is kept', async () => {
    const own = await create('tiny', 7);
    await ollama.copy('tiny', 'twin');
    const gate = await start(undefined, {}, { models: [pin([v1]), { ...pin([v2]), model: 'twin' }] });
    await Promise.all([converged(gate, v1, 0), converged(gate, v2, 1)]);
    await expectKept(own);
  });

  test('that was pinned outlasts its rolls and its pin', async () => {
    const own = await create('tiny', 7);
    const gate = await start(locked([own], { keep: 0 }), { deliveryTimes: { sweepMs: 50 } });
    await converged(gate, own);
    gate.pin(pin([v1], { keep: 0 }));
    expect((await converged(gate, v1)).kept).toMatchObject([{ digest: own.digest }]);
    gate.pin({ digest: v1.digest });
    await expect.poll(async () => (await contentsOf(ollama)).versions, { timeout: 20_000 }).toEqual([own.digest]);
    await expectKept(own, 'found');
  });

  test("that is made over a pinned name while a gate runs is kept, and the guide's recipe rolls to it", async () => {
    const earlier = await create('tiny', 6);
    const gate = await serving(v1);
    const folder = folderOf({ 'a.yaml': lockedYaml('tiny', 'tiny', [v1.text], repositories) });
    const update = () => modelpin(['pin', '--update', folder, '--url', gate.url, '--store', ollama.store]);
    expect((await update()).stdout).toContain('no tag has moved');

    const own = await create('tiny', 7);
    expect(await digestAt(gate)).toBe(v1.digest);
    expect(await update()).toMatchObject({ code: 0, stdout: expect.stringContaining('1 updated') });
    expect(readFileSync(join(folder, 'a.yaml'), 'utf8')).toContain(`digest: sha256:${own.digest}`);
    gate.pin(pin([own, v1]));
    await converged(gate, own);
    expect([await digestAt(gate), (await update()).stdout]).toEqual([
      own.digest,
      expect.stringContaining('no tag has'),
    ]);
    await expectKept(earlier);
  });
});

test.each([
  ['with a blob cut short', (copy) => truncateSync(blobPath({ store: copy }, v1.blobs[1]), 100)],
  ['that is sound', () => {}],
])("an old copy of the folder %s is not taken for the server's store, and nothing changes", async (_, harm) => {
  await sync(ollama, [v1], repositories);
  const copy = folderOf({});
  cpSync(ollama.store, copy, { recursive: true, preserveTimestamps: true, verbatimSymlinks: true });
  harm(copy);
  const before = filesOf(ollama);
  const { code, stderr } = await sync(ollama, [v1], repositories, '--store', copy);
  expect([code, stderr]).toEqual([1, expect.stringContaining(`(StoreMismatch): ${copy} is not this Ollama's store`)]);
  expect(filesOf(ollama)).toEqual(before);
});

describe('a version that the server cannot run', () => {
  const unknown = (more) => {
    const gguf = Buffer.from(tinyGguf({ seed: 3 }).toString('latin1').replaceAll('llama', 'lxama'), 'latin1');
    return stocked(registry, libraryModel(3, 0, { gguf, ...more }));
  };

  test('is not downloaded if its config requires a newer Ollama, and the old one serves', async () => {
    const next = await unknown({ requires: '9.0.0' });
    const gate = await serving(v1);
    const before = registry.log().length;
    gate.pin(pin([next, v1]));
    expect((await failed(gate, 'RuntimeTooOld')).error.message).toContain(
      `needs Ollama 9.0.0, and this is ${ollama.version}`,
    );
    expect(blobsAskedSince(registry, before)).toEqual([`sha256:${next.blobs[0].digest}`]);
    expect(await digestAt(gate)).toBe(v1.digest);
  });

  test("fails its trial in the server's words, and never answers, also to a sidecar that accepts only it", async () => {
    const next = await unknown();
    const gate = await serving(v1);
    gate.pin(pin([next, v1]));
    expect((await failed(gate, 'TrialFailed')).error.message).toMatch(/unable to load model|architecture|llama-server/);
    const ahead = await startProxy({ backends: { gpu: { url: gate.url } }, model: { digest: next.digest } });
    expect([await digestAt(gate), (await ahead.generate(ASK)).code]).toEqual([v1.digest, 'pin_mismatch']);

    await direct.call('/api/delete', { model: 'tiny' }, { method: 'DELETE' });
    expect(await digestAt(gate)).toBe(v1.digest);
    gate.pin(pin([v2, next, v1]));
    await converged(gate, v2);
    await expect.poll(async () => (await contentsOf(ollama)).versions).toContain(v1.digest);
  });

  test('is taken off the name again if a pull puts it there, and costs the server no earlier version', async () => {
    const next = await unknown();
    const gate = await serving(v1, { deliveryTimes: { checkMs: 100 } });
    gate.pin(pin([next, v1], { keep: 0 }));
    await failed(gate, 'TrialFailed');
    await ollama.copy(versionName('tiny', next.digest, 'delivered'), 'tiny');
    await waitFor('the version before', async () => (await ollama.digest('tiny')) === v1.digest);
    await failed(gate, 'TrialFailed');
    expect(await digestAt(gate)).toBe(v1.digest);
  });

  test('is not tried again at once because the version before cannot be read', async () => {
    const next = await unknown();
    const gate = await serving(v1);
    rmSync(blobPath(ollama, v1.blobs.at(-1)));
    mkdirSync(blobPath(ollama, v1.blobs.at(-1)));
    gate.pin(pin([next, v1]));
    await failed(gate, 'TrialFailed');
    for (let asked = 0; asked < 5; asked++) await gate.generate(ASK);
    expect(gate.logs.filter(({ reason, msg }) => /delivery failed/.test(msg) && reason)).toMatchObject([
      { reason: 'TrialFailed' },
    ]);
  });

  test('leaves an empty server to the version before', async () => {
    const gate = await start(pin([await unknown(), v1]));
    await waitFor('the version before', async () => (await digestAt(gate)) === v1.digest);
    await failed(gate, 'TrialFailed');
  });

  test('replaces no model in sync, unless the trial is turned off', async () => {
    const next = await unknown();
    await sync(ollama, [v1], repositories);
    const { code, stderr } = await sync(ollama, [next], repositories);
    expect([code, stderr, await ollama.digest('tiny')]).toEqual([1, expect.stringContaining('TrialFailed'), v1.digest]);
    expect(await sync(ollama, [next], repositories, '--no-trial')).toMatchObject({ code: 0 });
    expect(await ollama.digest('tiny')).toBe(next.digest);
  });

  test('is not written by pin for a backend whose runtimeVersion is too old', async () => {
    const next = await unknown({ requires: '9.0.0' });
    await registry.pushManifest('models/tiny:latest', next.text);
    const pinned = lockedYaml('tiny', 'tiny', [v1.text], repositories);
    const update = (runtimeVersion) =>
      modelpin([
        'pin',
        '--update',
        folderOf({ 'a.yaml': pinned, 'b.yaml': stream(backendYaml('gpu', { runtimeVersion })) }),
      ]);
    for (const runtimeVersion of ['0.24.0', '">=0.24.0 <1"']) {
      expect(await update(runtimeVersion)).toMatchObject({
        code: 2,
        stderr: expect.stringContaining('needs Ollama 9.0.0'),
      });
    }
    expect(await update('">=0.24.0"')).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('needs Ollama 9.0.0'),
    });
    const { stdout } = await modelpin(['pin', 'tiny', '--from-registry', '--repository', repositories[0]]);
    expect(stdout).toContain('runtimeVersion: ">=9.0.0"');
  });
});

describe('a trial', () => {
  test('of a model for embeddings asks for a vector', async () => {
    const gate = await serving(await stocked(registry, libraryModel(4, 0, { gguf: tinyGguf({ embedding: true }) })));
    expect((await gate.call('/api/embed', { model: 'tiny', input: 'hello' })).status).toBe(200);
  });

  test('waits for its turn behind a running answer', async () => {
    const [reached, released] = [Promise.withResolvers(), Promise.withResolvers()];
    const slow = await startRelay(ollama, ({ url }) => {
      if (url !== '/api/embed') return true;
      reached.resolve();
      return released.promise;
    });
    const backend = { concurrency: 1 };
    const gate = await startGateOn(slow.url, { model: pin([v1]), backend }, { store: ollama.store });
    await converged(gate, v1);
    const running = gate.call('/api/embed', { model: 'tiny', input: 'hello' });
    await reached.promise;
    gate.load({ model: pin([v2, v1]), backend });
    const admin = clientOf(`http://127.0.0.1:${gate.adminPort}`);
    await waitFor('the trial', async () => /waiting\{caller="trial"\} 1/.test((await admin.call('/metrics')).text));
    released.resolve();
    await running;
    await converged(gate, v2);
  });

  test('runs on the slot of a request that waits for it', async () => {
    const gate = await start(pin([v1]));
    await reported(gate, ({ state }) => state === 'Delivering');
    expect(await digestAt(gate)).toBe(v1.digest);
  });
});
