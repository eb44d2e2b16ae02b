import { expect, test } from 'vitest';
import { loopsOnItself } from './loop.ts';
import { callSchema } from './tool-call.ts';

const argumentsOf = (schema, index = 0) => schema.anyOf[index].properties.arguments;

test("two tools' definitions of one name stay apart, and a recursive one stays recursive", () => {
  const tool = (name, item) => ({ name, parameters: { $defs: { item }, properties: { a: { $ref: '#/$defs/item' } } } });
  const schema = callSchema([
    tool('x', { type: 'integer' }),
    tool('y', { type: 'array', items: { $ref: '#/$defs/item' } }),
  ]);
  expect([0, 1].map((index) => argumentsOf(schema, index).properties.a.$ref)).toEqual([
    '#/$defs/tool0-0',
    '#/$defs/tool1-0',
  ]);
  expect(schema.$defs).toEqual({
    'tool0-0': { type: 'integer' },
    'tool1-0': { type: 'array', items: { $ref: '#/$defs/tool1-0' } },
  });
});

test('only the shape is kept, and a property may have the name of a keyword', () => {
  const properties = {
    pattern: { type: 'string', pattern: '(?!a)', maxLength: 5000 },
    far: { $ref: 'https://example.com/a' },
  };
  expect(argumentsOf(callSchema([{ name: 'x', parameters: { properties, required: ['pattern'] } }]))).toEqual({
    type: 'object',
    properties: { pattern: { type: 'string' }, far: {} },
    required: ['pattern'],
  });
});

test('a tool with no schema, or one that loops, takes any object', () => {
  const schema = callSchema([{ name: 'x' }, { name: 'y', parameters: { anyOf: [{ $ref: '#' }] } }]);
  expect([argumentsOf(schema, 0), argumentsOf(schema, 1), loopsOnItself(schema)]).toEqual([
    { type: 'object' },
    { type: 'object' },
    false,
  ]);
});

test('the members of an allOf become one object, also where one holds the whole', () => {
  const allOf = [{ $ref: '#/$defs/named' }, { properties: { next: { $ref: '#' } } }];
  const $defs = { named: { type: 'object', properties: { name: { type: 'string' } }, required: ['name'] } };
  expect(callSchema([{ name: 'x', parameters: { allOf, $defs } }]).$defs['tool0-0']).toEqual({
    type: 'object',
    properties: { name: { type: 'string' }, next: { $ref: '#/$defs/tool0-1' } },
    required: ['name'],
  });
});
