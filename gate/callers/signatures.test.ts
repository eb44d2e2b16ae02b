import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { nowSeconds } from '../../test/support/ssh-keys.ts';
import { UsedSignatures } from './signatures.ts';

beforeEach(() => vi.useFakeTimers({ now: 1_800_000_000_400 }));
afterEach(() => vi.useRealTimers());

const call = (line, more) => ({ publicKey: 'ana', line, ts: nowSeconds(), heartbeat: line === 'HEAD,/', ...more });

function running() {
  const used = new UsedSignatures();
  vi.advanceTimersByTime(100_000);
  return used;
}

test('only a card may be asked for again, and only for a moment', () => {
  const used = running();
  const calls = ['POST,/api/show', 'POST,/api/chat', 'GET,/api/tags'].map((line) => call(line));
  const refused = () => calls.map((each) => used.problemOf(each) !== undefined);
  for (const each of calls) used.use(each);
  vi.advanceTimersByTime(1500);
  expect(refused()).toEqual([false, true, true]);
  used.use(calls[0]);
  vi.advanceTimersByTime(500);
  expect(refused()).toEqual([true, true, true]);
});

test.each([0, -30, 3])('with a clock that is off by %i s, a heartbeat waits until its second is over', (off) => {
  const used = running();
  const ts = nowSeconds() + off;
  expect(used.heartbeatHoldMs(call('HEAD,/', { ts }))).toBe(0);
  used.use(call('GET,/api/tags', { ts }));
  vi.advanceTimersByTime(300);
  const holds = [{ ts }, { ts: ts + 1 }, { ts, publicKey: 'ben' }].map((at) =>
    used.heartbeatHoldMs(call('HEAD,/', at)),
  );
  expect(holds).toEqual([705, 0, 0]);
});

test.each([0, 1, 5])('a call that is %i s ahead is refused by a gate that starts as soon as it has run', (lead) => {
  const early = call('POST,/api/generate', { ts: nowSeconds() + 100 + lead });
  vi.advanceTimersByTime(running().use(early).startMs);
  expect(new UsedSignatures().problemOf(early)).toContain('just started');
});

test('a key that makes too many calls loses its own oldest second, and no other key does', () => {
  const used = running();
  const [first, others] = [call('POST,/api/chat'), call('POST,/api/chat', { publicKey: 'ben' })];
  used.use(first);
  vi.advanceTimersByTime(1000);
  for (let count = 0; count < 1024; count++) used.use(call(`GET,/${count}`));
  expect(used.problemOf(first)).toContain('too many calls');
  expect([used.problemOf(others), used.problemOf(call('POST,/api/chat'))]).toEqual([undefined, undefined]);
});

test("a forgotten signature stays refused when the gate's clock is set back", () => {
  const used = running();
  const old = call('POST,/api/chat');
  used.use(old);
  vi.advanceTimersByTime(70_000);
  used.use(call('POST,/api/chat'));
  vi.setSystemTime(old.ts * 1000);
  expect(used.problemOf(old)).toBeDefined();
});
