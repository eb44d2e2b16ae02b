// The commands for llama-server's files, as a user runs them.
import { readdirSync, readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { parseLock } from '../../core/llama/lock.ts';
import { digestOf } from '../../core/registry/manifest.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { freePort } from '../../scripts/lab/ports.ts';
import { withoutVariables } from '../../scripts/lab/process.ts';
import { startRegistry } from '../../scripts/lab/registry.ts';
import { killServer, startServer } from '../../scripts/lab/server.ts';
import { toolPath } from '../../scripts/lab/tools.ts';
import { startHttpServer } from '../support/http-server.ts';
import { hubAndClient, lockOf } from '../support/locks.ts';
import { backendYaml, folderOf, manifestText, modelpin, modelYaml, stream } from '../support/manifests.ts';
import { lockedYaml } from '../support/registry.ts';

const WEIGHTS = tinyGguf({ seed: 2 });
const resourcesIn = (yaml) => parseAllDocuments(yaml).map((each) => each.toJS());

function cli(env = {}) {
  const home = folderOf({});
  return (line, input) =>
    modelpin(line.split(' '), { input, env: { DOCKER_CONFIG: home, XDG_STATE_HOME: home, ...env } });
}

test('pin locks the file that -hf loads, and sync gives it from the hub and then from a mirror', async () => {
  const token = `hf_${'a'.repeat(34)}`;
  const { hub } = await hubAndClient({ token });
  const commit = hub.commit('org/repo', { 'm-BF16.gguf': WEIGHTS, 'm-F16.gguf': tinyGguf(), 't.jinja': '{{ a }}' });
  const template = folderOf({ 'own.jinja': '{{ messages }}' });
  const run = cli({ ...hub.env, HF_TOKEN: token });
  const pinned = await run(`pin m:1b --weights hf://org/repo:f16 --template ${template}/own.jinja --service ai/llama`);
  const [backend, { spec }] = resourcesIn(pinned.stdout);
  expect(backend.spec).toEqual({ protocol: 'LlamaServer', service: { name: 'llama', port: 8080 }, gate: {} });
  expect(spec).toMatchObject({ model: 'm:1b', context: { tokens: 4096 }, delivery: { repositories: [commit] } });
  expect(pinned.stderr).toContain("add huggingface.co to the operator's allowedRegistries");
  expect(await run('validate -f -', pinned.stdout)).toMatchObject({ code: 0, stderr: '' });

  const port = await freePort();
  const server = await startServer(
    toolPath('llama.cpp', 'llama-server'),
    ['-hf', 'org/repo:f16', '--host', '127.0.0.1', '--port', String(port), '--threads', '1', '--ctx-size', '256'],
    {
      env: {
        ...withoutVariables('LLAMA_'),
        ...hub.env,
        HF_TOKEN: token,
        LLAMA_CACHE: folderOf({}),
        HOME: folderOf({}),
      },
      isReady: (each) => each.output().includes('server is listening on'),
    },
  );
  onTestFinished(() => killServer(server));
  const { model_path: loaded } = await (await fetch(`http://127.0.0.1:${port}/props`)).json();
  const [weights] = parseLock(spec.delivery.manifests[0]).files;
  expect(weights).toMatchObject({ name: basename(loaded), digest: digestOf(readFileSync(loaded)) });

  const own = await startRegistry();
  onTestFinished(own.stop);
  const mirrored = await run(`mirror -f - --to ${own.repository('models')} --dir ${template}`, pinned.stdout);
  expect(mirrored).toMatchObject({ code: 0, stderr: expect.stringContaining('uploaded 3 blobs') });
  await hub.stop();
  const dir = join(folderOf({}), 'new');
  const moved = pinned.stdout.replace(`- ${commit}`, `$&\n      - ${own.repository('models/m')}`);
  expect(await run(`sync -f - --dir ${dir}`, moved)).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('1 of 1 model synced'),
  });
  expect(readFileSync(join(dir, 'm-1b/m-BF16.gguf')).equals(WEIGHTS)).toBe(true);
  expect((await run(`sync -f - --dir ${dir}`, pinned.stdout)).stdout).toContain('nothing to do');
});

test("sync takes a mixed pin's lock, leaves out Ollama's pins, and writes nothing for a bad lock", async () => {
  const { text, digest } = lockOf({ 'm.gguf': 'one' });
  const dir = folderOf({ 'models/m.gguf': 'one' });
  const mixed = modelYaml('mixed', {
    digest: digestOf(manifestText(1)),
    backends: `[{name: gpu}, {name: llama, digest: sha256:${digest}}]`,
    delivery: JSON.stringify({ manifests: [manifestText(1), text] }),
  });
  const pins = stream(
    mixed,
    lockedYaml('ollama', 'o', [manifestText(1)]),
    lockedYaml('escape', 'e', [text.replace('m.gguf', '../../../../../m.gguf')]),
    lockedYaml('../up', 'u', [text]),
    lockedYaml('spoilt', 's', [text]).replace('m.gguf', 'n.gguf'),
  );
  const { code, stderr } = await cli()(`sync -f - --dir ${dir}/models`, pins);
  expect(code).toBe(1);
  expect(stderr).toMatch(/escape is not synced: its manifest names a file.*spoilt is not synced: no manifest hashes/s);
  expect([readdirSync(dir), readdirSync(join(dir, 'models')).sort()]).toEqual([
    ['models'],
    ['.modelpin', 'm.gguf', 'mixed'],
  ]);
});

test('validate holds each kind of manifest to its kind of server', async () => {
  const { text } = lockOf({ 'm.gguf': 'one' });
  const onLlama = (yaml) => yaml.replace('name: gpu', 'name: llama');
  const files = stream(
    backendYaml('gpu'),
    backendYaml('llama', { protocol: 'LlamaServer', gate: '{}', presetOptions: "{ctx-size: '1', flash-attn: 'on'}" }),
    backendYaml('bare', { protocol: 'LlamaServer' }),
    onLlama(modelYaml('none')),
    onLlama(lockedYaml('blobs', 'a', [manifestText(1)])),
    lockedYaml('files', 'b', [text]),
    onLlama(lockedYaml('half', 'c', [text.replace('m.gguf', 'm-00001-of-00002.gguf')])),
    modelYaml('ungated', { model: 'd', backends: '[{name: bare}]' }),
    modelYaml('presets', { model: 'e', backends: "[{name: gpu, presetOptions: {ngl: '9'}}]" }),
    onLlama(lockedYaml('good', 'f', [text])),
  );
  const { stderr } = await cli()('validate -f -', files);
  for (const part of [
    'cannot be set: files, addresses and the window come from the pin',
    'so the gate of llama cannot know its files',
    "is a model of Ollama's, but llama speaks LlamaServer",
    'is a lock of files, but gpu speaks Ollama',
    'or every shard of one in order',
    'add gate: {} to it, or unverified: true here',
    'only a LlamaServer with a gate takes these',
    "must be one of llama-server's long flags",
    'modelpin: 8 errors',
  ])
    expect(stderr).toContain(part);
});

test('pin and validate read a gate before llama-server', async () => {
  const { text, digest } = lockOf({ 'm.gguf': 'one' });
  const replies = {
    '/api/version': '{"version":"9222.0.0"}',
    '/api/tags': JSON.stringify({ models: [{ name: 'm:1b', digest }] }),
    '/api/show': '{}',
    '/modelpin/manifests/m:1b': text,
  };
  const { url } = await startHttpServer(({ url }, response) =>
    response.writeHead(replies[url] ? 200 : 404, { 'modelpin-gate': '1' }).end(replies[url]),
  );
  const run = cli();
  const { stdout } = await run(`pin m:1b --url ${url} --lock`);
  expect(resourcesIn(stdout)).toMatchObject([
    { spec: { protocol: 'LlamaServer', gate: {} } },
    { spec: { delivery: { manifests: [text], repositories: [] } } },
  ]);
  const ranged = stdout.replace('gate: {}', "$&\n  runtimeVersion: '>=9000'");
  expect((await run(`validate -f - --against ${url}`, ranged)).stdout).toContain('no drift: 1 PinnedModel');
  delete replies['/modelpin/manifests/m:1b'];
  expect((await run(`pin m:1b --url ${url}`)).stderr).toContain(
    "lock its files with 'modelpin pin m:1b --weights SPEC'",
  );
});
