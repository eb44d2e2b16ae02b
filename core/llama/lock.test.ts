import { expect, test } from 'vitest';
import { lockOf } from '../../test/support/locks.ts';
import { manifestText } from '../../test/support/manifests.ts';
import { digestOf, parseManifest } from '../registry/manifest.ts';
import { isLock, parseLock, shardsOf, writeLock } from './lock.ts';

const file = (role, name) => ({ role, name, size: 3, digest: digestOf(name) });
const [WEIGHTS, A, B] = [file('weights', 'm.gguf'), file('adapter', 'a.gguf'), file('adapter', 'b.gguf')];

test('the same files give the same digest in every release, whatever order their roles come in', () => {
  expect(writeLock([A, WEIGHTS]).digest).toBe('68a4c885e00870330b4d47d0c083e5f70bdd8a340e1be6a918bf476e2ff4a767');
  expect(writeLock([WEIGHTS, A]).text).toBe(writeLock([A, WEIGHTS]).text);
  expect(writeLock([WEIGHTS, A, B]).digest).not.toBe(writeLock([WEIGHTS, B, A]).digest);
});

test('a lock is an OCI manifest whose first blob is its config', () => {
  const { text, config, blobs } = writeLock([WEIGHTS, A]);
  expect(blobs).toMatchObject(parseManifest(text).blobs);
  expect(blobs[0]).toMatchObject({ digest: digestOf(config), size: config.length });
  expect([text, manifestText(1), 'junk'].map(isLock)).toEqual([true, false, false]);
});

test.each([
  ...['', '.', '..', '../x', '/etc/x', 'a/b', 'a\\b', 'C:x', '.hidden', '-m', ' a', 'a '],
  ...['a\0', 'a\nb', 'a\u2028b', 'a\u202eb', 'a,b', 'a;b', 'a#b', 'é'.repeat(101)],
])('refuses the name %j, written or read', (name) => {
  expect(() => writeLock([file('weights', name)])).toThrow('names a file');
  expect(() => parseLock(writeLock([WEIGHTS]).text.replace('"m.gguf"', JSON.stringify(name)))).toThrow('names a file');
});

test.each([
  ['has no weights', [A]],
  ['has two files named', [WEIGHTS, file('draft', 'M.gguf')]],
  ['one file as its weights', [WEIGHTS, file('weights', 'n.gguf')]],
  ['every shard', [file('weights', 'm-00001-of-00002.gguf')]],
  ['in order', [file('weights', 'm-00002-of-00002.gguf'), file('weights', 'm-00001-of-00002.gguf')]],
])('refuses a lock: %s', (message, files) => {
  expect(() => writeLock(files)).toThrow(message);
});

test('refuses a lock in which a hash was changed by hand', () => {
  const { text, files } = lockOf({ 'm.gguf': 'one' });
  expect(() => parseLock(text.replace(files[0].digest, digestOf('two')))).toThrow('has been edited');
});

test('any shard names them all', () => {
  expect(shardsOf('a/m-00002-of-00002.gguf')).toEqual(['a/m-00001-of-00002.gguf', 'a/m-00002-of-00002.gguf']);
  expect(shardsOf('m-1-of-2.gguf')).toEqual(['m-1-of-2.gguf']);
});
