import { expect, onTestFinished, test, vi } from 'vitest';
import { ProbeTokens } from './tokens.ts';

const HOUR = 3_600_000;

test('a token is renewed at half the life that it was granted, and kept through an outage until it expires', async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const server = { down: false, calls: 0 };
  async function call() {
    server.calls += 1;
    if (server.down) throw new Error('connection refused');
    return {
      status: { token: `t${server.calls}`, expirationTimestamp: new Date(Date.now() + 2 * HOUR).toISOString() },
    };
  }
  const tokens = new ProbeTokens({ call }, 'system', new AbortController().signal);
  const after = async (ms) => {
    await vi.advanceTimersByTimeAsync(ms);
    return tokens.current('ai/gpu');
  };

  expect([await after(0), await tokens.renew('ai/gpu'), await tokens.renew('ai/gpu')]).toEqual([
    undefined,
    true,
    false,
  ]);
  expect([await after(HOUR - 1), server.calls, tokens.current('ai/other')]).toEqual(['t1', 1, undefined]);
  expect([await after(1), await after(0)]).toEqual(['t1', 't2']);

  server.down = true;
  expect([await after(1.5 * HOUR), await after(0), server.calls]).toEqual(['t2', 't2', 3]);
  expect(await after(HOUR)).toBeUndefined();
  expect(tokens.failure('ai/gpu')).toMatch(/system\/modelpin-probe: connection refused$/);

  server.down = false;
  await after(10_000);
  expect([await after(0), tokens.failure('ai/gpu')]).toEqual(['t5', undefined]);
});
