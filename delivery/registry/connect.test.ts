import { connect, Socket } from 'node:net';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { parseRepository } from '../../core/registry/repository.ts';
import { createDialer } from '../../core/upstream/dialer.ts';
import { certify } from '../../test/support/guarded-nginx.ts';
import { folderOf } from '../../test/support/manifests.ts';
import { blobOf, clientWith, readBlob, scripted, signal } from '../../test/support/registry.ts';
import { parseProxy, proxyLoginFile } from './proxy.ts';
import { destinationOf } from './send.ts';

const BYTES = Buffer.from('weights');
const BLOB = blobOf(BYTES);
const auth = btoa('ann:secret');
const REMOTE = 'http://registry.test/a/b';

const serving = (_, reply) => reply.end(BYTES);
const redirecting = (location) => (_, reply) => reply.writeHead(307, { location }).end();
const challenging = (realm) => (_, reply) =>
  reply.writeHead(401, { 'www-authenticate': `Bearer realm="${realm}"` }).end();
const withBasic = (handle) => (request, reply) =>
  request.headers.authorization === `Basic ${auth}`
    ? handle(request, reply)
    : reply.writeHead(401, { 'www-authenticate': 'Basic realm="r"' }).end();

/** It reaches only these servers. The first seems to be on another machine, and any name leads to loopback. */
function dialerTo(registry, local) {
  const guarded = createDialer({ resolve: async () => ['127.0.0.1'] });
  return vi.fn(({ url }) => {
    if (url === `http://inside.test:${local?.port}`) return guarded({ url });
    if (url !== 'http://registry.test') throw new Error('the test has no such server');
    return Object.defineProperty(connect(registry.port, '127.0.0.1'), 'remoteAddress', { value: '192.0.2.1' });
  });
}

describe('redirects', () => {
  test('keep the range, and the login only within the origin', async () => {
    const cdn = await scripted(serving);
    const registry = await scripted(
      withBasic((request, reply) =>
        redirecting(request.url === '/next' ? `${cdn.url}/b?sig=a%2Fb` : '/next')(request, reply),
      ),
    );
    const client = clientWith({ [registry.url]: { auth } });
    expect(await readBlob(client, registry.repository, BLOB, 2)).toEqual(BYTES.subarray(2));
    expect(cdn.requests[0].url).toBe('/b?sig=a%2Fb');
    expect(cdn.requests[0].headers).toMatchObject({ range: 'bytes=2-6', host: `127.0.0.1:${cdn.port}` });
    expect(cdn.requests[0].headers.authorization).toBeUndefined();
  });

  test('a CDN gets no login by asking, and its signed URL is not shown', async () => {
    const cdn = await scripted(withBasic(serving));
    const { url, repository } = await scripted(withBasic(redirecting(`${cdn.url}/b?sig=secret`)));
    await expect(readBlob(clientWith({ [url]: { auth } }), repository, BLOB)).rejects.toMatchObject({
      reason: 'Unauthorized',
      message: `redirected to 127.0.0.1:${cdn.port}: answered 401`,
    });
    expect(cdn.requests.map(({ headers }) => headers.authorization)).toEqual([undefined]);
  });

  test('a refresh token is not posted on to another origin', async () => {
    const other = await scripted(serving);
    const tokens = await scripted(redirecting(other.url));
    const { url, repository } = await scripted(challenging(tokens.url));
    await expect(readBlob(clientWith({ [url]: { identitytoken: 'a' } }), repository, BLOB)).rejects.toThrow(
      'not followed',
    );
    expect(other.requests).toEqual([]);
  });

  test('an upload to another origin takes no login along', async () => {
    const storage = await scripted((request, reply) => request.resume().on('end', () => reply.writeHead(201).end()));
    const { url, repository } = await scripted(
      withBasic((_, reply) => reply.writeHead(202, { location: storage.url }).end()),
    );
    await clientWith({ [url]: { auth } }).pushBlob(parseRepository(repository), BLOB, [BYTES], signal);
    expect(storage.requests.map(({ headers }) => headers.authorization)).toEqual([undefined]);
  });

  test.each([
    ['/again', 'more than 10 redirects'],
    ['', 'its redirect has no HTTP URL'],
    ['ftp://127.0.0.1/a', 'its redirect has no HTTP URL'],
    ['http://[', 'its redirect has no HTTP URL'],
  ])('to %j fail', async (location, message) => {
    const { repository } = await scripted(redirecting(location));
    await expect(readBlob(clientWith({}), repository, BLOB)).rejects.toMatchObject({ reason: 'SourceError', message });
  });

  test('never lead from HTTPS to HTTP, nor back to loopback once they have left it', () => {
    const reply = (url, mayBeLoopback) => ({
      call: { url: new URL(url), mayBeLoopback },
      onLoopback: true,
      error: (reason) => new Error(reason),
    });
    expect(() => destinationOf(reply('https://a.test', true), '', 'http://a.test/')).toThrow('AddressForbidden');
    expect(destinationOf(reply('http://a.test', false), '', '/b').mayBeLoopback).toBe(false);
  });
});

describe.each([
  ['redirect', redirecting],
  ['token server', challenging],
])("a remote registry's %s", (_, pointingTo) => {
  test.each(['169.254.0.1', '[fe80::1]', '127.0.0.1', '2130706433', '[::ffff:127.0.0.1]', '0.0.0.0', 'localhost'])(
    'at %s never reaches the dialer',
    async (host) => {
      const dial = dialerTo(await scripted(pointingTo(`http://${host}/`)));
      await expect(readBlob(clientWith({}, { dial }), REMOTE, BLOB)).rejects.toMatchObject({
        reason: 'AddressForbidden',
      });
      expect(dial.mock.calls).toEqual([[{ url: 'http://registry.test' }]]);
    },
  );

  test('at a name for loopback does not get a connection that is open already', async () => {
    const local = await scripted(serving);
    const inside = `http://inside.test:${local.port}`;
    const client = clientWith({}, { dial: dialerTo(await scripted(pointingTo(`${inside}/`)), local) });
    expect(await readBlob(client, `${inside}/a`, BLOB)).toEqual(BYTES);
    await expect(readBlob(client, REMOTE, BLOB)).rejects.toMatchObject({ reason: 'AddressForbidden' });
    expect(local.requests).toHaveLength(1);
  });

  test('at a name for loopback is not connected to', async () => {
    const local = await scripted(serving);
    const connected = vi.fn();
    local.server.on('connection', connected);
    const dial = dialerTo(await scripted(pointingTo(`http://inside.test:${local.port}/`)), local);
    await expect(readBlob(clientWith({}, { dial }), REMOTE, BLOB)).rejects.toMatchObject({
      reason: 'AddressForbidden',
      message: expect.stringContaining('127.0.0.1 is a loopback address'),
    });
    // A connection that was opened by mistake would be accepted before this one.
    await readBlob(clientWith({}), local.repository, BLOB);
    expect(connected).toHaveBeenCalledTimes(1);
  });
});

test.each(['127.0.0.1', 'inside.test'])("the dialer's own guard is obeyed for a redirect to %s", async (host) => {
  const own = await scripted(serving);
  const { repository } = await scripted(redirecting(`http://${host}:${own.port}/`));
  const listeners = () => [{ address: '127.0.0.1', port: own.port }];
  const client = clientWith({}, { dial: createDialer({ listeners, resolve: async () => ['127.0.0.1'] }) });
  await expect(readBlob(client, repository, BLOB)).rejects.toMatchObject({ reason: 'AddressForbidden' });
  expect(own.requests).toEqual([]);
});

test('a login crosses a network unencrypted only if its key says http://', async () => {
  const registry = await scripted(withBasic(serving));
  const read = (key) => readBlob(clientWith({ [key]: { auth } }, { dial: dialerTo(registry) }), REMOTE, BLOB);
  await expect(read('registry.test')).rejects.toThrow("only if the login's key begins with http://");
  expect(registry.requests.map(({ headers }) => headers.authorization)).toEqual([undefined]);
  expect(await read('http://registry.test')).toEqual(BYTES);
});

test('a certificate from an unknown CA is refused', async () => {
  const { repository, requests } = await scripted(serving, await certify('localhost'));
  await expect(readBlob(clientWith({}), repository, BLOB)).rejects.toMatchObject({
    reason: 'SourceUnreachable',
    message: expect.stringContaining('its certificate is not trusted'),
  });
  expect(requests).toEqual([]);
});

test("a connection that never opens has stalled, and Docker Hub's is to its API host", async () => {
  const socket = new Socket();
  const dial = vi.fn(() => socket);
  await expect(readBlob(clientWith({}, { dial, stallMs: 50 }), 'docker.io/ai/a', BLOB)).rejects.toMatchObject({
    reason: 'SourceStalled',
    message: 'gave no connection for 50ms',
  });
  expect(dial.mock.calls).toEqual([[{ url: 'https://registry-1.docker.io' }]]);
  expect(socket.destroyed).toBe(true);
});

describe('a proxy', () => {
  /** Every tunnel leads to `registry`, whatever was asked for. */
  async function proxyTo(registry, status = 200) {
    const proxy = await scripted(serving);
    proxy.server.on('connect', (request, socket) => {
      proxy.requests.push(request);
      socket.on('error', () => {}).write(`HTTP/1.1 ${status} X\r\n\r\n`);
      socket.pipe(connect(registry.port, '127.0.0.1').on('error', () => {})).pipe(socket);
    });
    return proxy;
  }

  test('gets a CONNECT and its own login, which the registry does not', async () => {
    const registry = await scripted(serving);
    const { port, requests } = await proxyTo(registry);
    expect(await readBlob(clientWith({}, { proxy: `http://me:p%40ss@127.0.0.1:${port}` }), REMOTE, BLOB)).toEqual(
      BYTES,
    );
    expect(requests).toMatchObject([
      { url: 'registry.test:80', headers: { 'proxy-authorization': `Basic ${btoa('me:p@ss')}` } },
    ]);
    expect(registry.requests[0].headers['proxy-authorization']).toBeUndefined();
  });

  test('gets the login of the moment at each new connection, in place of the one in its URL', async () => {
    const { port, requests } = await proxyTo(
      await scripted((_, reply) => reply.setHeader('connection', 'close').end(BYTES)),
    );
    const logins = ['me:old%40', 'me:new'];
    const client = clientWith({}, { proxy: `http://a:b@127.0.0.1:${port}`, proxyLogin: () => logins[requests.length] });
    for (const _ of logins) await readBlob(client, REMOTE, BLOB);
    expect(requests.map(({ headers }) => headers['proxy-authorization'])).toEqual(
      logins.map((login) => `Basic ${btoa(login)}`),
    );
  });

  test.each([
    ['me:sé:cret', 'utf8'],
    ['\ufeffme:sé:cret\r\n', 'utf8'],
    ['\ufeffme:sé:cret\n', 'utf16le'],
  ])('has its login read clean from %j in %s', async (text, encoding) => {
    const folder = folderOf({ login: Buffer.from(text, encoding) });
    expect(await proxyLoginFile(`${folder}/login`).read()).toBe('me:sé:cret');
  });

  test.each(['', 'secret', ':secret', 'me:secret\nyou:secret', Buffer.from('me:secret\xff', 'latin1')])(
    'has the login file %j refused, and not quoted',
    async (login) => {
      const reading = proxyLoginFile(`${folderOf({ login })}/login`).read();
      await expect(reading).rejects.toThrow(/^(?!.*secret).*USER:PASSWORD/);
    },
  );

  test('is not asked for a forbidden address', async () => {
    for (const host of ['169.254.0.1', 'localhost']) {
      const { url, requests } = await proxyTo(await scripted(redirecting(`http://${host}/`)));
      await expect(readBlob(clientWith({}, { proxy: url }), REMOTE, BLOB)).rejects.toMatchObject({
        reason: 'AddressForbidden',
      });
      expect(requests.map(({ url }) => url)).toEqual(['registry.test:80']);
    }
  });

  test('that refuses is named', async () => {
    const { url } = await proxyTo(await scripted(serving), 407);
    await expect(readBlob(clientWith({}, { proxy: url }), REMOTE, BLOB)).rejects.toMatchObject({
      reason: 'Unauthorized',
      message: 'the proxy: answered 407: it wants a login',
    });
  });

  test('in the environment is not used', async () => {
    const registry = await scripted(serving);
    const { url, requests } = await proxyTo(registry);
    onTestFinished(vi.unstubAllEnvs);
    for (const name of ['http_proxy', 'HTTP_PROXY']) vi.stubEnv(name, url);
    for (const name of ['no_proxy', 'NO_PROXY']) vi.stubEnv(name, '');
    expect(await readBlob(clientWith({}), registry.repository, BLOB)).toEqual(BYTES);
    expect(requests).toEqual([]);
  });

  test.each(['socks5://me:secret@proxy.test', 'http://me:secret@', 'http://me:secret@proxy.test/a.pac'])(
    'written as %s is refused, and not quoted',
    (text) => {
      expect(() => parseProxy(text)).toThrow(/^(?!.*secret)the registry proxy must be/);
    },
  );
});
