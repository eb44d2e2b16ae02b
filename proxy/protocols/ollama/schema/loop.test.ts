import { expect, test } from 'vitest';
import { loopsOnItself } from './loop.ts';

const ref = (name) => ({ $ref: `#/$defs/${name}` });

test.each([
  ['a reference to itself', { ...ref('a'), $defs: { a: ref('a') } }],
  ['a reference to the root', { $ref: '#' }],
  ['two that refer to each other', { properties: { x: ref('a') }, $defs: { a: ref('b'), b: { allOf: [ref('a')] } } }],
  ['a union that holds itself', { ...ref('a'), $defs: { a: { anyOf: [{ type: 'null' }, ref('a')] } } }],
])('%s loops', (_, schema) => {
  expect(loopsOnItself(schema)).toBe(true);
});

test.each([
  ['a tree', { ...ref('node'), $defs: { node: { type: 'object', properties: { kids: { items: ref('node') } } } } }],
  ['a list that may end', { ...ref('a'), $defs: { a: { anyOf: [{ type: 'null' }, { items: ref('a') }] } } }],
  ['two ways to one definition', { anyOf: [ref('a'), ref('b')], $defs: { a: ref('c'), b: ref('c'), c: {} } }],
  ['a dangling reference', ref('missing')],
  ['a long chain', { $defs: Object.fromEntries(Array.from({ length: 50_000 }, (_, at) => [at, ref(at + 1)])) }],
])('%s does not', (_, schema) => {
  expect(loopsOnItself(schema)).toBe(false);
});
