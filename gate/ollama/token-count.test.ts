import { expect, test } from 'vitest';
import { TokenCount } from './token-count.ts';

test('counts the same wherever the answer is cut, and not what the model writes', () => {
  const frames = [
    { response: 'a' },
    { response: '' },
    { response: '{"eval_count":9}' },
    { done_reason: 'length', prompt_eval_count: 123, eval_count: 45, note: '{"eval_count":9}' },
  ];
  const text = frames.map((frame) => `${JSON.stringify(frame)}\n`).join('');
  for (let size = 1; size <= text.length; size++) {
    const count = new TokenCount();
    for (let at = 0; at < text.length; at += size) count.add(text.slice(at, at + size));
    expect([count.pieces, count.ending]).toMatchObject([2, { finish: 'length', promptTokens: 123, outputTokens: 45 }]);
  }
});

test.each([
  ['a schema that the answer repeats', '{"schema":{"input_tokens":1,"output_tokens":1}} {"delta":"a"} {"delta":"b"}'],
  ['the zeros of a completion', '{"text":"a","usage":{"prompt_tokens":0,"completion_tokens":0}}'.repeat(2)],
])('an answer that broke off is not counted by %s', (_, text) => {
  const count = new TokenCount();
  count.add(text);
  expect(count.ending).toMatchObject({ promptTokens: undefined, outputTokens: 2 });
});
