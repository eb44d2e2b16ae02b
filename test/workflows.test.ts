import { cpSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import manifest from '../package.json' with { type: 'json' };
import { run } from '../scripts/lab/process.ts';
import { toolPath } from '../scripts/lab/tools.ts';
import { ROOT } from '../scripts/launcher/paths.js';
import { folderOf } from './support/manifests.ts';

const FOLDER = join(ROOT, '.github/workflows');

test.each(readdirSync(FOLDER))('the GitHub workflow %s passes actionlint', async (file) => {
  const result = await run(toolPath('actionlint'), [join(FOLDER, file)], { cwd: ROOT });
  expect(result).toEqual({ code: 0, stdout: '', stderr: '' });
});

const { version } = manifest;
const releaseSteps = Object.values(parse(readFileSync(join(FOLDER, 'release.yaml'), 'utf8')).jobs).flatMap(
  ({ steps }) => steps,
);

/** Runs one step of the release in a copy of the files that it reads. */
async function runStep(id, { tag = `v${version}`, editChart = (text) => text } = {}) {
  const cwd = folderOf({ 'package.json': JSON.stringify(manifest) });
  for (const path of ['charts/modelpin', 'package-lock.json', 'dist/bundled.json']) {
    cpSync(join(ROOT, path), join(cwd, path), { recursive: true });
  }
  const chart = join(cwd, 'charts/modelpin/Chart.yaml');
  writeFileSync(chart, editChart(readFileSync(chart, 'utf8')));
  const env = {
    PATH: [dirname(toolPath('helm')), process.env.PATH].join(delimiter),
    GITHUB_REF_NAME: tag,
    GITHUB_REPOSITORY: 'Some-Owner/Fork',
    GITHUB_ENV: join(cwd, 'env'),
  };
  const script = releaseSteps.find((step) => step.id === id).run;
  return { cwd, ...(await run('bash', ['-eo', 'pipefail', '-c', script], { cwd, env })) };
}

test("a release passes when the tag is the package's and the chart's version", async () => {
  expect(await runStep('versions')).toMatchObject({ code: 0 });
});

test.each([
  ['tag v99.0.0', { tag: 'v99.0.0' }],
  ['chart 99.0.0', { editChart: (text) => text.replace(/^version: .*/m, 'version: 99.0.0') }],
  ['appVersion 99.0.0', { editChart: (text) => text.replace(/^appVersion: .*/m, 'appVersion: 99.0.0') }],
])('a release fails with %s', async (difference, options) => {
  expect(await runStep('versions', options)).toMatchObject({ code: 1, stdout: expect.stringContaining(difference) });
});

test("the released chart needs no values, and runs the repository's own image", async () => {
  const { cwd, code, stderr } = await runStep('package');
  expect(code, stderr).toBe(0);
  const args = ['template', `modelpin-${version}.tgz`, '--namespace=modelpin-system', '--kube-version=1.34.3'];
  const { stdout } = await run(toolPath('helm'), args, { cwd });
  expect(stdout).toContain(`--sidecar-image=ghcr.io/some-owner/fork:${version}`);
  expect(readFileSync(join(cwd, 'env'), 'utf8')).toBe(`IMAGE=ghcr.io/some-owner/fork\nVERSION=${version}\n`);
});

test("a release's SBOM lists every bundled package, and no development tool", async () => {
  const { cwd, code, stderr } = await runStep('sbom');
  expect(code, stderr).toBe(0);
  const names = JSON.parse(readFileSync(join(cwd, 'sbom.spdx.json'), 'utf8')).packages.map(({ name }) => name);
  const bundled = JSON.parse(readFileSync(join(cwd, 'dist/bundled.json'), 'utf8'));
  expect(names).toEqual(expect.arrayContaining(['fastify', '@opentelemetry/api', ...bundled]));
  expect(names).not.toContain('vitest');
});
