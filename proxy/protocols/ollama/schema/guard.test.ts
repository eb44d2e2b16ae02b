import { expect, test } from 'vitest';
import { fitsGrammar, safeFormat } from './guard.ts';

const field = (a) => ({ type: 'object', properties: { a } });
const sent = (a, runtime = '0.24.0', outputTokens = 4096) => safeFormat(field(a), runtime, outputTokens).properties.a;
const many = (count, make) => Object.fromEntries(Array.from({ length: count }, (_, at) => [`k${at}`, make(at)]));
const chain = (length, link) => ({
  $ref: '#/$defs/k0',
  $defs: { ...many(length, (at) => link({ $ref: `#/$defs/k${at + 1}` })), [`k${length}`]: {} },
});

/** Ollama matches a pattern against the JSON text of a string. */
const allows = (pattern, text) =>
  new RegExp(pattern.replaceAll(/\\U([\da-f]{8})/g, '\\u{$1}'), 'u').test(JSON.stringify(text).slice(1, -1));

test.each([
  { type: 'string', pattern: '^[a-z]{2,8}(-[0-9]+)?\\.txt$' },
  { type: 'string', pattern: 'unanchored, which Ollama refuses by itself: \\d' },
  { type: 'string', maxLength: 2000 },
  { type: 'string', format: 'date', maxLength: 5000 },
  { type: 'number', minimum: 2, maximum: 1 },
  { enum: ['a'], pattern: '^(?!a)$', default: { pattern: '^\\b$' } },
  { properties: { pattern: { type: 'string' }, next: { $ref: '#/properties/a' } } },
])('%j is sent as it is', (a) => {
  const schema = field(a);
  expect(safeFormat(schema, '0.24.0', 4096)).toBe(schema);
});

test.each([
  ['^\\d{5}$', '12345', '1234', '1234a'],
  ['^(?:a|\\w\\-)+?$', 'a_-a', '', 'b'],
  ['^[^\\d\\s]\\s\\S$', '"\n\\', 'é é', '1 a', 'a  '],
  ['^ab\\.?é+$', 'abéé', 'ab.é', 'é'],
  ['^\\d]}$|^(?<x>\\/)$', '1]}', '/', '1'],
  ['^(?!^[-+.]*$)[+-]?0*\\d*\\.?\\d*$', '-01.5', '.5', '5.', '-.', ''],
  [
    String.raw`^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$`,
    'a.b@c.no',
    '.a@c.no',
    'a..b@c.no',
    'a.@c.no',
  ],
  ['^\\D.$', 'a"', '😀😀', 'a\n'],
])('%s becomes a pattern for the same strings', (pattern, ...texts) => {
  const safe = sent({ pattern }).pattern;
  expect(safe).not.toMatch(/\(\?|\\[^xU]/);
  expect(texts.map((text) => allows(safe, text))).toEqual(
    texts.map((text) => new RegExp(pattern, pattern.includes('.$') ? 'u' : '').test(text)),
  );
});

test.each([
  [0, 5000],
  [3, 2001],
  [2500, 4700],
])('a length of %i to %i becomes a pattern with those very bounds', (minLength, maxLength) => {
  const { pattern, ...rest } = sent({ type: 'string', minLength, maxLength });
  const lengths = [minLength - 1, minLength, 2000, 3000, maxLength - 1, maxLength, maxLength + 1].filter((n) => n >= 0);
  expect(rest).toEqual({ type: 'string' });
  expect(lengths.filter((n) => allows(pattern, '"'.repeat(n)))).toEqual(
    lengths.filter((n) => n >= minLength && n <= maxLength),
  );
});

test('a number of items that the answer cannot reach is lowered or removed', () => {
  expect(sent({ items: {}, maxItems: 5000 }, '0.24.0', 1000).maxItems).toBe(2000);
  expect(sent({ items: {}, maxItems: 1e9 })).toEqual({ items: {} });
  expect(sent({ items: {}, maxItems: 5000 }, '0.11.11').maxItems).toBe(5000);
});

test('bounds are brought within 64 bits, and a high one gets an opposite', () => {
  expect(sent({ type: 'integer', minimum: 0, maximum: 2 ** 63 })).toEqual({ type: 'integer', minimum: 0 });
  expect(sent({ type: 'integer', minimum: 1e16 })).toEqual({ type: 'integer', minimum: 1e16, maximum: 9e18 });
});

test('a large grammar gets room, and the schema that was given stays as it was', () => {
  const schema = { properties: many(12, () => ({ type: 'integer', minimum: -(2 ** 53), maximum: 2 ** 53 })) };
  const { $comment, ...rest } = safeFormat(schema, '0.24.0', 4096);
  expect([rest, $comment.length > 20_000, fitsGrammar(schema)]).toEqual([schema, true, false]);
});

test('an allOf that only wraps a reference to its own parent becomes that reference', () => {
  const $ref = '#/properties/a';
  expect(sent({ properties: { next: { allOf: [{ $ref }] } } }).properties.next.$ref).toBe($ref);
});

test.each([
  [{ pattern: '^(?!\\.)a$' }, 'pattern uses (?!'],
  [{ pattern: '^\\bx$' }, 'pattern uses \\b'],
  [{ pattern: '^(a*)*$' }, 'pattern repeats a part that can be empty'],
  [{ pattern: '^*$' }, 'pattern has * with nothing to repeat'],
  [{ pattern: '^a{3,1}$' }, 'pattern has a least count'],
  [{ pattern: `^${'('.repeat(50_000)}$` }, 'pattern is nested too deeply'],
  [{ type: 'string', minLength: 3, maxLength: 1 }, 'maxLength is negative, or'],
  [{ items: {}, maxItems: 5000 }, 'maxItems is over 2001'],
  [{ type: 'integer', minimum: 2, maximum: 1 }, 'minimum leaves no integer'],
  [{ anyOf: [] }, 'anyOf is empty'],
  [{ properties: { ']': {} }, additionalProperties: true }, 'properties/] has ]'],
])('case %# is refused with its keyword and path', (a, reason) => {
  expect(() => sent(a)).toThrow(
    expect.objectContaining({ kind: 'unsupported', message: expect.stringContaining(`#/properties/a/${reason}`) }),
  );
});

test('from 0.30, only what llama-server dies of is kept from it', () => {
  for (const a of [{ pattern: '^(?!\\.)\\d$' }, { type: 'string', maxLength: 5000 }, { items: {}, maxItems: 5000 }]) {
    expect(sent(a, '0.32.15')).toBe(a);
  }
  expect(() => sent({ pattern: '^*$' }, '0.32.15')).toThrow('nothing to repeat');
  expect(() =>
    safeFormat(
      chain(50_000, (next) => next),
      '0.32.15',
      4096,
    ),
  ).toThrow('nested too deeply');
});

test.each([
  ['nested too deeply', chain(50_000, (next) => next)],
  ['too many alternatives', chain(60, (next) => ({ anyOf: [next, next] }))],
  ['too large', chain(60, (next) => ({ properties: { a: { allOf: [next] }, b: { allOf: [next] } } }))],
])('references that multiply the work end as %s', (reason, schema) => {
  expect(() => safeFormat(schema, '0.24.0', 4096)).toThrow(reason);
});
