import { expect, test } from 'vitest';
import { parseRepository } from '../../core/registry/repository.ts';
import { loginsOf } from '../../test/support/registry.ts';
import { parseLogins } from './logins.ts';

const auth = btoa('ann:se:cret');
const find = (config, name = 'reg.test/team/model') => loginsOf(config)(parseRepository(name));

test.each([
  ['reg.test', 'reg.test/a', true],
  ['https://Reg.Test/v2/', 'reg.test/a', true],
  ['reg.test:443', 'reg.test/a', true],
  ['reg.test', 'reg.test:5000/a', false],
  ['reg.test', 'reg.test.example/a', false],
  ['[::1]:5000', 'http://[::1]:5000/a', true],
  ['reg.test/team', 'reg.test/team/a', true],
  ['reg.test/team', 'reg.test/teammate/a', false],
  ['https://index.docker.io/v1/', 'docker.io/ai/a', true],
  ['docker.io', 'registry-1.docker.io/ai/a', true],
  ['', 'reg.test/a', false],
])('the key %j, for %s: %s', (key, name, matches) => {
  expect(find({ auths: { [key]: { auth } } }, name)?.basic).toBe(matches ? auth : undefined);
});

test.each([
  [{ username: 'ann', password: 'se:cret' }, { basic: auth }],
  [{ auth: `${auth}\n`, username: 'other' }, { basic: auth }],
  [{ auth: btoa('<token>:'), identitytoken: 'refresh' }, { identityToken: 'refresh' }],
  [{ registrytoken: 'bearer' }, { registryToken: 'bearer' }],
  [{ registrytoken: 'two\nlines' }, { problem: expect.stringContaining('one line') }],
  [{ auth: 'ann:secret' }, { problem: expect.stringContaining('base64') }],
  [{ auth: 7 }, { problem: expect.stringContaining('strings') }],
])('the entry %j', (entry, login) => {
  expect(find({ auths: { 'reg.test': entry } })).toMatchObject(login);
});

test('the longest key wins, and a bad entry harms no other', () => {
  const auths = { 'reg.test': { auth: btoa('all:x') }, 'reg.test/team': { auth }, 'other.test': null };
  expect(find({ auths }).basic).toBe(auth);
});

test('a login that only a credential helper has is named as such', () => {
  const helper = { problem: expect.stringContaining('credential helper') };
  expect(find({ auths: { 'reg.test': {} }, credsStore: 'desktop' })).toEqual(helper);
  expect(find({ credHelpers: { 'reg.test': 'ecr-login' } })).toEqual(helper);
  expect(find({ credHelpers: { 'reg.test': 'ecr-login' }, auths: { 'reg.test': { auth } } }).basic).toBe(auth);
  expect(find({ auths: { 'other.test': {} }, credsStore: 'desktop' })).toBeUndefined();
});

test.each(['utf8', 'utf16le'])('a file in %s with a byte order mark and CRLF reads as a clean one', (encoding) => {
  const bytes = Buffer.from(`\ufeff{"auths":\r\n{"reg.test": {"auth": "${auth}"}}}\r\n`, encoding);
  expect(parseLogins(bytes, 'f')(parseRepository('reg.test/a')).basic).toBe(auth);
});

test.each([`{"auths": {"reg.test": {"auth": "${auth}"`, `{"auths": "${auth}"}`])(
  'a file that is not a config is named, and not quoted: %#',
  (text) => {
    const parse = () => parseLogins(Buffer.from(text), 'my.json');
    expect(parse).toThrow('my.json is not a Docker config');
    expect(parse).not.toThrow(auth);
  },
);
