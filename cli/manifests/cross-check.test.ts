import { expect, test } from 'vitest';
import { backendYaml, folderOf, modelYaml, stream } from '../../test/support/manifests.ts';
import { crossCheck } from './cross-check.ts';
import { formatProblems } from './problem.ts';
import { readManifests } from './read.ts';

async function check(documents, sharedNamespaces = []) {
  const dir = folderOf({ 'a.yaml': stream(...documents) });
  const problems = crossCheck(await readManifests([dir]), { to: 'cluster', sharedNamespaces });
  return formatProblems(problems).map((line) => line.replaceAll(`${dir}/`, ''));
}
const gpu = backendYaml('gpu');
const inNamespace = (namespace, spec) => [backendYaml('gpu', {}, { namespace }), modelYaml('m', spec, { namespace })];

test('two spellings of one name clash, between models but not within one', async () => {
  const rival = modelYaml('b', { model: 'other', aliases: '[library/Qwen:latest]' });
  expect(await check([gpu, modelYaml('a', { aliases: '[Qwen]' }), rival])).toEqual([
    'a.yaml:28:13: spec.aliases[0]: library/Qwen:latest is also a name of PinnedModel default/a (a.yaml:13:3): give one of them another',
  ]);
});

test('two defaults clash', async () => {
  const models = ['a', 'b'].map((name) => modelYaml(name, { model: name, default: 'true' }));
  expect(await check([gpu, ...models])).toEqual([expect.stringMatching(/spec.default: .*default\/a .*default too/)]);
});

test('namespaces clash only if both are shared with the same consumers', async () => {
  const both = [...inNamespace('ai'), ...inNamespace('ml')];
  expect(await check(both, ['ai'])).toEqual([]);
  expect(await check(both, ['ai', 'ml'])).toEqual([expect.stringContaining('also a name of PinnedModel ai/m')]);

  const team = (name) => inNamespace(name, { consumers: `{namespaceSelector: {matchLabels: {team: ${name}}}}` });
  expect(await check([...team('ai'), ...team('ml')], ['ai', 'ml'])).toEqual([]);
});

test('a missing backend is a typo beside other backends, and otherwise may be in the cluster', async () => {
  const absent = 'spec.backends[0].name: InferenceBackend default/gpu is not in these files';
  expect(await check([modelYaml('a'), backendYaml('gpu1')])).toEqual([`a.yaml:8:15: ${absent}; did you mean gpu1?`]);
  expect(await check([modelYaml('a')])).toEqual([`a.yaml:8:15: warning: ${absent}; it must exist in the cluster`]);
  expect(await check([modelYaml('a', {}, { namespace: 'ml' }), backendYaml('gpu', {}, { namespace: 'ai' })])).toEqual([
    expect.stringContaining('ai/gpu is, but a model uses only backends of its own namespace'),
  ]);
});

test('an invalid backend is not also a missing one', async () => {
  expect(await check([backendYaml('gpu', { weight: '0' }), modelYaml('a')])).toEqual([]);
  expect(await check([gpu.replace('  name', '\tname'), modelYaml('a')])).toEqual([]);
});

test('a backend that reports no digest needs unverified', async () => {
  const openAi = backendYaml('gpu', { protocol: 'OpenAI' });
  expect(await check([openAi, modelYaml('a')])).toEqual([expect.stringContaining('add unverified: true')]);
  expect(await check([openAi, modelYaml('a', { backends: '[{name: gpu, unverified: true}]' })])).toEqual([]);
});

test('a URL that kubectl takes and the operator will not is a warning', async () => {
  expect(await check([backendYaml('gpu', { url: 'http://gpu.test:99999' })])).toEqual([
    'a.yaml:6:3: warning: spec.url: http://gpu.test:99999 is not a valid URL',
  ]);
});

test("a pin's runnerOptions need an Ollama backend", async () => {
  const model = modelYaml('m', { backends: '[{name: gpu, unverified: true, runnerOptions: {num_gpu: 0}}]' });
  expect(await check([gpu, model])).toEqual([]);
  expect(await check([backendYaml('gpu', { protocol: 'OpenAI' }), model])).toEqual([
    expect.stringContaining('spec.backends[0].runnerOptions: gpu speaks OpenAI'),
  ]);
});

test.each([
  ['{limits: [{keys: [a], tokensPerDay: 9}]}', [/warning: spec.gate.limits\[0\]: .*by showing no key/]],
  ['{limits: [{keys: [a], models: [qwen]}, {maxRunning: 1}]}', [/limits\[0\]: .*by showing no key/]],
  ['{limits: [{keys: [a], tokensPerDay: 9, models: [Qwen]}, {tokensPerDay: 9, models: []}]}', []],
  ['{callers: Authenticated, limits: [{keys: [a], tokensPerDay: 9}, {keys: [a, b]}]}', []],
  ['{limits: [{keys: [a]}, {keys: [a]}, {}, {namespaces: [b]}]}', [/limits\[1\]: never holds/, /limits\[3\]: never/]],
  ['{limits: [{models: [qwem]}]}', [/warning: spec.gate.limits\[0\].models\[0\]: .*did you mean qwen\?/]],
  ['{callers: Authenticated, limits: [{keys: [key/a], maxRunning: 1}]}', [/keys\[0\]: matches no caller.* write a$/]],
  ['{unpinned: Pass, limits: [{models: [other]}]}', []],
])('the gate %s draws the warnings %s', async (gate, warnings) => {
  const lines = await check([backendYaml('gpu', { gate }), modelYaml('a')]);
  expect(lines).toEqual(warnings.map((warning) => expect.stringMatching(warning)));
});
