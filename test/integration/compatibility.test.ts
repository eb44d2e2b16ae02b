// What each release offered and stored still works. The recorded files are that release's own output: never edit them.

import { describe, expect, test } from 'vitest';
import { compileFiles, compileGateFiles } from '../../cli/manifests/table.ts';
import { parseTable } from '../../core/table/table.ts';
import { ROOT } from '../../scripts/launcher/paths.js';
import { render } from '../support/chart.ts';
import { eventually } from '../support/operator.ts';
import { backend, pin } from '../support/operator-fixtures.ts';
import { startCluster } from '../support/public-interface/cluster.ts';
import { chartValues, flags, injection, modelpin, unusedFields } from '../support/public-interface/commands.ts';
import { deliveryTraffic } from '../support/public-interface/delivery.ts';
import * as facts from '../support/public-interface/facts.ts';
import { RELEASE_0_1, RELEASE_0_2 } from '../support/public-interface/release.ts';
import { gateTraffic, sidecarTraffic } from '../support/public-interface/traffic.ts';
import { scratch } from '../support/serve.ts';

/** Where today differs on purpose, by recorded file: a pattern for `subject: fact`, and why. CHANGELOG.md has each. */
const DIFFERENCES = {
  '0.2/injection': [[/serviceAccountToken\.expirationSeconds: /, 'tokens last a day, to outlast an API-server outage']],
  '0.2/status': [[/^sidecars: has withoutGateToken$/, 'only sidecars of release 0.1 had no token']],
  '0.2/gate-http': [
    [
      /^gated GET \/api\/tags \((nobody|wrong key|outsider)\): (body\.models\[\]|mentions)/,
      'a stranger learns no name',
    ],
    [/^gated GET \/health \(outsider\): mentions/, 'nor does it from an error'],
    [/^gated GET \/api\/tags \(wrong key\): status 200/, 'a wrong key is a 401 on every route'],
    [/^gate with no --listen: listens on every address/, 'outside a pod it keeps to loopback'],
  ],
  '0.2/delivery-http': [
    [/^GET \/modelpin\/delivery \(nobody\): /, 'the report names models, so it needs a credential'],
  ],
};

const LIMITS = [{ namespaces: ['team'], keys: ['k'], models: ['tiny'], maxRunning: 1, tokensPerDay: 5_000_000_000 }];

const lost = (release, name, observed) =>
  facts.lost(release.recorded(name), observed, DIFFERENCES[`${release.version}/${name}`]);

describe.each([RELEASE_0_1, RELEASE_0_2])('release $version', (release) => {
  test('every command keeps its flags', async () => {
    expect(lost(release, 'flags', await flags(ROOT, Object.keys(release.recorded('flags'))))).toEqual([]);
  });

  test('every chart value keeps its effect', () => {
    expect(lost(release, 'chart', chartValues(ROOT, release))).toEqual([]);
    const text = JSON.stringify(render({ ...release.values, webhook: { enabled: false } }));
    expect(text).not.toMatch(/"kind":"(CustomResourceDefinition|MutatingWebhookConfiguration)"|ModelpinTableStale/);
  });

  test("a pod's labels and annotations keep their effect", async () => {
    expect(lost(release, 'injection', await injection(ROOT, release))).toEqual([]);
  });

  test('its table is served, with the same routes, headers, errors and metrics', async () => {
    const { http, metrics } = await sidecarTraffic(ROOT, release);
    expect([...lost(release, 'http', http), ...lost(release, 'sidecar-metrics', metrics)]).toEqual([]);
  });

  test('its resources are valid', async () => {
    expect(await modelpin(ROOT, 'validate', '-f', ...release.files('resources.yaml'))).toMatchObject({ code: 0 });
  });
});

test('the resources of 0.1 compile to the same table', async () => {
  expect(JSON.parse(await compileFiles(RELEASE_0_1.files('resources.yaml')))).toEqual(RELEASE_0_1.recorded('table'));
});

test("an API server stores both releases' resources whole, and the operator makes the same of them", async () => {
  const cluster = await startCluster(ROOT, RELEASE_0_2);
  for (const { kind, metadata, spec } of cluster.resources) {
    const path = `/apis/modelpin.dev/v1alpha1/namespaces/ai/${kind.toLowerCase()}s/${metadata.name}`;
    expect((await cluster.kubernetes.get(path)).spec).toMatchObject(spec);
  }
  const tables = Object.assign(
    facts.describeTable('table.json', RELEASE_0_2.recorded('table')),
    ...['gpu', 'gated', 'stored'].map((name) =>
      facts.describeTable(`${name}.json`, RELEASE_0_2.recorded(`gates/${name}`)),
    ),
  );
  await eventually(async () => facts.lost(tables, await cluster.tables())).toEqual([]);
  for (const release of [RELEASE_0_1, RELEASE_0_2]) {
    await eventually(async () => lost(release, 'operator-metrics', await cluster.metrics())).toEqual([]);
  }
  await eventually(async () => lost(RELEASE_0_2, 'status', await cluster.status())).toEqual([]);
});

describe('the gate of release 0.2', () => {
  const release = RELEASE_0_2;

  test('its tables are served, with the same routes, headers, errors and metrics', async () => {
    const { http, metrics } = await gateTraffic(ROOT, release);
    expect([...lost(release, 'gate-http', http), ...lost(release, 'gate-metrics', metrics)]).toEqual([]);
  });

  test('a locked pin is delivered, with the same reports, blobs for peers and metrics', async () => {
    const { http, metrics } = await deliveryTraffic(ROOT, release);
    expect([...lost(release, 'delivery-http', http), ...lost(release, 'delivery-metrics', metrics)]).toEqual([]);
  });

  test('the recorded tables have pins that require features', () => {
    const required = (name) => new Set(release.recorded(name).refusals.flatMap(({ requires }) => requires));
    expect(required('table')).toEqual(new Set(['runnerOptions', 'canary', 'auth', 'tls']));
    expect(required('gates/gated')).toEqual(new Set(['runnerOptions']));
  });
});

test('only minGpuPercent needs a newer sidecar than that of release 0.2', async () => {
  // Use each new field here. If a sidecar of 0.2 would serve wrongly without it, list it in core/table/features.ts.
  const presetOptions = { parallel: '2' };
  const added = [
    backend('ai/nights', {
      service: { name: 'ollama' },
      gate: { priorities: [{ priority: 200, keys: ['k'], preemptible: true }] },
    }),
    backend('ai/pruned', { service: { name: 'ollama' }, gate: { prune: true } }),
    backend('ai/limited', { service: { name: 'ollama' }, gate: { limits: LIMITS } }),
    pin('ai/rationed', { model: 'rationed', backends: [{ name: 'limited' }] }),
    // A sidecar of 0.2 cannot read a backend with this protocol, and so sends it nothing.
    backend('ai/router', { protocol: 'LlamaServer', service: { name: 'llama' }, gate: {}, presetOptions }),
    pin('ai/routed', { model: 'routed', backends: [{ name: 'router', presetOptions }] }),
    backend('ai/whole', { service: { name: 'ollama' }, minGpuPercent: 100 }),
    pin('ai/on-gpu', { backends: [{ name: 'whole' }] }),
  ];
  const all = [...RELEASE_0_2.resources, ...added];
  expect(unusedFields(ROOT, all)).toEqual([]);
  const file = scratch().write('all.yaml', all.map((each) => JSON.stringify(each)).join('\n---\n'));
  const { models, refusals } = JSON.parse(await compileFiles([file]));
  expect(refusals).toMatchObject([{ resource: 'ai/on-gpu', requires: ['minGpuPercent'] }]);
  expect(models).toHaveLength(all.filter(({ kind }) => kind === 'PinnedModel').length - 1);
});

test('a gate of release 0.2 serves nothing of a backend with limits, and other gates are not affected', async () => {
  const resources = [
    backend('ai/limited', { service: { name: 'ollama' }, gate: { unpinned: 'Pass', limits: LIMITS } }),
    backend('ai/free', { service: { name: 'other' }, gate: { unpinned: 'Pass', limits: [] } }),
    pin('ai/tiny', { backends: [{ name: 'limited', model: 'on-server' }, { name: 'free' }] }),
  ];
  const file = scratch().write('all.yaml', resources.map((each) => JSON.stringify(each)).join('\n---\n'));
  const [limited, free] = await Promise.all(
    ['limited', 'free'].map((backend) => compileGateFiles([file], { backend })),
  );
  // Release 0.2 serves a refusal's entry only if it knows each feature, and drops the keys of `gate` that it does not know.
  expect(JSON.parse(limited)).toMatchObject({
    models: [],
    refusals: [
      { names: ['tiny', 'on-server'], requires: ['limits'], reason: expect.stringContaining('gate is too old') },
    ],
    gate: { unpinned: 'Refuse' },
  });
  expect(parseTable(limited)).toMatchObject({
    models: [{ names: ['tiny'] }],
    refusals: [],
    gate: { unpinned: 'Pass', limits: LIMITS },
  });
  expect(JSON.parse(free)).toMatchObject({ models: [{ resource: 'ai/tiny' }], gate: { unpinned: 'Pass' } });
});
