import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { parseDocuments } from '../../cli/manifests/documents.ts';
import { draft } from '../../cli/pin/draft.ts';
import { digestOf } from '../../core/registry/manifest.ts';
import { ORIGINS, ownerId, scratchPath, versionName } from '../../delivery/ollama/names.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { freePort } from '../../scripts/lab/ports.ts';
import { run } from '../../scripts/lab/process.ts';
import { startRegistry } from '../../scripts/lab/registry.ts';
import { toolPath } from '../../scripts/lab/tools.ts';
import { startGateOn } from '../support/gate.ts';
import { folderOf, modelpin, modelYaml } from '../support/manifests.ts';
import { lockedYaml } from '../support/registry.ts';

let ollama, registry, first, second;
beforeAll(async () => {
  [ollama, registry] = await Promise.all([startOllama(), startRegistry()]);
  await ollama.create('tiny', { gguf: tinyGguf({ contextLength: 512 }) });
  await ollama.create('tuned', {
    gguf: tinyGguf({ contextLength: 65536 }),
    parameters: { num_ctx: 16384, num_predict: 300 },
  });
  first = await registry.push(ollama, 'tiny', 'models/tiny');
  second = await registry.push(ollama, 'tuned', 'moved/tiny');
});
afterAll(() => Promise.all([ollama?.stop(), registry?.stop()]));

const specsOf = (yaml) => parseDocuments('', yaml).documents.map(({ value }) => value.spec);
const from = (...paths) => paths.flatMap((path) => ['--repository', registry.repository(path)]);
const lockTiny = (...args) => modelpin(['pin', 'tiny', '--url', ollama.url, '--lock', ...args]);

test('--lock takes the manifest from the first repository that has the digest', async () => {
  const { stdout, stderr } = await lockTiny(...from('none/tiny', 'moved/tiny', 'models/tiny'));
  expect(specsOf(stdout)[1], stderr).toMatchObject({
    digest: `sha256:${await ollama.digest('tiny')}`,
    delivery: {
      manifests: [first],
      repositories: ['none', 'moved', 'models'].map((each) => `${registry.url}/${each}/tiny`),
    },
  });
  expect(await modelpin(['validate', '-f', '-'], { input: stdout })).toMatchObject({ code: 0, stderr: '' });
});

test('once the tag has moved, it takes a registry that keeps digests, or the store', async () => {
  const refused = await lockTiny(...from('moved/tiny'));
  expect(refused).toMatchObject({ code: 1, stdout: '' });
  expect(refused.stderr).toMatch(/the tag has moved to \w{12}\nGive --store.*modelpin mirror/s);

  for (const text of [first, second]) await registry.pushManifest('kept/tiny', text);
  for (const args of [from('kept/tiny'), [...from('moved/tiny'), '--store', ollama.store]]) {
    expect(specsOf((await lockTiny(...args)).stdout)[1].delivery.manifests).toEqual([first]);
  }
});

test('a gate gives the manifest from its store', async () => {
  const models = [{ digest: digestOf(first), context: { tokens: 512 } }];
  const { port } = await startGateOn(ollama.url, { models }, { store: ollama.store });
  const { stdout, stderr } = await modelpin([
    'pin',
    'tiny',
    '--url',
    `127.0.0.1:${port}`,
    '--lock',
    ...from('none/tiny'),
  ]);
  expect(specsOf(stdout)[1]?.delivery.manifests, stderr).toEqual([first]);
});

test("--all leaves out a gate's own names", async () => {
  const own = await startOllama({ copyOf: ollama });
  try {
    const name = `127.0.0.1:${registry.port}/models/tiny`;
    for (const to of [
      name,
      ...ORIGINS.map((origin) => versionName('tiny', digestOf(first), origin)),
      `127.0.0.1:1/${scratchPath(ownerId('tiny'), digestOf(first))}`,
    ])
      await own.copy('tiny', to);
    for (const model of ['tiny', 'tuned']) {
      await fetch(`${own.url}/api/delete`, { method: 'DELETE', body: JSON.stringify({ model }) });
    }
    const { stdout } = await modelpin([
      'pin',
      '--all',
      '--lock',
      '--url',
      own.url,
      '--store',
      own.store,
      '--backend',
      'a',
    ]);
    expect(specsOf(stdout)).toMatchObject([
      { model: `${name}:latest`, delivery: { manifests: [first], repositories: [name] } },
    ]);
  } finally {
    await own.stop();
  }
});

test("a server's Modelfile gives the window and the default output", async () => {
  const { stdout } = await modelpin(['pin', 'tuned', '--url', ollama.url]);
  expect(specsOf(stdout)[1].context).toEqual({ tokens: 16384, defaultOutputTokens: 300 });
});

test("--from-registry reads each model's window from its blobs", async () => {
  const { stdout, stderr } = await modelpin([
    'pin',
    ...['models/tiny', 'moved/tiny'].map(registry.repository),
    '--from-registry',
  ]);
  expect(specsOf(stdout), stderr).toMatchObject([
    { url: 'http://localhost:11434' },
    { digest: `sha256:${digestOf(first)}`, context: { tokens: 512 }, delivery: { manifests: [first] } },
    {
      context: { tokens: 16384, defaultOutputTokens: 300 },
      delivery: { repositories: [registry.repository('moved/tiny')] },
    },
  ]);
});

test('--from-registry says what to check when the tag is not there', async () => {
  expect(await modelpin(['pin', `${registry.repository('models/tiny')}:3b`, '--from-registry'])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("check the model's name and tag"),
  });
});

test('any manifest survives Kustomize, kubectl and a CRLF checkout', async () => {
  const indented = JSON.stringify(JSON.parse(first), null, 3);
  const texts = [
    first,
    `${first}\n`,
    indented,
    `${indented}\n`,
    `${indented}\n\n`,
    ` ${indented} `,
    indented.replaceAll('\n', '\r\n\t'),
  ];
  texts.push(
    ...['it\'s # \\" : ', 'é模😀', '\u2028\u2029\uFEFF\u00A0', '\x7f\x85\uFFFF'].map((word) =>
      first.replace('{', `{"a":"${word}",`),
    ),
  );
  const models = texts.map((manifest, index) => ({
    model: `m${String(index).padStart(2, '0')}`,
    digest: digestOf(manifest),
    lock: { manifest, repositories: ['r.test/a/b'] },
  }));
  const { yaml } = draft(models, { backend: 'gpu' });
  expect(yaml).toContain('      - |\n        {\n           "schemaVersion": 2,\n');

  const checkedOut = yaml.replaceAll('\n', '\r\n');
  // Kustomize refuses the last one's control characters, however they are written.
  const cwd = folderOf({
    'a.yaml': checkedOut.slice(0, checkedOut.lastIndexOf('---')),
    'kustomization.yaml': 'resources: [a.yaml]\n',
  });
  const built = await run(toolPath('kustomize'), ['build'], { cwd });
  expect(built.stderr).toBe('');
  for (const [input, expected] of [
    [checkedOut, texts],
    [built.stdout, texts.slice(0, -1)],
  ]) {
    const args = ['label', '--local', '-f', '-', 'a=b', '-o', 'jsonpath={.spec.delivery.manifests}{"\\n"}'];
    const { stdout } = await run(toolPath('kubectl'), args, { input, env: { KUBECONFIG: join(cwd, 'none') } });
    expect(
      stdout
        .trim()
        .split('\n')
        .flatMap((line) => JSON.parse(line)),
    ).toEqual(expected);
    expect(specsOf(input).flatMap(({ delivery }) => delivery.manifests)).toEqual(expected);
  }
});

test('--update follows upstream past a stale mirror, and --check tells a moved tag from an error', async () => {
  await registry.pushManifest('upstream/tiny', first);
  const { stdout: before } = await lockTiny(...from('models/tiny', 'upstream/tiny'));
  const cwd = folderOf({ 'pins/tiny.yaml': before });
  const update = (...args) => modelpin(['pin', '--update', 'pins', ...args], { cwd });
  const read = () => readFileSync(join(cwd, 'pins/tiny.yaml'), 'utf8');
  expect(await update('--check')).toEqual({ code: 0, stdout: '1 pin checked, no tag has moved\n', stderr: '' });

  await registry.pushManifest('upstream/tiny', second);
  expect(await update('--check')).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/^pins\/tiny.yaml:\d+:3: tiny: tiny:latest has moved/),
  });
  expect(await update('--check', '--chek')).toMatchObject({ code: 2 });
  expect(read()).toBe(before);
  expect(await update()).toMatchObject({ code: 0, stderr: '' });
  expect(specsOf(read())[1]).toMatchObject({
    digest: `sha256:${digestOf(second)}`,
    alsoAccept: [`sha256:${digestOf(first)}`],
    delivery: { manifests: [second, first] },
  });

  const down = read().replace(registry.repository('upstream'), `http://127.0.0.1:${await freePort()}/upstream`);
  writeFileSync(join(cwd, 'pins/tiny.yaml'), down);
  expect(await update()).toMatchObject({
    code: 2,
    stdout: '0 pins checked, 1 error\n',
    stderr: expect.stringContaining('/upstream/tiny: '),
  });
  expect(read()).toBe(down);
});

test('--update asks --url for a pin that lists no repository', async () => {
  const cwd = folderOf({
    'a.yaml': modelYaml('a', { model: 'tuned' }),
    'b.yaml': modelYaml('b', { model: 'tiny', delivery: '{}' }),
  });
  const { code, stderr } = await modelpin(['pin', '--update', '.', '--url', ollama.url, '--store', ollama.store], {
    cwd,
  });
  expect(code, stderr).toBe(0);
  expect(['a.yaml', 'b.yaml'].flatMap((name) => specsOf(readFileSync(join(cwd, name), 'utf8')))).toMatchObject([
    { digest: `sha256:${digestOf(second)}` },
    { digest: `sha256:${digestOf(first)}`, delivery: { manifests: [first] } },
  ]);
});

test('--update with --url and --store follows the server past a mirror', async () => {
  await registry.pushManifest('own/tuned', first);
  const cwd = folderOf({ 'a.yaml': lockedYaml('a', 'tuned', [first], [registry.repository('own/tuned')]) });
  const update = (...args) => modelpin(['pin', '--update', '.', ...args], { cwd });
  expect((await update('--url', ollama.url)).stdout).toContain('no tag has moved');
  expect(await update('--store', ollama.store)).toMatchObject({ code: 2, stderr: 'modelpin: --store needs --url\n' });

  expect((await update('--url', ollama.url, '--store', ollama.store)).code).toBe(0);
  const [{ digest, delivery }] = specsOf(readFileSync(join(cwd, 'a.yaml'), 'utf8'));
  expect(digest).toBe(`sha256:${digestOf(second)}`);
  expect(delivery.manifests.toSorted()).toEqual([first, second].toSorted());
  expect(delivery.repositories).toEqual([registry.repository('own/tuned')]);
});
