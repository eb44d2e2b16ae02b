import { lstatSync, mkdirSync, readdirSync, readFileSync, readlinkSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { FileHashes } from '../../core/store/file-hashes.ts';
import { hubAndClient, lockOf } from '../../test/support/locks.ts';
import { folderOf } from '../../test/support/manifests.ts';
import { signal } from '../../test/support/registry.ts';
import { FileStore } from './file-store.ts';
import { syncFolder } from './sync-folder.ts';

const version = (text) => ({ 'm.gguf': text, 't.jinja': '{{ shared }}' });

async function scene(present = {}) {
  const { hub, registry } = await hubAndClient();
  const folder = folderOf(present);
  const hashes = new FileHashes();
  onTestFinished(() => hashes.close());
  const commits = new Map();
  /** Each version is put on the hub once. */
  const sync = (files, { name = 'a', keep = 1, ...options } = {}) => {
    const lock = lockOf(files);
    if (!commits.has(lock.digest)) commits.set(lock.digest, hub.commit('org/repo', files));
    const pin = { name, lock, keep, repositories: [commits.get(lock.digest)] };
    return syncFolder(pin, { folder, hashes, registry, signal, times: { outageMs: 0 }, ...options });
  };
  const read = (path) => readFileSync(join(folder, path), 'utf8');
  const blobs = () =>
    readdirSync(join(folder, '.modelpin/blobs'))
      .map((name) => read(`.modelpin/blobs/${name}`))
      .sort();
  return { hub, folder, hashes, sync, read, blobs };
}

function stampsIn(folder) {
  return ['.', ...readdirSync(folder, { recursive: true })].map((path) => {
    const { ino, ctimeNs } = lstatSync(join(folder, path), { bigint: true });
    return `${path} ${ino} ${ctimeNs}`;
  });
}

test('links the files by relative paths, and a second run touches nothing and asks nobody', async () => {
  const { hub, folder, sync, read } = await scene();
  expect(await sync(version('one'))).toBe(true);
  expect([read('a/m.gguf'), read('a/t.jinja')]).toEqual(['one', '{{ shared }}']);
  expect(readlinkSync(join(folder, 'a'))).toMatch(/^\.modelpin\/models\//);
  const before = [stampsIn(folder), hub.requests.length];
  expect(await sync(version('one'))).toBe(false);
  expect([stampsIn(folder), hub.requests.length]).toEqual(before);
});

test('keeps earlier versions, goes back to one with the hub down, and shares blobs between pins', async () => {
  const { hub, sync, read, blobs } = await scene();
  for (const text of ['one', 'two', 'six']) await sync(version(text));
  expect(blobs()).toEqual(['six', 'two', '{{ shared }}']);
  await hub.stop();
  await sync(version('six'), { name: 'b' });
  expect(await sync(version('two'), { keep: 0 })).toBe(true);
  expect([read('a/m.gguf'), read('b/m.gguf')]).toEqual(['two', 'six']);
  await sync(version('two'), { name: 'b', keep: 0 });
  expect(blobs()).toEqual(['two', '{{ shared }}']);
});

test('wrong bytes leave the earlier version whole, with none of the new one in its place', async () => {
  const { hub, sync, read, blobs } = await scene();
  await sync(version('one'));
  hub.before = ({ url }, response) => !(url.includes('Signature') && response.end('lie'));
  await expect(sync({ 'm.gguf': 'two', 't.jinja': '{{' })).rejects.toMatchObject({ reason: 'BlobMismatch' });
  expect([read('a/m.gguf'), read('a/t.jinja')]).toEqual(['one', '{{ shared }}']);
  expect(blobs()).not.toContain('lie');
});

test('a download that is cut goes on by range, and one that is interrupted leaves no file', async () => {
  const { hub, folder, sync, read, blobs } = await scene();
  const interrupt = new AbortController();
  const files = { 'm.gguf': 'x'.repeat(1_000_000) };
  const options = { signal: interrupt.signal, progress: () => interrupt.abort(new Error('stop')) };
  await expect(sync(files, options)).rejects.toThrow('stop');
  expect([readdirSync(folder), blobs()]).toEqual([['.modelpin'], []]);

  let cut;
  hub.before = ({ url, headers }, response) => {
    if (!url.includes('Signature') || headers.range) return true;
    response.writeHead(200, { 'content-length': 1_000_000 }).write('x'.repeat(1000));
    cut = () => response.destroy();
    return false;
  };
  await sync(files, { progress: () => cut(), times: {} });
  expect(read('a/m.gguf')).toHaveLength(1_000_000);
  expect(hub.storageRequests.at(-1).headers.range).toBe('bytes=1000-999999');
});

test('repairs a file that was overwritten', async () => {
  const { folder, sync, read } = await scene();
  await sync(version('one'));
  writeFileSync(join(folder, 'a/m.gguf'), 'bad');
  expect(await sync(version('one'))).toBe(true);
  expect(read('a/m.gguf')).toBe('one');
});

test('takes files that are there already, past others of their name and size, and leaves them', async () => {
  const cached = 'hub/models--org--repo/snapshots/abc/t.jinja';
  const present = { 'm.gguf': 'bad', 'old/m.gguf': 'one', 'older/m.gguf': 'odd', [cached]: '{{ shared }}' };
  const { hub, sync, read } = await scene(present);
  await sync(version('one'));
  expect(hub.requests).toEqual([]);
  await sync(version('two'), { keep: 0 });
  expect(Object.keys(present).map(read)).toEqual(Object.values(present));
});

test.each([
  ['a folder', (path) => mkdirSync(path)],
  ['a file', (path) => writeFileSync(path, 'mine')],
  ['a link', (path) => symlinkSync('elsewhere', path)],
  ["a link to another pin's files", (path) => symlinkSync(join('.modelpin', FileStore.folderOf('b', 'c')), path)],
])('refuses to replace %s, before any download', async (_, make) => {
  const { hub, folder, sync } = await scene();
  make(join(folder, 'a'));
  const before = stampsIn(folder);
  await expect(sync(version('one'))).rejects.toThrow('was not made by sync');
  expect([stampsIn(folder), hub.requests]).toEqual([before, []]);
});

test("a file of the user's stays when the version that it lay in goes", async () => {
  const { folder, sync, read } = await scene();
  await sync(version('one'));
  const notes = join(readlinkSync(join(folder, 'a')), 'notes');
  writeFileSync(join(folder, notes), 'mine');
  await sync(version('two'), { keep: 0 });
  expect(read(notes)).toBe('mine');
});

test('refuses files for which there is no room, before any download', async () => {
  const { folder, hashes } = await scene();
  const blob = { digest: 'a'.repeat(64), size: Number.MAX_SAFE_INTEGER };
  await expect(new FileStore(folder, hashes).blobs.checkRoom([blob])).rejects.toMatchObject({ reason: 'DiskFull' });
});

test.each(['../../x', '/etc', '..', 'hf.co/a/b:c'])('the model name %s has one folder inside the store', (name) => {
  expect(FileStore.folderOf(name)).toMatch(/^models\/[\w-]+$/);
});
