import { expect, test } from 'vitest';
import { judgePin } from './pin.ts';

const A = 'a'.repeat(64);
const differingAt = (index) => `${A.slice(0, index)}b${A.slice(index + 1)}`;

test.each([
  [0, 12],
  [11, 12],
  [12, 13],
  [63, 64],
])('a mismatch at digit %i shows %i digits of both', (index, shown) => {
  const pinned = differingAt(index);
  const tags = new Map([['m:latest', [{ name: 'm:latest', digest: A }]]]);
  expect(judgePin({ model: 'm', digests: [pinned, 'c'.repeat(64)] }, '0.13.5', tags).drift.message).toBe(
    `m is ${A.slice(0, shown)}, pinned ${pinned.slice(0, shown)} or cccccccccccc`,
  );
});

test.each([
  ['bbbbbbbbbbbb:latest', '0.40.0', 'ModelMissing'],
  ['llamacpp:bbbbbbbbbbbb', '0.40.19', 'ModelMissing'],
  ['bbbbbbbbbbbb:latest', '0.33.0', undefined],
  [`sha256-${A}:latest`, '0.40.0', undefined],
])('the name %s on Ollama %s, which may read it as a digest, has the drift %s', (name, runtime, reason) => {
  const tags = new Map([[name, [{ name, digest: A }]]]);
  expect(judgePin({ model: name, digests: [A] }, runtime, tags).drift?.reason).toBe(reason);
});
