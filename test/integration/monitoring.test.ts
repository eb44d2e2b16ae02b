// A real Prometheus scrapes an operator on a real API server, a sidecar that serves the table it delivered, and a gate.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { createDialer } from '../../core/upstream/dialer.ts';
import { createLogger } from '../../core/util/log.ts';
import { createApi } from '../../operator/kube/api.ts';
import { loadClusterAccess } from '../../operator/kube/config.ts';
import { runReplica } from '../../operator/replica.ts';
import { startKubernetes } from '../../scripts/lab/kubernetes.ts';
import { freePort } from '../../scripts/lab/ports.ts';
import { startPrometheus } from '../../scripts/lab/prometheus.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { ROOT } from '../../scripts/launcher/paths.js';
import { NAMESPACE, render } from '../support/chart.ts';
import { startGateOn } from '../support/gate.ts';
import { scrape } from '../support/metrics.ts';
import { eventually, reader } from '../support/operator.ts';
import { backend, namespace, OTHER_DIGEST, object, pin } from '../support/operator-fixtures.ts';
import { startScriptedGpu } from '../support/scripted-gpu.ts';
import { startScripted } from '../support/scripted-ollama.ts';
import { startProxy } from '../support/sidecar.ts';
import { USAGE_QUERY } from '../support/usage-query.ts';

const chart = render({ metrics: { alerts: { enabled: true }, dashboard: { enabled: true } } });
const ofKind = (kind) => chart.find((each) => each.kind === kind);
const dashboard = JSON.parse(ofKind('ConfigMap').data['modelpin.json']);

const { query: choices } = dashboard.templating.list.find(({ name }) => name === 'side');
const SIDES = Object.fromEntries(choices.split(',').map((choice) => choice.split(' : ')));

/** The panels' queries and the filters', as Grafana sends them with All chosen. */
function dashboardQueries(side) {
  const filters = dashboard.templating.list.filter(({ type }) => type === 'query');
  const values = Object.fromEntries(filters.map(({ name, allValue }) => [name, allValue]));
  return [
    ...filters.map(({ query }) => query.replace(/^label_values\((\w+), (\w+)\)$/, '$1{$2!=""}')),
    ...dashboard.panels
      .flatMap(({ targets = [] }) => targets)
      .map(({ expr }) => expr.replace(/\$(\w+)/g, (_, name) => ({ ...values, side, __rate_interval: '1m' })[name])),
  ];
}

async function startReplica(kubernetes, identity, healthPort) {
  const api = createApi(loadClusterAccess(kubernetes.kubeconfig, {}).config);
  const stopping = new AbortController();
  const port = await freePort();
  const options = {
    api,
    dial: createDialer(),
    log: createLogger('silent'),
    host: '127.0.0.1',
    healthPort,
    allowedHosts: ['127.0.0.1'],
    probeIntervalMs: 200,
    election: { namespace: NAMESPACE, identity },
    webhook: { port, namespace: NAMESPACE, dnsName: 'localhost', drainMs: 0, sidecar: { image: 'modelpin' } },
  };
  const ended = runReplica(options, stopping.signal);
  onTestFinished(async () => {
    stopping.abort();
    await ended;
    await api.close();
  });
  return `https://localhost:${port}/inject`;
}

/** The model ai/tiny, whose first backend has drifted. */
async function startCluster() {
  const kubernetes = await startKubernetes();
  onTestFinished(kubernetes.stop);
  await kubernetes.installCrds();
  const [drifted, good] = [await startScripted(), await startScriptedGpu(100)];
  drifted.listing.digest = OTHER_DIGEST;
  await kubernetes.apply([
    namespace(NAMESPACE),
    namespace('ai', { 'modelpin.dev/inject': 'enabled' }),
    backend('ai/drifted', { url: drifted.url, priority: 1 }),
    backend('ai/good', { url: good.url, gate: {} }),
    pin('ai/tiny', { backends: [{ name: 'drifted' }, { name: 'good' }] }),
  ]);
  return kubernetes;
}

/** With no Service to route by, the chart's webhook is given one replica's URL. */
async function injectOnePod(kubernetes, url) {
  const { webhooks, ...configuration } = ofKind('MutatingWebhookConfiguration');
  await kubernetes.apply({ ...configuration, webhooks: webhooks.map((each) => ({ ...each, clientConfig: { url } })) });
  const input = JSON.stringify(
    object('v1', 'Pod', 'ai/app', { spec: { containers: [{ name: 'app', image: 'app' }] } }),
  );
  const create = () => kubernetes.kubectl(['create', '--dry-run=server', '-o', 'json', '-f', '-'], { input });
  await waitFor('injection', async () => (await create()).stdout.includes('modelpin-admin'));
}

/** It has met one mismatch and cannot deliver a second pin, so that it has counts of failures too. */
async function startMismatchedGate(adminPort) {
  const { url, listing } = (await startScriptedGpu(100)).ollama;
  const limits = [{ keys: ['app'], tokensPerDay: 1000 }];
  const resources = { models: [{}, { model: 'lost', delivery: {} }], gate: { limits } };
  const gate = await startGateOn(url, resources, { adminPort, keys: { app: 'app-key' } });
  const { digest } = listing;
  listing.digest = OTHER_DIGEST;
  expect((await gate.generate({}, { headers: { 'x-api-key': 'app-key' } })).status).toBe(503);
  listing.digest = digest;
  return gate;
}

test('the operator reports its work, and all that the dashboard, alerts and docs name is there', async () => {
  const [leader, standby, adminPort, gatePort] = [
    await freePort(),
    await freePort(),
    await freePort(),
    await freePort(),
  ];
  const prometheus = await startPrometheus({
    targets: [
      { port: leader, labels: { namespace: NAMESPACE, pod: 'modelpin-0' } },
      { port: adminPort, labels: { namespace: 'ai', pod: 'app' } },
      { port: gatePort, labels: { namespace: 'ai', pod: 'ollama-0', gate: 'gpu' } },
    ],
  });
  onTestFinished(prometheus.stop);
  const kubernetes = await startCluster();
  await injectOnePod(kubernetes, await startReplica(kubernetes, 'first', leader));
  await startReplica(kubernetes, 'second', standby);
  const table = await waitFor('the table', () => reader(kubernetes).table('ai'));
  const proxy = await startProxy(undefined, { table, adminPort });
  const gate = await startMismatchedGate(gatePort);

  await eventually(() => scrape(leader)).toMatchObject({
    modelpin_operator_leader: 1,
    modelpin_operator_caches_synced: 1,
    'modelpin_operator_webhook_reviews_total{verdict="denied"}': 0,
    [`modelpin_operator_table_info{consumer="ai",revision="${table.revision}"}`]: 1,
    'modelpin_operator_model_ready{model="ai/tiny"}': 1,
    'modelpin_operator_model_targets{model="ai/tiny"}': 2,
    'modelpin_operator_model_usable_targets{model="ai/tiny"}': 1,
    'modelpin_operator_model_drifted_replicas{model="ai/tiny",backend="ai/drifted"}': 1,
    'modelpin_operator_model_drifted_replicas{model="ai/tiny",backend="ai/good"}': 0,
  });
  expect((await scrape(leader))['modelpin_operator_webhook_reviews_total{verdict="injected"}']).toBeGreaterThan(0);
  await eventually(() => scrape(standby)).toMatchObject({ modelpin_operator_leader: 0 });
  expect(await scrape(standby)).not.toHaveProperty('modelpin_operator_caches_synced');

  let empty = [...new Set(Object.values(SIDES).flatMap(dashboardQueries)), USAGE_QUERY];
  await eventually(async () => {
    await Promise.all([proxy, gate].map((each) => each.generate({ stream: true })));
    const results = await Promise.all(empty.map((query) => prometheus.query(query)));
    empty = empty.filter((_, index) => results[index].every(({ value }) => value[1] === 'NaN'));
    return empty;
  }).toEqual([]);

  await eventually(() => scrape(leader)).toMatchObject({
    'modelpin_operator_model_gpu_percent{model="ai/tiny",backend="ai/good"}': 100,
  });
  await waitFor('its scrape', async () => (await prometheus.query('modelpin_operator_model_gpu_percent')).length > 0);
  await waitFor('both roles', async () => (await prometheus.query('modelpin_gpu_percent')).length === 2);

  for (const [side, pod] of [
    [SIDES.sidecars, 'app'],
    [SIDES.gates, 'ollama-0'],
  ]) {
    const selectors = new Set(
      dashboardQueries(side)
        .flatMap((query) => query.match(/modelpin_(?!operator|gate)\w+(\{.*?\})?/g) ?? [])
        .filter((selector) => !selector.endsWith('!=""}')),
    );
    const found = (await Promise.all([...selectors].map((selector) => prometheus.query(selector)))).flat();
    expect(new Set(found.map(({ metric }) => metric.pod))).toEqual(new Set([pod]));
  }

  const series = await prometheus.query('count by (__name__) ({__name__=~"modelpin_.+"})');
  const names = series.map(({ metric }) => metric.__name__);
  const inAlerts = JSON.stringify(ofKind('PrometheusRule').spec).match(/modelpin_\w+/g);
  expect(names).toEqual(expect.arrayContaining(inAlerts));
  const docs = readFileSync(join(ROOT, 'docs/reference/metrics.md'), 'utf8');
  const listed = (name) =>
    docs.includes(`\`${name.replace(/^modelpin_(operator_|gate_)?|_(bucket|sum|count)$/g, '')}\``);
  expect(names.filter((name) => !listed(name))).toEqual([]);

  await reader(kubernetes).kubectl('delete', 'pinnedmodel', 'tiny', '--namespace=ai');
  await eventually(async () => Object.keys(await scrape(leader)).join()).not.toContain('ai/tiny');
});
