import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { parse } from 'yaml';
import { digestOf } from '../../../core/registry/manifest.ts';
import { headerOnly, hubAndClient, lockOf, projectorOf, shardsNamed } from '../../../test/support/locks.ts';
import { folderOf, manifestText, modelYaml } from '../../../test/support/manifests.ts';
import { draft } from '../draft.ts';
import { update } from './run.ts';

afterEach(() => vi.restoreAllMocks());

const version = (label) => ({ 'm.gguf': headerOnly(label) });
const sha = (files) => `sha256:${lockOf(files).digest}`;

function pinOf(files, repositories, annotations) {
  const { digest, text: manifest } = lockOf(files);
  return draft([{ model: 'm', digest, annotations, lock: { manifest, repositories } }], { url: '', backend: 'llama' })
    .yaml;
}

/** `write` gives the pin's text from the first commit. Every tag of a registry is `manifestText(2)`. */
async function scene(files, write = (commit) => pinOf(files, [commit])) {
  const { hub, connect } = await hubAndClient();
  const first = hub.commit('org/repo', files);
  const before = write(first);
  const file = join(folderOf({ 'a.yaml': before }), 'a.yaml');
  async function run(options = {}) {
    const lines = [];
    for (const level of ['log', 'error']) vi.spyOn(console, level).mockImplementation((line) => lines.push(line));
    const source = () => ({ read: () => [Buffer.from('{}')] });
    const code = await update([file], options, {
      registry: { hub: connect().hub, manifest: async () => manifestText(2), source },
    });
    const text = readFileSync(file, 'utf8');
    return { code, output: lines.join('\n'), same: text === before, text, ...parse(text).spec };
  }
  return { hub, first, run, commit: (changes, branch) => hub.commit('org/repo', changes, branch) };
}

test('a commit that changes no locked file moves nothing', async () => {
  const { run, commit } = await scene(version('1'));
  commit({ 'README.md': 'news', 'other.gguf': 'x' });
  expect(await run()).toMatchObject({ code: 0, same: true });
});

test('moves to a changed file, and keeps each commit for as long as its digest is accepted', async () => {
  const { first, run, commit } = await scene(version('1'), (name) =>
    pinOf(version('1'), ['r.test/m', name, 'r.test/z']),
  );
  const second = commit(version('2'));
  expect(await run({ check: true })).toMatchObject({ code: 1, same: true });
  expect(await run()).toMatchObject({
    output: expect.stringContaining(`at ${second}; changed: m.gguf`),
    digest: sha(version('2')),
    alsoAccept: [sha(version('1'))],
    delivery: {
      manifests: [lockOf(version('2')).text, lockOf(version('1')).text],
      repositories: ['r.test/m', second, first, 'r.test/z'],
    },
  });
  const third = commit(version('3'));
  const { delivery, text } = await run({ accept: 1 });
  expect(delivery.repositories).toEqual(['r.test/m', third, second, 'r.test/z']);
  expect(delivery.manifests).toHaveLength(2);
  expect((await run()).text).toBe(text);
});

test('follows the path and not the bytes, and a small file of the same size', async () => {
  const files = { 'q/m.gguf': headerOnly('1'), 't.jinja': '{{ a }}' };
  const { run, commit } = await scene(files, (name) => pinOf({ ...version('1'), 't.jinja': '{{ a }}' }, [name]));
  commit({ 'old/m.gguf': headerOnly('1'), 'q/m.gguf': headerOnly('2'), 't.jinja': '{{ b }}' });
  expect((await run()).digest).toBe(sha({ ...version('2'), 't.jinja': '{{ b }}' }));
});

test('a file from elsewhere stays, though the hub has one of its name', async () => {
  const own = { 't.jinja': '{{ mine }}' };
  const { run, commit } = await scene({ ...version('1'), 't.jinja': '{{ its }}' }, (name) =>
    pinOf({ ...version('1'), ...own }, [name]),
  );
  commit(version('2'));
  expect((await run()).digest).toBe(sha({ ...version('2'), ...own }));
});

test('follows the branch in the annotation, and refuses one of another repository', async () => {
  const following = (entry) => (name) => pinOf(version('1'), [name], { 'modelpin.dev/follow': entry });
  const { run, commit } = await scene(version('1'), following('org/repo@dev'));
  commit(version('dev'), 'dev');
  commit(version('main'));
  expect((await run()).digest).toBe(sha(version('dev')));
  expect(await (await scene(version('1'), following('org/typo@dev'))).run()).toMatchObject({ code: 2, same: true });
});

test('follows a model into another number of shards', async () => {
  const { run, commit } = await scene(version('1'));
  commit({ 'm.gguf': null, ...shardsNamed('m', 3) });
  expect(await run()).toMatchObject({
    digest: sha(shardsNamed('m', 3)),
    output: expect.stringContaining('now in 3 shards'),
  });
});

test.each([
  ['m.gguf has gone from hf://org/repo@', { 'm.gguf': null }],
  ['has no file m-00002-of-00002.gguf', { 'm.gguf': null, ...shardsNamed('m', 2), 'm-00002-of-00002.gguf': null }],
  ['has become several models', { 'm.gguf': null, ...shardsNamed('m', 2), ...shardsNamed('m', 3) }],
  ['is a projector', { 'm.gguf': projectorOf('p') }],
])('stays, and says why: %s', async (message, changes) => {
  const { run, commit } = await scene(version('1'));
  commit(changes);
  expect(await run()).toMatchObject({ code: 2, same: true, output: expect.stringContaining(message) });
});

test('a hub that is down is an error, and no news', async () => {
  const { hub, run } = await scene(version('1'));
  await hub.stop();
  expect(await run({ check: true })).toMatchObject({ code: 2, same: true });
});

test('after a squash it warns of the lost commit, and still follows the file', async () => {
  const { hub, run, commit } = await scene(version('1'));
  const head = commit({ 'README.md': 'news' });
  hub.squash('org/repo');
  expect(await run()).toMatchObject({ same: true, output: expect.stringContaining(`put ${head} in its place`) });
  const next = commit(version('2'));
  expect(await run()).toMatchObject({ digest: sha(version('2')), delivery: { repositories: [next] } });
});

test('a lock with nothing on the hub is skipped, and a spoilt one follows no tag', async () => {
  const local = await scene(version('1'), () => pinOf(version('1'), ['r.test/m']));
  expect(await local.run()).toMatchObject({ code: 0, same: true, output: expect.stringContaining('is skipped') });
  const spoilt = await scene(version('1'), () => pinOf(version('1'), ['r.test/m']).replace('- |', '- |-'));
  expect(await spoilt.run()).toMatchObject({ code: 2, same: true });
});

test('a pin on an Ollama and a llama-server moves each digest by its own source', async () => {
  const { text, digest } = lockOf(version('1'));
  const { first, run, commit } = await scene(version('1'), (name) =>
    modelYaml('a', {
      digest: digestOf(manifestText(1)),
      backends: `[{name: gpu}, {name: llama, digest: sha256:${digest}}]`,
      delivery: JSON.stringify({ manifests: [manifestText(1), text], repositories: ['r.test/a/qwen', name] }),
    }),
  );
  const second = commit(version('2'));
  const moved = await run();
  expect(moved).toMatchObject({
    output: expect.not.stringContaining('warning'),
    digest: digestOf(manifestText(2)),
    alsoAccept: [digestOf(manifestText(1))],
    backends: [{ name: 'gpu' }, { digest: sha(version('2')), alsoAccept: [sha(version('1'))] }],
    delivery: { repositories: ['r.test/a/qwen', second, first] },
  });
  expect(moved.delivery.manifests).toHaveLength(4);
});
