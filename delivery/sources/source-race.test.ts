// Which source a download reads, with the real periods on a simulated clock.
import { randomBytes } from 'node:crypto';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { blobOf, signal } from '../../test/support/registry.ts';
import { Downloader } from '../download/download.ts';
import { DeliveryError } from '../error.ts';

const [KB, MB, SECOND] = [1000, 1_000_000, 1000];
const contents = new Map();

beforeEach(() => vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'performance'] }));
afterEach(() => vi.useRealTimers());

function newBlob(size) {
  const bytes = randomBytes(size);
  const blob = blobOf(bytes);
  contents.set(blob, bytes);
  return blob;
}

const pause = (ms, signal) =>
  new Promise((resolve, reject) => {
    const abort = () => {
      clearTimeout(timer);
      reject(signal.reason);
    };
    const timer = setTimeout(() => resolve(signal.removeEventListener('abort', abort)), ms);
    signal.addEventListener('abort', abort);
  });

/** After `firstMs` it sends a `piece` every `everyMs`. `fails` may give a reason for a blob and an offset. */
function source(name, { firstMs = 10, piece = MB, everyMs = 10, fails = () => undefined } = {}) {
  const self = {
    name,
    asked: 0,
    open: 0,
    async *read(blob, offset, signal) {
      self.asked++;
      self.open++;
      try {
        await pause(firstMs, signal);
        for (let at = offset; at < blob.size; at += piece) {
          if (at > offset) await pause(everyMs, signal);
          const reason = fails(blob, at);
          if (reason) throw new DeliveryError(reason, 'failed');
          yield contents.get(blob).subarray(at, at + piece);
        }
      } finally {
        self.open--;
      }
    },
  };
  return self;
}

/** The bytes that each source gave, and the simulated seconds that it took. Each blob must be written once, whole. */
async function download(sources, blobs, { atOnce = 1, writeMs = 0 } = {}) {
  const [from, seen, queue, start] = [{}, new Map(), [...blobs], performance.now()];
  const progress = (blob, name, bytes) => {
    from[name] = (from[name] ?? 0) + bytes - (seen.get(blob) ?? 0);
    seen.set(blob, bytes);
  };
  const downloader = new Downloader({ sources, signal, progress, times: { outageMs: 0 } });
  const work = async () => {
    for (let blob = queue.shift(); blob; blob = queue.shift()) {
      await downloader.download(blob, async (bytes) => {
        const pieces = [];
        for await (const piece of bytes) if (pieces.push(piece) && writeMs) await pause(writeMs, signal);
        expect(blobOf(Buffer.concat(pieces))).toEqual(blob);
      });
    }
  };
  const all = Promise.all(Array.from({ length: atOnce }, work)).then(
    () => undefined,
    (error) => error,
  );
  await vi.runAllTimersAsync();
  expect(sources.filter(({ open }) => open > 0)).toEqual([]);
  return { error: await all, from, seconds: (performance.now() - start) / SECOND };
}

const trickle = (more) => source('trickle', { piece: 1, everyMs: 10 * SECOND, ...more });
const tiny = (count) => Array.from({ length: count }, () => newBlob(100));

test('a source that sends a byte every 10 s gives way, for the later blobs too', async () => {
  const first = trickle();
  const { from, seconds } = await download([first, source('sound')], [newBlob(MB), newBlob(MB), newBlob(MB)]);
  expect([from, first.asked]).toEqual([{ trickle: 1, sound: 3 * MB - 1 }, 1]);
  expect(seconds).toBeLessThan(6);
});

test('the only source is never left for being slow, nor is it when the others fail', async () => {
  expect((await download([trickle()], [newBlob(100)])).from).toEqual({ trickle: 100 });
  const others = ['BlobNotFound', 'SourceUnreachable'].map((reason) => source(reason, { fails: () => reason }));
  const first = trickle();
  expect((await download([first, ...others], [newBlob(100)])).from).toEqual({ trickle: 100 });
  expect([first.asked, others[0].asked]).toEqual([1, 1]);
});

test.each([
  ['slower', 500, 'first'],
  ['a little faster', 80, 'first'],
  ['far faster', 20, 'second'],
])('beside a second source that is %s, most bytes come from the right one', async (_, everyMs, winner) => {
  const sources = [source('first', { piece: 2 * KB, everyMs: 100 }), source('second', { piece: 2 * KB, everyMs })];
  const { from } = await download(sources, [newBlob(4 * MB)]);
  expect(from[winner]).toBeGreaterThan(3 * MB);
  expect(sources[0].asked + sources[1].asked).toBeLessThanOrEqual(4);
});

test('a fast source is the only one asked, however slow the writer', async () => {
  const second = source('second');
  await download([source('first'), second], [newBlob(10 * MB)], { writeMs: 60 * SECOND });
  expect(second.asked).toBe(0);
});

test('when the faster source fails, the slow one goes on', async () => {
  const fails = (_, at) => at > MB && 'Unauthorized';
  const sources = [source('slow', { piece: KB, everyMs: 100 }), source('fast', { piece: 5 * KB, everyMs: 100, fails })];
  const { error, from } = await download(sources, [newBlob(1.2 * MB)]);
  expect([error, from.fast > 0.8 * MB, from.slow > 0.2 * MB]).toEqual([undefined, true, true]);
});

test('a fast source that was down takes over from a slow one once it is back', async () => {
  const backAt = performance.now() + 120 * SECOND;
  const fast = source('fast', { fails: () => performance.now() < backAt && 'SourceUnreachable' });
  expect((await download([fast, trickle()], [newBlob(MB)])).seconds).toBeLessThan(150);
});

test('a first byte that takes 50 s is waited for, alone or beside a trickle', async () => {
  const late = () => source('late', { firstMs: 50 * SECOND });
  expect((await download([late()], [newBlob(100)])).from).toEqual({ late: 100 });
  expect((await download([trickle(), late()], [newBlob(MB)])).seconds).toBeLessThan(60);
});

test.each([
  ['silent', { firstMs: 180 * SECOND }],
  ['down', { firstMs: 3 * SECOND, fails: () => 'SourceUnreachable' }],
  ['empty', { firstMs: SECOND / 2, fails: () => 'BlobNotFound' }],
  ['slow to answer', { firstMs: 3 * SECOND }],
])('a first source that is %s costs 1,200 tiny blobs a few waits', async (_, behaviour) => {
  const first = source('first', behaviour);
  const { error, seconds } = await download([first, source('sound')], tiny(1200), { atOnce: 8 });
  expect(error).toBeUndefined();
  expect(first.asked).toBeLessThanOrEqual(24);
  expect(seconds).toBeLessThan(10);
});

test('a source that lacks the small blobs is still asked first for the weights', async () => {
  const peer = source('peer', { fails: ({ size }) => size < MB && 'BlobNotFound' });
  const { from } = await download([peer, source('registry')], [...tiny(5), newBlob(10 * MB)]);
  expect(from).toEqual({ registry: 500, peer: 10 * MB });
});

test('sources that stall in turn do not keep each other going', async () => {
  const sources = [30, 180].map((s) => source(`s${s}`, { firstMs: s * SECOND, fails: () => 'SourceStalled' }));
  expect((await download(sources, tiny(1))).error).toMatchObject({ reason: 'SourceStalled' });
  expect(sources.map(({ asked }) => asked)).toEqual([1, 1]);
});
