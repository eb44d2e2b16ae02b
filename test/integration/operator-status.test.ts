import { once } from 'node:events';
import { createServer } from 'node:net';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startKubernetes } from '../../scripts/lab/kubernetes.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { createAccount, eventually, reader, runOperator } from '../support/operator.ts';
import { backend, conditions, namespace, object, pin, service } from '../support/operator-fixtures.ts';
import { startScriptedGpu } from '../support/scripted-gpu.ts';
import { DIGEST } from '../support/sidecar.ts';

let kubernetes;
let first;
let second;
let operator;
let start;
let read;
let digest;
let otherDigest;

const model = async (id = 'ai/tiny') => conditions(await read.modelStatus(id));
const tiny = (spec) => pin('ai/tiny', { digest, backends: [{ name: 'first' }, { name: 'second' }], ...spec });

function slice(pods) {
  const endpoints = Object.entries(pods).map(([name, ready], index) => ({
    addresses: [`10.244.0.${index + 1}`],
    conditions: { ready },
    targetRef: { kind: 'Pod', name },
  }));
  const body = { addressType: 'IPv4', ports: [{ name: 'http', port: 8080 }], endpoints };
  const labels = { 'kubernetes.io/service-name': 'pool' };
  return object('discovery.k8s.io/v1', 'EndpointSlice', 'ai/pool-1', body, { labels });
}

beforeAll(async () => {
  [kubernetes, first] = await Promise.all([startKubernetes(), startOllama()]);
  digest = await first.create('tiny', { gguf: tinyGguf() });
  otherDigest = await first.create('other', { gguf: tinyGguf({ seed: 2 }) });
  await first.copy('tiny', 'original');
  [second] = await Promise.all([startOllama({ version: '0.13.5', copyOf: first }), kubernetes.installCrds()]);
  read = reader(kubernetes);
  const kubeconfig = await createAccount(kubernetes);
  const routes = { '10.244.0.1:8080': first.url, '10.244.0.2:8080': second.url };
  start = (options) => runOperator(kubeconfig, { allowedHosts: ['127.0.0.1'], routes, ...options });
  operator = await start();
  const backends = [backend('ai/first', { url: first.url }), backend('ai/second', { url: second.url })];
  await kubernetes.apply([namespace('ai'), ...backends, tiny()]);
});
afterAll(async () => {
  await operator?.stop();
  await Promise.all([kubernetes?.stop(), first?.stop(), second?.stop()]);
});

test('a verified pin becomes Ready, and kubectl shows it', async () => {
  await read.kubectl('wait', '--for=condition=Ready', 'pinnedmodels,inferencebackends', '--all', '-n=ai');
  expect(await model()).toEqual({
    Ready: 'True Verified',
    Degraded: 'False AllUsable',
    Stalled: 'False NotStalled',
    Reconciling: 'False InForce',
    Delivered: 'True Written',
  });
  const table = (await read.kubectl('get', 'modelpin', '-n=ai')).replace(/ +/g, ' ');
  expect(table).toContain('NAME MODEL DIGEST TARGETS READY STATUS AGE');
  expect(table).toContain(`tiny tiny ${digest.slice(0, 12)} 2/2 True Verified`);
  expect(table).toContain('second Ollama 0.13.5 1/1 True Reachable');
});

test('a re-pointed tag and a killed backend show in status, columns and Events, once each', async () => {
  await second.copy('other', 'tiny');
  await eventually(model).toMatchObject({ Ready: 'True Verified', Degraded: 'True DigestMismatch' });
  expect((await read.modelStatus('ai/tiny')).targets[1]).toMatchObject({
    usable: false,
    pinnedDigests: [digest],
    replicas: [{ digest: otherDigest, runtime: '0.13.5' }],
  });
  expect(await read.kubectl('get', 'pinnedmodels', '-n=ai')).toMatch(
    new RegExp(`1/2 +True +second .*tiny is ${otherDigest.slice(0, 12)}, pinned ${digest.slice(0, 12)}`),
  );

  await first.kill();
  await eventually(model).toMatchObject({ Ready: 'False Unreachable', Stalled: 'False NotStalled' });
  await first.restart();
  await eventually(model).toMatchObject({ Ready: 'True Verified' });
  await second.copy('original', 'tiny');

  const story = ['Ready', 'DigestMismatch', 'Degraded', 'Unreachable', 'NotReady', 'Degraded', 'Ready'];
  await eventually(() => read.events('ai/tiny')).toEqual(story);
  await eventually(() => read.events('ai/first')).toEqual(['Ready', 'Unreachable', 'NotReady', 'Ready']);
  expect(await read.kubectl('describe', 'pinnedmodel/tiny', '-n=ai')).toMatch(/Warning +DigestMismatch .* modelpin/);
});

test('a new generation is not Ready on the word of an earlier probe', async () => {
  const from = operator.writes.length;
  await kubernetes.apply(tiny({ digest: otherDigest }));
  await eventually(model).toMatchObject({ Ready: 'False DigestMismatch' });
  const written = operator.writes.slice(from).filter(({ path }) => path.endsWith('/tiny/status'));
  expect(new Set(written.map(({ body }) => conditions(body[1].value).Ready))).toEqual(
    new Set(['False DigestMismatch']),
  );
  await kubernetes.apply(tiny());
  await eventually(model).toMatchObject({ Ready: 'True Verified' });
});

test('flags a window above the trained length, and two windows for one model', async () => {
  const warnings = async (id) => (await read.modelStatus(id)).warnings?.map(({ reason }) => reason);
  const wide = { model: 'original', digest, backends: [{ name: 'first' }], context: { tokens: 16384 } };
  await kubernetes.apply(pin('ai/wide', wide));
  await eventually(() => warnings('ai/wide')).toEqual(['WindowTooLarge', 'WindowConflict']);
  await eventually(() => warnings('ai/tiny')).toEqual(['WindowConflict']);
  await read.kubectl('delete', 'pinnedmodel/wide', '-n=ai');
  await eventually(() => warnings('ai/tiny')).toBeUndefined();
});

test('a host outside allowedHosts stalls its backend and pin, and sees no connection', async () => {
  let connections = 0;
  const server = createServer((socket) => socket.destroy(void connections++)).listen(0, '127.0.0.2');
  onTestFinished(() => void server.close());
  await once(server, 'listening');
  const address = `127.0.0.2:${server.address().port}`;
  await kubernetes.apply([backend('ai/gpu', { url: `http://${address}` }), pin('ai/outside')]);

  await eventually(() => model('ai/outside')).toMatchObject({ Stalled: 'True HostNotAllowed' });
  await eventually(async () => conditions(await read.backendStatus('ai/gpu')).Stalled).toBe('True HostNotAllowed');
  await operator.probed(`127.0.0.1:${first.port}`, 3);
  expect([connections, operator.dials.includes(address)]).toEqual([0, false]);
  expect(JSON.stringify((await read.table('ai')).backends)).not.toContain(address);
});

test('neither a steady cluster nor a restart of the operator causes a write', async () => {
  await operator.probed(`127.0.0.1:${first.port}`, 3);
  const from = operator.writes.length;
  await kubernetes.apply(service('ai/unrelated'));
  await operator.probed(`127.0.0.1:${first.port}`);
  expect(operator.writes.slice(from)).toEqual([]);

  await operator.stop();
  operator = await start();
  await operator.probed(`127.0.0.1:${first.port}`);
  expect(operator.writes).toEqual([]);
});

test('a model that has left the GPU draws a warning, though the operator restarted meanwhile', async () => {
  const gpu = await startScriptedGpu(100);
  const status = () => read.modelStatus('ai/placed');
  gpu.ollama.listing.name = 'placed:latest';
  gpu.runner = { name: 'placed:latest', digest: DIGEST, size: 1000, size_vram: 1000 };
  await kubernetes.apply([backend('ai/gpu', { url: gpu.url }), pin('ai/placed')]);
  await eventually(status).toMatchObject({ targets: [{ replicas: [{ gpuPercent: 100 }] }] });

  await operator.stop();
  gpu.runner.size_vram = 0;
  operator = await start();
  await eventually(status).toMatchObject({
    warnings: [{ reason: 'LeftGpu' }],
    targets: [{ usable: true, replicas: [{ gpuPercent: 0, peakGpuPercent: 100 }] }],
  });
  await kubernetes.apply(backend('ai/gpu', { url: gpu.url, minGpuPercent: 100 }));
  await eventually(() => model('ai/placed')).toMatchObject({ Ready: 'False BelowMinGpu' });
  await read.kubectl('delete', 'pinnedmodel/placed', 'inferencebackend/gpu', '-n=ai');
});

test("probes each of a Service's ready pods as soon as they change, and names the one that drifted", async () => {
  // No interval will come round: whatever is seen here was seen because something changed.
  await operator.stop();
  operator = await start({ probeIntervalMs: 3_600_000 });
  await second.copy('other', 'original');
  await kubernetes.apply([
    service('ai/pool', { ports: [{ name: 'http', port: 11434, targetPort: 'api' }] }),
    backend('ai/pool', { service: { name: 'pool' } }),
    pin('ai/original', { digest, backends: [{ name: 'pool' }] }),
  ]);
  await eventually(() => model('ai/original')).toMatchObject({
    Ready: 'False NoEndpoints',
    Stalled: 'False NotStalled',
  });
  const { resourceVersion } = (await read.configMap('ai')).metadata;

  await kubernetes.apply(slice({ 'ollama-0': true, 'ollama-1': true, 'ollama-2': false }));
  await eventually(() => model('ai/original')).toMatchObject({
    Ready: 'True Verified',
    Degraded: 'True DigestMismatch',
  });
  expect(await read.modelStatus('ai/original')).toMatchObject({
    summary: expect.stringContaining('pool (ollama-1): original is'),
    targets: [
      {
        replicas: [
          { name: 'ollama-1', digest: otherDigest },
          { name: 'ollama-0', digest },
        ],
      },
    ],
  });

  await kubernetes.apply(slice({ 'ollama-0': true }));
  await eventually(() => model('ai/original')).toMatchObject({ Degraded: 'False AllUsable' });
  expect((await read.configMap('ai')).metadata.resourceVersion).toBe(resourceVersion);
});

test('a frozen server holds up only the pins that use it', async () => {
  second.freeze();
  onTestFinished(second.thaw);
  await kubernetes.apply([
    pin('ai/frozen', { backends: [{ name: 'second' }] }),
    pin('ai/other', { digest: otherDigest, backends: [{ name: 'first' }] }),
  ]);
  await eventually(() => model('ai/frozen')).toMatchObject({ Ready: 'False Unreachable' });
  const order = operator.writes.flatMap(({ path }) => /\/(frozen|other)\/status$/.exec(path)?.[1] ?? []);
  expect([...new Set(order)]).toEqual(['other', 'frozen']);
});
