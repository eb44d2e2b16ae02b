import { mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { tempDir } from '../../scripts/lab/cleanup.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { freePort } from '../../scripts/lab/ports.ts';
import { startServer } from '../../scripts/lab/server.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { startGateOn } from '../support/gate.ts';
import { backendYaml, folderOf, MAIN, modelYaml, stream } from '../support/manifests.ts';
import { clientOf } from '../support/sidecar.ts';
import { manifestPath, overwrite, replace, swap, weightsPath } from '../support/store.ts';

const ASK = { options: { temperature: 0, num_predict: 8, num_ctx: 4096 } };
let ollama, direct, digest, weights, own, other, rightAnswer;

beforeAll(async () => {
  ollama = await startOllama();
  direct = clientOf(ollama.url);
  digest = await ollama.create('tiny', { gguf: tinyGguf() });
  await ollama.create('other', { gguf: tinyGguf({ seed: 2 }) });
  weights = weightsPath(ollama, 'tiny');
  [own, other] = [readFileSync(weights), readFileSync(weightsPath(ollama, 'other'))];
  rightAnswer = (await direct.generate(ASK)).body.response;
});
afterAll(() => ollama.stop());

const start = (options, pin) =>
  startGateOn(ollama.url, { model: { digest, ...pin } }, { store: ollama.store, ...options });
const hashings = ({ logs }) => logs.filter(({ msg }) => msg === 'hashing started');
const listed = async (gate) => (await gate.call('/api/tags')).body.models.map(({ name }) => name);

async function expectServed(gate, verified = 'weights') {
  const { status, body } = await gate.generate(ASK);
  expect({ status, ...body }).toMatchObject({ status: 200, response: rightAnswer, inference_provenance: { verified } });
}

async function unloadAll() {
  for (const { name } of (await direct.call('/api/ps')).body.models) {
    await direct.call('/api/generate', { model: name, keep_alive: 0 });
  }
  await waitFor('no runner', async () => (await direct.call('/api/ps')).body.models.length === 0);
}

function moveAndReturn(folder) {
  renameSync(folder, `${folder}-aside`);
  renameSync(`${folder}-aside`, folder);
}

/** The last line of a stream, in the middle of which Ollama stood still for `harm`. */
async function answerDuring(gate, harm) {
  const options = { ...ASK.options, num_predict: 600 };
  const { body } = await gate.open('/api/generate', { model: 'tiny', prompt: 'hello', options });
  let text = '';
  for await (const chunk of body) {
    if (!text) {
      ollama.freeze();
      await Promise.resolve().then(harm).finally(ollama.thaw);
    }
    text += chunk;
  }
  return JSON.parse(text.trim().split('\n').at(-1));
}

test('hashes a pin when its table is loaded, and not again for requests', async () => {
  const gate = await start();
  await waitFor('the hash', () => gate.logs.some(({ msg }) => msg === 'hashing ended'));
  await expectServed(gate);
  await expectServed(gate);
  expect(hashings(gate)).toMatchObject([{ model: 'tiny', digest }]);
});

test('hashes a pin that arrives later as soon as it is listed', async () => {
  const gate = await start({}, { model: 'late' });
  expect(hashings(gate)).toEqual([]);
  await ollama.copy('tiny', 'late');
  await listed(gate);
  expect(hashings(gate)).toMatchObject([{ model: 'late' }]);
});

test('refuses overwritten weights, hashes them once, and serves them again when they are restored', async () => {
  const gate = await start();
  await expectServed(gate);
  onTestFinished(() => overwrite(weights, own));
  overwrite(weights, other);
  for (let turn = 0; turn < 3; turn++) {
    const { status, body } = await gate.generate(ASK);
    expect([status, body.error]).toEqual([503, expect.stringMatching(/blob \w{12} is corrupt/)]);
  }
  expect(hashings(gate)).toMatchObject([{}, { blobs: 1, bytes: own.length }]);
  expect(await listed(gate)).toEqual([]);

  overwrite(weights, own);
  await waitFor('the model to be listed', async () => (await listed(gate)).includes('tiny:latest'));
  await expectServed(gate);
});

test.each([
  ['its own name', 'tiny'],
  ['another name', 'twin'],
  ['a name that is gone', 'gone'],
])('unloads a runner that read corrupt weights under %s', async (_, model) => {
  if (model !== 'tiny') await ollama.create(model, { gguf: tinyGguf(), parameters: { top_k: 7 } });
  const gate = await start();
  await expectServed(gate);
  await unloadAll();
  replace(ollama, weights, other);
  await direct.generate({ ...ASK, model, shift: false });
  replace(ollama, weights, own);
  if (model === 'gone') rmSync(manifestPath(ollama, model));
  expect((await direct.generate({ ...ASK, shift: false })).body.response).not.toBe(rightAnswer);
  await direct.generate({ ...ASK, model: 'other' });

  await expectServed(gate);
  expect((await direct.call('/api/ps')).body.models.map(({ name }) => name)).toContain('other:latest');
});

test.each([
  [
    'a manifest',
    () => swap(ollama, manifestPath(ollama, 'tiny'), readFileSync(manifestPath(ollama, 'other')))(),
    /manifest/,
  ],
  ['a blob', () => swap(ollama, weights, other)(), /blob/],
  ["a manifest's folder", () => moveAndReturn(dirname(manifestPath(ollama, 'tiny'))), /manifest/],
  ['the folder of blobs', () => moveAndReturn(dirname(weights)), /blob/],
])('fails an answer during which %s was swapped on disk and back', async (_, harm, what) => {
  const gate = await start();
  const { error } = await answerDuring(gate, harm);
  expect(error).toMatch(/changed on disk/);
  expect(error).toMatch(what);
  await expectServed(gate);
});

test('completes an answer during which other models and tags came and went', async () => {
  const gate = await start();
  const last = await answerDuring(gate, () => {
    const tag = join(dirname(manifestPath(ollama, 'tiny')), 'v2');
    const folder = dirname(manifestPath(ollama, 'unrelated'));
    writeFileSync(tag, readFileSync(manifestPath(ollama, 'other')));
    mkdirSync(folder);
    for (const path of [tag, folder]) rmSync(path, { recursive: true });
  });
  expect(last).toMatchObject({ done: true });
});

test('sees at once a manifest whose name differs only in case', async () => {
  const gate = await start();
  await expectServed(gate);
  const path = manifestPath(ollama, 'TINY');
  onTestFinished(() => rmSync(dirname(path), { recursive: true }));
  mkdirSync(dirname(path));
  writeFileSync(path, readFileSync(manifestPath(ollama, 'other')));
  expect((await gate.generate(ASK)).body.error).toMatch(/tiny is \w{12}, pinned/);
});

test('after a restart, hashes only what changed meanwhile', async () => {
  const stateDir = tempDir('state').path;
  async function run() {
    const gate = await start({ stateDir });
    await expectServed(gate);
    await gate.stop(0);
    return hashings(gate);
  }
  expect(await run()).toHaveLength(1);
  expect(await run()).toEqual([]);
  overwrite(weights, own);
  expect(await run()).toMatchObject([{ blobs: 1 }]);
  writeFileSync(join(stateDir, 'hashes.json'), '[{"dig');
  expect(await run()).toHaveLength(1);
});

test('checks as a sidecar does with no store', async () => {
  await expectServed(await start({ store: undefined }), 'manifest');
});

test('remembers its hashes in the state folder of the user, unless it runs in a pod', async () => {
  const [home, port] = [tempDir('state').path, await freePort()];
  const pins = folderOf({ 'a.yaml': stream(backendYaml('gpu'), modelYaml('tiny', { model: 'tiny', digest })) });
  async function hashesOnStart(env) {
    const flags = [`--upstream=${ollama.url}`, `--store=${ollama.store}`, `--port=${port}`, '--admin-port=0'];
    const gate = await startServer(process.execPath, [MAIN, 'gate', '-f', pins, '--listen=127.0.0.1', ...flags], {
      env: { ...process.env, XDG_STATE_HOME: home, KUBERNETES_SERVICE_HOST: '', ...env },
      isReady: ({ output }) => output().includes('listening'),
    });
    expect((await clientOf(`http://127.0.0.1:${port}`).generate(ASK)).status).toBe(200);
    gate.signal('SIGTERM');
    await gate.exited;
    return gate.output().includes('hashing started');
  }
  expect([await hashesOnStart(), await hashesOnStart()]).toEqual([true, false]);
  expect(await hashesOnStart({ KUBERNETES_SERVICE_HOST: 'kubernetes' })).toBe(true);
});

test('a blob that is known to be corrupt answers under no name, pinned or not', async () => {
  await ollama.create('unpinned', { gguf: tinyGguf(), parameters: { top_k: 5 } });
  const gate = await startGateOn(
    ollama.url,
    { model: { digest }, gate: { unpinned: 'Pass' } },
    { store: ollama.store },
  );
  onTestFinished(() => replace(ollama, weights, own));
  replace(ollama, weights, other);
  for (const model of ['tiny', 'unpinned']) {
    const { status, body } = await gate.generate({ ...ASK, model });
    expect([status, body.error]).toEqual([503, expect.stringContaining('is corrupt')]);
  }
  expect((await listed(gate)).filter((name) => /tiny|unpinned|other/.test(name))).toEqual(['other:latest']);
});
