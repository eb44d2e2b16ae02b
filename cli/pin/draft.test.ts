import { expect, test } from 'vitest';
import { DIGEST, folderOf } from '../../test/support/manifests.ts';
import { readManifests } from '../manifests/read.ts';
import { draft } from './draft.ts';

const drafted = (observed = {}, options = {}) =>
  draft([{ model: 'qwen2.5:14b', digest: DIGEST, runtime: '0.13.5', trainedTokens: 32768, ...observed }], {
    url: 'http://localhost:11434',
    ...options,
  });

async function readBack(observed, options) {
  const { manifests, problems } = await readManifests([folderOf({ 'pin.yaml': drafted(observed, options).yaml })]);
  expect(problems).toEqual([]);
  return { backend: manifests[0], model: manifests[1] };
}

test('prints what one would write by hand', () => {
  expect(drafted({}, { service: { namespace: 'ai', name: 'gpu', port: 80 } }).yaml).toBe(`---
apiVersion: modelpin.dev/v1alpha1
kind: InferenceBackend
metadata:
  name: gpu
  namespace: ai
spec:
  service:
    name: gpu
    port: 80
  runtimeVersion: "0.13.5"
---
apiVersion: modelpin.dev/v1alpha1
kind: PinnedModel
metadata:
  name: qwen2.5-14b
  namespace: ai
spec:
  model: qwen2.5:14b
  digest: sha256:${DIGEST}
  backends:
    - name: gpu
  context:
    tokens: 4096
`);
});

test.each([
  ['hf.co/Org/Repo-GGUF:Q4_K_M', 'hf.co-org-repo-gguf-q4-k-m'],
  ['mistral:latest', 'mistral'],
  ['_a._b..c.:_', 'a-b-c'],
  ['_:latest', 'model'],
  ['no:latest', 'no'],
  ['0o17:latest', '0o17'],
  ['1e3:latest', '1e3'],
  ['1:30', '1-30'],
  [`${'a'.repeat(300)}/b/c:d`, `${'a'.repeat(247)}-b-c-d`],
])('makes a valid name of %s', async (name, objectName) => {
  const { model } = await readBack({ model: name });
  expect(model).toMatchObject({ metadata: { name: objectName }, spec: { model: name } });
});

test.each([
  ['http://127.0.0.1:11434', 'ollama'],
  ['http://[::1]:11500', 'ollama-11500'],
  ['https://gpu.test/a', 'ollama-gpu.test-443-a'],
  ['http://ollama.test:11434', 'ollama.test'],
])('names the backend at %s %s', async (url, name) => {
  expect((await readBack({}, { url })).backend).toMatchObject({ metadata: { name }, spec: { url } });
});

test.each([
  [{ trainedTokens: undefined }, {}, 4096],
  [{ trainedTokens: 512 }, {}, 512],
  [{ modelfileTokens: 16384 }, {}, 16384],
  [{ modelfileTokens: 65536 }, {}, 32768],
  [{ loadedTokens: 16384 }, {}, 16384],
  [{ loadedTokens: 2048 }, {}, 2048],
  [{ loadedTokens: 262144 }, {}, 32768],
  [{ loadedTokens: 2048, modelfileTokens: 8192 }, {}, 8192],
  [{ loadedTokens: 16384, modelfileTokens: 8192 }, {}, 16384],
  [{ modelfileTokens: 16384 }, { context: 100 }, 100],
])('for %j and %j the window is %i', async (observed, options, tokens) => {
  expect((await readBack(observed, options)).model.spec.context.tokens).toBe(tokens);
});

test('refuses a window that Ollama would silently lower', () => {
  expect(() => drafted({}, { context: 32769 })).toThrow('give --context 32768 or less');
});

test('leaves out a runtime version that no range can name, and says so', async () => {
  const build = { runtime: '0.13.5-4-gabc1234' };
  expect((await readBack(build)).backend.spec.runtimeVersion).toBeUndefined();
  expect(drafted(build).hints).toContainEqual(expect.stringContaining('runtimeVersion is left out'));
});

const WINDOW = 'the window is 4096 tokens, and a longer prompt is refused: give --context for more';
const RUN_IT = ", or run the model and pin again to take Ollama's own window";
const AGENTS = '. Coding agents open with 6,000 to 7,500 tokens';

test.each([
  [{}, {}, [WINDOW + RUN_IT + AGENTS]],
  [{ capabilities: ['embedding'] }, {}, [WINDOW + RUN_IT]],
  [{ loadedTokens: 4096 }, {}, [WINDOW + AGENTS]],
  [{ runtime: undefined }, {}, [WINDOW + AGENTS]],
  [{ loadedTokens: 4096, capabilities: ['embedding'] }, {}, []],
  [{ modelfileTokens: 16384 }, {}, []],
  [{ trainedTokens: 2048 }, {}, []],
  [{}, { context: 7000 }, []],
])('for %j and %j the hints on the window are %j', (observed, options, hints) => {
  expect(drafted(observed, { backend: 'gpu', ...options }).hints).toEqual(hints);
});

test('gives each hint once, and names its models unless it is for all', () => {
  const models = [...'abcdefgh'].map((model, index) => ({
    model,
    digest: DIGEST,
    runtime: '0.11.11',
    trainedTokens: index < 3 ? 2048 : 8192 * index,
    lock: { manifest: '{}', repositories: [`registry.test/library/${model}`], published: index > 1 },
  }));
  expect(draft(models, { url: 'http://gpu.test:11434' }).hints).toEqual([
    `d, e, f and 2 more: ${WINDOW}${RUN_IT}${AGENTS}`,
    expect.stringMatching(/^Ollama 0.11.11 cannot refuse a long prompt/),
    expect.stringMatching(/^a, b: delivery.repositories was not checked/),
    "for a cluster, give --service NAMESPACE/NAME, or add gpu.test to the operator's allowedHosts; " +
      "also add registry.test to the operator's allowedRegistries",
  ]);
});

test('names the newest Ollama that the models need, for a backend that exists already', () => {
  const models = ['0.9.0', '0.13.0', undefined].map((requires, at) => ({ model: `m${at}`, digest: DIGEST, requires }));
  expect(draft(models, { url: 'http://localhost:11434', backend: 'gpu', context: 4096 }).hints).toEqual([
    'Ollama 0.13.0 is needed: see that the runtimeVersion of gpu is no older',
  ]);
});

test('gives models whose names differ only in punctuation a resource each', () => {
  const models = ['a:b', 'a-b:latest', 'a_b:latest'].map((model) => ({ model, digest: DIGEST, runtime: '0.13.5' }));
  const { yaml } = draft(models, { url: 'http://localhost:11434', backend: 'gpu' });
  expect(yaml.match(/(?<=^ {2}name: ).*/gm)).toEqual(['a-b', 'a-b-2', 'a-b-3']);
});

test.each([
  [200, '0.13.5', 200],
  [4096, '0.13.5', 4096],
  [4097, '0.13.5', undefined],
  [-1, '0.13.5', undefined],
  [2048, '0.11.11', 2048],
  [4000, '0.11.11', undefined],
])(
  "a Modelfile's num_predict of %d on %s gives the default output %s",
  async (modelfileOutputTokens, runtime, output) => {
    const { model } = await readBack({ modelfileOutputTokens, runtime });
    expect(model.spec.context.defaultOutputTokens).toBe(output);
  },
);
