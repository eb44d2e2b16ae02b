import { expect, test } from 'vitest';
import { MemoryBudget, MemoryReservation } from '../pipeline/memory.ts';
import { readJson } from './read-json.ts';

/** What parsing adds to the body's own bytes. */
function charged(json) {
  const budget = new MemoryBudget(2 ** 30, 'proxy');
  readJson(Buffer.from(`{"a":${json}}`), 64, new MemoryReservation(budget));
  return budget.held;
}

const letters = 'x'.repeat(10_000);

test.each(['🙂', '\\u6a21'])('one %s makes a text count twice, as V8 keeps it', (wide) => {
  expect(charged(`"${wide}${letters}"`)).toBeGreaterThan(letters.length);
});

test.each([letters, `é${letters}`, `\\u003c${letters}`, '模'.repeat(10_000)])('other text counts once: %#', (text) => {
  expect(charged(`"${text}"`)).toBeLessThan(100);
});

test('a value counts for at least what an empty object takes', () => {
  expect(charged(`[${'0,'.repeat(999)}0]`)).toBeGreaterThan(1000 * 56);
});
