// The whole policy before a simulated server: sending ahead, yielding and kept slots, alone and all at once.
import * as fc from 'fast-check';
import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest';
import { forAll } from '../../test/support/property.ts';
import { pass, simulate, sleep } from '../../test/support/simulated-server.ts';

beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

const sum = (values) => values.reduce((total, value) => total + value, 0);
const BACKGROUND = { background: true, ms: 5000 };

/** Its model has answered, and so is known to be loaded. */
async function warm(options) {
  const lab = simulate(options);
  await Promise.all([lab.ask('earlier', { ms: 100 }), pass(1000)]);
  return lab;
}

describe('sending ahead', () => {
  test.each([
    ['keeps the server busy', {}, 0.99],
    ['is not done beyond concurrency', { concurrency: 1 }, 0.83],
    ['is not done for a server that cannot drop a request', { sendsAhead: false }, 0.83],
  ])('%s', async (_, options, share) => {
    const { server, loop } = await warm(options);
    loop(4, 'busy');
    await pass(60_000);
    expect(server.busyMs / 60_000).toBeCloseTo(share, 1.5);
    expect(server.mostOpen).toBe(share > 0.9 ? 2 : 1);
  });

  test.each([
    ['a better priority', { priority: 10 }],
    ['an equal who has had less', {}],
  ])('gives way to %s, and keeps its place', async (_, options) => {
    const { ask, answered, requests } = await warm();
    const backlog = [0, 1, 2].map(() => ask('busy'));
    await pass(500);
    const chat = ask('chat', { stream: true, ...options });
    await pass(5000);
    expect((await chat).firstTokenMs).toBe(700);
    expect((await Promise.all(backlog)).map(({ ms }) => ms)).toEqual([1200, 3200, 4200]);
    expect([answered('busy').length, sum(requests.map(({ history }) => history.withdrawals))]).toEqual([3, 1]);
  });

  test("leaves a request its queue's timeout, and its place in a full queue", async () => {
    const { ask, server } = await warm();
    ask('long', { ms: 60_000 });
    const late = ask('late', { timeoutMs: 5000, size: 1 });
    await pass(1000);
    const extra = ask('late', { size: 1 });
    expect(server.open).toBe(2);
    await pass(4000);
    expect([await extra, await late, server.open]).toMatchObject([
      { outcome: 'busy' },
      { outcome: 'busy', ms: 5000 },
      1,
    ]);
  });

  test('stops for a model that is being changed, and while another model runs', async () => {
    let blocked = false;
    const { ask, server } = await warm();
    ask('long', { ms: 60_000 });
    ask('next', { isBlocked: () => blocked });
    const open = [];
    for (const step of [() => {}, () => (blocked = true), () => (blocked = false), () => ask('b', { model: 'b' })]) {
      step();
      await pass(300);
      open.push(server.open);
    }
    expect(open).toEqual([2, 1, 2, 2]);
  });

  test('never puts a worse priority beside a request that the server may still be preparing', async () => {
    const { ask, server } = await warm();
    ask('chat', { ms: 5000 });
    ask('batch', BACKGROUND);
    await pass(4000);
    expect(server.mostOpen).toBe(1);
  });

  test.each([1, 3])('leaves equals equal shares of %i slots, and is seldom undone', async (slots) => {
    const { loop, answered, requests } = await warm({ slots });
    loop(20, 'many', { ms: 500 });
    loop(2 * slots, 'few', { ms: 1500 });
    await pass(120_000);
    const [many, few] = [answered('many').length * 500, answered('few').length * 1500];
    expect(many / (many + few)).toBeCloseTo(0.5, 1);
    expect(sum(requests.map(({ history }) => history.withdrawals)) / requests.length).toBeLessThan(0.1);
  });
});

describe('yielding', () => {
  test.each([
    ['background work', BACKGROUND],
    ['a preemptible priority', { priority: 200, preemptible: true, ms: 5000 }],
  ])('%s lets a chat start as on an idle server, and is answered once', async (_, options) => {
    const { ask } = await warm();
    const work = [ask('batch', options), ask('batch', options)];
    await pass(2000);
    const chat = ask('chat', { stream: true });
    await pass(20_000);
    expect((await chat).firstTokenMs).toBe(200);
    expect(await Promise.all(work)).toMatchObject([
      { answers: 1, history: { yields: 1 }, ms: 8200 },
      { answers: 1, history: { yields: 0 }, ms: 13_200 },
    ]);
  });

  test.each([
    ['has begun to stream', { ...BACKGROUND, stream: true }, {}],
    ['is not preemptible', { priority: 200, ms: 5000 }, {}],
    ['is no worse', { preemptible: true, ms: 5000 }, {}],
    ['is background work too', BACKGROUND, { background: true }],
  ])('a request that %s is not stopped', async (_, options, other) => {
    const { ask } = await warm();
    const work = ask('batch', options);
    await pass(2000);
    ask('chat', other);
    await pass(10_000);
    expect(await work).toMatchObject({ ms: 5200, history: { yields: 0 } });
  });

  test('a request is not stopped while its model loads, but as soon as it has output', async () => {
    const { ask } = simulate();
    const work = ask('batch', { ...BACKGROUND, promptMs: 3000 });
    await pass(1000);
    const chat = ask('chat', { stream: true });
    await pass(20_000);
    expect([(await chat).firstTokenMs, (await work).history.yields]).toEqual([2400, 1]);
  });

  test('after three times it is left to finish', async () => {
    const { ask } = await warm();
    const work = ask('batch', BACKGROUND);
    for (let chats = 0; chats < 6; chats++) await pass(2000).then(() => void ask('chat', { ms: 100 }));
    await pass(5000);
    expect(await work).toMatchObject({ outcome: 'ok', history: { yields: 3 } });
  });

  test('as few are stopped as are needed, the youngest first', async () => {
    const { ask } = await warm({ slots: 4 });
    const work = [];
    for (let count = 0; count < 4; count++) await pass(100).then(() => work.push(ask('batch', BACKGROUND)));
    await pass(1000);
    ask('chat');
    ask('chat');
    await pass(20_000);
    expect((await Promise.all(work)).map(({ history }) => history.yields)).toEqual([0, 0, 1, 1]);
  });

  test('where slots share a cache, a request with no output yet is not stopped to make room in it', async () => {
    const { ask } = await warm({ slots: 4, fits: (_, running) => running.length === 0 });
    const work = ask('batch', BACKGROUND);
    await pass(1000);
    ask('chat');
    await pass(10_000);
    expect((await work).history.yields).toBe(0);
  });

  test('lost time is not held against a caller among its equals', async () => {
    const { ask, loop, answered } = await warm();
    const night = { priority: 200, preemptible: true };
    ask('stopped', { ...night, ms: 20_000 });
    loop(2, 'other', night);
    await pass(10_000);
    ask('chat', { ms: 100 });
    await pass(21_000);
    expect([answered('stopped').length, answered('other').length]).toEqual([1, 0]);
  });

  test('a preemptible priority keeps its tenth turn, in which it does not yield', async () => {
    const { ask, loop } = await warm();
    loop(3, 'chat', { ms: 500 });
    const work = ask('night', { priority: 200, preemptible: true });
    await pass(8000);
    expect(await Promise.race([work, 'still waiting'])).toMatchObject({ outcome: 'ok', history: { yields: 0 } });
  });
});

describe('conversations', () => {
  test.each([
    ['one caller', () => 'agents'],
    ['four callers', (index) => `agent ${index}`],
  ])('four agents of %s each have their prompt evaluated once', async (_, nameOf) => {
    const { server, converse, requests } = simulate();
    for (const index of [0, 1, 2, 3]) converse(nameOf(index));
    await pass(60_000);
    expect([server.coldPrompts, requests.filter(({ outcome }) => outcome === 'ok').length]).toEqual([4, 16]);
  });

  test('a slot waits for less than evaluating the prompt again would take', async () => {
    const { ask, converse } = simulate();
    converse('agent', { turns: 1, promptMs: 300 });
    const next = ask('other', { ms: 0 });
    await pass(5000);
    expect((await next).ms).toBe(200 + 300 + 300 + 150 + 200);
  });

  test.each([
    ['never come back', { turns: 1 }],
    ['come back too late', { gapMs: 5000, turns: 2 }],
  ])('chats that %s soon stop costing idle time', async (_, options) => {
    const { server, converse } = simulate();
    for (let count = 0; count < 60; count++) converse('chats', options);
    await pass(60_000);
    expect(server.busyMs / 60_000).toBeGreaterThan(0.96);
  });

  test('a better priority takes a slot that waits', async () => {
    const { ask, converse } = simulate();
    converse('agent', { gapMs: 200 });
    ask('other');
    await pass(1550);
    const chat = ask('chat', { priority: 10, stream: true });
    await pass(10_000);
    expect((await chat).firstTokenMs).toBe(200);
  });

  test.each([1, 3])(
    'an endless conversation keeps %i clients out for ten seconds at a time, and has half of the server',
    async (clients) => {
      const { converse, loop, answered } = simulate();
      converse('agent', { turns: 1000 });
      loop(clients, 'other');
      await pass(200_000);
      const waits = answered('other').map(({ ms }) => ms);
      expect(Math.max(...waits)).toBeLessThan(12_000 + 1200 * clients);
      expect(sum(answered('other').map(({ heldMs }) => heldMs)) / 200_000).toBeCloseTo(0.5, 1);
    },
  );
});

const arrival = fc.record({
  afterMs: fc.integer({ min: 0, max: 1500 }),
  name: fc.constantFrom('a', 'b', 'c'),
  model: fc.constantFrom('x', 'x', 'x', 'y'),
  ms: fc.integer({ min: 0, max: 4000 }),
  stream: fc.boolean(),
  leavesAfterMs: fc.constantFrom(undefined, undefined, undefined, undefined, 100, 900, 3000),
  kind: fc.constantFrom({}, { priority: 10 }, { priority: 200, preemptible: true }, { background: true }, { turns: 3 }),
});
const scene = fc.record({
  slots: fc.integer({ min: 1, max: 3 }),
  concurrency: fc.integer({ min: 1, max: 6 }),
  setUpMs: fc.constantFrom(0, 200),
  arrivals: fc.array(arrival, { minLength: 10, maxLength: 40 }),
});

test('in random traffic every request ends once, none streams twice, and concurrency holds', async () => {
  async function holds({ arrivals, ...options }) {
    const { server, queue, requests, ask, converse } = simulate(options);
    for (const { afterMs, name, kind, leavesAfterMs, ...request } of arrivals) {
      await pass(afterMs);
      const client = new AbortController();
      if (leavesAfterMs !== undefined) void sleep(leavesAfterMs).then(() => client.abort(new Error('left')));
      (kind.turns ? converse : ask)(name, { ...request, ...kind, signal: client.signal });
    }
    await vi.runAllTimersAsync();
    for (const { outcome, answers, streams, history, options: asked } of requests) {
      expect(asked.signal.aborted ? ['ok', 'left'] : ['ok']).toContain(outcome);
      expect([answers <= 1, streams <= 1, history.yields <= (asked.background || asked.preemptible ? 3 : 0)]).toEqual([
        true,
        true,
        true,
      ]);
    }
    expect([queue.waiting, queue.waitingByCaller(), server.open]).toEqual([0, [], 0]);
    expect(server.mostOpen).toBeLessThanOrEqual(options.concurrency);
  }
  await forAll([scene], holds, 100);
});

test('under a flood from every side, no priority but background starves', async () => {
  const { loop, converse, answered, requests } = await warm({ slots: 2 });
  loop(6, 'chat', { priority: 10, stream: true, ms: 600 });
  loop(4, 'app');
  loop(2, 'night', { priority: 200, preemptible: true, ms: 2000 });
  loop(2, 'batch', BACKGROUND);
  converse('agent', { turns: 1000 });
  await pass(120_000);
  for (const name of ['chat', 'app', 'night', 'agent']) expect(answered(name).length, name).toBeGreaterThan(4);
  const stuck = requests.filter(
    ({ name, outcome, arrivedAt }) => name !== 'batch' && !outcome && performance.now() - arrivedAt > 80_000,
  );
  expect(stuck).toEqual([]);
});
