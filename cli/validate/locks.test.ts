import { expect, test } from 'vitest';
import { digestOf } from '../../core/registry/manifest.ts';
import { folderOf, manifestText, modelpin, modelYaml, stream } from '../../test/support/manifests.ts';
import { validModels } from '../manifests/cross-check.ts';
import { formatProblems } from '../manifests/problem.ts';
import { readManifests } from '../manifests/read.ts';
import { checkLock, checkRivals } from './locks.ts';

const [OLD, NEW] = [1, 2].map(manifestText);
const locked = (text, items, spec) =>
  modelYaml('a', {
    digest: digestOf(text),
    delivery: `\n    manifests:${items.map((item) => `\n    - ${item}`).join('')}`,
    ...spec,
  });

async function problemsOf(yaml) {
  const dir = folderOf({ 'a.yaml': yaml });
  const { manifests, problems } = await readManifests([dir]);
  const models = validModels(manifests);
  const lines = formatProblems([...problems, ...models.flatMap((model) => checkLock(model)), ...checkRivals(models)]);
  return lines.map((line) => line.replaceAll(`${dir}/`, ''));
}

test('a digest in alsoAccept may have a manifest, and need not', async () => {
  const alsoAccept = `[sha256:${digestOf(OLD)}]`;
  expect(await problemsOf(locked(NEW, [`'${NEW}'`, `'${OLD}'`], { alsoAccept }))).toEqual([]);
  expect(await problemsOf(locked(NEW, [`'${NEW}'`], { alsoAccept }))).toEqual([]);
});

test.each([
  [NEW, `|\n      ${NEW}`, 'write |- instead'],
  [`${NEW}\n`, `'${NEW}'`, 'write it as a | block'],
  [NEW, `'${NEW.replaceAll(',', ',\n      ')}'`, 'indented or wrapped'],
  [NEW, NEW, "must be the manifest's exact text, in quotes"],
  ['{}', "'{}'", "is not a model's"],
  ['{"manifests":[]}', `'{"manifests":[]}'`, 'is a list of manifests'],
])('one line explains a spoilt manifest (%#)', async (text, item, advice) => {
  const lines = await problemsOf(locked(text, [item]));
  expect(lines).toEqual([expect.stringContaining(advice)]);
  expect(lines[0]).toMatch(/^a.yaml:12:7: spec.delivery.manifests\[0\]: /);
});

test("a backend's own digest needs a manifest too", async () => {
  const backends = `[{name: gpu}, {name: cpu, digest: ${digestOf(OLD)}}]`;
  expect(await problemsOf(locked(NEW, [`'${NEW}'`], { backends }))).toEqual([
    expect.stringMatching(/^a.yaml:8:\d+: spec.backends\[1\].digest: \w{12} has no manifest/),
  ]);
});

test('two digests for one name on one backend are a warning', async () => {
  const other = (name, ref) => modelYaml(name, { model: name, backends: `[{model: Qwen:latest, ${ref}}]` });
  const digest = `digest: ${digestOf(OLD)}`;
  const yaml = stream(
    modelYaml('a'),
    other('b', 'name: gpu'),
    other('c', `name: cpu, ${digest}`),
    other('d', `name: gpu, ${digest}`),
  );
  expect(await problemsOf(yaml)).toEqual([
    expect.stringMatching(/^a.yaml:38:\d+: warning: .*wants Qwen:latest on gpu .* default\/a \(a.yaml:7:3\)/),
  ]);
});

test('validate fails when a digest was changed and its manifest was not', async () => {
  const { code, stderr } = await modelpin(['validate', '-f', '-'], { input: locked(NEW, [`'${OLD}'`]) });
  expect(code).toBe(1);
  expect(stderr).toMatch(
    /^<stdin>:7:3: spec.digest: .* has no manifest.*^<stdin>:12:7: .* none of this pin's digests/ms,
  );
});
