// A pin's delivery as status shows it: a real API server, gate, Ollama and registry. The tests play the kubelet.
import { afterAll, beforeAll, expect, test } from 'vitest';
import { digestOf } from '../../core/registry/manifest.ts';
import { parseTable } from '../../core/table/table.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startKubernetes } from '../../scripts/lab/kubernetes.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { startRegistry } from '../../scripts/lab/registry.ts';
import { startWaitingGate } from '../support/gate.ts';
import { modelpin } from '../support/manifests.ts';
import { createAccount, eventually, reader, runOperator } from '../support/operator.ts';
import { backend, conditions, namespace, object, pin, service } from '../support/operator-fixtures.ts';

let kubernetes;
let ollama;
let registry;
let gate;
let operator;
let read;
let first;
let second;

const status = () => read.modelStatus('ai/tiny');
const states = async (id = 'ai/tiny') => conditions(await read.modelStatus(id));
const check = () => modelpin(['status', '-n', 'ai', '--check', '--kubeconfig', kubernetes.kubeconfig]);

function locked(manifest, repository, spec = {}, id = 'ai/tiny') {
  return pin(id, {
    digest: digestOf(manifest),
    delivery: { manifests: [manifest], repositories: [repository] },
    ...spec,
  });
}

function slice(...pods) {
  const endpoints = pods.map((conditions, n) => ({
    addresses: [`10.244.0.${n + 1}`],
    conditions,
    targetRef: { kind: 'Pod', name: `ollama-${n}` },
  }));
  const body = { addressType: 'IPv4', ports: [{ name: '', port: 11434 }], endpoints };
  const labels = { 'kubernetes.io/service-name': 'ollama' };
  return object('discovery.k8s.io/v1', 'EndpointSlice', 'ai/ollama', body, { labels });
}

async function table() {
  const { data } = await kubernetes.get('/api/v1/namespaces/ai/configmaps/modelpin-gates');
  return parseTable(data['gpu.json']);
}

async function mountTable(models) {
  await eventually(async () => (await table()).models).toMatchObject(models);
  gate.load(await table());
}

beforeAll(async () => {
  [kubernetes, ollama, registry] = await Promise.all([startKubernetes(), startOllama(), startRegistry()]);
  async function publish(seed) {
    await ollama.create('source', { gguf: tinyGguf({ seed }) });
    const manifest = await registry.push(ollama, 'source', 'models/tiny:latest');
    await fetch(`${ollama.url}/api/delete`, { method: 'DELETE', body: '{"model":"source"}' });
    return manifest;
  }
  [first, second] = [await publish(1), await publish(2)];
  gate = await startWaitingGate(ollama);
  await kubernetes.installCrds();
  read = reader(kubernetes);
  operator = await runOperator(await createAccount(kubernetes), {
    allowedRegistries: [`127.0.0.1:${registry.port}`],
    routes: { '10.244.0.1:11434': `http://127.0.0.1:${gate.port}` },
  });
});
afterAll(async () => {
  await Promise.all([operator?.stop(), gate?.stop(0)]);
  await Promise.all([kubernetes?.stop(), ollama?.stop(), registry?.stop()]);
});

test('a replica that is not yet Ready shows its wait, its failure and then its source', async () => {
  const [allowed, forbidden] = [registry.repository('models/tiny'), 'http://127.0.0.1:1/models/tiny'];
  await kubernetes.apply([
    namespace('ai'),
    service('ai/ollama', { clusterIP: 'None' }),
    slice({ ready: false }, { ready: false, terminating: true }),
    backend('ai/gpu', { service: { name: 'ollama' }, gate: {} }),
    locked(first, forbidden),
  ]);
  await eventually(status).toMatchObject({
    targets: [{ replicas: [], delivery: [{ name: 'ollama-0', state: 'Waiting' }] }],
    warnings: [{ reason: 'RegistryNotAllowed' }],
  });

  await mountTable([{ delivery: { notAllowed: [forbidden] } }]);
  const failed = 'False RegistryNotAllowed';
  await eventually(states).toMatchObject({ Ready: failed, Converged: failed, Stalled: 'True RegistryNotAllowed' });

  await kubernetes.apply(locked(first, allowed));
  await mountTable([{ delivery: { repositories: [allowed] } }]);
  await eventually(states).toMatchObject({ Ready: 'False NoEndpoints', Converged: 'True Converged' });
  expect((await status()).targets[0].delivery).toEqual([{ name: 'ollama-0', state: 'Converged', source: allowed }]);
  await eventually(() => read.events('ai/tiny')).toEqual(expect.arrayContaining(['RegistryNotAllowed', 'Converged']));
  expect(operator.dials).not.toContain('10.244.0.2:11434');
});

test('a pod that is starting degrades nothing, and a steady delivery causes no writes', async () => {
  await kubernetes.apply(slice({ ready: true }, { ready: false }));
  const well = { Ready: 'True Verified', Degraded: 'False AllUsable' };
  await eventually(states).toMatchObject({ ...well, Converged: 'False Unreachable' });
  await eventually(() => read.backendStatus('ai/gpu')).toMatchObject({ usableReplicas: '1/1', summary: 'Reachable' });

  await kubernetes.apply(slice({ ready: true }));
  await eventually(states).toMatchObject({ ...well, Converged: 'True Converged' });
  await operator.probed('10.244.0.1:11434');
  const writes = operator.writes.length;
  await operator.probed('10.244.0.1:11434', 8);
  expect(operator.writes.length).toBe(writes);
});

test('a roll that fails leaves the pin Ready, fails --check, and converges once the registry is back', async () => {
  await registry.kill();
  await kubernetes.apply(locked(second, registry.repository('models/tiny'), { alsoAccept: [digestOf(first)] }));
  await eventually(states).toMatchObject({ Ready: 'True Verified', Converged: 'False Delivering' });
  await mountTable([{ digest: digestOf(second) }]);
  await eventually(states).toMatchObject({ Ready: 'True Verified', Converged: 'False SourceUnreachable' });
  expect(await check()).toMatchObject({
    code: 1,
    stderr: 'modelpin: ai/tiny is Reconciling (SourceUnreachable)\n',
  });

  await registry.restart();
  await eventually(states).toMatchObject({ Converged: 'True Converged' });
  expect((await status()).targets[0].replicas).toMatchObject([{ digest: digestOf(second) }]);
});

test('of two pins that want one name, the one that the gate does not follow has a Conflict', async () => {
  const backends = [{ name: 'gpu', model: 'tiny' }];
  await kubernetes.apply(locked(first, registry.repository('models/tiny'), { backends }, 'ai/rival'));
  await mountTable([{ resource: 'ai/rival' }, { resource: 'ai/tiny' }]);
  await eventually(async () => [await states('ai/rival'), await states()]).toMatchObject([
    { Converged: 'False Conflict' },
    { Converged: 'True Converged' },
  ]);
});

test("a Service's new address reaches the gate's table", async () => {
  await kubernetes.apply(service('ai/ollama', { clusterIP: 'None', ports: [{ port: 11434, targetPort: 8080 }] }));
  await eventually(async () => (await table()).models[0].delivery.peers).toEqual([
    { backend: 'ai/gpu', address: { kind: 'headless', url: 'http://ollama.ai.svc.cluster.local.:8080' }, gate: true },
  ]);
});

test("the namespace's other gates become neighbours", async () => {
  await kubernetes.apply([
    service('ai/spare', { clusterIP: 'None' }),
    backend('ai/spare', { service: { name: 'spare' }, gate: {} }),
  ]);
  await eventually(async () => (await table()).gate.neighbours).toMatchObject([{ backend: 'ai/spare', gate: true }]);
});

test("the backend's status lists what is no longer pinned, and is then left alone", async () => {
  await read.kubectl('delete', 'pinnedmodels', '--all', '-n=ai');
  await mountTable([]);
  const unpinned = async () => (await read.backendStatus('ai/gpu')).unpinned;
  await eventually(unpinned).toContainEqual({
    replica: 'ollama-0',
    name: 'tiny:latest',
    digest: digestOf(second),
    bytes: expect.toSatisfy((size) => size > 1000),
    remove: expect.stringMatching(/^ollama rm tiny:latest modelpin\.invalid\/delivered-\S+$/),
  });
  expect((await check()).stdout).toMatch(/no longer pinned on ollama-0: tiny:latest .*to remove it: ollama rm/);
  await operator.probed('10.244.0.1:11434');
  const writes = operator.writes.length;
  await operator.probed('10.244.0.1:11434', 8);
  expect(operator.writes.length).toBe(writes);
});
