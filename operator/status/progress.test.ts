import { expect, test } from 'vitest';
import { observe, ProgressClocks, STALL_MS } from './progress.ts';

const ERROR = { reason: 'BlobMismatch', message: 'other bytes' };

function report(state, bytes = 0, error = undefined, generation = '1') {
  const answer = {
    name: 'pod-0',
    state: 'Reported',
    pins: new Map([['pin', { state, error, bytesTotal: 1e11 }]]),
    bytesDone: new Map([['pin', bytes]]),
  };
  return observe(generation, [['gpu', { results: [], deliveries: [answer] }]], () => true);
}

/** One observation a minute. Whether it is overdue after the last. */
function overdue(observations, stalled = false) {
  const clocks = new ProgressClocks();
  return observations.map((seen, minute) => clocks.remainingMs('id', seen, stalled, minute * 60_000)).at(-1) <= 0;
}

const delivering = (bytes, error) => bytes.map((each) => report('Delivering', each, error));

test.each([
  ['a large download that creeps', delivering([1, 2, 3, 4, 5]), false],
  ['a download that has stopped', delivering([1, 2, 2, 2]), true],
  ['a wait for its turn', delivering([0, 0, 0, 0]), false],
  ['a long trial', delivering([1e11, 1e11, 1e11, 1e11]), false],
  ['a trial that has just failed', [...delivering([1e11, 1e11, 1e11]), report('Failed', 0, ERROR)], false],
  ['a retry that gets further', delivering([1, 2, 3, 4], ERROR), false],
  ['retries of the same bytes', delivering([9, 3, 9, 3], ERROR), true],
  ['a failure that stays', Array(3).fill(report('Failed', 0, ERROR)), true],
  ['an edit', [...Array(3).fill(report('Failed', 0, ERROR)), report('Failed', 0, ERROR, '2')], false],
])('tells whether %s is progress', (_, observations, wanted) => {
  expect(overdue(observations)).toBe(wanted);
});

test('a restart of the operator leaves a resource Stalled until something moves', () => {
  expect(overdue([report('Failed', 0, ERROR)], true)).toBe(true);
  expect(overdue(delivering([5, 6], ERROR), true)).toBe(false);
  expect(new ProgressClocks().remainingMs('id', report('Failed', 0, ERROR), false, 0)).toBe(STALL_MS);
});
