import { expect, test } from 'vitest';
import { DeliveryError } from './error.ts';
import { failureAfter, isForGood } from './retries.ts';

test.each([
  ['DiskFull', 1, 0, true],
  ['BlobNotFound', 3, 600_000, false],
  ['BlobNotFound', 4, 0, true],
  ['SourceUnreachable', 9, 60_000, false],
  ['SourceUnreachable', 2, 120_000, true],
])('%s, %i times over %i ms, is for good: %s', (reason, times, ms, expected) => {
  let failure;
  for (let count = 0; count < times; count++)
    failure = failureAfter(failure, 'fetch', new DeliveryError(reason, ''), 0);
  expect(isForGood(failure, Math.ceil(failure.since) + ms)).toBe(expected);
});
