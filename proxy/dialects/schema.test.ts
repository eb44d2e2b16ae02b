import { expect, test } from 'vitest';
import { decode, modelName } from './schema.ts';

test("a model's name cannot be padded to any length, as each frame of a stream would repeat it", () => {
  expect(decode(modelName, ' tiny ')).toBe(' tiny ');
  expect(() => decode(modelName, 'tiny'.padEnd(2000))).toThrow('must be the name of a model');
});
