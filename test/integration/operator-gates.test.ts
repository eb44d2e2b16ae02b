// Gates' tables on a real API server, with the chart's own rights.
import { generateKeyPairSync } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { createLocalJWKSet, jwtVerify } from 'jose';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { GATE_AUDIENCE, GATE_LABEL } from '../../core/table/gate.ts';
import { parseTable } from '../../core/table/table.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startKubernetes } from '../../scripts/lab/kubernetes.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { startGateOn } from '../support/gate.ts';
import { createAccount, eventually, reader, runOperator } from '../support/operator.ts';
import { backend, conditions, namespace, object, pin } from '../support/operator-fixtures.ts';

const OPTIONS = { sharedNamespaces: ['ai'], allowedHosts: ['127.0.0.1'] };
const SERVICE = { service: { name: 'absent' } };

let kubernetes;
let operator;
let read;

const configMap = async (namespace = 'ai') =>
  (await kubernetes.get(`/api/v1/namespaces/${namespace}/configmaps?fieldSelector=metadata.name=modelpin-gates`))
    .items[0];
const table = async (name) => parseTable((await configMap()).data[`${name}.json`]);
const stamp = async (pod) =>
  (await kubernetes.get(`/api/v1/namespaces/ai/pods/${pod}`)).metadata.annotations['modelpin.dev/revision'];
const gatePod = (name, gate) =>
  object(
    'v1',
    'Pod',
    `ai/${name}`,
    { spec: { containers: [{ name: 'ollama', image: 'ollama' }] } },
    { labels: { [GATE_LABEL]: gate } },
  );
const newToken = async () => (await read.kubectl('create', 'token', 'modelpin', `--audience=${GATE_AUDIENCE}`)).trim();

async function accepts(token) {
  const { issuer, jwks } = (await table('gpu')).gate;
  return jwtVerify(token, createLocalJWKSet(jwks), { issuer, audience: GATE_AUDIENCE }).then(() => true, String);
}

beforeAll(async () => {
  kubernetes = await startKubernetes();
  read = reader(kubernetes);
  await kubernetes.installCrds();
  await kubernetes.apply([namespace('ai'), namespace('chat', { llm: 'yes' })]);
  // Only a broken watch makes it read the keys again.
  operator = await runOperator(await createAccount(kubernetes), { ...OPTIONS, keysIntervalMs: 600_000 });
});
afterAll(async () => {
  await operator?.stop();
  await kubernetes?.stop();
});

test("delivers a table before the Service exists, follows namespaces' labels, and stamps the gate's pod", async () => {
  await kubernetes.apply([
    backend('ai/gpu', { ...SERVICE, gate: { callers: 'Authenticated' } }),
    pin('ai/qwen', { consumers: { namespaceSelector: { matchLabels: { llm: 'yes' } } } }),
    gatePod('ollama', 'gpu'),
  ]);
  await eventually(() => table('gpu')).toMatchObject({
    models: [{ resource: 'ai/qwen' }],
    gate: { callers: 'Authenticated', consumers: [{ resources: ['ai/qwen'], namespaces: ['ai', 'chat'] }] },
  });
  const token = await newToken();
  await eventually(() => accepts(token)).toBe(true);

  await kubernetes.apply(namespace('chat', { llm: 'no' }));
  await eventually(async () => (await table('gpu')).gate.consumers[0].namespaces).toEqual(['ai']);
  await eventually(() => stamp('ollama')).toContain((await table('gpu')).revision);
});

test('repairs a table that is edited, loses its label or is deleted', async () => {
  const { data } = await configMap();
  for (const words of [
    ['patch', '-p={"data":{"gpu.json":"{}"}}'],
    ['patch', '-p={"metadata":{"labels":null},"data":{"gpu.json":"{}"}}'],
    ['patch', '-p={"data":{"stray":"x","unused.json":"{}"}}'],
    ['delete', '--wait=false'],
  ]) {
    await read.kubectl(...words, '-n=ai', 'configmap/modelpin-gates');
    await eventually(() => configMap()).toMatchObject({ data, metadata: { labels: expect.anything() } });
    await eventually(async () => (await configMap()).data).toEqual(data);
  }
});

test('a pod whose backend is missing gets a table that serves nothing, which goes with the pod', async () => {
  await kubernetes.apply([gatePod('early', 'later'), gatePod('misspelt', 'No_Such')]);
  await eventually(() => table('later')).toMatchObject({ models: [], gate: { unpinned: 'Refuse' } });
  await read.kubectl('delete', 'pod/early', '-n=ai');
  await eventually(async () => Object.keys((await configMap()).data)).toEqual(['gpu.json']);
  expect(operator.logged('reconcile failed')).toEqual([]);
});

test("the ConfigMap goes with a namespace's last gate", async () => {
  await kubernetes.apply(backend('chat/only', { ...SERVICE, gate: {} }));
  await eventually(async () => Object.keys((await configMap('chat')).data)).toEqual(['only.json']);
  await read.kubectl('delete', 'inferencebackend/only', '-n=chat');
  await eventually(() => configMap('chat')).toBeUndefined();
});

test("leaves someone else's ConfigMap alone, and says so", async () => {
  await kubernetes.apply([
    namespace('taken'),
    object('v1', 'ConfigMap', 'taken/modelpin-gates', { data: { mine: 'yes' } }),
    backend('taken/gpu', { ...SERVICE, gate: {} }),
  ]);
  await eventually(async () => conditions(await read.backendStatus('taken/gpu')).Delivered).toBe('False WriteFailed');
  await read.kubectl('delete', 'inferencebackend/gpu', '-n=taken');
  expect((await configMap('taken')).data).toEqual({ mine: 'yes' });
  expect(operator.writes.filter(({ path }) => path.endsWith('/taken/configmaps/modelpin-gates'))).toEqual([]);
});

test('status tells a gate that wants credentials from a bare Ollama', async () => {
  const ollama = await startOllama();
  onTestFinished(() => ollama.stop());
  const digest = await ollama.create('tiny', { gguf: tinyGguf() });
  const gate = { callers: 'Authenticated' };
  const { url, load } = await startGateOn(ollama.url, { gate, model: { digest } });
  await kubernetes.apply([
    backend('ai/gated', { url, gate }),
    backend('ai/bare', { url: ollama.url, gate }),
    pin('ai/tiny', { digest, backends: [{ name: 'gated' }] }),
  ]);
  await eventually(() => read.backendStatus('ai/bare')).toMatchObject({
    replicas: [{ usable: true, gated: false }],
    warnings: [{ reason: 'NotGated' }],
  });
  const message = 'its gate wants a credential: give the backend auth, or service and gate';
  await eventually(() => read.backendStatus('ai/gated')).toMatchObject({
    replicas: [{ reason: 'CredentialRefused', message }],
  });
  expect(conditions(await read.modelStatus('ai/tiny')).Ready).not.toContain('ModelMissing');
  expect(operator.writes.filter(({ path }) => path.endsWith('/token'))).toEqual([]);

  load({ model: { digest } });
  await eventually(async () => conditions(await read.modelStatus('ai/tiny')).Ready).toBe('True Verified');
  await eventually(() => read.backendStatus('ai/gated')).toMatchObject({ replicas: [{ usable: true, gated: true }] });
  expect((await read.backendStatus('ai/gated')).warnings).toBeUndefined();
});

test('tokens of the old signing key and the new both hold, also after the operator restarts', async () => {
  const file = join(dirname(kubernetes.kubeconfig), 'service-account.key');
  const next = generateKeyPairSync('ec', { namedCurve: 'P-256' }).privateKey.export({ type: 'sec1', format: 'pem' });
  const oldToken = await newToken();
  // The first key signs, and the operator's own token needs the second.
  writeFileSync(file, next + readFileSync(file, 'utf8'));
  await kubernetes.startApiServer();
  const token = await newToken();
  await eventually(() => accepts(token)).toBe(true);

  await operator.stop();
  writeFileSync(file, next);
  await kubernetes.startApiServer();
  await kubernetes.apply(backend('ai/fresh', { ...SERVICE, gate: {} }));
  operator = await runOperator(kubernetes.kubeconfig, OPTIONS);
  await eventually(async () => (await table('fresh')).gate.jwks.keys).toHaveLength(1);
  await kubernetes.apply(pin('ai/another'));
  await eventually(async () => (await table('gpu')).models).toHaveLength(2);
  expect([await accepts(oldToken), await accepts(token)]).toEqual([true, true]);
});
