import { expect, test } from 'vitest';
import { TargetStats } from './target-stats.ts';

test("a prompt's tokens follow from earlier prompts, and one that was cut short makes no later one free", () => {
  const { rates } = new TargetStats();
  rates.add({ bytes: 996, promptTokens: 499, ms: 1, outputTokens: 0 });
  expect(rates.promptTokens(800)).toBe(400);
  rates.add({ bytes: 10_000_000, promptTokens: 512, ms: 1, outputTokens: 0 });
  expect(rates.promptTokens(800)).toBe(100);
});
