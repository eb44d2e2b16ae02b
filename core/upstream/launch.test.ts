import { expect, test } from 'vitest';
import { RECORDINGS } from '../../test/support/recorded-ollama.ts';
import { clash, launchOf } from './launch.ts';

const [WEIGHTS, DRAFT] = ['a', 'b'].map((digit) => digit.repeat(64));
const FROM = `# FROM tiny:latest\n\nFROM /models/blobs/sha256-${WEIGHTS}\n`;

test.each(RECORDINGS)("the cards of Ollama %s tell a Go template from the file's", (_, replies) => {
  const weights = expect.stringMatching(/^\w{64}$/);
  for (const [name, { body }] of Object.entries(replies).filter(([name]) => name.startsWith('show'))) {
    expect(launchOf(JSON.parse(body)), name).toEqual({
      weights,
      template: name === 'show own' ? 'jinja' : 'go',
      drafts: false,
    });
  }
});

test.each([
  ['a renderer', 'TEMPLATE {{ .Prompt }}\nRENDERER qwen3-coder\n', '{{ .Prompt }}', { template: 'go' }],
  ['no template', 'TEMPLATE {{ .Prompt }}\n', '{{ .Prompt }}', { template: 'none' }],
  ['a Go template with quotes', 'TEMPLATE """"a"\nTEMPLATE b"""\n', '"a"\nTEMPLATE b', { template: 'go' }],
  ['a Go template that Ollama passes over', 'TEMPLATE "{{ .Messages }}\n"\n', '{{ messages }}', { template: 'jinja' }],
  ['a draft model', `DRAFT /blobs/sha256-${DRAFT}\nTEMPLATE a\n`, 'a', { draft: DRAFT, drafts: true }],
  ['a draft in its text', `TEMPLATE a\nSYSTEM "\nDRAFT /blobs/sha256-${DRAFT}\n"\n`, 'a', { draft: undefined }],
  ['a projector', `FROM /blobs/sha256-${DRAFT}\nTEMPLATE a\n`, 'a', { weights: WEIGHTS }],
])('a model with %s', (_, rest, template, expected) => {
  expect(launchOf({ modelfile: FROM + rest, template })).toMatchObject(expected);
});

test('a model with no weights file shares no runner', () => {
  expect(launchOf({ modelfile: 'FROM tiny:mlx\nTEMPLATE a\n', template: 'a' })).toBeUndefined();
});

test.each([
  [{ template: 'jinja' }, {}, true],
  [{ template: 'jinja' }, { template: 'jinja' }, false],
  [{ template: 'jinja' }, { weights: DRAFT }, false],
  [{ draft: DRAFT }, { draft: DRAFT, template: 'jinja' }, false],
  [{ template: 'jinja' }, { template: 'none' }, true],
  [{ template: 'none' }, {}, true],
  [{ template: 'none' }, { template: 'none' }, false],
  [{ draft: DRAFT }, { draft: WEIGHTS }, true],
])('whether a pin that launches as %j clashes with %j: %s', (pin, other, expected) => {
  const use = (fields, guarded) => ({ launch: { weights: WEIGHTS, template: 'go', ...fields }, guarded });
  expect(clash(use(pin, true), use(other, false))).toBe(expected);
  expect(clash(use(other, false), use(pin, true))).toBe(expected);
  expect(clash(use(pin, false), use(other, false))).toBe(false);
});
