import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { anyText, forAll } from '../../test/support/property.ts';
import { ProxyError } from '../errors.ts';
import { MemoryBudget, MemoryReservation } from '../pipeline/memory.ts';
import { readJson } from './read-json.ts';

const { object } = fc.letrec((tie) => ({
  value: fc.oneof({ maxDepth: 8 }, anyText(), fc.integer(), tie('object'), fc.array(tie('value'), { maxLength: 3 })),
  object: fc.dictionary(anyText(), tie('value'), { maxKeys: 3, noNullPrototype: true }),
}));

const depthOf = (value) => (typeof value === 'object' ? 1 + Math.max(0, ...Object.values(value).map(depthOf)) : 0);
const read = (bytes, depth) =>
  readJson(Buffer.from(bytes), depth, new MemoryReservation(new MemoryBudget(2 ** 30, 'proxy')));

test('the scan finds the true depth, whatever brackets, quotes and backslashes the strings hold', () =>
  forAll([object, fc.nat(2)], (value, indent) => {
    const text = JSON.stringify(value, null, indent);
    expect(read(text, depthOf(value))).toEqual(value);
    expect(() => read(text, depthOf(value) - 1)).toThrow('levels deep');
  }));

test('JSON that is cut short is refused', () =>
  forAll([object, fc.nat()], (value, place) => {
    const bytes = Buffer.from(JSON.stringify(value));
    expect(() => read(bytes.subarray(0, place % bytes.length), 64)).toThrow(ProxyError);
  }));
