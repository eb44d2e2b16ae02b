import * as fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { forAll } from '../../test/support/property.ts';
import { blobOf, signal } from '../../test/support/registry.ts';
import { DeliveryError } from '../error.ts';
import { Downloader } from './download.ts';

const KB = 1024;
const BYTES = Buffer.from(Array.from({ length: 256 * KB }, (_, at) => at % 251));
const BLOB = blobOf(BYTES);
const WRONG = Buffer.from(BYTES.map((byte) => byte ^ 1));

/** Each read sends `bytes` in pieces, and fails after `most` of them. */
function source(
  name,
  { bytes = BYTES, most = Number.POSITIVE_INFINITY, piece = 32 * KB, reason = 'SourceUnreachable' } = {},
) {
  const self = {
    name,
    offsets: [],
    open: 0,
    async *read(_blob, offset) {
      if (self.offsets.push(offset) > 50) throw new Error(`${name} is asked for ever`);
      self.open++;
      try {
        const rest = bytes.subarray(offset, offset + most);
        for (let at = 0; at < rest.length; at += piece) yield rest.subarray(at, at + piece);
        if (rest.length === most) throw new DeliveryError(reason, 'broke');
      } finally {
        self.open--;
      }
    },
  };
  return self;
}

/** What the writer was given at each attempt. Like an HTTP client, it hides its input's error in one of its own. */
async function run(sources, blob = BLOB, { write: ownWrite, ...options } = {}) {
  const attempts = [];
  const write = async (bytes) => {
    const chunks = [];
    try {
      for await (const chunk of bytes) chunks.push(chunk);
    } catch {
      throw new Error('request aborted');
    } finally {
      attempts.push(blobOf(Buffer.concat(chunks)));
    }
  };
  const downloader = new Downloader({ sources, signal, times: { outageMs: 0 }, ...options });
  const error = await downloader.download(blob, ownWrite ?? write).catch((error) => error);
  return { error, attempts };
}

test('a source that breaks off after some progress is asked for the rest', async () => {
  const flaky = source('a', { most: 100 * KB });
  expect(await run([flaky])).toEqual({ attempts: [BLOB] });
  expect(flaky.offsets).toEqual([0, 100 * KB, 200 * KB]);
});

test('what one source began, the next continues', async () => {
  const sources = [source('a', { most: KB }), source('b', { piece: BLOB.size }), source('c')];
  const progress = vi.fn();
  expect(await run(sources, BLOB, { progress })).toEqual({ attempts: [BLOB] });
  expect(sources.map(({ offsets }) => offsets)).toEqual([[0], [KB], []]);
  expect(progress.mock.calls).toEqual([
    [BLOB, 'a', KB],
    [BLOB, 'b', BLOB.size],
  ]);
});

test("a liar's first part is not blamed on the source that finished it", async () => {
  const honest = source('b');
  const { error, attempts } = await run([source('a', { bytes: WRONG, most: KB }), honest]);
  expect([error, attempts.at(-1)]).toEqual([undefined, BLOB]);
  expect(honest.offsets).toEqual([KB, 0]);
});

test.each([
  ['wrong', WRONG, 'BlobMismatch', 'sent other bytes than the digest names'],
  ['too long', Buffer.concat([BYTES, BYTES]), 'BlobMismatch', 'sent other bytes than the digest names'],
  ['too short', BYTES.subarray(0, KB), 'SourceError', 'sent 1024 of 262144 bytes'],
])('a blob that is %s never reaches the writer whole', async (_, bytes, reason, words) => {
  const { error, attempts } = await run([source('a', { bytes })]);
  expect(error).toMatchObject({ reason, message: `blob ${BLOB.digest.slice(0, 12)}: a: ${words}` });
  expect(attempts.map(({ size }) => size < BLOB.size)).toEqual([true]);
});

test('the error names every source, with the most telling reason', async () => {
  const failing = (name, reason) => source(name, { most: 0, reason });
  const { error } = await run([
    failing('a', 'SourceStalled'),
    failing('b', 'RateLimited'),
    failing('c', 'BlobNotFound'),
  ]);
  expect(error).toMatchObject({ reason: 'RateLimited' });
  expect(error.message).toContain('a: broke; b: broke; c: broke');
  expect(await run([])).toMatchObject({ error: { reason: 'NoSource' }, attempts: [] });
});

test('an empty blob needs no source, but must still have its digest', async () => {
  const empty = blobOf(Buffer.alloc(0));
  expect(await run([], empty)).toEqual({ attempts: [empty] });
  expect((await run([source('a')], { ...BLOB, size: 0 })).error.reason).toBe('BlobMismatch');
  expect((await run([], { ...BLOB, size: 0 })).error).toBeInstanceOf(DeliveryError);
});

test('an abort ends it with its own reason, and no other source is asked', async () => {
  const controller = new AbortController();
  const reason = new Error('the pin changed');
  const aborted = {
    name: 'a',
    async *read(_blob, _offset, signal) {
      yield BYTES.subarray(0, KB);
      controller.abort(reason);
      signal.throwIfAborted();
    },
  };
  const next = source('b');
  expect((await run([aborted, next], BLOB, { signal: controller.signal })).error).toBe(reason);
  expect(await run([next], BLOB, { signal: controller.signal })).toEqual({ error: reason, attempts: [] });
  expect(next.offsets).toEqual([]);
});

test.each([
  ['fails', new DeliveryError('DiskFull', 'no room')],
  ['needs no more', undefined],
])('a writer that %s is not called again, and the source is closed', async (_, error) => {
  const sources = [source('a'), source('b')];
  const write = async (bytes) => {
    await bytes[Symbol.asyncIterator]().next();
    if (error) throw error;
  };
  expect((await run(sources, BLOB, { write })).error).toBe(error);
  await expect.poll(() => sources[0].open).toBe(0);
  expect(sources.map(({ offsets }) => offsets)).toEqual([[0], []]);
});

test("a writer that swallows its input's error does not make a wrong blob a success", async () => {
  const write = (bytes) => Array.fromAsync(bytes).catch(() => {});
  expect((await run([source('a', { bytes: WRONG })], BLOB, { write })).error.reason).toBe('BlobMismatch');
});

test('spent pieces do not pile up in memory', async () => {
  const blob = { ...BLOB, size: 400 * BLOB.size };
  const held = [];
  const fresh = {
    name: 'a',
    async *read() {
      for (let sent = 0; sent < blob.size; sent += BLOB.size) yield Buffer.from(BYTES);
    },
  };
  const write = async (bytes) => {
    for await (const _ of bytes) held.push(process.memoryUsage().arrayBuffers);
  };
  await run([fresh], blob, { write });
  const late = held.slice(100);
  expect(late).toHaveLength(299);
  expect(Math.max(...late) - Math.min(...late)).toBeLessThan(8 * KB * KB);
});

test('with any sources it ends, gives no wrong blob, and succeeds if one is sound', async () => {
  const contents = [
    BYTES,
    WRONG,
    Buffer.concat([BYTES, WRONG]),
    BYTES.subarray(0, 100 * KB),
    Buffer.concat([BYTES.subarray(0, -1), WRONG.subarray(-1)]),
  ];
  const behaviour = fc.record({
    content: fc.nat(contents.length - 1),
    most: fc.constantFrom(0, 1, 63 * KB, 64 * KB, 256 * KB, Number.POSITIVE_INFINITY),
    piece: fc.constantFrom(20_000, 64 * KB, 1024 * KB),
  });
  await forAll(
    [fc.array(behaviour, { maxLength: 4 }), fc.constantFrom(0, 5000)],
    async (behaviours, compareMs) => {
      const sources = behaviours.map(({ content, ...rest }, at) =>
        source(`s${at}`, { bytes: contents[content], ...rest }),
      );
      const { error, attempts } = await run(sources, BLOB, { times: { outageMs: 0, compareMs } });
      if (behaviours.some(({ content, most }) => content === 0 && most >= 64 * KB)) expect(error).toBeUndefined();
      if (error) expect(error).toBeInstanceOf(DeliveryError);
      else expect(attempts.pop()).toEqual(BLOB);
      expect(attempts.filter(({ size }) => size >= BLOB.size)).toEqual([]);
      expect(attempts.length).toBeLessThanOrEqual(sources.length + 1);
      expect(sources.filter(({ open }) => open > 0)).toEqual([]);
    },
    100,
  );
});
