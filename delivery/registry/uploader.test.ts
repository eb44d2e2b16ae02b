// test/registry/ puts Distribution through the same uploads.
import { randomBytes } from 'node:crypto';
import { afterAll, expect, test } from 'vitest';
import { parseRepository } from '../../core/registry/repository.ts';
import { freePort } from '../../scripts/lab/ports.ts';
import { startRegistry } from '../../scripts/lab/registry.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { dropAt, startLink, startNginx } from '../../test/support/link.ts';
import { folderOf } from '../../test/support/manifests.ts';
import { blobOf, scripted } from '../../test/support/registry.ts';
import { expectStored, MIB, testUploads, UNLIMITED, upload } from '../../test/support/upload-cases.ts';
import { ChunkSize } from './chunk-size.ts';
import { SavedUploads } from './saved-uploads.ts';

const registry = await startRegistry();
afterAll(registry.stop);

testUploads(() => registry);

test('a registry that forgets the upload in a restart gets the blob again', async () => {
  const [bytes, link] = [randomBytes(10 * MIB), await startLink(registry.port, dropAt('sent', 9 * MIB))];
  const uploading = upload(link.url, bytes);
  await waitFor('the outage', () => link.down);
  await registry.restart();
  link.down = false;
  expect(await uploading).toBe(2);
  await expectStored(registry, bytes);
});

test('a registry that takes no chunks gets the blob in one request', async () => {
  const nginx = await startNginx(registry.port, `${UNLIMITED} if ($request_method = PATCH) { return 405; }`);
  const bytes = randomBytes(9 * MIB);
  await upload(nginx.url, bytes);
  await expectStored(registry, bytes);
});

test('a blob whose closing reply is lost is not sent again', async () => {
  const bytes = randomBytes(MIB);
  let cut = false;
  const link = await startLink(registry.port, ({ sent }, request) => {
    const closing = !cut && sent > MIB && request === 0;
    cut ||= closing;
    return closing;
  });
  await upload(link.url, bytes);
  expect([cut, link.sent < 2 * MIB]).toEqual([true, true]);
  await expectStored(registry, bytes);
});

test('a registry that says how much of a broken chunk it kept is sent only the rest', async () => {
  const { url, requests } = await scripted((request, reply) => {
    const status = { POST: 202, GET: 204, PATCH: requests.length === 2 ? 502 : 202, PUT: 201 }[request.method];
    request.resume().on('end', () => reply.writeHead(status, { location: '/up', range: `0-${7 * MIB - 1}` }).end());
  });
  await upload(url, Buffer.alloc(9 * MIB));
  const ranges = requests.flatMap(({ headers }) => headers['content-range'] ?? []);
  expect(ranges).toEqual([`0-${8 * MIB - 1}`, `${7 * MIB}-${9 * MIB - 1}`]);
});

test.each([
  ['client_max_body_size 1k;', 'answered 413'],
  [`${UNLIMITED} if ($request_method = PUT) { return 403 'over quota'; }`, 'answered 403, saying "over quota"'],
  [`${UNLIMITED} if ($request_method = PUT) { return 404; }`, 'answered 404'],
])('a lasting refusal ends it: %s', async (directives, words) => {
  const nginx = await startNginx(registry.port, directives);
  await expect(upload(nginx.url, randomBytes(MIB))).rejects.toThrow(words);
});

test('a registry that has never answered is not waited for', async () => {
  await expect(upload(`http://127.0.0.1:${await freePort()}`, randomBytes(1))).rejects.toThrow('connection refused');
});

test('a saved upload that is unknown, or on another host, is a fresh start', async () => {
  const [other, saved] = [await scripted((_, reply) => reply.end()), new SavedUploads(folderOf({}))];
  for (const origin of [registry.url, other.url]) {
    const bytes = randomBytes(1000);
    const place = { url: `${origin}/v2/a/b/blobs/uploads/1`, offset: 500 };
    await saved.write(parseRepository(registry.repository('a/b')), blobOf(bytes), place);
    await upload(registry.url, bytes, { saved });
    await expectStored(registry, bytes);
  }
  expect(other.requests).toEqual([]);
});

test('chunks grow only while requests are quick, stay small after a break, and never pass a known limit', () => {
  const sizes = new ChunkSize();
  const after = (count, tookMs) => {
    for (let sent = 0; sent < count; sent++) sizes.accepted(sizes.bytes, tookMs);
    return sizes.bytes / MIB;
  };
  expect([after(5, 20_000), after(1, 100), after(5, 100)]).toEqual([8, 16, 32]);
  sizes.shrink(sizes.bytes);
  expect([after(10, 100), after(30, 100)]).toEqual([16, 32]);
  sizes.shrink(7 * MIB);
  sizes.keep();
  expect(after(100, 100)).toBe(4);
  sizes.atLeast(5 * MIB);
  expect([sizes.shrink(sizes.bytes), after(100, 100)]).toEqual([false, 5]);
});
