import { afterAll, beforeAll, expect, test } from 'vitest';
import { parseTable } from '../../core/table/table.ts';
import { startKubernetes } from '../../scripts/lab/kubernetes.ts';
import { createAccount, eventually, reader, role, runOperator } from '../support/operator.ts';
import { backend, conditions, namespace, OTHER_DIGEST, object, pin } from '../support/operator-fixtures.ts';

const INJECT = { 'modelpin.dev/inject': 'enabled' };
const SOCKET = { socket: '/run/modelpin/ollama.sock' };

let kubernetes;
let operator;
let read;

const patchTable = (name, patch) =>
  read.kubectl('patch', 'configmap/modelpin-routes', `-n=${name}`, '--type=merge', `-p=${JSON.stringify(patch)}`);

beforeAll(async () => {
  kubernetes = await startKubernetes();
  read = reader(kubernetes);
  const withoutPods = role()
    .rules.map((rule) => ({ ...rule, resources: rule.resources.filter((r) => r !== 'pods') }))
    .filter(({ resources }) => resources.length > 0);
  operator = await runOperator(await createAccount(kubernetes, withoutPods), { sharedNamespaces: ['ai'] });
});
afterAll(async () => {
  await operator?.stop();
  await kubernetes?.stop();
});

test('says which CRD or right it lacks, writes nothing without the CRDs, and starts once it has them', async () => {
  await kubernetes.apply([namespace('ai'), namespace('apps', INJECT), namespace('bystander')]);
  await eventually(() => operator.logged('cannot watch pinnedmodels: the CRD is not installed')).not.toEqual([]);
  expect(operator.writes).toEqual([]);
  await kubernetes.installCrds();
  await kubernetes.apply([backend('ai/gpu', SOCKET), pin('ai/qwen')]);
  expect(operator.logged("cannot watch pods: the operator's account needs list and watch")).not.toEqual([]);

  await kubernetes.apply(role());
  await eventually(() => read.models('apps')).toEqual(['ai/qwen']);
  await eventually(() => read.models('ai')).toEqual(['ai/qwen']);
  expect(await read.configMap('bystander')).toBeUndefined();
  const { metadata } = await read.configMap('apps');
  expect([metadata.ownerReferences, metadata.finalizers]).toEqual([undefined, undefined]);
});

test("keeps a tenant's model to its own namespace, where it shadows the shared one", async () => {
  await kubernetes.apply([namespace('tenant'), backend('tenant/gpu', SOCKET), pin('tenant/qwen')]);
  await eventually(() => read.models('tenant')).toEqual(['tenant/qwen']);
  await eventually(async () => conditions(await read.modelStatus('tenant/qwen')).Ready).toBe('True NotProbed');
  expect(await read.models('apps')).toEqual(['ai/qwen']);
  await eventually(async () => conditions(await read.modelStatus('ai/qwen')).Ready).toBe('True NotProbed');
});

test("follows a namespace's labels into and out of a selector", async () => {
  const consumers = { namespaceSelector: { matchLabels: { tier: 'gold' } } };
  await kubernetes.apply([pin('ai/large', { consumers }), namespace('apps', { ...INJECT, tier: 'gold' })]);
  await eventually(() => read.models('apps')).toEqual(['ai/large', 'ai/qwen']);
  await kubernetes.apply(namespace('apps', INJECT));
  await eventually(() => read.models('apps')).toEqual(['ai/qwen']);
});

test('stalls the pin that loses its name, until the holder goes', async () => {
  await kubernetes.apply([pin('tenant/second', { model: 'Qwen:latest' })]);
  await eventually(async () => conditions(await read.modelStatus('tenant/second'))).toMatchObject({
    Ready: 'False NameClash',
    Stalled: 'True NameClash',
  });
  await read.kubectl('delete', 'pinnedmodel/qwen', '-n=tenant');
  await eventually(async () => conditions(await read.modelStatus('tenant/second')).Ready).toBe('True NotProbed');
});

test.each([
  ['edited', { data: { 'table.json': '{}' } }],
  ['given another key', { data: { extra: 'x' } }],
  ['turned into binary data', { data: null, binaryData: { 'table.json': 'e30=' } }],
  ['edited and made immutable', { immutable: true, data: { 'table.json': '{}' } }],
  ['stripped of its label', { metadata: { labels: null } }],
  ['deleted', undefined],
])('repairs a table that was %s', async (_, patch) => {
  const contents = async () => {
    const { data, binaryData, immutable, metadata } = await read.configMap('apps');
    return { data, binaryData, immutable, labels: metadata.labels };
  };
  const before = await contents();
  await (patch ? patchTable('apps', patch) : read.kubectl('delete', 'configmap/modelpin-routes', '-n=apps'));
  await eventually(contents).toEqual(before);
});

test('gives a Pending injected pod its table, and takes away only its own tables', async () => {
  const spec = { containers: [{ name: 'app', image: 'app' }] };
  await kubernetes.apply([
    namespace('jobs'),
    object('v1', 'ConfigMap', 'bystander/modelpin-routes', { data: { theirs: 'yes' } }),
    object('v1', 'Pod', 'jobs/app', { spec }, { labels: { 'modelpin.dev/injected': 'true' } }),
  ]);
  await eventually(() => read.models('jobs')).toEqual(['ai/qwen']);
  await read.kubectl('delete', 'pod/app', '-n=jobs');
  await eventually(() => read.configMap('jobs')).toBeUndefined();
  expect((await read.configMap('bystander')).data).toEqual({ theirs: 'yes' });
});

test('leaves a terminating namespace alone', async () => {
  await kubernetes.apply(namespace('leaving', INJECT));
  await eventually(() => read.models('leaving')).toEqual(['ai/qwen']);
  await read.kubectl('delete', 'namespace/leaving', '--wait=false');
  await read.kubectl('delete', 'configmap/modelpin-routes', '-n=leaving');
  const from = operator.writes.length;

  await kubernetes.apply(pin('ai/qwen', { aliases: ['chat'] }));
  await eventually(async () => (await read.modelStatus('ai/qwen')).observedGeneration).toBe(2);
  expect(conditions(await read.modelStatus('ai/qwen')).Delivered).toBe('True Written');
  expect(operator.writes.slice(from).filter(({ path }) => path.includes('/leaving/'))).toEqual([]);
  expect(operator.logged('reconcile failed')).toEqual([]);
});

test('reports a table that it may not write, and retries until it may', async () => {
  const readOnly = (rule) => (rule.resourceNames ? { ...rule, verbs: ['list', 'watch'] } : rule);
  const delivered = async () => [
    conditions(await read.modelStatus('ai/qwen')).Delivered,
    conditions(await read.backendStatus('ai/gpu')).Delivered,
  ];
  await kubernetes.apply([role(role().rules.map(readOnly)), namespace('locked', INJECT)]);
  await eventually(delivered).toEqual(['False WriteFailed', 'False WriteFailed']);
  await kubernetes.apply(role());
  await eventually(delivered).toEqual(['True Written', 'True Written']);
  expect(await read.models('locked')).toEqual(['ai/qwen']);
});

test('carries on through a restart of the API server, and publishes only whole tables', async () => {
  const from = operator.writes.length;
  const synced = operator.logged('caches are in sync').length;
  await kubernetes.stopApiServer();
  await eventually(() => operator.logged('writes are paused')).not.toEqual([]);
  await kubernetes.startApiServer();
  await eventually(() => operator.logged('caches are in sync').length).toBeGreaterThan(synced);

  await kubernetes.apply(pin('ai/qwen', { digest: OTHER_DIGEST }));
  await eventually(async () => (await read.modelStatus('ai/qwen')).shortDigest).toBe(OTHER_DIGEST.slice(0, 12));
  const writes = operator.writes.slice(from).filter(({ path }) => path.endsWith('/modelpin-routes'));
  const published = writes.map(({ body }) => {
    const { models, refusals } = parseTable(body.data['table.json']);
    return [
      body.metadata.namespace,
      models.map(({ resource, digest }) => `${resource}@${digest[0]}`).join(' '),
      refusals,
    ];
  });
  expect(published.sort()).toEqual([
    ['ai', 'ai/large@a ai/qwen@b', []],
    ['apps', 'ai/qwen@b', []],
    ['locked', 'ai/qwen@b', []],
    ['tenant', 'tenant/second@a', []],
  ]);
});

test('turns a pin that lost its backend into a refusal, and empties a table with no pins', async () => {
  await read.kubectl('delete', 'inferencebackend/gpu', '-n=ai');
  await eventually(() => read.table('apps')).toMatchObject({ models: [], refusals: [{ names: ['qwen'] }] });
  await read.kubectl('delete', 'pinnedmodels', '--all', '-n=ai');
  await eventually(() => read.table('apps')).toMatchObject({ models: [], refusals: [] });
  await eventually(() => read.configMap('ai')).toBeUndefined();
});
