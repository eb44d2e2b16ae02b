import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { FairQueue } from './fair-queue.ts';
import { History } from './turn.ts';

beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

const user = (text) => ({ role: 'user', text });

/** The caller `limited` may run one request, and each model has one slot. `started` has the requests as they start. */
function start() {
  const maxRunning = ({ name }) => (name === 'limited' ? 1 : undefined);
  const queue = new FairQueue({ slots: () => 1, concurrency: () => 8, sendsAhead: true, maxRunning });
  const started = [];
  async function take(id, name, model, more) {
    const turn = await queue.take({
      caller: { name, label: name, priority: 100 },
      model,
      queue: { name: model, size: 8, timeoutMs: 60_000 },
      signal: new AbortController().signal,
      ...more,
    });
    started.push(id);
    return turn;
  }
  return { take, started };
}

test("a slot that is kept for a conversation counts as running, and goes to that conversation's next turn", async () => {
  const { take, started } = start();
  const first = await take('turn 1', 'limited', 'a', { messages: [user('1')] });
  void take('other', 'other', 'a');
  void take('elsewhere', 'limited', 'b');
  first.promptMs = 30_000;
  first.release();
  await vi.advanceTimersByTimeAsync(10);
  const second = await take('turn 2', 'limited', 'a', { messages: [user('1'), user('2')] });
  expect(started).toEqual(['turn 1', 'turn 2']);
  second.release();
  await vi.advanceTimersByTimeAsync(0);
  expect(started.slice(2).sort()).toEqual(['elsewhere', 'other']);
});

test("no slot is kept for the sake of the caller's own waiting requests", async () => {
  const { take, started } = start();
  const first = await take('turn 1', 'limited', 'a', { messages: [user('1')] });
  void take('next', 'limited', 'a');
  first.promptMs = 30_000;
  first.release();
  await vi.advanceTimersByTimeAsync(0);
  expect(started).toEqual(['turn 1', 'next']);
});

test('a request that was sent ahead is withdrawn when its caller starts another', async () => {
  const { take } = start();
  (await take('other', 'other', 'a')).output();
  await vi.advanceTimersByTimeAsync(1000);
  const ahead = await take('ahead', 'limited', 'a', { history: new History() });
  expect(ahead.state).toBe('ahead');
  await take('elsewhere', 'limited', 'b');
  expect(ahead.signal.aborted).toBe(true);
});
