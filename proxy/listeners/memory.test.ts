import { PassThrough } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, test, vi } from 'vitest';
import { MemoryBudget, MemoryReservation } from '../pipeline/memory.ts';
import { readBody } from './http/body.ts';
import { readJson } from './read-json.ts';

const MIB = 2 ** 20;

function use(budget, bytes) {
  const memory = new MemoryReservation(budget);
  memory.take(bytes);
  memory.release();
}

test('what a large request leaves behind is collected', async () => {
  const left = new WeakRef({});
  use(new MemoryBudget(16 * MIB, 'proxy'), 8 * MIB);
  await nextTurn();
  expect(left.deref()).toBeUndefined();
});

test("a large body's bytes are collected once it is parsed", async () => {
  const collect = vi.fn();
  const body = Buffer.from(JSON.stringify({ prompt: 'x'.repeat(MIB) }));
  readJson(body, 64, new MemoryReservation(new MemoryBudget(4 * MIB, 'proxy', collect)));
  await nextTurn();
  expect(collect).toHaveBeenCalledOnce();
});

test.each([
  [1, 0],
  [6 * MIB, 1],
])('a large upload abandoned after %i bytes forces %i collections', async (sent, collections) => {
  const collect = vi.fn();
  const budget = new MemoryBudget(16 * MIB, 'proxy', collect);
  const [memory, abort] = [new MemoryReservation(budget), new AbortController()];
  const request = Object.assign(new PassThrough(), { headers: { 'content-length': `${8 * MIB}` } });
  const reading = readBody(request, 32 * MIB, memory, abort.signal);
  request.write(Buffer.alloc(sent));
  await nextTurn();
  abort.abort(new Error('gone'));
  await expect(reading).rejects.toThrow('gone');
  memory.release();
  await nextTurn();
  expect([budget.held, collect.mock.calls.length]).toEqual([0, collections]);
});

test('ordinary requests never force a collection', async () => {
  const collect = vi.fn();
  const budget = new MemoryBudget(16 * MIB, 'proxy', collect);
  for (let count = 0; count < 1000; count++) use(budget, 100_000);
  await nextTurn();
  expect(collect).not.toHaveBeenCalled();
});

test.each([
  ['is served with no collection while the process is small', 50, 50, 0, true],
  ['has garbage collected first', 80, 50, 1, true],
  ['is refused while the process stays too large', 80, 80, 1, false],
])('a large request %s', (_, before, after, collections, fits) => {
  const collect = vi.fn();
  const used = () => (collect.mock.calls.length > 0 ? after : before) * MIB;
  const budget = new MemoryBudget(16 * MIB, 'proxy', collect, { limit: 100 * MIB, used });
  const take = (bytes) => () => new MemoryReservation(budget).take(bytes);
  if (fits) take(8 * MIB)();
  else expect(take(8 * MIB)).toThrow('is full');
  expect(take(1000)).not.toThrow();
  expect(collect).toHaveBeenCalledTimes(collections);
});

test("one caller's unread streams keep out its own large requests, and nobody else's", () => {
  const budget = new MemoryBudget(16 * MIB, 'gate', () => {});
  const of = (owner) => Object.assign(new MemoryReservation(budget), { owner });
  const [stalled, other] = [of('heavy'), of('other')];
  stalled.unsent = 20 * MIB;
  other.take(MIB);
  expect(() => of('heavy').take(MIB)).toThrow('their share');
  expect([stalled.isOverdrawn, other.isOverdrawn]).toEqual([true, false]);
  for (const memory of [stalled, other]) memory.release();
  expect(budget.byOwner.size).toBe(0);
});
