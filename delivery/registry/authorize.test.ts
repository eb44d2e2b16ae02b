// test/registry/ has the same logins against a real registry.
import { text } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { parseRepository } from '../../core/registry/repository.ts';
import { blobOf, clientWith, readBlob, scripted, signal } from '../../test/support/registry.ts';
import { Downloader } from '../download/download.ts';
import { parseChallenges } from './challenge.ts';

const BYTES = Buffer.alloc(200_000, 'weights');
const BLOB = blobOf(BYTES);
const auth = btoa('ann:secret');

/** A registry that takes the newest token that its token server gave. */
async function guarded({ issue = (token) => ({ token }), serve = (_, reply) => reply.end(BYTES) } = {}) {
  const state = { valid: undefined, forms: [] };
  const tokens = await scripted(async (request, reply) => {
    state.forms.push(Object.fromEntries(new URLSearchParams(await text(request))));
    state.valid = `t${state.forms.length}`;
    const answer = issue(state.valid);
    if (typeof answer === 'number') reply.writeHead(answer).end(`no: ${request.headers.authorization}`);
    else reply.end(JSON.stringify(answer));
  });
  const challenge = `Basic realm="a, b", Bearer realm="${tokens.url}/token?x=1",service="reg"`;
  const registry = await scripted((request, reply) => {
    if (request.headers.authorization === `Bearer ${state.valid}`) serve(request, reply, state);
    else reply.writeHead(401, { 'www-authenticate': challenge }).end();
  });
  return { ...registry, tokens, state };
}

test.each([
  [
    'Bearer realm="https://a/t",scope="repository:a:pull,push"',
    [['bearer', { realm: 'https://a/t', scope: 'repository:a:pull,push' }]],
  ],
  [
    'bearer Realm = https://a/t?b=c, error="a \\"b\\", c=d"',
    [['bearer', { realm: 'https://a/t?b=c', error: 'a "b", c=d' }]],
  ],
  [
    'Negotiate, Basic realm=""',
    [
      ['negotiate', {}],
      ['basic', { realm: '' }],
    ],
  ],
  ['realm="x"', []],
])('the challenge %s', (header, expected) => {
  const parsed = parseChallenges(header).map(({ scheme, parameters }) => [scheme, Object.fromEntries(parameters)]);
  expect(parsed).toEqual(expected);
});

test.each(['token', 'access_token'])('an anonymous %s is fetched once for each repository', async (field) => {
  const { url, tokens } = await guarded({ issue: (token) => ({ [field]: token }) });
  const client = clientWith({});
  for (const path of ['a', 'a', 'b']) expect(blobOf(await readBlob(client, `${url}/${path}`, BLOB))).toEqual(BLOB);
  expect(tokens.requests.map(({ url, headers }) => [decodeURIComponent(url), headers.authorization])).toEqual([
    ['/token?x=1&service=reg&scope=repository:a:pull', undefined],
    ['/token?x=1&service=reg&scope=repository:b:pull', undefined],
  ]);
});

test('a token is not used again near its end, or once the login has changed', async () => {
  const { url, repository, tokens } = await guarded({
    issue: (token) => ({ token, expires_in: token === 't1' ? 5 : 300 }),
  });
  const auths = {};
  const client = clientWith(auths);
  await readBlob(client, repository, BLOB);
  await readBlob(client, repository, BLOB);
  auths[url] = { auth };
  await readBlob(client, repository, BLOB);
  expect(tokens.requests.map(({ headers }) => headers.authorization)).toEqual([undefined, undefined, `Basic ${auth}`]);
});

test('a download that outlives its token resumes with a new one', async () => {
  const { repository, tokens, requests } = await guarded({
    serve({ headers }, reply, state) {
      if (headers.range) return reply.end(BYTES);
      state.valid = undefined;
      return reply.writeHead(200).end(BYTES.subarray(0, 100_000));
    },
  });
  const chunks = [];
  const write = async (bytes) => void chunks.push(...(await Array.fromAsync(bytes)));
  await new Downloader({ sources: [clientWith({}).source(parseRepository(repository))], signal }).download(BLOB, write);
  expect(blobOf(Buffer.concat(chunks))).toEqual(BLOB);
  expect(tokens.requests).toHaveLength(2);
  expect(requests.at(-1).headers.range).toBe('bytes=100000-199999');
});

test('an identity token is posted as a refresh token, and a registry token is sent as it is', async () => {
  const { url, repository, state } = await guarded();
  await readBlob(clientWith({ [url]: { identitytoken: 'a&b' } }), repository, BLOB);
  await readBlob(clientWith({ [url]: { registrytoken: state.valid } }), repository, BLOB);
  expect(state.forms).toEqual([
    {
      grant_type: 'refresh_token',
      refresh_token: 'a&b',
      client_id: 'modelpin',
      service: 'reg',
      scope: 'repository:a/b:pull',
    },
  ]);
});

test.each([
  [401, 'Unauthorized', 'answered 401, saying "no: Basic [redacted]": its login is wrong, or does not allow this'],
  [429, 'RateLimited', 'answered 429, saying "no: Basic [redacted]"'],
  [404, 'SourceError', 'answered 404, saying "no: Basic [redacted]"'],
  [{}, 'SourceError', 'sent no token'],
  [{ token: 'a\r\nb: c' }, 'SourceError', 'sent no token'],
  [{ token: 'a'.repeat(70_000) }, 'SourceError', 'sent no token'],
])("a token server's failure names it, and no login: %#", async (answer, reason, words) => {
  const { url, repository, tokens } = await guarded({ issue: () => answer });
  await expect(readBlob(clientWith({ [url]: { auth } }), repository, BLOB)).rejects.toMatchObject({
    reason,
    message: `token server 127.0.0.1:${tokens.port}: ${words}`,
  });
});

test('a registry that refuses every token is asked twice', async () => {
  const { repository, requests } = await guarded({ issue: () => ({ token: 'other' }) });
  await expect(readBlob(clientWith({}), repository, BLOB)).rejects.toMatchObject({
    reason: 'Unauthorized',
    message: 'answered 401: there is no login for it',
  });
  expect(requests).toHaveLength(2);
});
