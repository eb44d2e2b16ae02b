import { expect, onTestFinished, test, vi } from 'vitest';
import { LoadState } from './load-state.ts';

const isAvoided = (state) => state.isAvoided(performance.now());

test('requests that come during a survey share it', async () => {
  const [state, isLoaded] = [new LoadState(), vi.fn(async () => false)];
  state.survey(isLoaded);
  await state.survey(isLoaded);
  expect([isAvoided(state), isLoaded.mock.calls.length, state.survey(isLoaded)]).toEqual([true, 1, undefined]);
});

test('a cold server stays avoided while it is asked again, and not once it fails to say', async () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const state = new LoadState();
  await state.survey(async () => false);
  vi.advanceTimersByTime(5000);
  const { promise, reject } = Promise.withResolvers();
  const survey = state.survey(() => promise);
  expect(isAvoided(state)).toBe(true);
  reject(new Error('no answer'));
  await survey;
  expect(isAvoided(state)).toBe(false);
});
