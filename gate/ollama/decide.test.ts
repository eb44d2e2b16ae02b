import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { canonicalName } from '../../core/table/model-name.ts';
import { forAll } from '../../test/support/property.ts';
import { decide, RULES } from './decide.ts';

const isPinned = (name) => canonicalName(name) === 'tiny:latest';
const outcome = (route, body) => {
  try {
    return decide(RULES[route], body, isPinned) ? 'passes' : 'ordinary';
  } catch (error) {
    return error.status;
  }
};

test.each([
  ['POST /api/chat', { MODEL: 'hf.co/Org/Repo-GGUF:Q4_K_M' }, 'passes'],
  ['POST /api/chat', { model: 'http://127.0.0.1:5000/a/b:c:local', tools: [{ type: 'function' }] }, 'passes'],
  ['POST /api/chat', { model: ' TINY:local' }, 'ordinary'],
  ['POST /api/chat', {}, 'ordinary'],
  ['POST /api/chat', { model: ['other'] }, 400],
  ['POST /api/chat', { model: 'other:cloud:local' }, 403],
  ['POST /v1/messages', { model: 'other', toolſ: [{ TYPE: 'web_search_20250305' }] }, 403],
  ['POST /v1/responses', { model: 'other', tools: [{ type: 'function', Type: 'web_search' }] }, 400],
  ['POST /api/show', { model: '', name: 'tiny' }, 'ordinary'],
  ['POST /api/pull', { model: 'other', name: 'tiny' }, 403],
  ['POST /api/create', { model: 'new', from: 'other', remote_hoſt: 'elsewhere' }, 403],
  ['POST /api/create', { model: 'new', from: 'big:120b-cloud' }, 403],
  ['POST /api/copy', { source: 'other', destination: 'a/../tiny' }, 400],
  ['POST /api/create', { model: 'new', list: ['other', 'another'] }, 'passes'],
  ['POST /api/create', { model: 'new', liſt: ['other', 'ollama.com/library/tiny'] }, 403],
  ['POST /api/create', { model: 'new', list: ['ggml:0123456789ab'] }, 403],
  ['POST /api/create', { model: 'new', list: [['tiny']] }, 400],
  ['POST /api/push', { model: 'sha256:0123456789ab' }, 403],
  ['POST /api/show', { name: 'library/0123456789AB:latest' }, 403],
  ['POST /api/chat', { model: 'other:0123456789ab' }, 'passes'],
  ['DELETE /api/delete', { model: 'ollama.com/library/tiny' }, 403],
  ['DELETE /api/delete', {}, 400],
])('%s with %j: %s', (route, body, expected) => {
  expect(outcome(route, body)).toBe(expected);
});

/** Ollama's `ParseRef` and `ParseName`, which cut a name from its end. */
function ollamaReads(raw) {
  const ref = raw.trim().toLowerCase();
  if (/:\s*([^:/]*-)?cloud$/.test(ref)) return 'cloud';
  const name = ref.replace(/:\s*local$/, '');
  const colon = name.lastIndexOf(':');
  const [path, tag] = colon > name.lastIndexOf('/') ? [name.slice(0, colon), name.slice(colon + 1)] : [name, 'latest'];
  const [model, namespace = 'library', ...host] = path.split('/').reverse();
  return `${host.reverse().join('/').split('://').at(-1) || 'registry.ollama.ai'}/${namespace}/${model}:${tag}`;
}

test('no body that passes names a pinned or cloud model, as Go reads it', async () => {
  const some = (...parts) => fc.constantFrom('', '', ...parts);
  const name = fc
    .tuple(
      some(' ', '\u0085', 'https://', 'x+y://', '/'),
      some('library/', 'Registry.ollama.ai/LIBRARY/', 'Ollama.com/library/', 'a/'),
      fc.constantFrom('tiny', 'TINY', 'other', 'other'),
      some(':latest', ':Latest', ':b', ':b-cloud'),
      some(':local', ': local', ':CLOUD', '@sha256:0', '\n', '\u0085'),
    )
    .map((parts) => parts.join(''));
  const keys = ['model', 'Model', 'name', 'NAME', 'from', 'source', 'ſource', 'destination', 'deſtination'];
  const body = fc.dictionary(fc.constantFrom(...keys), fc.oneof(name, fc.constant('other')), { maxKeys: 4 });
  let passed = 0;
  await forAll(
    [fc.constantFrom(...Object.keys(RULES)), body],
    (route, body) => {
      if (outcome(route, body) !== 'passes') return;
      passed += 1;
      for (const [key, value] of Object.entries(body)) {
        if (!RULES[route].names.some((field) => field.toUpperCase() === key.toUpperCase())) continue;
        expect(ollamaReads(value)).not.toMatch(/^(cloud|(registry\.ollama\.ai|ollama\.com)\/library\/tiny:latest)$/);
      }
    },
    5000,
  );
  expect(passed).toBeGreaterThan(200);
});
