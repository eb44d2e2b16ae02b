import { expect, test } from 'vitest';
import { multiplying, object, REFERRING, ref } from '../../../../test/support/tool-schemas.ts';
import { toolsForOllama } from './tools.ts';

const shown = (parameters) => toolsForOllama([{ name: 'save', parameters }])[0];
const text = { type: 'string' };

test.each(Object.entries(REFERRING))('%s is written out once and for all, in a copy', (_, parameters) => {
  const before = JSON.stringify(parameters);
  const tool = shown(parameters);
  expect(JSON.stringify(tool)).toContain('street');
  expect(JSON.stringify(tool)).not.toMatch(/"\$(ref|defs)|"definitions/);
  expect(JSON.stringify(toolsForOllama([tool]))).toBe(JSON.stringify([tool]));
  expect(JSON.stringify(parameters)).toBe(before);
});

test('data and field names that look like keywords are left alone', () => {
  const fields = { $ref: text, allOf: text, definitions: text, link: { default: ref('A'), enum: [ref('A')] } };
  const parameters = object(fields, { additionalProperties: false, description: 'Links' });
  expect(shown(parameters)).toEqual({ name: 'save', parameters });
});

test('a target and the keywords beside its reference both count', () => {
  const A = object({ a: text }, { required: ['a'], description: 'A thing' });
  const field = { ...ref('A'), properties: { a: { enum: ['x'] }, b: text }, required: ['b'], description: 'Mine' };
  expect(shown(object({ field }, { $defs: { A } })).parameters.properties.field).toEqual(
    object({ a: { ...text, enum: ['x'] }, b: text }, { required: ['a', 'b'], description: 'A thing\nMine' }),
  );
});

test('a recursive schema is written once, and named where it comes again', () => {
  const Node = object({ next: ref('Node') });
  const again = { type: 'object', description: 'Follows the schema #/$defs/Node.' };
  expect(shown(object({ head: ref('Node'), tail: ref('Node') }, { $defs: { Node } })).parameters).toEqual(
    object({ head: object({ next: again }, { description: 'This is the schema #/$defs/Node.' }), tail: again }),
  );
  expect(shown(object({ next: { $ref: '#' } }))).toEqual({
    name: 'save',
    description: 'Parameters: This is the schema #.',
    parameters: object({ next: { type: 'object', description: 'Follows the schema #.' } }),
  });
});

test('models that all refer to each other are each written once', () => {
  const names = Array.from({ length: 15 }, (_, n) => `M${n}`);
  const links = Object.fromEntries(names.map((name) => [name, ref(name)]));
  const $defs = Object.fromEntries(names.map((name) => [name, object({ own: text, ...links })]));
  expect(JSON.stringify(shown(object(links, { $defs }))).match(/"own"/g)).toHaveLength(15);
});

test('references that lead only to each other end', () => {
  const { parameters } = shown(object({ field: ref('A') }, { $defs: { A: ref('B'), B: ref('A') } }));
  expect(parameters.properties.field.description).toContain('#/$defs/A');
});

test.each(['#/$defs/Gone', '#anchor', '#/%', 'other.json#/a'])('%s cannot be followed, so it is named', ($ref) => {
  const $defs = { A: { $anchor: 'anchor', ...text } };
  const tool = shown(object({ field: { $ref }, other: ref('A') }, { $defs }));
  expect(tool.parameters).toEqual(
    object({ field: { description: `Follows the schema ${$ref}.` }, other: $defs.A }, { $defs }),
  );
  expect(toolsForOllama([tool])).toEqual([tool]);
});

const aliases = Object.fromEntries(Array.from({ length: 50_000 }, (_, n) => [`A${n}`, ref(`A${n + 1}`)]));
test.each([
  ['grows too large', multiplying(20, 10)],
  ['is nested too deeply', multiplying(1000, 1)],
  ['is nested too deeply', { ...ref('A0'), $defs: aliases }],
])('a schema that %s is refused (%#)', (words, parameters) => {
  expect(() => shown(parameters)).toThrow(
    expect.objectContaining({ kind: 'unsupported', message: expect.stringContaining(words) }),
  );
});
