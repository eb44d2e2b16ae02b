import { expect, onTestFinished, test, vi } from 'vitest';
import { MemoryBudget, MemoryReservation } from '../../pipeline/memory.ts';
import { waitForReader } from './slow-reader.ts';

test.each([
  ['keeps a large request out', 700_000, "5s, while the proxy's memory was full"],
  ['leaves room for others', 300_000, '1m'],
])('a stalled stream that %s', async (_, bytes, ending) => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const budget = new MemoryBudget(1_000_000, 'proxy', () => {});
  const reply = { drained: () => new Promise(() => {}), destroy() {} };
  const context = { state: { memory: budget }, memory: new MemoryReservation(budget) };
  const dropped = waitForReader(reply, context).catch((error) => error);
  await Promise.allSettled([(async () => new MemoryReservation(budget).take(bytes))()]);
  await vi.runAllTimersAsync();
  expect((await dropped).message).toBe(`the client was behind the stream for ${ending}`);
  expect(budget.unsent).toBe(0);
});
