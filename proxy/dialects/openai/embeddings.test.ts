import { expect, test } from 'vitest';
import { decodeEmbeddings } from './embeddings.ts';

test('one input is a list of one, and comes back as floats', () => {
  expect(decodeEmbeddings({ model: 'tiny', input: 'hi', encoding_format: null, user: 'me' })).toEqual({
    model: 'tiny',
    encoding: 'float',
    request: { kind: 'embedding', inputs: ['hi'] },
  });
});

test.each([
  [{ input: [] }, 'input: must not be empty'],
  [{ input: ['a', ''] }, 'input[1]: must not be empty'],
  [{ input: [[1, 2]] }, 'input[0]: must be text, not token ids'],
  [{ input: 'a', encoding_format: 'int8' }, 'encoding_format:'],
])('%j is a 400', (body, message) => {
  expect(() => decodeEmbeddings({ model: 'tiny', ...body })).toThrow(
    expect.objectContaining({ status: 400, message: expect.stringContaining(message) }),
  );
});
