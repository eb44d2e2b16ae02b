import { expect, test } from 'vitest';
import { refusal } from './refusal.ts';

test.each([
  [['unreachable', 'rejected'], 'invalid_request'],
  [['unsupported', 'unsupported'], 'invalid_request'],
  [['unsupported', 'unreachable'], 'backend_unavailable'],
  [['drift', 'overflow'], 'context_exceeded'],
  [['over-budget', 'unsupported'], 'context_exceeded'],
  [['over-budget', 'unreachable'], 'backend_unavailable'],
  [['error', 'drift', 'unreachable'], 'pin_mismatch'],
  [['drift', 'unreachable', 'full'], 'busy'],
  [['denied', 'full'], 'busy'],
  [['unreachable', 'denied', 'drift'], 'forbidden'],
  [['error', 'error'], 'backend_error'],
  [['error', 'overloaded'], 'backend_unavailable'],
  [['incomplete'], 'backend_unavailable'],
  [['too-large', 'too-large'], 'answer_too_large'],
  [['too-large', 'unreachable'], 'backend_unavailable'],
  [[], 'backend_unavailable'],
])('%j is %s', (kinds, code) => {
  expect(refusal(kinds).code).toBe(code);
});
