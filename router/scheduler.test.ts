import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { ModelEndpoint } from '../proxy/routing/model-endpoint.ts';
import { idleEndpoint, routeTable } from '../test/support/routes.ts';
import { Scheduler } from './scheduler.ts';

beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

/** One slot, which is taken. `outcomes` lists the waiting requests as they are served or refused. */
async function start(queue = {}) {
  const scheduler = new Scheduler();
  const world = {
    table: routeTable({ backends: { gpu: { concurrency: 1 } }, models: [{ queue }, { model: 'other' }] }),
  };
  const server = idleEndpoint();
  const outcomes = [];
  const slots = [];
  function ask(name, { model = 'tiny', ...fields } = {}) {
    const candidates = () => {
      const route = world.table.resolve(model);
      return { model: route.model, endpoints: route.targets.map((target) => ModelEndpoint.of(target, server)) };
    };
    const request = { candidates, conversation: () => undefined, signal: new AbortController().signal, ...fields };
    scheduler.acquire(request).then(
      ({ slot }) => slots.push(slot) && outcomes.push(name),
      (error) => outcomes.push(`${name}: ${error.message}`),
    );
    return vi.advanceTimersByTimeAsync(0);
  }
  async function drain() {
    while (slots.length > 0) {
      slots.shift().release();
      await vi.advanceTimersByTimeAsync(0);
    }
  }
  await ask('first');
  outcomes.length = 0;
  return { scheduler, world, outcomes, slots, ask, drain };
}

test('retries go first and background work last, each in order of arrival, whatever their model', async () => {
  const { ask, drain, outcomes } = await start();
  await ask('batch', { background: true });
  await ask('a', { model: 'other' });
  await ask('b');
  await ask('retry', { retrying: true });
  await drain();
  expect([outcomes, vi.getTimerCount()]).toEqual([['retry', 'a', 'b', 'batch'], 0]);
});

test("a full queue refuses its own model's newcomers only", async () => {
  const { ask, outcomes, scheduler } = await start({ size: 1 });
  await ask('batch', { background: true });
  await ask('a');
  await ask('b');
  await ask('retry', { retrying: true });
  await ask('c', { model: 'other' });
  expect([outcomes, scheduler.waiting]).toEqual([[expect.stringMatching(/^b: .*queue is full/)], 4]);
});

test('a wait ends with its timeout or its caller, but background work waits on', async () => {
  const { ask, outcomes, scheduler } = await start({ timeout: '5s' });
  const caller = new AbortController();
  await ask('batch', { background: true });
  await ask('late');
  await ask('gone', { signal: caller.signal });
  caller.abort(new Error('left'));
  await vi.advanceTimersByTimeAsync(5000);
  expect([outcomes, scheduler.waiting]).toEqual([['gone: left', expect.stringMatching(/^late: .* of 5s/)], 1]);
});

test('a new table refuses those whose pin has gone, and gives others its new slots', async () => {
  const { ask, outcomes, scheduler, slots, world } = await start();
  await ask('a', { model: 'other' });
  await ask('b');
  await ask('c');
  world.table = routeTable({ backends: { gpu: { concurrency: 2 } } }, world.table);
  scheduler.recheck();
  await vi.advanceTimersByTimeAsync(0);
  expect(outcomes).toEqual([expect.stringMatching(/^a: .*not pinned/), 'b']);
  expect(slots[0].isWanted()).toBe(true);
});
