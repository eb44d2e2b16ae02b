import { join } from 'node:path';
import { expect, test } from 'vitest';
import { parseTable } from '../../core/table/table.ts';
import { backendYaml, folderOf, modelYaml, stream } from '../../test/support/manifests.ts';
import { compileFiles, compileGateFiles } from './table.ts';

const compile = (...documents) => compileFiles([folderOf({ 'a.yaml': stream(...documents) })]);
const [ai, ml] = [{ namespace: 'ai' }, { namespace: 'ml' }];

test('puts the models of every namespace in one table, with any address', async () => {
  const text = await compile(
    backendYaml('gpu', { url: undefined, service: '{name: ollama}' }, ai),
    backendYaml('gpu', { url: undefined, socket: '/tmp/ollama.sock' }, ml),
    modelYaml('a', { model: 'a' }, ai),
    modelYaml('b', { model: 'b' }, ml),
  );
  expect(parseTable(text)).toMatchObject({
    backends: {
      'ai/gpu': { address: { url: 'http://ollama.ai.svc:11434' } },
      'ml/gpu': { address: { path: '/tmp/ollama.sock' } },
    },
    models: [{ resource: 'ai/a' }, { resource: 'ml/b' }],
    refusals: [],
  });
});

test('lists every problem, also those that a cluster might not have', async () => {
  const { message } = await compile(
    backendYaml('gpu', { url: 'http://gpu.test:99999' }, ai),
    modelYaml('a', {}, ai),
    modelYaml('b', {}, ml),
    modelYaml('c', { timeout: '5' }, ai),
  ).catch((error) => error);
  expect(message.split('\n')).toEqual([
    '4 errors in the manifests:',
    expect.stringMatching(/:7:3: spec.url: .*not a valid URL/),
    expect.stringMatching(/spec.model: qwen is also a name of PinnedModel ai\/a/),
    expect.stringMatching(/ml\/gpu is not in these files/),
    expect.stringMatching(/spec.timeout: must be a duration/),
  ]);
});

test("a gate's table is of the one Ollama backend, or of the one that is named", async () => {
  const gate = async (backend, ...more) => {
    const files = folderOf({ 'a.yaml': stream(backendYaml('gpu', {}, ai), modelYaml('a', {}, ai), ...more) });
    return parseTable(await compileGateFiles([files], { backend }));
  };
  const spare = backendYaml('spare', {}, ai);
  const sole = await gate(undefined, backendYaml('vllm', { protocol: 'OpenAI' }, ai));
  expect([sole.models.length, sole.gate]).toEqual([
    1,
    { callers: 'Anyone', unpinned: 'Refuse', priorities: [], concurrencyUnset: true },
  ]);
  expect(Object.keys((await gate('spare', spare)).backends)).toEqual(['ai/spare']);
  await expect(gate(undefined, spare)).rejects.toThrow('give --backend one of ai/gpu, ai/spare');
  await expect(gate('cpu')).rejects.toThrow('no backend named cpu');
});

test('refuses files with nothing to serve, and a path that is not there', async () => {
  await expect(compile(backendYaml('gpu'))).rejects.toThrow(/^no PinnedModel in .*'modelpin pin/);
  await expect(compileFiles([join(folderOf({}), 'gone.yaml')])).rejects.toThrow('gone.yaml: no such file or directory');
});

test("a gate's peers are the other backends with a url, and it may use any registry", async () => {
  const yaml = stream(
    backendYaml('gpu'),
    backendYaml('spare', { url: 'http://spare.test' }),
    backendYaml('pool', { url: undefined, service: '{name: pool}' }),
    modelYaml('qwen', {
      backends: '[{name: gpu}, {name: spare}, {name: pool}]',
      delivery: '{repositories: [registry.test/qwen]}',
    }),
  );
  const { models } = parseTable(await compileGateFiles([folderOf({ 'all.yaml': yaml })], { backend: 'gpu' }));
  expect(models[0].delivery).toMatchObject({
    peers: [{ backend: 'default/spare' }],
    repositories: ['registry.test/qwen'],
    notAllowed: [],
  });
});
