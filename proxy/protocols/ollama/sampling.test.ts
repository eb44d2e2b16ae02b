import { expect, test } from 'vitest';
import { safeSampling } from './sampling.ts';

test.each([
  [{ repeat_last_n: 2 ** 31 - 1 }, { repeat_last_n: 4096 }],
  [{ repeat_last_n: -(2 ** 31) - 1 }, { repeat_last_n: -1 }],
  [{ temperature: 1e-40 }, { temperature: 0 }],
  [
    { repeat_last_n: 64, temperature: 0.1 },
    { repeat_last_n: 64, temperature: 0.1 },
  ],
])('%j is sent as %j', (given, sent) => {
  expect(safeSampling(given, 4096, true)).toEqual(sent);
});

test.each(['repeat_penalty', 'typical_p'])('%s below 0 is refused only under a grammar', (option) => {
  expect(() => safeSampling({ [option]: -1 }, 4096, true)).toThrow(`${option}: must be above 0`);
  expect(safeSampling({ [option]: -1 }, 4096, false)).toEqual({ [option]: -1 });
});
