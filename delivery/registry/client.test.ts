import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, describe, expect, test } from 'vitest';
import { digestOf, MANIFEST_TYPE } from '../../core/registry/manifest.ts';
import { parseRepository } from '../../core/registry/repository.ts';
import { freePort } from '../../scripts/lab/ports.ts';
import { startRegistry } from '../../scripts/lab/registry.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { blobOf, manifestOf, readBlob, scripted, signal } from '../../test/support/registry.ts';
import { Downloader } from '../download/download.ts';
import { RegistryClient } from './client.ts';
import { retryAfterMs } from './send.ts';

const BYTES = randomBytes(200_000);
const BLOB = blobOf(BYTES);
const client = new RegistryClient();
const impatient = new RegistryClient({ stallMs: 100 });
const registry = await startRegistry();
afterAll(registry.stop);

const failure = (reason, words) => ({ reason, message: expect.stringContaining(words) });
const closed = ({ sockets }) => waitFor('its connections to close', () => sockets.size === 0);

/** Sends for as long as it is read, up to a gigabyte. */
function endless(_request, response) {
  const pump = () => {
    while (response.socket.bytesWritten < 2 ** 30 && response.write(BYTES));
  };
  response.on('drain', pump);
  pump();
}

describe('with a real registry', () => {
  const repository = parseRepository(registry.repository('a/b'));

  test('what is pushed comes back exactly: whole, from an offset, by tag and by digest', async () => {
    expect(await client.hasBlob(repository, BLOB, signal)).toBe(false);
    await client.pushBlob(repository, BLOB, [BYTES.subarray(0, 10), BYTES.subarray(10)], signal);
    expect(await client.hasBlob(repository, BLOB, signal)).toBe(true);
    expect(blobOf(await readBlob(client, repository.name, BLOB))).toEqual(BLOB);
    expect(await readBlob(client, repository.name, BLOB, 199_990)).toEqual(BYTES.subarray(199_990));

    const text = manifestOf({ ...BLOB, note: 'é' });
    await client.pushManifest(repository, 'v1', text, signal);
    expect(await client.manifest(repository, 'v1', signal)).toBe(text);
    expect(await client.manifest(repository, `sha256:${digestOf(text)}`, signal)).toBe(text);
  });

  test('what it lacks is told from any other failure', async () => {
    await expect(readBlob(client, repository.name, blobOf('no'))).rejects.toMatchObject(failure('BlobNotFound', '404'));
    await expect(client.manifest(repository, 'v9', signal)).rejects.toMatchObject(failure('NoManifest', 'v9'));
    await expect(client.manifest(repository, '../x', signal)).rejects.toThrow('is not a tag or a digest');
  });

  test('an upload whose bytes fail passes their error on, and leaves no blob', async () => {
    const blob = blobOf('whole');
    const error = new Error('the source broke');
    async function* half() {
      yield Buffer.from('wh');
      throw error;
    }
    await expect(client.pushBlob(repository, blob, half(), signal)).rejects.toBe(error);
    expect(await client.hasBlob(repository, blob, signal)).toBe(false);
  });

  test('HTTPS to a plain registry says what to write, and a closed port says so', async () => {
    const plain = readBlob(client, `127.0.0.1:${registry.port}/a`, BLOB);
    await expect(plain).rejects.toMatchObject(failure('SourceUnreachable', 'write http://'));
    const down = readBlob(client, `http://localhost:${await freePort()}/a`, BLOB);
    await expect(down).rejects.toMatchObject({ reason: 'SourceUnreachable', message: 'connection refused' });
  });
});

describe('ranges', () => {
  test.each([
    ['ignores Range', 200, {}, 0],
    ['begins earlier', 206, { 'content-range': 'bytes 65536-199999/*' }, 65_536],
  ])('a server that %s still gives the rest', async (_, status, headers, start) => {
    const { repository, requests } = await scripted((_, reply) =>
      reply.writeHead(status, headers).end(BYTES.subarray(start)),
    );
    expect(blobOf(await readBlob(client, repository, BLOB, 150_000))).toEqual(blobOf(BYTES.subarray(150_000)));
    expect(requests[0].headers.range).toBe('bytes=150000-199999');
  });

  test.each([
    [206, { 'content-range': 'bytes 11-199999/200000' }, failure('SourceError', 'another range')],
    [206, {}, failure('SourceError', 'another range')],
    [206, { 'content-range': 'bytes 10-99/100' }, failure('BlobMismatch', 'has 100 bytes')],
    [200, { 'content-length': 5 }, failure('BlobMismatch', 'has 5 bytes')],
    [416, {}, failure('SourceError', 'answered 416')],
  ])('%i with %j is refused', async (status, headers, error) => {
    const server = await scripted((_, reply) => reply.writeHead(status, headers).end('other'));
    for (const _ of [1, 2]) await expect(readBlob(client, server.repository, BLOB, 10)).rejects.toMatchObject(error);
    await waitFor('the first connection to be reused or closed', () => server.sockets.size <= 1);
  });
});

describe('a busy server', () => {
  test.each([
    [429, { 'retry-after': '120' }, 120_000],
    [503, { 'retry-after': 'Mon, 01 Jan 2001 00:01:00 GMT', date: 'Mon, 01 Jan 2001 00:00:00 GMT' }, 60_000],
    [429, { 'retry-after': 'Mon, 01 Jan 2001 00:01:00 GMT' }, 0],
    [429, { 'retry-after': '99999999999' }, 3_600_000],
    [429, { 'retry-after': '-5' }, undefined],
    [429, { 'retry-after': 'Soon' }, undefined],
    [500, { 'retry-after': '1' }, undefined],
  ])('%i with %j asks for %s ms', (status, headers, ms) => {
    expect(retryAfterMs({ status, headers })).toBe(ms);
  });

  test('is asked again after a short wait', async () => {
    const { repository, requests } = await scripted((_, reply) =>
      requests.length < 3 ? reply.writeHead(429, { 'retry-after': '0' }).end() : reply.end(BYTES),
    );
    expect(blobOf(await readBlob(client, repository, BLOB))).toEqual(BLOB);
  });

  test.each([
    [429, { 'retry-after': '0' }, 3, { reason: 'RateLimited' }],
    [
      503,
      { 'retry-after': '120' },
      1,
      { ...failure('RateLimited', 'a wait of 2m'), details: { retryAfterMs: 120_000 } },
    ],
    [429, {}, 1, { reason: 'RateLimited', details: { retryAfterMs: undefined } }],
    [503, {}, 1, { reason: 'SourceError' }],
  ])('%i with %j fails after %i requests', async (status, headers, count, error) => {
    const { repository, requests } = await scripted((_, reply) => reply.writeHead(status, headers).end());
    await expect(readBlob(new RegistryClient(), repository, BLOB)).rejects.toMatchObject(error);
    expect(requests).toHaveLength(count);
  });

  test('one that asked for a wait is not asked again meanwhile', async () => {
    const { repository, requests } = await scripted((_, reply) => reply.writeHead(429, { 'retry-after': '120' }).end());
    const told = new RegistryClient();
    for (const _ of [1, 2])
      await expect(readBlob(told, repository, BLOB)).rejects.toMatchObject({ reason: 'RateLimited' });
    expect(requests).toHaveLength(1);
  });
});

describe('a server that stops', () => {
  test.each([
    ['before its headers', '600ms', () => {}],
    ['before its body', '600ms', (_, reply) => reply.flushHeaders()],
    [
      'in a body with a length',
      '100ms',
      (_, reply) => reply.writeHead(200, { 'content-length': BLOB.size }).write('a'),
    ],
    ['in a body that ends with its connection', '100ms', ({ socket }) => socket.write('HTTP/1.1 200 OK\r\n\r\na')],
  ])('%s has stalled after %s', async (_, time, handle) => {
    const server = await scripted(handle);
    await expect(readBlob(impatient, server.repository, BLOB)).rejects.toMatchObject(failure('SourceStalled', time));
    await closed(server);
  });

  test('a manifest that trickles has stalled', async () => {
    const { repository } = await scripted((_, reply) => {
      const timer = setInterval(() => reply.write(' '), 5);
      reply.on('close', () => clearInterval(timer));
    });
    const manifest = impatient.manifest(parseRepository(repository), 'v1', signal);
    await expect(manifest).rejects.toMatchObject({ reason: 'SourceStalled' });
  });

  test.each([
    ['takes nothing', () => {}, { reason: 'SourceStalled' }],
    [
      'is refused early',
      (reply) => reply.writeHead(413, { 'content-length': 0 }).flushHeaders(),
      failure('SourceError', '413'),
    ],
  ])('an upload that %s ends', async (_, put, error) => {
    const { repository, requests } = await scripted(({ method }, reply) =>
      method === 'PUT' ? put(reply) : reply.writeHead(202, { location: '/up?state=a%3D' }).end(),
    );
    const blob = { ...BLOB, size: BLOB.size * 1000 };
    const pushing = new RegistryClient({ stallMs: 300 }).pushBlob(
      parseRepository(repository),
      blob,
      Array(1000).fill(BYTES),
      signal,
    );
    await expect(pushing).rejects.toMatchObject(error);
    expect(requests.slice(1).map(({ method, url }) => `${method} ${url}`)).toEqual([
      `PUT /up?state=a%3D&digest=sha256:${BLOB.digest}`,
    ]);
  });

  test.each([
    ['HTTP/1.1 200 OK\r\ncontent-length: 200000\r\n\r\na', failure('SourceUnreachable', 'connection')],
    ['', failure('SourceUnreachable', 'connection')],
    ['SSH-2.0\r\n', failure('SourceError', 'not valid HTTP')],
    ['HTTP/1.1 101 Switching\r\nconnection: upgrade\r\nupgrade: x\r\n\r\n', { reason: 'SourceUnreachable' }],
  ])('the reply %j fails', async (raw, error) => {
    const { repository } = await scripted(({ socket }) => socket.end(raw));
    await expect(readBlob(client, repository, BLOB)).rejects.toMatchObject(error);
  });
});

describe('connections', () => {
  test('are reused, also after a HEAD, a redirect and a refusal', async () => {
    const { server, repository } = await scripted(({ url, method }, reply) => {
      if (method === 'HEAD') reply.writeHead(404, { 'content-length': 9 }).end();
      else if (url.endsWith(BLOB.digest)) reply.writeHead(307, { location: '/moved' }).end('see there');
      else if (url === '/moved') reply.end(BYTES);
      else reply.writeHead(404).end('no');
    });
    let connections = 0;
    server.on('connection', () => connections++);
    for (let round = 0; round < 20; round++) {
      expect(await client.hasBlob(parseRepository(repository), BLOB, signal)).toBe(false);
      expect(blobOf(await readBlob(client, repository, BLOB))).toEqual(BLOB);
      await expect(readBlob(client, repository, blobOf('no'))).rejects.toMatchObject({ reason: 'BlobNotFound' });
    }
    expect(connections).toBe(1);
  });

  test('one that the server closes as it is reused is replaced', async () => {
    const { repository, requests } = await scripted(({ socket }, reply) =>
      requests.length === 2 ? socket.destroy() : reply.end(BYTES),
    );
    for (const _ of [1, 2]) expect(blobOf(await readBlob(client, repository, BLOB))).toEqual(BLOB);
    expect(requests).toHaveLength(3);
  });

  test('a first byte that takes longer than a stall is waited for', async () => {
    const { repository } = await scripted((_, reply) => setTimeout(() => reply.end(BYTES), 700));
    expect(blobOf(await readBlob(new RegistryClient({ stallMs: 400 }), repository, BLOB))).toEqual(BLOB);
  });
});

describe('a reader', () => {
  test('that downloads a long blob keeps no spent pieces in memory', async () => {
    const { repository } = await scripted(endless);
    const downloader = new Downloader({ sources: [client.source(parseRepository(repository))], signal });
    const held = [];
    let received = 0;
    await downloader.download({ ...BLOB, size: 2 ** 30 }, async (bytes) => {
      for await (const { length } of bytes) {
        received += length;
        if (received > 20_000_000) held.push(process.memoryUsage().arrayBuffers);
        if (received > 150_000_000) return;
      }
    });
    expect(Math.max(...held) - Math.min(...held)).toBeLessThan(16_000_000);
  });

  test('that pauses holds the server back and is no stall; one that leaves closes the connection', async () => {
    const server = await scripted(endless);
    const source = new RegistryClient({ stallMs: 300 }).source(parseRepository(server.repository));
    let chunks = 0;
    for await (const _ of source.read(BLOB, 0, signal)) {
      if (++chunks === 10) break;
      if (chunks === 1) await sleep(450);
      expect([...server.sockets][0].bytesWritten).toBeLessThan(2 ** 26);
    }
    expect(chunks).toBe(10);
    await closed(server);
  });

  test.each([
    ['the headers', () => {}],
    ['the body', (reply) => reply.write('a')],
    ['a Retry-After', (reply) => reply.writeHead(429, { 'retry-after': '5' }).write('a')],
  ])('that aborts while it waits for %s gets its own reason', async (_, handle) => {
    const controller = new AbortController();
    const reason = new Error('the pin changed');
    const server = await scripted((_, reply) => {
      handle(reply);
      setTimeout(() => controller.abort(reason), 20);
    });
    const bytes = client.source(parseRepository(server.repository)).read(BLOB, 0, controller.signal);
    await expect(Array.fromAsync(bytes)).rejects.toBe(reason);
    await closed(server);
  });
});

describe('manifests and errors', () => {
  const get = ({ repository }, reference = 'v1') => client.manifest(parseRepository(repository), reference, signal);

  test("a manifest is asked for as Ollama does, and only then in OCI's types", async () => {
    const server = await scripted(({ headers }, reply) =>
      reply.writeHead(/oci/.test(headers.accept) ? 200 : 404).end('{}'),
    );
    expect(await get(server)).toBe('{}');
    expect(server.requests[0].headers.accept).toBe(MANIFEST_TYPE);
  });

  test.each([
    ['over 4 MiB', endless, 'v1'],
    ['not JSON', (_, reply) => reply.end('<html>'), 'v1'],
    ['not JSON', (_, reply) => reply.end(Buffer.from('{"a":"\xff"}', 'latin1')), 'v1'],
    ['another manifest', (_, reply) => reply.end('{ }'), `sha256:${digestOf('{}')}`],
  ])('a manifest is refused: %s', async (words, handle, reference) => {
    await expect(get(await scripted(handle), reference)).rejects.toMatchObject(failure('ManifestInvalid', words));
  });

  test('a registry that rewrites a pushed manifest is found out', async () => {
    const headers = { 'docker-content-digest': `sha256:${BLOB.digest}` };
    const { repository } = await scripted((_, reply) => reply.writeHead(201, headers).end());
    const pushing = client.pushManifest(parseRepository(repository), 'v1', '{}', signal);
    await expect(pushing).rejects.toMatchObject({ reason: 'ManifestRewritten' });
  });

  test.each([
    [
      'answered 500 (UNKNOWN), saying "no disk"',
      (_, reply) => reply.end('{"errors":[{"code":"UNKNOWN","message":"no disk"}]}'),
    ],
    ['answered 500, saying "split"', (_, reply) => reply.end('{"error":"split"}')],
    ['answered 500, saying "split"', (_, reply) => reply.end('split\n')],
    ['answered 500', (_, reply) => reply.end('{"errors":[{"code":"\\u001b[2J"}]}')],
    ['answered 500', endless],
  ])("an error has the registry's code and words: %s", async (message, handle) => {
    const server = await scripted((request, reply) => handle(request, reply.writeHead(500)));
    await expect(get(server)).rejects.toMatchObject({ reason: 'SourceError', message });
  });
});
