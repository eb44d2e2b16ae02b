import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { TagLock } from './tag-lock.ts';

test('a change waits for those who have entered, and only brief users pass it meanwhile', async () => {
  const lock = new TagLock();
  const work = Promise.withResolvers();
  let begun = false;
  const leave = lock.enter();
  const changed = lock.exclusively(() => {
    begun = true;
    return work.promise;
  }, new AbortController().signal);
  expect(lock.enter()).toBeUndefined();
  const leaveBriefly = lock.enter(true);
  leave();
  await nextTurn();
  expect(begun).toBe(false);
  leaveBriefly();
  await nextTurn();
  expect([begun, lock.enter(true)]).toEqual([true, undefined]);

  const waiting = lock.change;
  work.reject(new Error('failed'));
  await expect(changed).rejects.toThrow('failed');
  await waiting;
  expect(lock.enter()).toBeTypeOf('function');
});

test('a change that is no longer wanted lets the waiting ones go on', async () => {
  const lock = new TagLock();
  const cancel = new AbortController();
  lock.enter();
  const changed = lock.exclusively(() => Promise.reject(new Error('it ran')), cancel.signal);
  cancel.abort(new Error('cancelled'));
  await expect(changed).rejects.toThrow('cancelled');
  expect(lock.enter()).toBeTypeOf('function');
});
