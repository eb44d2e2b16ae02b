// What release 0.1 offered and stored still works. The recorded files are that release's own output: never edit them.

import { rootCertificates } from 'node:tls';
import { expect, onTestFinished, test } from 'vitest';
import { parse } from 'yaml';
import { compileFiles } from '../../cli/manifests/table.ts';
import { startKubernetes } from '../../scripts/lab/kubernetes.ts';
import { ROOT } from '../../scripts/launcher/paths.js';
import { render } from '../support/chart.ts';
import { eventually } from '../support/operator.ts';
import { backend, namespace, pin } from '../support/operator-fixtures.ts';
import * as today from '../support/public-interface.ts';
import { scratch } from '../support/serve.ts';

const { documents, fixture, readFixture } = today;
const resources = documents(readFixture('resources.yaml'));

/** The recorded facts that no longer hold. */
function lost(name, observed) {
  const recorded = Object.entries(JSON.parse(readFixture(`recorded/${name}.json`)));
  expect(recorded).not.toEqual([]);
  return recorded.flatMap(([subject, facts]) =>
    facts.filter((fact) => !observed[subject]?.includes(fact)).map((fact) => `${subject}: ${fact}`),
  );
}

test('every command keeps its flags', async () => {
  expect(lost('flags', await today.flags(ROOT))).toEqual([]);
});

test('every chart value keeps its effect', () => {
  expect(lost('chart', today.chartValues(ROOT))).toEqual([]);
  const values = { ...parse(readFixture('values.yaml')), webhook: { enabled: false } };
  const text = JSON.stringify(render(values));
  expect(text).not.toMatch(/"kind":"(CustomResourceDefinition|MutatingWebhookConfiguration)"|ModelpinTableStale/);
});

test("a pod's labels and annotations keep their effect", async () => {
  expect(lost('injection', await today.injection(ROOT))).toEqual([]);
});

test('its table is served, with the same routes, headers, errors and metrics', async () => {
  const { http, metrics } = await today.sidecarTraffic(ROOT);
  expect([...lost('http', http), ...lost('sidecar-metrics', metrics)]).toEqual([]);
});

test('its resources are valid, and compile to the same table', async () => {
  expect(await today.modelpin(ROOT, 'validate', '-f', fixture('resources.yaml'))).toMatchObject({ code: 0 });
  expect(JSON.parse(await compileFiles([fixture('resources.yaml')]))).toEqual(
    JSON.parse(readFixture('recorded/table.json')),
  );
});

test('an API server stores its resources whole, and the operator reports the same metrics of them', async () => {
  const kubernetes = await startKubernetes();
  onTestFinished(kubernetes.stop);
  await kubernetes.installCrds();
  await kubernetes.apply([namespace('ai'), ...resources]);
  for (const { kind, metadata, spec } of resources) {
    const path = `/apis/modelpin.dev/v1alpha1/namespaces/ai/${kind.toLowerCase()}s/${metadata.name}`;
    expect((await kubernetes.get(path)).spec).toMatchObject(spec);
  }
  const metrics = await today.startOperatorProcess(ROOT, kubernetes);
  await eventually(async () => lost('operator-metrics', await metrics())).toEqual([]);
});

test('no field of today makes a pin require a feature of its sidecar', async () => {
  const runnerOptions = {
    num_batch: 256,
    num_gpu: 0,
    main_gpu: 0,
    use_mmap: true,
    num_thread: 4,
    draft_num_predict: 2,
  };
  const context = { tokens: 2048, overflowErrors: 'Native', truncateEmbeddings: true };
  const all = [
    ...resources,
    backend('ai/tuned', { url: 'http://gpu.lan:11434', runnerOptions }),
    backend('ai/guarded', { url: 'http://gpu.lan:11434', auth: { type: 'Bearer' } }),
    backend('ai/private', { url: 'https://gpu.lan', tls: { caBundle: rootCertificates[0], serverName: 'gpu.lan' } }),
    backend('ai/gated', {
      service: { name: 'ollama' },
      gate: {
        callers: 'Authenticated',
        unpinned: 'Pass',
        prune: true,
        priorities: [{ priority: 1, namespaces: ['a'], keys: ['b'] }],
      },
    }),
    pin('ai/gated', {
      backends: [{ name: 'gated' }],
      delivery: { manifests: ['{}'], repositories: ['registry.lan/gated'], keep: 2, preload: true },
    }),
    pin('ai/guarded', { backends: [{ name: 'guarded' }] }),
    pin('ai/private', { backends: [{ name: 'private' }] }),
    pin('ai/lenient', { allowUnload: true, context }),
    pin('ai/tuned', { backends: [{ name: 'tuned', runnerOptions }] }),
  ];
  expect(today.unusedFields(ROOT, all), 'use each new field above').toEqual([]);
  const file = scratch().write('all.yaml', all.map((each) => JSON.stringify(each)).join('\n---\n'));
  const { models, refusals } = JSON.parse(await compileFiles([file]));
  expect([models.length, refusals]).toEqual([all.filter(({ kind }) => kind === 'PinnedModel').length, []]);
});
