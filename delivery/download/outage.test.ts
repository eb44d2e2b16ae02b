import { randomBytes } from 'node:crypto';
import { expect, test, vi } from 'vitest';
import { parseRepository } from '../../core/registry/repository.ts';
import { blobOf, clientWith, scripted, signal } from '../../test/support/registry.ts';
import { DeliveryError } from '../error.ts';
import { Downloader } from './download.ts';

const BYTES = randomBytes(1000);
const BLOB = blobOf(BYTES);
const QUICK = { firstRetryMs: 1, maxRetryMs: 5 };

/** A registry that gives each request the next of these: a status, a number of bytes before it breaks, or the rest. */
async function registryThat(...steps) {
  const { repository, requests } = await scripted(({ headers, socket }, reply) => {
    const step = steps[Math.min(requests.length, steps.length) - 1];
    const start = Number(/\d+/.exec(headers.range)?.[0] ?? 0);
    reply.setHeader('connection', 'close');
    if (step === 'reset') return socket.destroy();
    if (step.status) return reply.writeHead(step.status, step.headers).end();
    reply.writeHead(206, { 'content-range': `bytes ${start}-999/1000`, 'content-length': 1000 - start });
    if (step === 'rest') return reply.end(BYTES.subarray(start));
    return reply.write(BYTES.subarray(start, start + step.bytes), () => socket.end());
  });
  return { source: clientWith({}).source(parseRepository(repository)), requests };
}

function downloaderOf(sources, options) {
  const [interrupted, write] = [vi.fn(), vi.fn(async (bytes) => blobOf(Buffer.concat(await Array.fromAsync(bytes))))];
  const downloader = new Downloader({ sources, signal, interrupted, times: QUICK, ...options });
  const told = () => interrupted.mock.calls.map(([error]) => error?.reason);
  return { download: () => downloader.download(BLOB, write), write, told };
}

test('an outage within a blob is waited out in one write, and reported once', async () => {
  const outage = ['reset', { status: 502 }, { status: 429 }, { status: 503 }, { status: 408 }];
  const { source, requests } = await registryThat({ bytes: 900 }, ...outage, 'rest');
  const { download, write, told } = downloaderOf([source]);
  await download();
  expect(write.mock.settledResults).toEqual([{ type: 'fulfilled', value: BLOB }]);
  expect(requests.at(-1).headers.range).toBe('bytes=900-999');
  expect(told()).toEqual(['SourceUnreachable', undefined]);
});

test('so is one between two blobs, and blobs that wait together are reported once', async () => {
  const { source } = await registryThat('rest', ...Array(9).fill({ status: 500 }), 'rest');
  const { download, write, told } = downloaderOf([source]);
  await download();
  await Promise.all([download(), download(), download()]);
  expect(write.mock.settledResults.map(({ value }) => value)).toEqual([BLOB, BLOB, BLOB, BLOB]);
  expect(told()).toEqual(['SourceError', undefined]);
});

test.each([
  ['before any byte', ['reset'], 'SourceUnreachable'],
  ['a refused login', [{ bytes: 900 }, { status: 403 }], 'Unauthorized'],
  ['a blob that is gone', [{ bytes: 900 }, { status: 404 }], 'BlobNotFound'],
  ['a bad request', [{ bytes: 900 }, { status: 400 }], 'SourceError'],
  ['a wait of an hour', [{ bytes: 900 }, { status: 429, headers: { 'retry-after': 3600 } }], 'RateLimited'],
])('a failure is not waited out: %s', async (_, steps, reason) => {
  const { source, requests } = await registryThat(...steps);
  await expect(downloaderOf([source]).download()).rejects.toMatchObject({ reason });
  expect(requests).toHaveLength(steps.length);
});

test('it gives up after its time without progress, which each new byte starts again', async () => {
  vi.useFakeTimers({ toFake: ['performance'] });
  let reads = 0;
  const source = {
    name: 'a',
    async *read(_blob, offset) {
      if (++reads % 5 === 1 && reads < 20) yield BYTES.subarray(offset, offset + 1);
      vi.advanceTimersByTime(120_000);
      throw new DeliveryError('SourceStalled', 'silent');
    },
  };
  const failing = downloaderOf([source]).download();
  await expect(failing.finally(vi.useRealTimers)).rejects.toMatchObject({ reason: 'SourceStalled' });
  // The last byte came with read 16, and five more reads make ten minutes.
  expect(reads).toBe(21);
});

test('a peer that is down is waited for only if it has been sending', async () => {
  const peer = (...answers) => ({
    name: 'peer',
    async *read() {
      if (!answers.shift()) throw new DeliveryError('BlobNotFound', 'connection refused', { passing: true });
      yield BYTES;
    },
  });
  const restarted = downloaderOf([peer(true, false, false, true)]);
  for (const _ of [1, 2]) await restarted.download();
  expect(restarted.told()).toEqual(['BlobNotFound', undefined]);

  const absent = downloaderOf([peer(), (await registryThat('rest', { status: 404 })).source]);
  await absent.download();
  await expect(absent.download()).rejects.toMatchObject({ reason: 'BlobNotFound' });
  expect(absent.told()).toEqual([]);
});

test('an abort ends the wait with its own reason', async () => {
  const [controller, reason] = [new AbortController(), new Error('the pin changed')];
  const { source } = await registryThat({ bytes: 900 });
  const times = { firstRetryMs: 300_000, maxRetryMs: 300_000 };
  const interrupted = () => setImmediate(() => controller.abort(reason));
  await expect(downloaderOf([source], { signal: controller.signal, interrupted, times }).download()).rejects.toBe(
    reason,
  );
});
