// Uploads through a bad network, which every real registry in the tests is put through.
import { randomBytes } from 'node:crypto';
import { readdirSync } from 'node:fs';
import { expect, test } from 'vitest';
import { parseRepository } from '../../core/registry/repository.ts';
import { SavedUploads } from '../../delivery/registry/saved-uploads.ts';
import { Uploader } from '../../delivery/registry/uploader.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { dropAt, startLink, startNginx } from './link.ts';
import { folderOf } from './manifests.ts';
import { blobOf, clientWith, readBlob, signal } from './registry.ts';

export const MIB = 1024 * 1024;
export const UNLIMITED = 'client_max_body_size 0;';

/** Uploads `bytes` to `url`, and resolves with how often they had to be read. */
export async function upload(url, bytes, { times, ...options } = {}) {
  const [registry, repository] = [clientWith({}), parseRepository(`${url}/a/b`)];
  const uploader = new Uploader({
    registry,
    repository,
    signal,
    times: { firstRetryMs: 20, maxRetryMs: 50, ...times },
    ...options,
  });
  let reads = 0;
  async function* pieces() {
    reads++;
    for (let at = 0; at < bytes.length; at += 1_000_000) yield bytes.subarray(at, at + 1_000_000);
  }
  await uploader.upload(blobOf(bytes), (write) => write(pieces()));
  return reads;
}

export async function expectStored({ port }, bytes) {
  const blob = blobOf(bytes);
  expect(blobOf(await readBlob(clientWith({}), `http://127.0.0.1:${port}/a/b`, blob))).toEqual(blob);
}

/** `start` gives a registry with no logins, as `{ port }`. */
export function testUploads(start) {
  test.each([
    ['6m', 20 * MIB + 1],
    ['6m', 7 * MIB],
    ['1m', 3 * MIB],
    ['0', 0],
  ])('behind an nginx that takes %s in a request, %i bytes are read once', async (limit, size) => {
    const [registry, bytes] = [await start(), randomBytes(size)];
    const nginx = await startNginx(registry.port, `client_max_body_size ${limit};`);
    expect(await upload(nginx.url, bytes)).toBe(1);
    await expectStored(registry, bytes);
  });

  // A limit on a request's time looks the same to the client: at a steady rate, it cuts at a steady size.
  test.each([3 * MIB, 12 * MIB])('a link that cuts every request after %i bytes gets smaller ones', async (limit) => {
    const [registry, bytes] = [await start(), randomBytes(26 * MIB)];
    const link = await startLink(registry.port, (_, request) => request > limit);
    // These registries cannot go on from half a chunk. Only the first chunk is still in memory then.
    expect(await upload(link.url, bytes)).toBe(limit < 8 * MIB ? 1 : 2);
    await expectStored(registry, bytes);
  });

  test('after an outage only the broken chunk is sent again', async () => {
    const [registry, bytes] = [await start(), randomBytes(26 * MIB)];
    const link = await startLink((await startNginx(registry.port, UNLIMITED)).port, dropAt('sent', 25 * MIB));
    const uploading = upload(link.url, bytes);
    await waitFor('three tries', () => link.refused >= 3);
    link.down = false;
    expect(await uploading).toBe(1);
    await expectStored(registry, bytes);
    expect(link.sent).toBeLessThan(bytes.length + 17 * MIB);
  });

  test('a second run goes on from where the first gave up', async () => {
    const [registry, bytes, folder] = [await start(), randomBytes(26 * MIB), folderOf({})];
    const link = await startLink((await startNginx(registry.port, UNLIMITED)).port, dropAt('sent', 25 * MIB));
    const saved = new SavedUploads(folder);
    const impatient = { saved, times: { outageMs: 0 } };
    await expect(upload(link.url, bytes, impatient)).rejects.toMatchObject({ reason: 'SourceUnreachable' });
    Object.assign(link, { down: false, sent: 0 });
    expect(await upload(link.url, bytes, { saved })).toBe(1);
    await expectStored(registry, bytes);
    expect(link.sent).toBeLessThan(bytes.length / 2);
    expect(readdirSync(folder)).toEqual([]);
  });
}
