// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are Flux variables
import { expect, test } from 'vitest';
import { stringify } from 'yaml';
import { backendYaml, folderOf, modelpin } from '../../test/support/manifests.ts';
import { formatProblems } from '../manifests/problem.ts';
import { readManifests } from '../manifests/read.ts';
import { checkServers } from './servers.ts';

const GATE = 'modelpin.dev/gate';
const BACKEND = backendYaml(
  'ollama',
  { url: undefined, service: '{name: llm}', runtimeVersion: '0.24.0' },
  { namespace: 'ai' },
);
const SERVICE = stringify({
  apiVersion: 'v1',
  kind: 'Service',
  metadata: { name: 'llm', namespace: 'ai' },
  spec: { selector: { app: 'ollama' } },
});

function server(image, { labels = { [GATE]: 'ollama' }, metadata = { namespace: 'ai' }, ...spec } = {}) {
  const template = { metadata: { labels }, spec: { containers: [{ name: 'server', image }], ...spec } };
  return stringify({
    apiVersion: 'apps/v1',
    kind: 'Deployment',
    metadata: { name: 'x', ...metadata },
    spec: { template },
  });
}

async function problemsOf(yaml, more = {}, variables = new Map()) {
  const dir = folderOf({ 'backend.yaml': BACKEND, 'server.yaml': yaml, 'service.yaml': SERVICE, ...more });
  const reading = await readManifests([dir], undefined, variables);
  return formatProblems([...reading.problems, ...checkServers(reading, variables)]).map((line) =>
    line.replace(`${dir}/`, ''),
  );
}

test.each([
  ['a gated pod', server('ollama/ollama:0.25.0')],
  ['a ROCm build on a mirror', server('mirror.test:5000/ollama/ollama:0.25.0-rocm')],
  ['a pod with no namespace', server('ollama/ollama:0.25.0', { metadata: {} })],
  ["a pod with no gate, behind the backend's Service", server('ollama/ollama:0.25.0', { labels: { app: 'ollama' } })],
  ["a variable's default", server('ollama/ollama:${TAG:-0.25.0}')],
])('an image outside runtimeVersion is an error: %s', async (_, yaml) => {
  expect(await problemsOf(yaml)).toEqual([
    expect.stringMatching(
      /^server.yaml:\d+:\d+: spec.template.spec.containers\[0\].image: Ollama 0.25.0 .*"0.24.0 \|\| 0.25.0"$/,
    ),
  ]);
});

const puller = { name: 'pull', image: 'ollama/ollama:0.9.0' };
test.each([
  ...[':0.24.0', ':0.24.0-rocm', ':latest', ':rocm', '', ':0.25.0-rc1', ':${TAG}', `@sha256:${'a'.repeat(64)}`].map(
    (tag) => [`ollama/ollama${tag}`, server(`ollama/ollama${tag}`)],
  ),
  ["another owner's image", server('registry.test/me/ollama:1.0.0')],
  ['an unrelated Ollama', server('ollama/ollama:0.9.0', { labels: { app: 'other' } })],
  [
    'one in another namespace',
    server('ollama/ollama:0.9.0', { labels: { app: 'ollama' }, metadata: { namespace: 'b' } }),
  ],
  ['an init container', server('ollama/ollama:0.24.0', { initContainers: [puller] })],
  ['a label with a variable', server('ollama/ollama:0.9.0', { labels: { [GATE]: '${BACKEND}' } })],
  ['a Helm template', 'image: {{ .Values.ollama }}'],
  ['a file that is not YAML', 'ollama: [\n\t'],
])('no alarm for %s', async (_, yaml) => {
  expect(await problemsOf(yaml)).toEqual([]);
});

test('a tag that Kustomize replaces is not judged, and one beside a digest is a warning', async () => {
  const kustomization = { 'kustomization.yaml': 'images: [{name: ollama/ollama, newTag: 0.24.0}]' };
  expect(await problemsOf(server('ollama/ollama:0.9.0'), kustomization)).toEqual([]);
  expect(await problemsOf(server(`ollama/ollama:0.9.0@sha256:${'a'.repeat(64)}`))).toEqual([
    expect.stringContaining('warning'),
  ]);
});

test.each([
  ['olama', { namespace: 'ai' }, false, 'did you mean ollama?'],
  ['olama', {}, false, 'did you mean ollama?'],
  ['gpu', { namespace: 'ai' }, false, 'that namespace has ollama'],
  ['gpu', {}, true, 'it must exist in the cluster'],
  ['ollama', { namespace: 'b' }, true, 'ai/ollama is, but'],
])('the label %s in %j names no backend', async (name, metadata, isWarning, advice) => {
  const problems = await problemsOf(server('ollama/ollama', { labels: { [GATE]: name }, metadata }));
  expect(problems).toEqual([expect.stringContaining(advice)]);
  expect(problems[0].includes('warning')).toBe(isWarning);
});

test('the command fails on standard input too, and passes a pod with no backends beside it', async () => {
  const validate = (input) => modelpin(['validate', '-f', '-'], { input });
  const pod = server('ollama/ollama:0.25.0');
  expect(await validate(`${BACKEND}---\n${pod}`)).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('runtimeVersion'),
  });
  expect(await validate(pod)).toMatchObject({ code: 0, stderr: '' });
});
