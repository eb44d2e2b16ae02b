import { expect, test } from 'vitest';
import { parseLock } from '../../../core/llama/lock.ts';
import { tinyGguf } from '../../../scripts/lab/gguf.ts';
import { headerOnly, hubAndClient, projectorOf, shardsNamed } from '../../../test/support/locks.ts';
import { folderOf } from '../../../test/support/manifests.ts';
import { lockFiles } from './lock-files.ts';
import { matchingModels, projectorFor } from './pick.ts';
import { parseFile, parseWeights } from './spec.ts';

const adapterOf = (label, rest) => headerOnly(label, { 'general.type': 'adapter', ...rest });
const FILES = {
  'm-Q4_K_M.gguf': headerOnly('q4'),
  ...shardsNamed('Q8_0/m-Q8_0', 2),
  'mmproj-F16.gguf': projectorOf('f16'),
  'b.gguf': adapterOf('b'),
  'a.gguf': adapterOf('a'),
  'chat.jinja': '{{ tools }}',
};

async function scene(files = FILES) {
  const { hub, registry } = await hubAndClient();
  const commit = hub.commit('org/repo', files);
  const parsed = (specs) => (Array.isArray(specs) ? specs.map(parseFile) : specs && parseWeights(specs));
  const lock = async (flags) => {
    const specs = Object.fromEntries(Object.entries(flags).map(([role, spec]) => [role, parsed(spec)]));
    const pinned = await lockFiles('m', specs, registry.hub);
    return { ...pinned, files: parseLock(pinned.lock.manifest).files.map(({ role, name }) => `${role} ${name}`) };
  };
  return { hub, commit, lock };
}

test('a quantization brings its shards and its projector, unless that is declined', async () => {
  const { commit, lock } = await scene();
  const shards = ['weights m-Q8_0-00001-of-00002.gguf', 'weights m-Q8_0-00002-of-00002.gguf'];
  expect(await lock({ weights: 'hf://org/repo:q8_0' })).toMatchObject({
    files: [...shards, 'projector mmproj-F16.gguf'],
    lock: { repositories: [commit] },
    trainedTokens: 16384,
    annotations: undefined,
  });
  expect((await lock({ weights: 'hf://org/repo:Q8_0', projector: false })).files).toEqual(shards);
});

test('the same files give the same digest from the hub and from a folder', async () => {
  const { lock } = await scene();
  const from = (place) =>
    lock({
      template: `${place}/chat.jinja`,
      weights: `${place}/Q8_0/m-Q8_0-00001-of-00002.gguf`,
      draft: `${place}/m-Q4_K_M.gguf`,
      adapter: [`${place}/b.gguf`, `${place}/a.gguf`],
    });
  const [remote, local] = [await from('hf://org/repo'), await from(folderOf(FILES))];
  expect(local).toMatchObject({ digest: remote.digest, capabilities: ['completion', 'tools'] });
  expect(local.lock.repositories).toEqual([]);
  expect(local.files.slice(2)).toEqual([
    'draft m-Q4_K_M.gguf',
    'adapter b.gguf',
    'adapter a.gguf',
    'template chat.jinja',
  ]);
});

test('reads only the start of the weights, and records a branch', async () => {
  const { hub, lock } = await scene();
  const weights = Buffer.concat([tinyGguf({ embedding: true })], 9_000_000);
  const commit = hub.commit('org/repo', { 'big.gguf': weights }, 'team/next');
  expect(await lock({ weights: 'hf://org/repo@team%2Fnext/big.gguf' })).toMatchObject({
    lock: { repositories: [commit] },
    annotations: { 'modelpin.dev/follow': 'org/repo@team/next' },
    hints: [expect.stringContaining('--embeddings')],
  });
  expect(hub.storageRequests.map(({ headers }) => headers.range)).toEqual(['bytes=0-1999999']);
});

const BAD = {
  ...FILES,
  'junk.gguf': 'junk',
  'empty.gguf': '',
  'cut.gguf': tinyGguf().subarray(0, 300),
  'partial.gguf': tinyGguf().subarray(0, 50_000),
  'renamed.gguf': headerOnly('r', { 'split.no': 0, 'split.count': 3 }),
  'half-00001-of-00002.gguf': headerOnly('h', { 'split.no': 0, 'split.count': 2 }),
  'other.gguf': adapterOf('o', { 'general.architecture': 'qwen3' }),
  'imatrix.gguf': headerOnly('i', { 'general.type': 'imatrix' }),
  'a,b.gguf': headerOnly('c'),
  'notes.txt': 'plain words',
};
const MODEL = 'hf://org/repo/m-Q4_K_M.gguf';

test.each([
  [{ weights: 'hf://org/repo/mmproj-F16.gguf' }, 'is a projector: give it as --projector'],
  [{ weights: 'hf://org/repo/a.gguf' }, 'is an adapter: give it as --adapter'],
  [{ weights: 'hf://org/repo/imatrix.gguf' }, 'is no model'],
  [{ weights: MODEL, projector: MODEL }, 'is a model: give it as --weights'],
  [{ weights: MODEL, adapter: ['hf://org/repo/other.gguf'] }, 'is an adapter for qwen3, not for llama'],
  [{ weights: MODEL, template: 'hf://org/repo/a.gguf' }, 'is no chat template'],
  [{ weights: MODEL, template: 'hf://org/repo/notes.txt' }, 'is no chat template'],
  [{ weights: MODEL, draft: MODEL }, 'has two files named'],
  [{ weights: MODEL, template: 'hf://org/repo@dev/chat.jinja' }, 'is given at main and dev'],
  [{ weights: 'hf://org/repo/junk.gguf' }, 'cannot be read as a GGUF file'],
  [{ weights: 'hf://org/repo/empty.gguf' }, 'cannot be read as a GGUF file'],
  [{ weights: 'hf://org/repo/cut.gguf' }, 'is cut off'],
  [{ weights: 'hf://org/repo/partial.gguf' }, 'is cut off'],
  [{ weights: 'hf://org/repo/renamed.gguf' }, 'is shard 1 of 3'],
  [{ weights: 'hf://org/repo/half-00001-of-00002.gguf' }, 'has no file half-00002-of-00002.gguf'],
  [{ weights: 'hf://org/repo/a,b.gguf' }, 'names a file "a,b.gguf"'],
  [{ weights: 'hf://org/repo/../repo/a.gguf' }, 'has no file ../repo/a.gguf'],
  [{ weights: 'hf://org/repo:Q2_K' }, 'has no Q2_K: it has Q8_0/m-Q8_0-00001-of-00002.gguf,'],
  [{ weights: 'hf://org/repo@gone:Q8_0' }, 'no such repository or revision "gone"'],
  [{ weights: 'hf://org/typo:Q8_0' }, 'hf://org/typo: answered 401'],
  [{ weights: 'org/repo:Q8_0' }, 'on the hub it is hf://org/repo:Q8_0'],
  [{ weights: '.' }, 'is not a file'],
  [{ weights: 'https://huggingface.co/org/repo' }, 'Give a path, hf://'],
  [{ weights: MODEL, adapter: ['hf://org/repo:Q8_0'] }, 'Only --weights picks a file'],
])('refuses %j', async (flags, message) => {
  await expect((await scene(BAD)).lock(flags)).rejects.toThrow(message);
});

test('picks as -hf does', () => {
  const paths = ['m-BF16.gguf', 'm-F16.gguf', 'm-Q2_K_L.gguf', 'm-Q8_0.gguf', 'mmproj-Q4_K_M.gguf', 'mtp-Q4_K_M.gguf'];
  const picks = ['f16', 'Q2_K', 'Q4_K_M', undefined].map((quant) => matchingModels(paths, quant)[0]);
  expect(picks).toEqual(['m-BF16.gguf', undefined, undefined, 'm-Q8_0.gguf']);
  const projectors = ['a/mmproj-F32.gguf', 'b/mmproj-Q4_0.gguf', 'mmproj-F16.gguf', 'mmproj-Q8_0.gguf'];
  expect(['a/m-Q4_0.gguf', 'c/m-Q4_0.gguf', 'm-BF16.gguf'].map((model) => projectorFor(projectors, model))).toEqual([
    'a/mmproj-F32.gguf',
    'mmproj-Q8_0.gguf',
    'mmproj-F16.gguf',
  ]);
});
