import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest';
import { canonicalName } from '../../core/table/model-name.ts';
import { Attempts } from '../../proxy/pipeline/attempts.ts';
import { idleEndpoint, routeTable } from '../../test/support/routes.ts';
import { FairQueue } from './fair-queue.ts';
import { Shares } from './shares.ts';
import { chooseTarget } from './target.ts';

beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

const pass = (ms = 0) => vi.advanceTimersByTimeAsync(ms);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const count = (list, item) => list.filter((each) => each === item).length;
const pin = (model, tag = model, fields = {}) => ({ model, backends: [{ name: 'gpu', model: tag }], ...fields });
const tableOf = (models, previous) => routeTable({ backends: { gpu: {} }, models }, previous);

/** `started` lists callers as they get a slot. Its server has room for `room` models. */
function start({ concurrency = 1, parallel = 4, queue = { timeout: '1h' }, room = 9, models, isBlocked } = {}) {
  const world = {
    concurrency,
    room,
    table: tableOf(models ?? [pin('a', 'a', { queue }), pin('b', 'b', { queue }), pin('twin', 'A:latest')]),
    loaded: [],
    loads: 0,
    surveys: 0,
  };
  const loaded = async () => ++world.surveys && world.loaded;
  const fair = new FairQueue({ slots: () => parallel, concurrency: () => world.concurrency, loaded });
  const [started, refused, served] = [[], [], []];
  const endpoints = [idleEndpoint()];
  const state = { backends: { endpointsOf: () => endpoints }, conversations: { of: () => undefined } };
  const turns = [];
  async function ask(name, { model = 'a', ms = 100, priority = 100, id = name, ...fields } = {}) {
    const context = {
      state,
      get route() {
        return world.table.resolve(model);
      },
    };
    const attempts = new Attempts(context, { kind: 'chat' });
    let endpoint = chooseTarget(context, attempts);
    const follow = () => {
      endpoint = chooseTarget(context, attempts, endpoint);
      return canonicalName(endpoint.target.spec.model);
    };
    try {
      const slot = await fair.take({
        caller: { name, label: name, priority },
        model: follow(),
        queue: { name: attempts.route.model.resource, ...attempts.route.model.queue },
        signal: new AbortController().signal,
        isBlocked: () => isBlocked?.(endpoint.target.spec.model),
        follow,
        ...fields,
      });
      const tag = endpoint.target.spec.model;
      turns.push(slot);
      started.push(id);
      served.push(tag);
      if (!world.loaded.includes(tag)) {
        world.loaded = [...world.loaded, tag].slice(-world.room);
        world.loads += 1;
      }
      await sleep(ms);
      slot.release();
    } catch (error) {
      refused.push(`${id}: ${error.code ?? ''} ${error.message}`);
    }
  }
  const flood = (n, name, fields) => Array.from({ length: n }, () => ask(name, fields));
  /** Clients that each send their next request just after an answer. */
  const loop = (n, name, fields) =>
    Array.from({ length: n }, async () => {
      for (let sent = 0; sent < 5000; sent++) await ask(name, fields).then(() => sleep(1));
    });
  return { fair, world, started, refused, served, turns, ask, flood, loop };
}

describe('tags that would launch one runner differently', () => {
  const [go, jinja] = ['go', 'jinja'].map((template) => ({
    launch: { weights: 'w', template },
    guarded: template !== 'go',
  }));

  test('take turns, while other weights go on, and neither starves the other', async () => {
    const { ask, loop, started } = start({ concurrency: 4, models: ['a', 'b', 'c'].map((name) => pin(name)) });
    loop(1, 'go', { runner: go });
    await pass(50);
    loop(1, 'go', { runner: go });
    ask('jinja', { model: 'b', runner: jinja });
    ask('apart', { model: 'c', runner: { ...go, launch: { weights: 'other', template: 'go' } } });
    await pass(99);
    expect(started).toEqual(['go', 'go', 'apart']);
    await pass(100);
    expect(started).toEqual(['go', 'go', 'apart', 'jinja']);
    await pass(10);
    expect(started.slice(4)).toEqual(['go', 'go']);
  });

  test('one that learns its use in its slot must queue again if it clashes with one that runs or waits', async () => {
    const { fair, ask } = start({ concurrency: 4 });
    const caller = { name: 'x', label: 'x', priority: 100 };
    const slot = await fair.turn({ caller, model: 'a:latest', signal: new AbortController().signal });
    ask('running', { runner: go });
    expect(slot.share(jinja)).toBe(false);
    ask('waiting', { model: 'b', runner: jinja });
    expect(slot.share(go)).toBe(false);
    await pass(300);
    expect(slot.share(jinja)).toBe(true);
    ask('later', { runner: go });
    expect(fair.waiting).toBe(1);
  });
});

describe('limits', () => {
  test('concurrency holds for all, and parallel for one tag under any pin, spelling or none', async () => {
    const { fair, world, ask, started } = start({ concurrency: 3, parallel: 2 });
    ask('1');
    ask('2', { model: 'twin' });
    ask('3');
    const caller = { name: 'anonymous/1', label: 'anonymous', priority: 100 };
    fair
      .turn({ caller, model: canonicalName('library/a'), signal: new AbortController().signal })
      .then(() => started.push('turn'));
    ask('4', { model: 'b' });
    ask('5', { model: 'b' });
    await pass();
    expect(started).toEqual(['1', '2', '4']);
    expect(Object.fromEntries(fair.waitingByCaller())).toEqual({ 3: 1, 5: 1, anonymous: 1 });
    world.concurrency = 9;
    fair.recheck();
    await pass();
    expect(started).toEqual(['1', '2', '4', '5']);
    await pass(500);
    expect([started.length, fair.waiting, vi.getTimerCount()]).toEqual([6, 0, 0]);
  });

  test('a wait ends with its timeout or its caller, one that may not wait does not begin one, and background waits on', async () => {
    const { fair, ask, refused, turns } = start({ queue: { timeout: '5s' } });
    const caller = new AbortController();
    ask('first', { ms: 9000, graceMs: 100 });
    ask('batch', { background: true });
    await pass();
    expect(turns[0].isWanted()).toBe(false);
    ask('late');
    ask('gone', { signal: caller.signal });
    ask('hurried', { graceMs: 100 });
    expect(turns[0].isWanted()).toBe(true);
    caller.abort(new Error('left'));
    await pass(5000);
    expect(refused).toEqual(['hurried: busy every slot is taken', 'gone:  left', expect.stringMatching(/^late.* 5s/)]);
    expect(fair.waiting).toBe(1);
  });

  test("a full queue sheds the heaviest caller's newest, and no other pin's", async () => {
    const { ask, refused } = start({ queue: { size: 3 } });
    for (const id of [0, 1, 2, 3, 4]) ask('heavy', { id });
    ask('batch', { background: true });
    ask('light');
    ask('heavy', { model: 'b', id: 'other pin' });
    ask('light', { id: 'light again' });
    await pass();
    expect(refused.map((line) => line.replace(/: busy .*queue is full.*/, ''))).toEqual(['4', '3', 'light again']);
  });

  test('requests with no pin have a queue of 64 and five minutes, and a slot is freed only once', async () => {
    const { fair } = start();
    const request = {
      caller: { name: 'x', label: 'x', priority: 1 },
      model: 'm',
      signal: new AbortController().signal,
    };
    const { release } = await fair.turn(request);
    const outcomes = [];
    for (let n = 0; n < 65; n++) fair.turn(request).catch((error) => outcomes.push(error.message));
    await pass();
    release();
    release();
    expect([outcomes, fair.waiting]).toEqual([[expect.stringContaining('64 may wait')], 63]);
    await pass(300_000);
    expect([outcomes.length, fair.waiting]).toEqual([64, 0]);
  });
});

describe('order', () => {
  test('a lower number goes first, the next has every tenth turn, and background goes last', async () => {
    const { ask, flood, started } = start();
    ask('first');
    ask('batch', { background: true, priority: 1 });
    flood(2, 'low');
    flood(25, 'high', { priority: 10 });
    await pass(9000);
    expect([started.indexOf('low'), started.lastIndexOf('low'), started.at(-1)]).toEqual([10, 20, 'batch']);
  });

  test("turns on a free model do not use up a priority's turn on a busy one", async () => {
    const { ask, loop, started } = start({ concurrency: 2, parallel: 1 });
    loop(3, 'high', { priority: 10 });
    loop(3, 'other', { model: 'b' });
    ask('low');
    await pass(1500);
    expect(started).toContain('low');
  });

  test('a caller behind 60 requests of another waits for one of them', async () => {
    const { ask, flood, started } = start();
    flood(60, 'batch');
    await pass(1050);
    ask('chat');
    await pass(60);
    expect(started.at(-1)).toBe('chat');
  });

  test.each([1, 3])('equals share %i slots by time, whatever the number and size of their requests', async (slots) => {
    const { loop, started } = start({ concurrency: slots });
    loop(40, 'many', { ms: 50 });
    loop(4, 'few', { ms: 500 });
    await pass(30_000);
    expect(count(started, 'many') / count(started, 'few') / 10).toBeCloseTo(1, 1);
  });

  test('a request counts while it runs', async () => {
    const { ask, started } = start({ concurrency: 2 });
    ask('long', { ms: 9000 });
    ask('short');
    ask('long');
    ask('short', { id: 'second' });
    ask('long');
    ask('short', { id: 'third' });
    await pass(350);
    expect(started.slice(2)).toContain('third');
  });

  test.each([
    ['was idle', 0],
    ['asked for less than its share', 1],
  ])('a caller that %s has no credit for it', async (_, clients) => {
    const { loop, started } = start({ concurrency: 4 });
    loop(12, 'steady');
    loop(clients, 'late');
    await pass(10_000);
    loop(40, 'late');
    started.length = 0;
    await pass(5000);
    expect(count(started, 'steady') / started.length).toBeCloseTo(0.5, 1);
  });

  test('callers that have come and gone are forgotten', () => {
    const shares = new Shares();
    const work = (name) => ({ caller: { name }, priority: 100 });
    shares.arrived(work('steady'), 0);
    for (let n = 0; n < 3000; n++) {
      shares.arrived(work(`anonymous/${n}`), n);
      shares.left(work(`anonymous/${n}`), n);
    }
    expect(shares.size).toBe(1025);
    shares.left(work('steady'), 3000);
    expect(shares.size).toBe(0);
  });
});

describe('tables and the store', () => {
  test('waiting requests follow a new table, in their places', async () => {
    const { fair, world, ask, served, started, refused } = start();
    for (const id of [1, 2, 3]) ask('app', { id });
    ask('orphan', { model: 'b' });
    await pass();
    world.table = tableOf([pin('a', 'a2')], world.table);
    fair.recheck();
    await pass(500);
    expect([started, served, refused]).toEqual([[1, 2, 3], ['a', 'a2', 'a2'], [expect.stringMatching(/^orphan/)]]);
  });

  test('a canary gets its weight of a backlog', async () => {
    const backends = [
      { name: 'gpu', model: 'a', weight: 3 },
      { name: 'gpu', model: 'new', weight: 1 },
    ];
    const { flood, served } = start({ models: [{ model: 'a', backends }] });
    flood(20, 'app');
    await pass(3000);
    expect([count(served, 'a'), count(served, 'new')]).toEqual([15, 5]);
  });

  test('a model that is being hashed holds up no other, even when a new table brings it', async () => {
    let hashing = true;
    const { fair, world, ask, started, refused } = start({ isBlocked: (model) => hashing && model === 'b' });
    const caller = new AbortController();
    ask('hashed', { model: 'b' });
    ask('gone', { model: 'b', signal: caller.signal });
    ask('hurried', { model: 'b', graceMs: 100 });
    ask('first');
    ask('moved');
    await pass();
    world.table = tableOf([pin('a', 'b'), pin('b')], world.table);
    fair.recheck();
    caller.abort(new Error('left'));
    await pass(1000);
    expect([started, refused]).toEqual([['first'], ['gone:  left', expect.stringMatching(/^hurried: busy/)]]);
    hashing = false;
    await pass(1000);
    expect(started).toEqual(['first', 'hashed', 'moved']);
  });

  test('a request whose model stops being ready while it waits leaves the slot to another model', async () => {
    let changing = false;
    const { ask, started } = start({
      isBlocked: (model) => changing && model === 'a',
    });
    ask('running');
    ask('waiting');
    ask('other', { model: 'b' });
    await pass();
    changing = true;
    await pass(1000);
    expect(started).toEqual(['running', 'other']);
    changing = false;
    await pass(100);
    expect(started).toEqual(['running', 'other', 'waiting']);
  });
});

describe('loaded models', () => {
  /** It has seen each model evict the other, and `a` is loaded. */
  async function crowded(options) {
    const lab = start({ room: 1, concurrency: 2, parallel: 1, ...options });
    for (const model of ['a', 'b', 'a']) await Promise.all([lab.ask('earlier', { model }), pass(200)]);
    return lab;
  }

  test('with room for one, two busy models swap every ten seconds and share the time', async () => {
    const { world, loop, started } = await crowded();
    loop(4, 'x');
    loop(4, 'y', { model: 'b' });
    await pass(61_000);
    expect(world.loads - 3).toBeLessThanOrEqual(6);
    expect(count(started, 'x') / started.length).toBeCloseTo(0.5, 1);
  });

  test.each([
    ['an equal waits ten seconds', {}, {}, 10_000],
    ['or half of its timeout', { queue: { timeout: '4s' } }, {}, 2000],
    ['a lower number does not wait', {}, { priority: 10 }, 0],
  ])('for a loaded model that has work, %s', async (_, options, fields, ms) => {
    const { ask, loop, started } = await crowded(options);
    loop(3, 'x');
    ask('y', { model: 'b', ...fields });
    if (ms > 0) await pass(ms - 100);
    expect(started).not.toContain('y');
    await pass(400);
    expect(started).toContain('y');
  });

  test('background work evicts no model that a caller is using, and goes once it is idle', async () => {
    const { ask, flood, started } = await crowded();
    flood(30, 'x', { ms: 1000 });
    ask('batch', { model: 'b', background: true });
    await pass(30_100);
    expect(started.indexOf('batch')).toBe(33);
  });

  test('nothing is held once the server has been seen with both, and it is seldom asked', async () => {
    const { world, ask, loop, started } = await crowded();
    world.room = 2;
    await Promise.all([ask('both', { model: 'b' }), pass(200)]);
    world.surveys = 0;
    loop(3, 'x');
    loop(3, 'y', { model: 'b' });
    await pass(4000);
    expect([count(started, 'x') > 35, count(started, 'y') > 35, world.surveys]).toEqual([true, true, 0]);
  });

  test('an eviction is seen while requests run, and not only when one ends', async () => {
    const { world, ask, started } = start({ concurrency: 2, parallel: 1, room: 1 });
    await Promise.all([ask('earlier'), pass(200)]);
    ask('long', { model: 'b', ms: 2000 });
    const caller = new AbortController();
    ask('waits', { model: 'b', signal: caller.signal });
    await pass(1000);
    caller.abort(new Error('left'));
    // By the time that it ends, the server has gone back to the first model.
    world.loaded = ['a'];
    await pass(1500);
    await Promise.all([ask('x'), pass(200)]);
    ask('y', { ms: 2000 });
    ask('z', { model: 'b' });
    await pass(1000);
    expect(started).toEqual(['earlier', 'long', 'x', 'y']);
  });

  test('a model that went after a long idle time was not evicted', async () => {
    const { world, ask, loop, started } = start({ concurrency: 2, parallel: 1 });
    for (const model of ['a', 'b', 'a']) {
      world.loaded = [];
      await Promise.all([ask('earlier', { model }), pass(300_000)]);
    }
    loop(3, 'x');
    ask('y', { model: 'b' });
    await pass();
    expect(started).toContain('y');
  });
});
