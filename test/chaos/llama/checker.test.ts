import { expect, test } from 'vitest';
import { judge } from './checker.ts';

const sample = { texts: { old: 'abcd', new: 'wxyz' } };
const answer = (text, model_digest) => ({ status: 200, completed: true, text, provenance: { model_digest } });

test.each([
  ['answered', answer('abcd', 'old')],
  ['answered', answer('wxyz', 'new')],
  ['wrong', answer('abcd', 'new')],
  ['wrong', answer('abc', 'old')],
  ['wrong', answer('abcd', undefined)],
  ['wrong', { ...answer('abcd', 'old'), code: 'pin_mismatch' }],
  ['cutAnswer', { status: 200, text: 'ab' }],
  ['ended in an error frame', { status: 200, text: 'wx', code: 'pin_mismatch' }],
  ['refused as pin_mismatch', { status: 503, code: 'pin_mismatch' }],
  ['lost', { lost: 'socket hang up' }],
  ['hung', { hung: true }],
])('%s: %j', (verdict, seen) => {
  expect(judge(sample, seen)).toBe(verdict);
});
