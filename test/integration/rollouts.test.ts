// What Flux, Argo CD and `status --check` make of a change that goes wrong: a real API server, gates, Ollamas and
// registry. The tests play the kubelet, and run in order.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { GATE_LABEL } from '../../core/table/gate.ts';
import { parseTable } from '../../core/table/table.ts';
import { startKubernetes } from '../../scripts/lab/kubernetes.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { startRegistry } from '../../scripts/lab/registry.ts';
import { ROOT } from '../../scripts/launcher/paths.js';
import { argoHealth } from '../support/argocd.ts';
import { startWaitingGate } from '../support/gate.ts';
import { kstatus } from '../support/kstatus.ts';
import { libraryModel, stocked } from '../support/library-model.ts';
import { folderOf, modelpin } from '../support/manifests.ts';
import { createAccount, eventually, reader, runOperator } from '../support/operator.ts';
import { backend, conditions, namespace, object, pin, service } from '../support/operator-fixtures.ts';

/** In place of two minutes. */
const STALL_MS = 4000;
const LUA = readFileSync(join(ROOT, 'examples/gitops/argocd/health.lua'), 'utf8');
const [GOOD, LACKING, ALSO_LACKING] = [1, 2, 3].map((seed) => libraryModel(seed));
const [PIN, BACKEND] = ['pinnedmodels/tiny', 'inferencebackends/gpu'];

let kubernetes;
let registry;
let ollama;
let otherOllama;
let operator;
let read;
let gate;
const gates = [];
const routes = {};

const resource = (path) => kubernetes.get(`/apis/modelpin.dev/v1alpha1/namespaces/ai/${path}`);
const states = async (path) => conditions((await resource(path)).status);
const status = (...flags) => modelpin(['status', '-n', 'ai', '--kubeconfig', kubernetes.kubeconfig, ...flags]);
const gpu = (runtimeVersion) => backend('ai/gpu', { service: { name: 'ollama' }, runtimeVersion, gate: {} });
const locked = (digest = GOOD.digest) =>
  pin('ai/tiny', {
    digest,
    context: { tokens: 512 },
    delivery: { manifests: [GOOD.text], repositories: [registry.repository('models/tiny')] },
  });

/** Waits for kstatus, and then wants the other two to agree. */
async function expectHealth(path, wanted) {
  await eventually(async () => kstatus(await resource(path))).toBe(wanted);
  const [argo] = Object.values(await argoHealth([await resource(path)], () => LUA));
  expect(argo.split(':')[0]).toBe({ Current: 'Healthy', Failed: 'Degraded' }[wanted]);
  await eventually(async () => (await status('--check')).code).toBe(wanted === 'Current' ? 0 : 1);
}

async function newGate(server) {
  const started = await startWaitingGate(server);
  gates.push(started);
  return started;
}

const tableOf = async (name) =>
  parseTable((await kubernetes.get('/api/v1/namespaces/ai/configmaps/modelpin-gates')).data[`${name}.json`]);

async function mountTable(to, wanted, name = 'gpu') {
  await eventually(() => tableOf(name)).toMatchObject(wanted);
  to.load(await tableOf(name));
}

const readiness = async ({ adminPort }) =>
  (await (await fetch(`http://127.0.0.1:${adminPort}/readyz/server`)).json()).status;

/** Puts these behind the Service, as `[name, port, ready]`. */
function serveFrom(...pods) {
  const endpoints = pods.map(([name, port, ready], at) => {
    routes[`10.244.0.${at + 1}:11434`] = `http://127.0.0.1:${port}`;
    return { addresses: [`10.244.0.${at + 1}`], conditions: { ready }, targetRef: { kind: 'Pod', name } };
  });
  const body = { addressType: 'IPv4', ports: [{ name: '', port: 11434 }], endpoints };
  const labels = { 'kubernetes.io/service-name': 'ollama' };
  return kubernetes.apply(object('discovery.k8s.io/v1', 'EndpointSlice', 'ai/ollama', body, { labels }));
}

function labelledPod(name, label, gateImage) {
  const initContainers = gateImage && [{ name: 'modelpin-gate', image: gateImage, restartPolicy: 'Always' }];
  const spec = { initContainers, containers: [{ name: 'ollama', image: 'ollama' }] };
  return object('v1', 'Pod', `ai/${name}`, { spec }, { labels: { [GATE_LABEL]: label } });
}

async function servedDigest() {
  const body = JSON.stringify({ model: 'tiny', prompt: 'hi', stream: false, options: { num_predict: 1 } });
  const answer = await (await fetch(`http://127.0.0.1:${gate.port}/api/generate`, { method: 'POST', body })).json();
  return answer.inference_provenance?.model_digest ?? answer;
}

beforeAll(async () => {
  [kubernetes, registry, ollama, otherOllama] = await Promise.all([
    startKubernetes(),
    startRegistry(),
    startOllama(),
    startOllama({ version: '0.13.5' }),
  ]);
  await kubernetes.installCrds();
  read = reader(kubernetes);
  gate = await newGate(ollama);
  await stocked(registry, GOOD);
  const allowedRegistries = [`127.0.0.1:${registry.port}`];
  operator = await runOperator(await createAccount(kubernetes), { allowedRegistries, routes, stallMs: STALL_MS });
  await kubernetes.apply([namespace('ai'), service('ai/ollama', { clusterIP: 'None' }), gpu(ollama.version), locked()]);
  await serveFrom(['ollama-0', gate.port, true]);
});
afterAll(async () => {
  await Promise.all([operator?.stop(), ...gates.map((each) => each.stop(0))]);
  await Promise.all([kubernetes?.stop(), ollama?.stop(), otherOllama?.stop(), registry?.stop()]);
});

test('a digest with one wrong digit fails, and its correction is healthy', async () => {
  await mountTable(gate, { models: [{ digest: GOOD.digest }] });
  await expectHealth(PIN, 'Current');

  const typo = GOOD.digest.replace(/.$/, (digit) => (digit === '0' ? '1' : '0'));
  await kubernetes.apply(locked(typo));
  await mountTable(gate, { models: [{ digest: typo }] });
  await expectHealth(PIN, 'Failed');
  await eventually(() => states(PIN)).toMatchObject({ Stalled: 'True NoManifest', Reconciling: 'False NoManifest' });

  await kubernetes.apply(locked());
  await mountTable(gate, { models: [{ digest: GOOD.digest }] });
  await expectHealth(PIN, 'Current');
});

test('a roll to blobs that the registry lacks fails while the old version serves, also after a second update', async () => {
  const file = join(folderOf({ 'tiny.yaml': stringify(locked()) }), 'tiny.yaml');
  for (const version of [LACKING, ALSO_LACKING]) {
    await registry.pushManifest('models/tiny:latest', version.text);
    expect(await modelpin(['pin', '--update', file])).toMatchObject({ code: 0 });
    await kubernetes.apply(parse(readFileSync(file, 'utf8')));
    await mountTable(gate, { models: [{ digest: version.digest }] });
    await expectHealth(PIN, 'Failed');
    await eventually(() => states(PIN)).toMatchObject({ Ready: 'True Verified', Stalled: 'True BlobNotFound' });
    expect(await servedDigest()).toBe(GOOD.digest);
  }
  expect(await read.events('ai/tiny')).toContain('Stalled');

  await kubernetes.apply(locked());
  await mountTable(gate, { models: [{ digest: GOOD.digest }] });
  await expectHealth(PIN, 'Current');
});

test('a new pod with another Ollama is not Ready and fails the backend, until runtimeVersion takes it', async () => {
  expect(await readiness(gate)).toBe('ok');
  const next = await newGate(otherOllama);
  await mountTable(next, { models: [{ digest: GOOD.digest }] });
  expect(await readiness(next)).toBe('runtime_mismatch');
  await serveFrom(['ollama-0', gate.port, true], ['ollama-1', next.port, false]);
  await expectHealth(BACKEND, 'Failed');
  expect(await states(BACKEND)).toMatchObject({ Ready: 'True Reachable', Stalled: 'True GateHeldBack' });
  expect(await servedDigest()).toBe(GOOD.digest);

  await operator.probed('10.244.0.2:11434');
  const writes = () => operator.writes.filter(({ path }) => path.endsWith('/gpu/status')).length;
  const before = writes();
  await operator.probed('10.244.0.2:11434', 12);
  expect(writes()).toBe(before);

  // A gate that is Ready stays so, whatever the edit.
  await kubernetes.apply(gpu('0.13.5'));
  for (const each of [gate, next]) await mountTable(each, { backends: { 'ai/gpu': { runtimeVersion: '0.13.5' } } });
  await eventually(() => readiness(next)).toBe('ok');
  expect(await readiness(gate)).toBe('ok');

  await kubernetes.apply(gpu(ollama.version));
  await mountTable(gate, { backends: { 'ai/gpu': { runtimeVersion: ollama.version } } });
  await serveFrom(['ollama-0', gate.port, true]);
  await expectHealth(BACKEND, 'Current');
});

test('a server with no gate degrades its backend, with advice that fits its label', async () => {
  const advice = async () => (await resource(BACKEND)).status.summary;
  await serveFrom(['ollama-0', gate.port, true], ['bare', ollama.port, true]);
  await eventually(advice).toMatch(/^no gate on bare.*: label Ollama's pod/);
  await kubernetes.apply(labelledPod('bare', 'gpu'));
  await eventually(advice).toMatch(/^no gate on bare.*: restart the pod/);
  expect(await states(BACKEND)).toMatchObject({ Ready: 'True Reachable', Degraded: 'True NotGated' });
  expect(await status('--check')).toMatchObject({ code: 1, stderr: expect.stringContaining('Degraded (NotGated)') });
  await eventually(operator.metrics).toContain('modelpin_operator_gate_problem{backend="ai/gpu",reason="NotGated"} 1');
  await eventually(() => read.events('ai/gpu')).toContain('NotGated');
  await read.kubectl('delete', 'pod/bare', '-n=ai');
});

test('a gate whose label names no backend is not Ready, and has an Event', async () => {
  await kubernetes.apply(labelledPod('misspelt', 'gup', 'modelpin:1'));
  const lost = await newGate(otherOllama);
  await mountTable(lost, { models: [] }, 'gup');
  expect(await readiness(lost)).toBe('no_backend');
  await serveFrom(['ollama-0', gate.port, true], ['misspelt', lost.port, false]);
  await eventually(() => read.events('ai/gpu')).toContain('GateMislabelled');
  await expectHealth(BACKEND, 'Failed');
  expect(operator.metrics()).toContain('modelpin_operator_gate_problem{backend="ai/gup",reason="GateMislabelled"} 1');
  expect((await status()).stdout).toMatch(/Labelled for a backend that does not exist\n.*ai\/misspelt +gup/);

  await read.kubectl('delete', 'pod/misspelt', '-n=ai');
  await serveFrom(['ollama-0', gate.port, true]);
  await expectHealth(BACKEND, 'Current');
});

test("a label that names another backend is a fault, and that one's gate prunes nothing while a pin is not in place", async () => {
  const prunes = async () => (await tableOf('other')).gate.prune;
  const other = backend('ai/other', { service: { name: 'other' }, gate: { prune: true } });
  await kubernetes.apply([other, labelledPod('ollama-0', 'other', 'modelpin:1')]);
  await eventually(() => states(BACKEND)).toMatchObject({ Degraded: 'True GateMislabelled' });
  await read.kubectl('delete', 'pod/ollama-0', '-n=ai');
  await eventually(prunes).toBe(true);

  // It may have named `other` before this typo.
  await kubernetes.apply({ ...locked(), spec: { ...locked().spec, backends: [{ name: 'gup' }] } });
  await eventually(() => states(PIN)).toMatchObject({ Ready: 'False BackendNotFound' });
  await eventually(prunes).toBeUndefined();
  await kubernetes.apply(locked());
  await eventually(prunes).toBe(true);
  await read.kubectl('delete', 'inferencebackend/other', '-n=ai');
});

test("after an upgrade of the chart's image, status lists the outdated gates", async () => {
  const labels = { 'app.kubernetes.io/name': 'modelpin' };
  const containers = [{ name: 'operator', image: 'modelpin:2', args: ['--sidecar-image=modelpin:2'] }];
  const spec = { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: { containers } } };
  await kubernetes.apply([
    object('apps/v1', 'Deployment', 'default/modelpin', { spec }, { labels }),
    labelledPod('old', 'gpu', 'modelpin:1'),
    labelledPod('new', 'gpu', 'modelpin:2'),
  ]);
  expect((await status()).stdout).toMatch(/Gates: 2 pods, 1 outdated\n.*ai\/old +modelpin:1/);
});

test('a backend that meshed pods will refuse is a warning until its port is declared as TCP', async () => {
  const reasons = async () =>
    (await resource('pinnedmodels/meshed')).status.warnings?.map(({ reason }) => reason) ?? [];
  const balanced = (port) => service('ai/balanced', { selector: { app: 'ollama' }, ports: [{ port: 11434, ...port }] });
  await kubernetes.apply([
    namespace('ai', { 'istio-injection': 'enabled' }),
    balanced(),
    backend('ai/balanced', { service: { name: 'balanced' } }),
    pin('ai/meshed', { backends: [{ name: 'balanced' }] }),
  ]);
  await eventually(reasons).toEqual(['MeshRefused']);
  await kubernetes.apply(balanced({ appProtocol: 'tcp' }));
  await eventually(reasons).toEqual([]);
});

test('a CRD that is deleted while the operator is down leaves no pin in any table', async () => {
  const tables = async () =>
    JSON.stringify((await kubernetes.get('/api/v1/namespaces/ai/configmaps')).items.map(({ data }) => data));
  expect(await tables()).toContain(GOOD.digest);
  await operator.stop();
  await read.kubectl('delete', 'crd/pinnedmodels.modelpin.dev');
  operator = await runOperator(kubernetes.kubeconfig, { routes, crdGoneMs: 1000 });
  await eventually(tables).not.toContain(GOOD.digest);
});
