import { expect, test } from 'vitest';
import { CircuitBreaker } from './circuit-breaker.ts';

test('the wait doubles with each failed trial, up to 10 s, and success clears it', () => {
  const breaker = new CircuitBreaker();
  let now = 0;
  for (const wait of [500, 1000, 2000, 4000, 8000, 10_000, 10_000]) {
    breaker.fail('refused', now);
    expect([breaker.isUp(now + wait * 0.79), breaker.isUp(now + wait)]).toEqual([false, true]);
    now += wait;
  }
  breaker.fail('refused', now);
  breaker.succeed(now + 1);
  expect([breaker.isUp(now), breaker.reason]).toEqual([true, undefined]);
});

test('requests that fail together count once', () => {
  const breaker = new CircuitBreaker();
  for (let request = 0; request < 8; request++) breaker.fail('reset', request);
  expect(breaker.isUp(500)).toBe(true);
});

test('one request at a time tries a server that has failed', () => {
  const breaker = new CircuitBreaker();
  breaker.fail('refused', 0);
  const end = breaker.begin();
  expect(breaker.isUp(1000)).toBe(false);
  end();
  expect(breaker.isUp(1000)).toBe(true);
});

test('an attempt from before the failure does not clear it', () => {
  const breaker = new CircuitBreaker();
  breaker.fail('503', 100);
  breaker.succeed(99);
  expect(breaker.isUp(101)).toBe(false);
});
