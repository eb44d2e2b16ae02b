import { expect, test } from 'vitest';
import { UpstreamError } from '../../core/upstream/error.ts';
import { isRerank } from '../inference.ts';
import { diagnose } from './diagnose.ts';

test.each([
  [
    'a reranker, which can do nothing else',
    { kind: 'embedding', query: 'a', inputs: ['b'] },
    ({ request }) => isRerank(request),
  ],
  ['a model that fails on one format', { kind: 'completion', prompt: 'a' }, ({ plan }) => !plan.format],
])('one failed request is not held against %s', async (_, request, answers) => {
  const error = new UpstreamError('error', 'answered 500');
  const session = { call: async (call) => (answers(call) ? {} : Promise.reject(error)) };
  const endpoint = { target: {}, server: { reuse() {}, dial: () => session, keep() {} }, answered() {} };
  const failed = {
    endpoint,
    request,
    plan: { format: 'json' },
    verifier: () => ({ check: {} }),
    confirm: async () => {},
  };
  expect((await diagnose(error, failed)).details.inputOnly).toBe(true);
});
