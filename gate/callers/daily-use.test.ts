import { mkdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { createLogger } from '../../core/util/log.ts';
import { scratch } from '../../test/support/serve.ts';
import { DailyUse } from './daily-use.ts';

const NOON = Date.parse('2030-05-01T12:00:00Z');
const HOUR = 3_600_000;
const CALL = { requests: 1, promptTokens: 5, outputTokens: 2 };

function open(folder, clock = { now: NOON }) {
  const logs = [];
  const log = createLogger('debug', { write: (line) => logs.push(JSON.parse(line)) });
  return { use: new DailyUse(folder, log, () => clock.now), logs };
}

function stopTimers() {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  onTestFinished(() => vi.useRealTimers());
}

test('counts by caller and model until 00:00 UTC', () => {
  const clock = { now: NOON };
  const { use } = open(undefined, clock);
  for (const model of ['a', 'a', 'b']) use.add('key/k', model, CALL);
  clock.now += 12 * HOUR - 1;
  expect(use.today()).toEqual([
    { caller: 'key/k', model: 'a', requests: 2, promptTokens: 10, outputTokens: 4 },
    { caller: 'key/k', model: 'b', ...CALL },
  ]);
  expect([use.tokensOf('key/k'), use.tokensOf('key/other')]).toEqual([21, 0]);
  expect(use.nextDay()).toEqual({ at: new Date('2030-05-02'), inMs: 1 });
  clock.now += 1;
  expect([use.tokensOf('key/k'), use.today()]).toEqual([0, []]);
});

test('a count is saved soon after a change, at a stop and after it, and holds for its own day', () => {
  stopTimers();
  const { path: folder } = scratch();
  const saved = (clock) => open(folder, clock).use.tokensOf('key/k');
  const { use, logs } = open(folder);
  use.add('key/k', 'a', CALL);
  vi.advanceTimersByTime(1000);
  expect(saved()).toBe(7);
  use.add('key/k', 'a', CALL);
  use.close();
  expect(saved()).toBe(14);
  use.add('key/k', 'a', CALL);
  expect([saved(), saved({ now: NOON + 12 * HOUR }), logs]).toEqual([21, 0, []]);
});

test('a gate that still drains and its successor lose no count of each other', () => {
  stopTimers();
  const { path: folder } = scratch();
  const call = (use) => {
    use.add('key/k', 'a', CALL);
    vi.advanceTimersByTime(1000);
  };
  const old = open(folder).use;
  call(old);
  const next = open(folder).use;
  for (const use of [old, next, next, old, next]) call(use);
  expect([next.tokensOf('key/k'), open(folder).use.tokensOf('key/k')]).toEqual([42, 42]);
});

test('the file of version 1 is read', () => {
  const { path: folder, write } = scratch();
  const row = '{"caller":"key/k","model":"a","requests":1,"promptTokens":5,"outputTokens":2}';
  write('daily-use.json', `{"version":1,"day":"2030-05-01","rows":[${row}]}`);
  expect(open(folder).use.today()).toEqual([{ caller: 'key/k', model: 'a', ...CALL }]);
});

test.each(['', '{"version":1,"day":"2030-05-01","rows":[{"cal', '{"version":2,"day":"2030-05-01","rows":[]}'])(
  'the damaged or unknown file %j is logged and replaced',
  (text) => {
    const { path: folder, write } = scratch();
    const file = write('daily-use.json', text);
    const { use, logs } = open(folder);
    expect(logs).toMatchObject([{ file, msg: "cannot read today's use; counting from 0" }]);
    use.add('key/k', 'a', CALL);
    use.close();
    expect(JSON.parse(readFileSync(file, 'utf8'))).toMatchObject({ version: 1, rows: [CALL] });
  },
);

test('a file that cannot be written is logged once, and counting goes on', () => {
  stopTimers();
  const { path: folder } = scratch();
  mkdirSync(join(folder, 'daily-use.json.next'));
  const { use, logs } = open(folder);
  for (let count = 0; count < 3; count++) {
    use.add('key/k', 'a', CALL);
    vi.advanceTimersByTime(1000);
  }
  expect(logs).toMatchObject([{ msg: "cannot save today's use; a restart will lose it" }]);
  expect(use.tokensOf('key/k')).toBe(21);
});

test("a flood of addresses is bounded, loses no token and takes no key's room, after a restart too", () => {
  const { path: folder } = scratch();
  const { use } = open(folder);
  for (let address = 0; address < 5000; address++) {
    for (const model of 'abc') use.add(`anonymous/fd00::${address}`, model, CALL);
  }
  use.add('key/k', 'a', CALL);
  use.close();
  for (const each of [use, open(folder).use]) {
    expect(each.today().length).toBeLessThan(5000);
    expect(each.today().reduce((sum, { requests }) => sum + requests, 0)).toBe(15_001);
    const counts = ['key/k', 'key/new', 'anonymous/fd00::0', 'anonymous/new'].map((caller) => each.tokensOf(caller));
    expect(counts).toEqual([7, 0, 21, (5000 - 2048) * 21]);
  }
  expect(statSync(join(folder, 'daily-use.json')).size).toBeLessThan(1024 * 1024);
});
