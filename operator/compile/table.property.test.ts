import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { canonicalName } from '../../core/table/model-name.ts';
import { parseTable } from '../../core/table/table.ts';
import { backend, compile, DIGEST, OTHER_DIGEST, pin } from '../../test/support/operator-fixtures.ts';
import { forAll } from '../../test/support/property.ts';
import { compileTable } from './table.ts';

const BACKENDS = ['ai/gpu', 'ai/cpu', 'app/gpu'].map((id) => backend(id));
const name = fc.constantFrom('qwen', 'Qwen:latest', 'library/qwen', 'qwen:7b', 'llama', 'text', 'team/text');

/** Pins that clash often. Some are invalid, and some have lost their backends. */
const pins = fc
  .uniqueArray(
    fc.record({
      id: fc.constantFrom(...['ai', 'app'].flatMap((namespace) => [...'abcd'].map((own) => `${namespace}/${own}`))),
      year: fc.integer({ min: 2024, max: 2026 }),
      spec: fc.record({
        model: name,
        aliases: fc.uniqueArray(name, { maxLength: 2 }),
        default: fc.boolean(),
        digest: fc.constantFrom(DIGEST, OTHER_DIGEST, `sha256:${DIGEST}`, 'short'),
        backends: fc.subarray([{ name: 'gpu' }, { name: 'cpu', runnerOptions: { num_gpu: 0 } }, { name: 'gone' }], {
          minLength: 1,
        }),
      }),
    }),
    { selector: ({ id }) => id, maxLength: 8 },
  )
  .map((all) => all.map(({ id, year, spec }) => pin(id, spec, { creationTimestamp: `${year}-01-01T00:00:00Z` })));

const compiled = (resources, maxBytes) => compileTable(compile(...BACKENDS, ...resources), 'app', maxBytes);
const entriesOf = ({ models, refusals }) => [...models, ...refusals];
const askedBy = ({ spec }) => [spec.model, ...spec.aliases].map(canonicalName);
const idOf = ({ metadata }) => `${metadata.namespace}/${metadata.name}`;

test('the order of the resources does not change a byte', () => {
  const twice = pins.chain((all) => fc.tuple(fc.constant(all), fc.shuffledSubarray(all, { minLength: all.length })));
  return forAll([twice], ([first, second]) => expect(compiled(second).text).toBe(compiled(first).text));
});

test("each name has one holder that asked for it, the consumer's own if there is one", () =>
  forAll([pins], (resources) => {
    const entries = entriesOf(parseTable(compiled(resources).text));
    for (const wanted of new Set(resources.flatMap(askedBy))) {
      const askers = resources.filter((resource) => askedBy(resource).includes(wanted)).map(idOf);
      const own = askers.filter((id) => id.startsWith('app/'));
      const holders = entries.filter(({ names }) => names.map(canonicalName).includes(wanted));
      expect(holders).toHaveLength(1);
      expect(own.length > 0 ? own : askers).toContain(holders[0].resource);
    }
    expect(entries.filter((entry) => entry.default).length).toBe(Number(resources.some(({ spec }) => spec.default)));
  }));

test('a model is served only at its own digest, by backends of its own namespace', () =>
  forAll([pins], (resources) => {
    for (const { resource, targets } of parseTable(compiled(resources).text).models) {
      const { spec, metadata } = resources.find((each) => idOf(each) === resource);
      for (const target of targets) {
        expect(target.digests).toEqual([spec.digest.replace('sha256:', '')]);
        expect(spec.backends.map(({ name }) => `${metadata.namespace}/${name}`)).toContain(target.backend);
      }
    }
  }));

test('a table fits its limit, and what it cannot serve is reported and passes to no other pin', () =>
  forAll([pins, fc.nat(3000)], (resources, maxBytes) => {
    const { text, overflowed } = compiled(resources, maxBytes);
    const [tight, roomy] = [parseTable(text), parseTable(compiled(resources).text)];
    expect(Buffer.byteLength(text)).toBeLessThanOrEqual(maxBytes + compiled([]).text.length);
    expect(tight.models).toEqual(roomy.models.filter(({ resource }) => !overflowed.includes(resource)));
  }));

test('a sidecar reads every entry as it was written, however full the table', () =>
  forAll([pins, fc.nat(6000)], (resources, maxBytes) => {
    const { text } = compiled(resources, maxBytes);
    expect(parseTable(text)).toEqual(JSON.parse(text));
  }));
