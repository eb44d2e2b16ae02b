import { randomBytes } from 'node:crypto';
import { expect, onTestFinished, test } from 'vitest';
import { parseHubRepository } from '../../core/registry/repository.ts';
import { blobOf, clientWith, scripted, signal } from '../../test/support/registry.ts';
import { startHub } from '../../test/support/scripted-hub.ts';
import { sourcesOf } from '../sources/sources.ts';

const WEIGHTS = randomBytes(300_000);
const fileOf = (name, contents) => ({ ...blobOf(Buffer.from(contents)), name });
const LOCKED = fileOf('m.gguf', WEIGHTS);

async function scene({ auths = {}, hubOptions, stallMs, ...settings } = {}, files = { 'Q4 #1/m.gguf': WEIGHTS }) {
  const hub = await startHub(settings);
  onTestFinished(hub.stop);
  const name = hub.commit('org/repo', files);
  const client = clientWith(auths, { hub: { endpoint: `${hub.url}/`, ...hubOptions }, stallMs });
  const [source] = await sourcesOf([{ delivery: { peers: [], notAllowed: [], repositories: [name] } }], client);
  const read = async (file = LOCKED, offset = 0) =>
    Buffer.concat(await Array.fromAsync(source.read(file, offset, signal)));
  return { hub, client: client.hub, repository: parseHubRepository(name), read };
}

test('finds a large file by its hash on a later page, lists the commit once, and resumes by range', async () => {
  const { hub, read } = await scene(
    { pageSize: 2 },
    { a: 'a', b: 'b', 'm.gguf': randomBytes(300_000), 'z #/x.gguf': WEIGHTS },
  );
  expect((await read()).equals(WEIGHTS)).toBe(true);
  expect((await read(LOCKED, 299_000)).equals(WEIGHTS.subarray(299_000))).toBe(true);
  expect(hub.requests.filter(({ url }) => url.includes('/tree/'))).toHaveLength(3);
  expect(hub.storageRequests.map(({ headers }) => headers.range)).toEqual([undefined, 'bytes=299000-299999']);
});

test('tells apart small files of one name and size', async () => {
  const { read } = await scene({}, { 'a/t.jinja': 'one', 'b/t.jinja': 'two' });
  expect(String(await read(fileOf('t.jinja', 'two')))).toBe('two');
  await expect(read(fileOf('t.jinja', 'six'))).rejects.toMatchObject({ reason: 'BlobNotFound' });
});

test('reads the pinned commit after its branch has moved, until the history is squashed', async () => {
  const { hub, client, read } = await scene();
  const moved = hub.commit('org/repo', { 'Q4 #1/m.gguf': 'other' });
  expect((await client.resolve('org/repo', 'main', signal)).name).toBe(moved);
  expect((await read()).equals(WEIGHTS)).toBe(true);
  hub.squash('org/repo');
  await expect(read()).rejects.toMatchObject({ reason: 'BlobNotFound' });
});

test.each([
  ['HF_TOKEN', { hubOptions: { token: 'hf_secret\n' }, auths: { 'huggingface.co': { registrytoken: 'other' } } }],
  ['a password', { auths: { 'huggingface.co': { username: 'ann', password: 'hf_secret' } } }],
  ['a registrytoken', { auths: { 'https://huggingface.co/org': { registrytoken: 'hf_secret' } } }],
])('shows %s to the hub, and never to its storage', async (_, login) => {
  const { hub, read } = await scene({ token: 'hf_secret', ...login });
  expect(await read()).toHaveLength(WEIGHTS.length);
  expect(hub.storageRequests.map(({ headers }) => headers.authorization)).toEqual([undefined]);
});

test('shows no token to another host that a next page is on', async () => {
  const other = await scripted((_, response) => response.end('[]'));
  const before = (_, response) => !response.writeHead(200, { link: `<${other.url}/2>; rel="next"` }).end('[]');
  const { read } = await scene({ before, hubOptions: { token: 'hf_secret' } });
  await expect(read()).rejects.toMatchObject({ reason: 'BlobNotFound' });
  expect(other.requests.map(({ headers }) => headers.authorization)).toEqual([undefined]);
});

test.each([
  [{}, /if it is private or gated, set HF_TOKEN/],
  [{ gated: true }, /it is gated/],
  [{ hubOptions: { token: 'hf_wrong' } }, /its token is wrong/],
  [{ hubOptions: { token: 'hf_a\r\nb: c' } }, /HF_TOKEN is not one word/],
  [{ auths: { 'other.test': { registrytoken: 'hf_secret' } } }, /set HF_TOKEN/],
])('says why access is refused: %j', async (settings, message) => {
  const { read } = await scene({ token: 'hf_secret', ...settings });
  await expect(read()).rejects.toMatchObject({ reason: 'Unauthorized', message: expect.stringMatching(message) });
});

test('hides a token that the hub echoes', async () => {
  const before = ({ headers }, response) => !response.writeHead(500).end(`bad ${headers.authorization}`);
  const { read } = await scene({ before, hubOptions: { token: 'hf_secret' } });
  await expect(read()).rejects.toThrow('answered 500, saying "bad Bearer [redacted]"');
});

test('tries again after a short limit, and leaves the hub alone during a long one', async () => {
  const { hub, read } = await scene();
  hub.limit(2);
  expect(await read()).toHaveLength(WEIGHTS.length);
  hub.limit(1, 240);
  await expect(read()).rejects.toMatchObject({ reason: 'RateLimited', details: { retryAfterMs: 240_000 } });
  const asked = hub.requests.length;
  await expect(read()).rejects.toMatchObject({ reason: 'RateLimited' });
  expect(hub.requests).toHaveLength(asked);
});

test('reports a hub that is down or silent as a passing failure', async () => {
  const { hub, read } = await scene();
  await hub.stop();
  await expect(read()).rejects.toMatchObject({ reason: 'SourceUnreachable', passing: true });
  await hub.start();
  expect(await read()).toHaveLength(WEIGHTS.length);
  const silent = await scene({ before: () => false, stallMs: 20 });
  await expect(silent.read()).rejects.toMatchObject({ reason: 'SourceStalled', passing: true });
});

test('reads only the range asked for, also from a server that sends it all', async () => {
  const { hub, client, repository } = await scene();
  const [file] = await client.files(repository, signal);
  const part = async (start, end) =>
    Buffer.concat(await Array.fromAsync(client.read(repository, file, start, end, signal)));
  expect(await part(10, 20)).toEqual(WEIGHTS.subarray(10, 20));
  expect(await part(400_000, 500_000)).toHaveLength(0);
  hub.before = ({ headers }) => delete headers.range;
  expect(await part(200_000, 200_010)).toEqual(WEIGHTS.subarray(200_000, 200_010));
});

test('leaves out a path that would lead out of the commit', async () => {
  const { client, repository } = await scene(
    {},
    { '../x.gguf': 'a', '/y.gguf': 'b', 'a/./z.gguf': 'c', 'ok.gguf': 'd' },
  );
  expect((await client.files(repository, signal)).map(({ path }) => path)).toEqual(['ok.gguf']);
});

test.each([
  ['a page that is no list', (_, response) => !response.end('<html>'), /does not answer as Hugging Face/],
  ['pages with no end', (_, response) => !response.setHeader('link', '<?a>; rel="next"').end('[]'), /too long/],
])('refuses %s', async (_, before, message) => {
  await expect((await scene({ before })).read()).rejects.toThrow(message);
});

test('names a bad HF_ENDPOINT, without quoting it', async () => {
  const { read } = await scene({ hubOptions: { endpoint: 'http://ann:secret@127.0.0.1' } });
  await expect(read()).rejects.toThrow(/^HF_ENDPOINT must be [^@]*$/);
});
