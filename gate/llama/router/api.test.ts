import { afterEach, expect, test, vi } from 'vitest';
import { LoadFailed, RouterApi } from './api.ts';

vi.mock('node:timers/promises', () => ({ setTimeout: async () => {} }));
afterEach(() => vi.restoreAllMocks());

/** A real router misses a child's death only by chance. Here each look at a child takes a second on a stubbed clock. */
function scriptedRouter() {
  let now = 0;
  let child;
  let listensAfter;
  vi.spyOn(performance, 'now').mockImplementation(() => now);
  const answer = (path) => {
    if (path === '/models/load') child = { began: now };
    if (path === '/models/unload') child = undefined;
    if (path.startsWith('/props')) {
      now += 1000;
      child.listens = now - child.began >= listensAfter;
      return [child.listens ? 503 : 500, {}];
    }
    return [200, { data: child ? [{ id: 'm', status: { value: child.listens ? 'loaded' : 'loading' } }] : [] }];
  };
  const send = async ({ path }) => {
    const [status, body] = answer(path);
    const chunks = [Buffer.from(JSON.stringify(body))];
    return { status, headers: {}, read: async () => chunks.pop() };
  };
  const api = new RouterApi({ use: (work) => work({ send, close() {} }) });
  return async (ms) => {
    listensAfter = ms;
    const began = now;
    const error = await api.load('m', 600_000).then(
      () => undefined,
      (thrown) => thrown,
    );
    if (error) expect(error).toBeInstanceOf(LoadFailed);
    return { isLoaded: !error, seconds: (now - began) / 1000 };
  };
}

test('a child that dies unnoticed is given up after ten times as long as the last one took to listen', async () => {
  const load = scriptedRouter();
  expect(await load(1000)).toEqual({ isLoaded: true, seconds: 1 });
  expect(await load(Infinity)).toEqual({ isLoaded: false, seconds: 11 });
});

test('the first child may be slow, and so may the one after a child that was given up', async () => {
  const load = scriptedRouter();
  const loaded = [];
  for (const ms of [25_000, 1000, 25_000, 25_000]) loaded.push((await load(ms)).isLoaded);
  expect(loaded).toEqual([true, true, false, true]);
});
