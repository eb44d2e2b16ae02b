// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are Flux variables
import { chmodSync, lstatSync, readdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { parse } from 'yaml';
import { digestOf } from '../../../core/registry/manifest.ts';
import { folderOf, manifestText, modelYaml, stream } from '../../../test/support/manifests.ts';
import { splitName, upstreamOf } from '../upstream.ts';
import { update } from './run.ts';

const [M0, M1, M2, M3] = [0, 1, 2, 3].map(manifestText);
const [D0, D1, D2, D3] = [M0, M1, M2, M3].map(digestOf);
const HEAD = 'apiVersion: modelpin.dev/v1alpha1\nkind: PinnedModel\nmetadata: {name: a}\n';
const pin = (spec) => `${HEAD}spec:\n  model: qwen\n${spec}  backends: [{name: gpu}]\n  context: {tokens: 8192}\n`;

afterEach(() => vi.restoreAllMocks());

/** Every tag is M2, unless `tags` has another answer for the end of its REPOSITORY:TAG. */
async function updateIn(paths, { tags = {}, ...options } = {}) {
  const lines = [];
  for (const level of ['log', 'error']) vi.spyOn(console, level).mockImplementation((line) => lines.push(line));
  async function manifest({ name }, tag) {
    const [, answer = M2] = Object.entries(tags).find(([end]) => `${name}:${tag}`.endsWith(end)) ?? [];
    return typeof answer === 'function' ? answer() : answer;
  }
  const source = () => ({ read: () => [Buffer.from('{}')] });
  const code = await update(paths, { accept: 1, ...options }, { registry: { manifest, source } });
  return { code, output: lines.join('\n') };
}

async function updated(contents, options) {
  const file = join(folderOf({ 'a.yaml': contents }), 'a.yaml');
  const result = await updateIn([file], options);
  return { ...result, text: readFileSync(file, 'utf8'), bytes: readFileSync(file) };
}

const locked = (digests, manifests) =>
  `${digests}  delivery:\n    manifests:${manifests}\n    repositories: [r.test/a/qwen]\n`;

test.each([
  ['a new list', `  digest: sha256:${D1} # why\n`, `  digest: sha256:${D2} # why\n  alsoAccept:\n    - sha256:${D1}\n`],
  ['quotes', `  digest: '${D1.toUpperCase()}'\n  alsoAccept: []\n`, `  digest: '${D2}'\n  alsoAccept: ['${D1}']\n`],
  ['a null', `  digest: "${D1}"\n  alsoAccept: # old\n`, `  digest: "${D2}"\n  alsoAccept: # old\n    - "${D1}"\n`],
  ['a folded digest', `  digest: >-\n    ${D1}\n`, `  digest: >-\n    ${D2}\n  alsoAccept:\n    - ${D1}\n`],
  [
    'comments in a list',
    `  alsoAccept:\n  - ${D0} # May\n  # June\n  - ${D3}\n  digest: ${D1}\n`,
    `  alsoAccept:\n  - ${D1}\n  # May\n  # June\n  digest: ${D2}\n`,
  ],
  ['a flow list', `  digest: ${D1}\n  alsoAccept: [ ${D0}, ${D3} ]\n`, `  digest: ${D2}\n  alsoAccept: [ ${D1} ]\n`],
  [
    'a lock',
    locked(`  digest: ${D1}\n  alsoAccept: [${D0}]\n`, `\n      - '${M1}'\n      - |- # May\n        ${M0}`),
    locked(`  digest: ${D2}\n  alsoAccept: [${D1}]\n`, `\n      - '${M2}'\n      - '${M1}'\n      # May`),
  ],
  [
    'a staged digest',
    locked(`  digest: ${D1}\n  alsoAccept: [${D2}]\n`, ` ['${M1}', '${M2}']`),
    locked(`  digest: ${D2}\n  alsoAccept: [${D1}]\n`, ` ['${M1}', '${M2}']`),
  ],
  [
    'a lock with no manifest',
    `  digest: ${D1}\n  alsoAccept: ~\n  delivery: {repositories: [r.test/a/b]}\n`,
    `  digest: ${D2}\n  alsoAccept: [${D1}]\n  delivery: {manifests: ['${M2}'], repositories: [r.test/a/b]}\n`,
  ],
])('keeps the layout of %s, and then has nothing to do', async (_, before, after) => {
  expect(await updated(pin(before))).toMatchObject({ code: 0, text: pin(after) });
  expect(await updated(pin(after))).toMatchObject({ text: pin(after), output: '1 pin checked, no tag has moved' });
});

test.each([
  ['CRLF', (text) => Buffer.from(text.replaceAll('\n', '\r\n'))],
  ['CR', (text) => Buffer.from(text.replaceAll('\n', '\r'))],
  ['byte order marks', (text) => Buffer.from(text.replace(/^apiVersion/gm, '\uFEFF$&'))],
  ['UTF-16', (text) => Buffer.from(`\uFEFF${text.replaceAll('\n', '\r\n')}`, 'utf16le')],
  ['big-endian UTF-16', (text) => Buffer.from(`\uFEFF${text}`, 'utf16le').swap16()],
  ['no last line break', (text) => Buffer.from(text.trimEnd())],
  ['indented documents', (text) => Buffer.from(text.replace(/^(?=[^-\n])/gm, '  '))],
])('keeps %s', async (_, save) => {
  const file = (last) => save(stream('kind: Service # é 模型\n', ...Array(2).fill(pin('') + last)));
  const { bytes } = await updated(file(`  digest: ${D1}\n`));
  expect(bytes).toEqual(file(`  digest: ${D2}\n  alsoAccept:\n    - ${D1}\n`));
});

test.each([0, 2])('JSON with an indent of %i stays JSON', async (indent) => {
  const json = (digest, alsoAccept, manifests) => ({
    apiVersion: 'modelpin.dev/v1alpha1',
    kind: 'PinnedModel',
    metadata: { name: 'a' },
    spec: {
      model: 'qwen',
      digest,
      alsoAccept,
      backends: [{ name: 'gpu' }],
      context: { tokens: 8 },
      delivery: { manifests, repositories: ['r.test/a/b'] },
    },
  });
  const list = (...items) => ({ kind: 'List', items });
  const before = list(json(D1, undefined, [M1]), json(D1, [D0, D3], [M0, M1, M3]));
  const { text } = await updated(JSON.stringify(before, null, indent));
  expect(JSON.parse(text)).toEqual(list(...Array(2).fill(json(D2, [D1], [M2, M1]))));
});

test('names each digest that it drops, and --accept keeps more', async () => {
  const before = pin(`  digest: ${D1}\n  alsoAccept: [${D0}, ${D3}]\n`);
  const { text, output } = await updated(before, { accept: 2 });
  expect(text).toContain(`alsoAccept: [${D1}, ${D0}]`);
  expect(output.match(/\S+(?= is no longer accepted)/g)).toEqual([`sha256:${D3}`]);
});

test('a locked pin keeps three earlier digests and their manifests, unless --accept says otherwise', async () => {
  let text = pin(locked(`  digest: ${D0}\n`, ` ['${M0}']`));
  const updateTo = async (manifest, accept) => ({ text } = await updated(text, { accept, tags: { latest: manifest } }));
  for (const manifest of [M1, M2, M3]) await updateTo(manifest);
  expect(parse(text).spec).toMatchObject({ alsoAccept: [D2, D1, D0], delivery: { manifests: [M3, M2, M1, M0] } });
  await updateTo(manifestText(4));
  expect(parse(text).spec.alsoAccept).toEqual([D3, D2, D1]);
  await updateTo(M0, 1);
  expect(parse(text).spec.alsoAccept).toEqual([digestOf(manifestText(4))]);
});

test('a pin that is not locked keeps one', async () => {
  const { text } = await updated(pin(`  digest: ${D1}\n  alsoAccept: [${D0}]\n`), { accept: undefined });
  expect(parse(text).spec.alsoAccept).toEqual([D1]);
});

test("each backend's digest follows its own name's tag, unless it differs under the pin's", async () => {
  const file = (digest, own, canary) =>
    modelYaml('a', {
      digest,
      backends: `\n  - name: gpu\n  - {name: own, alsoAccept: [${own}]}\n  - {name: old, digest: ${D0}}\n  - {name: api, unverified: true}\n  - {name: gpu, model: 'qwen:next', digest: ${canary}}`,
    });
  const { text, output } = await updated(file(D1, D0, D1), { tags: { ':next': M3 } });
  expect(text).toBe(file(`${D2}\n  alsoAccept:\n  - ${D1}`, D1, `${D3}, alsoAccept: [${D1}]`));
  expect(output).toContain('--backend old moves it');
  expect((await updated(file(D1, D0, D1), { backend: 'old' })).text).toBe(
    file(D1, D0, D1).replace(`digest: ${D0}`, `digest: ${D2}, alsoAccept: [${D0}]`),
  );
});

test('pins that share an anchor move together, or not at all', async () => {
  const item = (name, spec) =>
    `- {apiVersion: modelpin.dev/v1alpha1, kind: PinnedModel, metadata: {name: ${name}}, spec: ${spec}}\n`;
  const file = (shared, own) =>
    `kind: List\nitems:\n${item('a', `&s {model: a, digest: ${shared}, backends: [{name: gpu}], context: &c {tokens: 8}}`)}` +
    item('b', '{<<: *s, model: b}') +
    item('c', `{model: c, digest: ${own}, backends: [{name: gpu}], context: *c}`);
  const moved = `${D2}, alsoAccept: [${D1}]`;
  expect(await updated(file(D1, D1))).toMatchObject({ code: 0, text: file(moved, moved) });
  expect(await updated(file(D1, D1), { tags: { 'b:latest': M1 } })).toMatchObject({
    code: 2,
    text: file(D1, moved),
    output: expect.stringMatching(/a: its tag has moved, but it cannot be updated: .*anchor/),
  });
});

test('a pin that fails, is invalid or holds a variable harms no other', async () => {
  const file = (digest) =>
    stream(
      modelYaml('down', { model: 'down' }),
      modelYaml('list', { model: 'list' }),
      modelYaml('typo', { alsoAcept: '[]' }),
      modelYaml('flux', { model: 'qwen:${TAG:-7b}' }),
      modelYaml('local', { delivery: '{}' }),
      modelYaml('fine', { digest, context: '\n    tokens: ${WINDOW}' }),
    );
  const tags = { 'down:latest': () => Promise.reject(new Error('is down')), 'list:latest': '{"manifests":[]}' };
  const { code, text, output } = await updated(file(D1), { tags });
  expect([code, text]).toEqual([2, file(`${D2}\n  alsoAccept:\n    - ${D1}`)]);
  expect(output).toMatch(/is down\n.*list of manifests.*\n.*alsoAccept\?\n.*holds \$\{TAG:-7b\}.*\n.*no repository/);
  expect(output).toMatch(/1 pin checked, 1 updated, 3 errors, 2 warnings$/);
});

test('a misspelt kind does not pass for a file with no pin', async () => {
  const { code, output } = await updated(modelYaml('a').replace('PinnedModel', 'PinedModel'));
  expect([code, output]).toEqual([2, expect.stringContaining('did you mean PinnedModel?')]);
});

test('a file keeps its mode and its link, and one that changes meanwhile is not overwritten', async () => {
  const dir = folderOf({ 'real.yaml': modelYaml('a'), 'busy.yaml': modelYaml('b', { model: 'busy' }) });
  chmodSync(join(dir, 'real.yaml'), 0o664);
  symlinkSync('real.yaml', join(dir, 'link.yaml'));
  const tags = { 'busy:latest': () => writeFileSync(join(dir, 'busy.yaml'), '# edited\n') ?? M2 };
  expect(await updateIn([dir], { tags })).toMatchObject({
    code: 2,
    output: expect.stringContaining('changed meanwhile'),
  });
  expect(readFileSync(join(dir, 'busy.yaml'), 'utf8')).toBe('# edited\n');
  expect(readFileSync(join(dir, 'real.yaml'), 'utf8')).toContain(D2);
  expect([statSync(join(dir, 'real.yaml')).mode & 0o777, lstatSync(join(dir, 'link.yaml')).isSymbolicLink()]).toEqual([
    0o664,
    true,
  ]);
  expect(readdirSync(dir)).toHaveLength(3);
});

test.each([
  ['llama3.2', 'registry.ollama.ai/library/llama3.2', 'latest'],
  ['me/tuned:q4:local', 'registry.ollama.ai/me/tuned', 'q4'],
  ['hf.co/Org/Repo-GGUF:Q4_K_M', 'hf.co/Org/Repo-GGUF', 'Q4_K_M'],
  ['r.test:5000/a/b', 'r.test:5000/a/b', 'latest'],
  ['http://r.test:5000/a/b:c', 'http://r.test:5000/a/b', 'c'],
])('%s is at %s:%s', (name, repository, tag) => {
  expect(splitName(name)).toEqual({ repository, tag });
});

test("upstream is the name's own repository, or else the last that can be this model's", () => {
  const own = 'registry.ollama.ai/library/qwen';
  expect(upstreamOf('qwen:7b', [own, 'mirror.test/qwen'])).toBe(own);
  expect(upstreamOf('qwen:7b', ['mirror.test/qwen', 'r.test/a/b'], ['qwen:next'])).toBe('r.test/a/b');
  expect(upstreamOf('qwen:7b', ['r.test/qwen', 'r.test/llama'], ['llama'])).toBe('r.test/qwen');
  expect(() => upstreamOf('qwen:7b', ['r.test/llama'], ['llama'])).toThrow('none of the repositories is named for');
});
