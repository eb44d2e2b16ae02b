// Each example's own manifests and caller, with only its addresses and placeholder digest replaced.
import { chmodSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { GATE_LABEL } from '../../core/table/gate.ts';
import { chatGguf, tinyGguf } from '../../scripts/lab/gguf.ts';
import { projectorGguf } from '../../scripts/lab/gguf-vision.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { run } from '../../scripts/lab/process.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { lockOf, renameOver } from '../support/llama.ts';
import { createLlamaSwap } from '../support/llama-swap.ts';
import { modelpin } from '../support/manifests.ts';
import { startEngine } from '../support/scripted-engine.ts';
import { startHub } from '../support/scripted-hub.ts';
import { startOpenAi } from '../support/scripted-openai.ts';
import { MAIN, scratch, startServe } from '../support/serve.ts';
import { inParallel, tally } from '../support/sidecar.ts';

const file = (path) => join(import.meta.dirname, '../../examples', path);
const documents = (path) => parseAllDocuments(readFileSync(file(path), 'utf8')).map((document) => document.toJS());

let ollama;
let digest;
beforeAll(async () => {
  ollama = await startOllama();
  digest = await ollama.create('tiny', { gguf: tinyGguf({}) });
  for (const name of ['qwen2.5:14b-instruct-q4_0', 'llama3.2:1b', 'llama3.2:3b']) await ollama.copy('tiny', name);
});
afterAll(() => ollama.stop());

/** `backends` gives each InferenceBackend's address here. */
function localPins(example, backends, name = 'pins.yaml') {
  const local = documents(`${example}/${name}`).map(({ spec: { service, ...spec }, ...resource }) => ({
    ...resource,
    spec: {
      ...spec,
      ...(spec.digest && { digest }),
      ...(resource.kind === 'InferenceBackend' && backends[resource.metadata.name]),
    },
  }));
  return JSON.stringify({ apiVersion: 'v1', kind: 'List', items: local });
}

async function call(script, args, env) {
  const command = script.endsWith('.js') ? [process.execPath, [file(script), ...args]] : [file(script), args];
  const { code, stdout, stderr } = await run(...command, { env: { no_proxy: '*', ...env } });
  return {
    code,
    stderr,
    replies: stdout
      .split('\n')
      .filter(Boolean)
      .map((line) => JSON.parse(line)),
  };
}

test.each(['strict-endpoint', 'edge-dispatcher', 'batch'])('%s validates as it is', async (example) => {
  expect(await run(process.execPath, [MAIN, 'validate', '-f', file(example)])).toMatchObject({ code: 0, stderr: '' });
});

/** The example's gate, with keys for two callers. */
function startStrictGate(upstream) {
  const pins = scratch().write('pins.json', localPins('strict-endpoint', { gpu: { url: upstream } }));
  const keys = scratch();
  for (const name of ['pipeline', 'other']) keys.write(name, `${name}-key`);
  const backend = documents('strict-endpoint/ollama-patch.yaml')[0].spec.template.metadata.labels[GATE_LABEL];
  const flags = { backend, upstream, listen: '127.0.0.1', parallel: 4, 'keys-dir': keys.path };
  const args = Object.entries(flags).map(([name, value]) => `--${name}=${value}`);
  return startServe(['-f', pins, ...args], {}, [MAIN, 'gate']);
}

const callStrict = ({ url }, key) => call('strict-endpoint/call.sh', [], { MODELPIN_URL: url, MODELPIN_TOKEN: key });

test("the strict endpoint answers at a gate, to a key's holder", async () => {
  const gate = await startStrictGate(ollama.url);
  const { code, replies } = await callStrict(gate, 'pipeline-key');
  expect([code, replies[0]]).toMatchObject([0, { status: 'ok', concurrency: 1, model_digest: digest }]);
  expect(JSON.parse(replies[1].response).mood).toMatch(/^(positive|negative)$/);
  expect((await callStrict(gate, 'guess')).stderr).toContain('401');
});

test("the strict endpoint's one slot is for all callers together", async () => {
  const gate = await startStrictGate(ollama.url);
  const generate = (key) =>
    fetch(`${gate.url}/strict/extractor/api/generate`, {
      method: 'POST',
      headers: { authorization: `Bearer ${key}` },
      body: JSON.stringify({
        model: 'qwen2.5:14b-instruct-q4_0',
        prompt: 'Hi',
        stream: false,
        options: { num_predict: 1 },
      }),
    }).then(({ status }) => status);

  // Frozen, Ollama keeps whichever request comes first in the slot.
  ollama.freeze();
  const both = [generate('pipeline-key'), generate('other-key')];
  expect(await Promise.race(both).finally(ollama.thaw)).toBe(429);
  expect((await Promise.all(both)).filter((status) => status === 429)).toHaveLength(1);
});

test('the edge dispatcher tries the engine, Ollama and the gateway, and can be told to use one', async () => {
  const [engine, gateway, second] = [await startEngine(), await startOpenAi(), await startOllama({ copyOf: ollama })];
  onTestFinished(second.stop);
  const { path, write } = scratch();
  const socket = join(path, 'router.sock');
  const backends = { native: { socket: engine.path }, ollama: { url: second.url }, gateway: { url: gateway.url } };
  const { url } = await startServe([
    '-f',
    write('pins.json', localPins('edge-dispatcher', backends)),
    '--socket',
    socket,
  ]);
  const ask = async (...args) => (await call('edge-dispatcher/call.js', args, { MODELPIN_SOCKET: socket })).replies[0];

  expect(await ask()).toMatchObject({ text: 'ok', backend: 'native' });
  expect(await ask('ollama')).toMatchObject({ tokens: 16, backend: 'ollama' });
  const { stdout } = await run(process.execPath, [MAIN, 'bench', '--url', url, '--runs=1']);
  expect(stdout).toMatch(/native +1\/1.*\nollama +1\/1.*\ngateway +1\/1/);

  engine.stop();
  expect((await ask()).backend).toBe('ollama');
  await second.kill();
  expect((await ask()).backend).toBe('gateway');
  expect(gateway.prompts().at(-1).query).toEqual({ native: 'true' });
  gateway.stop();
  const { error } = await ask();
  for (const name of Object.keys(backends)) expect(error).toContain(`; ${name}: `);
});

test('the batch is submitted, polled, read and deleted', async () => {
  const serve = await startServe([
    '-f',
    scratch().write('pins.json', localPins('batch', { gpus: { url: ollama.url } })),
  ]);
  const { code, replies } = await call('batch/call.sh', [], { MODELPIN_URL: serve.url });
  const result = { tokens: 32, backend: 'gpus', model_digest: digest };
  expect([code, ...replies]).toMatchObject([
    0,
    {
      status: 'complete',
      results: [
        { id: 'soup', ...result },
        { id: 'view', ...result },
      ],
    },
  ]);
  expect((await serve.call('/api/v1/batch')).body).toEqual({ batches: [] });
});

/** The example's pins, as its script locks them. The text model is on the hub, and the other files are here. */
async function lockTwoGpus(text, paths) {
  const hub = await startHub();
  onTestFinished(() => hub.stop());
  const repository = hub.commit('org/text', { 'model.gguf': text });
  const bin = scratch();
  chmodSync(bin.write('modelpin', `#!/bin/sh\nexec '${process.execPath}' '${MAIN}' "$@"\n`), 0o755);
  const env = { PATH: `${bin.path}:${process.env.PATH}`, HF_ENDPOINT: hub.url };
  const { code, stdout, stderr } = await run(file('two-gpu-router/lock.sh'), ['hf://org/text/model.gguf', ...paths], {
    env,
  });
  expect(code, stderr).toBe(0);
  expect(stdout).toContain(`repositories: [${repository}]`);
  return stdout;
}

test('the two-GPU router verifies, splits, prefers, maps names, and moves all to NVIDIA when AMD is off', {
  timeout: 120_000,
}, async () => {
  const [text, minicpm, moondream] = [1, 2, 3].map((seed) => chatGguf({ seed }));
  const projector = { 'mmproj.gguf': projectorGguf() };
  const swapOf = (textName, visionName, gguf) =>
    createLlamaSwap({
      files: projector,
      models: {
        [textName]: { gguf: text, window: 8192 },
        [visionName]: { gguf, args: (path) => ['--mmproj', path('mmproj.gguf')] },
      },
    });
  const nvidia = await swapOf('llama3.1', 'minicpm-v', minicpm);
  const amd = await swapOf('llama3.1-amd', 'moondream-amd', moondream);
  const { path, write } = scratch();
  const paths = [
    nvidia.fileOf('minicpm-v'),
    nvidia.path('mmproj.gguf'),
    amd.fileOf('moondream-amd'),
    amd.path('mmproj.gguf'),
  ];
  const pins = write('pins.yaml', await lockTwoGpus(text, paths));
  const resources = [file('two-gpu-router/backends.yaml'), pins];
  expect(await modelpin(['validate', '-f', file('two-gpu-router'), pins])).toMatchObject({ code: 0, stderr: '' });

  const cards = {};
  for (const { spec } of documents('two-gpu-router/llama-swap-patch.yaml')) {
    const name = spec.template.metadata.labels[GATE_LABEL];
    const swap = { nvidia, amd }[name];
    const flags = [`--backend=${name}`, `--upstream=${swap.url}`, '--listen=127.0.0.1', `--state-dir=${path}/${name}`];
    const gate = await startServe(['-f', ...resources, ...flags], {}, [MAIN, 'gate']);
    await swap.start();
    await waitFor('both models', async () => (await gate.call('/api/tags')).body.models?.length >= 2);
    cards[name] = { url: gate.url };
  }
  const backends = (addresses) => write('backends.json', localPins('two-gpu-router', addresses, 'backends.yaml'));
  const serve = await startServe(['-f', backends(cards), pins]);
  const digests = {
    'llama3.1': lockOf(text).digest,
    'llama3.1-amd': lockOf(text).digest,
    'minicpm-v': lockOf({ weights: { 'minicpm-v.gguf': minicpm }, projector }).digest,
    'moondream-amd': lockOf({ weights: { 'moondream-amd.gguf': moondream }, projector }).digest,
  };
  const served = async (...args) => {
    const [{ inference_provenance: source, error }] = (
      await call('two-gpu-router/call.sh', args, { MODELPIN_URL: serve.url })
    ).replies;
    if (error) return error.code;
    expect(source).toMatchObject({ verified: 'weights', model_digest: digests[source.backend_model] });
    return `${source.backend} ${source.backend_model}`;
  };
  const split = async (...args) => tally(await inParallel(4, 1, () => served(...args)));

  // A card that would have to load the model is passed over at first, so each is asked for it once.
  expect(await served('chat', 'nvidia')).toBe('nvidia llama3.1');
  expect(await served('chat', 'amd')).toBe('amd llama3.1-amd');
  expect(await split('chat')).toEqual({ 'nvidia llama3.1': 2, 'amd llama3.1-amd': 2 });
  for (const card of ['nvidia', 'amd']) await served('vision-model', card);
  expect(await split('vision-model')).toEqual({ 'nvidia minicpm-v': 2, 'amd moondream-amd': 2 });
  expect(await split('text-model', 'amd')).toEqual({ 'amd llama3.1-amd': 4 });
  expect(await split('background-model')).toEqual({ 'amd llama3.1-amd': 4 });
  expect(await served('unknown')).toMatch(/model_not_/);
  expect(await serve.logged('request')).toMatchObject({
    requestId: expect.any(String),
    asked: 'chat',
    model: 'text-model',
    backend: 'nvidia',
    placement: 'NVIDIA',
    outcome: 'ok',
  });

  renameOver(amd.fileOf('moondream-amd'), minicpm);
  expect(await served('vision-model', 'amd')).toBe('nvidia minicpm-v');

  backends({ ...cards, amd: { ...cards.amd, suspend: true } });
  await serve.logged('table loaded');
  expect(await split('background-model', 'amd')).toEqual({ 'nvidia llama3.1': 4 });
});
