import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { canonicalName } from '../../core/table/model-name.ts';
import { anyText, forAll } from '../../test/support/property.ts';
import { ProxyError } from '../errors.ts';
import { RouteTable } from './route-table.ts';

// Few values, so that names often differ in one part only, or hold a default in the wrong place.
const name = fc.record({
  host: fc.constantFrom('registry.ollama.ai', 'ollama.com', 'hf.co', 'box:5000'),
  namespace: fc.constantFrom('library', 'team'),
  model: fc.constantFrom('qwen', 'qwen2.5', 'library', 'latest'),
  tag: fc.constantFrom('latest', '7b', 'q4_0'),
});
const whole = ({ host, namespace, model, tag }) =>
  `${host.replace('ollama.com', 'registry.ollama.ai')}/${namespace}/${model}:${tag}`;

/** The ways in which Ollama lets a name be written. */
function spellings({ host, namespace, model, tag }) {
  const prefixes = [`${host}/${namespace}/`, `https://${host}/${namespace}/`];
  if (host === 'registry.ollama.ai') prefixes.push(`${namespace}/`, ...(namespace === 'library' ? [''] : []));
  const suffixes = [`:${tag}`, `:${tag}:local`, ...(tag === 'latest' ? ['', ':local'] : [])];
  const bare = fc.tuple(fc.constantFrom(...prefixes), fc.constantFrom(...suffixes)).map((ends) => ends.join(model));
  return fc.tuple(fc.mixedCase(bare), fc.constantFrom('', ' ')).map(([text, space]) => space + text + space);
}
const spelt = name.chain((parts) => spellings(parts).map((text) => ({ id: whole(parts), text })));
const pins = fc.uniqueArray(spelt, { selector: ({ id }) => id, maxLength: 40, size: 'max' });

const tableOf = (pinned) => {
  const models = pinned.map(({ id, text }) => ({ model: id, names: [text], default: false, targets: [] }));
  return new RouteTable({ revision: 'r', models, backends: {}, refusals: [] });
};

test('a name finds its own pin in any spelling, and never another', () =>
  forAll([pins, spelt], (pinned, { id, text }) => {
    expect(tableOf(pinned).find(text)?.model.model).toBe(pinned.find((pin) => pin.id === id)?.id);
  }));

test('the canonical name is one of the spellings', () =>
  forAll([spelt], ({ text }) => expect(canonicalName(canonicalName(text))).toBe(canonicalName(text))));

test('any other text is refused as not pinned', () =>
  forAll([pins, fc.oneof(anyText(), fc.constantFrom('__proto__', 'constructor', 'undefined'))], (pinned, text) => {
    const resolve = () => tableOf(pinned).resolve(text);
    expect(resolve).toThrow(ProxyError);
    expect(resolve).toThrow('is not pinned');
  }));
