import { expect, test } from 'vitest';
import { decodeCompletion } from './completions.ts';

const decode = (body) => decodeCompletion({ model: 'tiny', prompt: 'hi', ...body }).request;

test('a list of one prompt, with the defaults that LangChain spells out, is one completion', () => {
  const body = { prompt: ['hi'], suffix: '!', n: 1, best_of: 1, echo: false, logit_bias: {}, logprobs: null, seed: 1 };
  expect(decode(body)).toEqual({ kind: 'completion', stream: false, prompt: 'hi', suffix: '!', sampling: { seed: 1 } });
});

test.each([
  [{ prompt: '' }, 'prompt[0]: must not be empty'],
  [{ prompt: [] }, 'prompt: must not be empty'],
  [{ prompt: null }, 'prompt: must be a string or a list'],
  [{ prompt: ['a', 'b'] }, 'prompt: must be one prompt'],
  [{ prompt: [1, 2] }, 'prompt[0]: must be text, not token ids'],
  [{ echo: true }, 'echo: is refused'],
  [{ best_of: 2 }, 'best_of: is refused'],
])('%j is a 400', (body, message) => {
  expect(() => decode(body)).toThrow(
    expect.objectContaining({ status: 400, message: expect.stringContaining(message) }),
  );
});
