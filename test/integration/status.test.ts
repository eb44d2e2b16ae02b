import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, symlinkSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startKubernetes } from '../../scripts/lab/kubernetes.ts';
import { DEFAULT_VERSION, startOllama } from '../../scripts/lab/ollama.ts';
import { freePort } from '../../scripts/lab/ports.ts';
import { run } from '../../scripts/lab/process.ts';
import { toolPath } from '../../scripts/lab/tools.ts';
import { ROOT } from '../../scripts/launcher/paths.js';
import { folderOf, MAIN, modelpin } from '../support/manifests.ts';
import { createAccount, eventually, reader, runOperator } from '../support/operator.ts';
import { backend, conditions, namespace, object, pin } from '../support/operator-fixtures.ts';

let kubernetes;
let ollama;
let operator;
let read;
let digest;
let otherDigest;

const status = (args, kubeconfig = kubernetes.kubeconfig) => modelpin(['status', '--kubeconfig', kubeconfig, ...args]);
const report = async (...args) => JSON.parse((await status(['-o', 'json', ...args])).stdout);

/** A copy of the administrator's kubeconfig, as `edit` leaves it. */
function kubeconfigWith(edit) {
  const config = JSON.parse(readFileSync(kubernetes.kubeconfig, 'utf8'));
  edit(config);
  return join(folderOf({ config: JSON.stringify(config) }), 'config');
}

function injectedPod(id, image) {
  const spec = { initContainers: [{ name: 'modelpin', image }], containers: [{ name: 'app', image: 'app' }] };
  return object('v1', 'Pod', id, { spec }, { labels: { 'modelpin.dev/injected': 'true' } });
}

function operatorDeployment() {
  const labels = { 'app.kubernetes.io/name': 'modelpin' };
  const containers = [{ name: 'operator', image: 'modelpin:2', args: ['operator', '--sidecar-image=modelpin:2'] }];
  const spec = { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: { containers } } };
  return object('apps/v1', 'Deployment', 'default/modelpin', { spec }, { labels });
}

beforeAll(async () => {
  [kubernetes, ollama] = await Promise.all([startKubernetes(), startOllama()]);
  digest = await ollama.create('tiny', { gguf: tinyGguf() });
  otherDigest = await ollama.create('other', { gguf: tinyGguf({ seed: 2 }) });
  read = reader(kubernetes);
});
afterAll(async () => {
  await operator?.stop();
  await Promise.all([kubernetes?.stop(), ollama?.stop()]);
});

test('says in one line that there are no CRDs, no cluster, or no such context', async () => {
  const server = `https://127.0.0.1:${await freePort()}`;
  const nowhere = kubeconfigWith(({ clusters }) => Object.assign(clusters[0].cluster, { server }));
  const results = await Promise.all([status([]), status([], nowhere), status(['--context', 'prod'])]);
  expect(results).toEqual(
    [/CRDs are not installed/, /cannot reach the cluster at .*ECONNREFUSED/, /has no context prod: it has/].map(
      ({ source }) => ({ code: 1, stdout: '', stderr: expect.stringMatching(`^modelpin: .*${source}.*\n$`) }),
    ),
  );
});

test('--context needs no current context', async () => {
  let name;
  const undecided = kubeconfigWith((config) => {
    name = config['current-context'];
    delete config['current-context'];
  });
  expect((await status(['--context', name], undecided)).stderr).toContain('CRDs are not installed');
});

test('shows what no operator has seen yet', async () => {
  await kubernetes.installCrds();
  await kubernetes.apply([
    namespace('ai'),
    backend('ai/gpu', { url: ollama.url }),
    backend('ai/spare', { url: ollama.url }),
    pin('ai/tiny', { digest, backends: [{ name: 'gpu' }, { name: 'spare', model: 'other' }] }),
  ]);
  const { stdout } = await status(['-n', 'ai']);
  expect(stdout).toMatch(/\? ai\/tiny +Pending .*\n.*the operator has not seen it yet/);
  expect(stdout).toContain('found no operator');
});

test('as a kubectl plugin, shows drift and outdated sidecars', async () => {
  operator = await runOperator(await createAccount(kubernetes), { allowedHosts: ['127.0.0.1'] });
  await kubernetes.apply([
    operatorDeployment(),
    object('v1', 'ServiceAccount', 'ai/default'),
    injectedPod('ai/old', 'modelpin:1'),
    injectedPod('ai/new', 'modelpin:2'),
    injectedPod('ai/done', 'modelpin:1'),
  ]);
  await read.kubectl('patch', 'pod/done', '-n=ai', '--subresource=status', '-p={"status":{"phase":"Succeeded"}}');
  await read.kubectl('wait', '--for=condition=Ready', 'inferencebackends', '--all', '-n=ai');
  await eventually(async () => conditions(await read.modelStatus('ai/tiny')).Degraded).toBe('True DigestMismatch');

  const plugins = folderOf({});
  symlinkSync(join(ROOT, 'bin/modelpin.js'), join(plugins, 'kubectl-modelpin'));
  const env = { PATH: plugins + delimiter + process.env.PATH, KUBECONFIG: kubernetes.kubeconfig };
  const { code, stdout } = await run(toolPath('kubectl'), ['modelpin', 'status', '-A'], { env });
  const lines = stdout.replace(/^[ │├└─]+/gm, '').replace(/ +/g, ' ');
  expect(code).toBe(0);
  expect(lines).toContain('! ai/tiny Degraded tiny, 2048 tokens');
  expect(lines).toContain(`Verified ${digest.slice(0, 12)} on Ollama ${DEFAULT_VERSION}`);
  expect(lines).toContain(`DigestMismatch other is ${otherDigest.slice(0, 12)}, pinned ${digest.slice(0, 12)}`);
  expect(lines).toContain(`✓ ai/gpu Ready Ollama at ${ollama.url}`);
  expect(lines).toContain('Sidecars: 2 pods, 1 outdated\n! ai/old modelpin:1\n');
});

test('-o json has every key, whether or not there is a value', async () => {
  const text = expect.any(String);
  const health = (usable, reason) => ({ usable, reason, message: text });
  const replica = (seen, ...verdict) => ({
    name: text,
    ...health(...verdict),
    digest: seen,
    runtime: DEFAULT_VERSION,
    gated: seen ? null : false,
  });
  const target = (backend, model, seen, ...verdict) => ({
    backend,
    model,
    ...health(...verdict),
    pinnedDigests: [digest],
    pinnedRuntime: null,
    replicas: [replica(seen, ...verdict)],
    delivery: [],
  });
  const resource = (name, state, reason) => ({ namespace: 'ai', name, state, reason, message: text, warnings: [] });

  expect(await report('-n', 'ai')).toEqual({
    namespace: 'ai',
    models: [
      {
        ...resource('tiny', 'Degraded', 'DigestMismatch'),
        model: 'tiny',
        contextTokens: 2048,
        converged: null,
        targets: [
          target('gpu', 'tiny', digest, true, 'Verified'),
          target('spare', 'other', otherDigest, false, 'DigestMismatch'),
        ],
      },
    ],
    backends: ['gpu', 'spare'].map((name) => ({
      ...resource(name, 'Ready', 'Reachable'),
      protocol: 'Ollama',
      priority: 100,
      address: ollama.url,
      pinnedRuntime: null,
      replicas: [replica(null, true, 'Reachable')],
      unpinned: [],
    })),
    gates: { pods: 0, outdated: [], missing: [], mislabelled: [] },
    operator: { namespace: 'default', name: 'modelpin', replicas: 1, readyReplicas: 0, sidecarImage: 'modelpin:2' },
    sidecars: {
      pods: 2,
      outdated: [{ namespace: 'ai', pod: 'old', image: 'modelpin:1' }],
    },
    notes: [expect.stringContaining('no replica of the operator is ready')],
  });
});

test('--check fails on drift, and --watch follows it until the pin is mended', async () => {
  const ready = '-p={"status":{"replicas":1,"readyReplicas":1}}';
  await read.kubectl('patch', 'deployment/modelpin', '-n=default', '--subresource=status', ready);
  const check = (name) => status(['--check', '-n', name]);
  expect(await Promise.all([check('ai'), check('default')])).toMatchObject([
    { code: 1, stdout: expect.stringContaining('Models'), stderr: 'modelpin: ai/tiny is Degraded (DigestMismatch)\n' },
    { code: 1, stderr: 'modelpin: there is no model in namespace default\n' },
  ]);

  const watch = spawn(process.execPath, [MAIN, 'status', '-w', '-n', 'ai', '--kubeconfig', kubernetes.kubeconfig]);
  onTestFinished(() => watch.kill());
  let output = '';
  watch.stdout.setEncoding('utf8').on('data', (text) => {
    output += text;
  });
  await once(watch.stdout, 'data');
  await eventually(() => output).toMatch(/ai\/tiny +Degraded/);
  // One backend twice, as for a canary, and a backend that is suspended on purpose.
  const backends = [{ name: 'gpu' }, { name: 'gpu', model: 'other', digest: otherDigest }, { name: 'spare' }];
  await kubernetes.apply([
    pin('ai/tiny', { digest, backends }),
    backend('ai/spare', { url: ollama.url, suspend: true }),
  ]);
  await eventually(() => output.split('--- ').at(-1)).toMatch(
    /gpu +tiny pinned.*gpu +other pinned.*spare +tiny pinned[^\n]*Suspended.*ai\/spare +NotReady/s,
  );
  expect(await check('ai')).toMatchObject({ code: 0, stderr: '' });
});

test("takes the context's namespace, and does with a tenant's rights", async () => {
  await read.kubectl('create', 'role', 'viewer', '-n=ai', '--verb=list', '--resource=pinnedmodels,inferencebackends');
  await read.kubectl('create', 'rolebinding', 'viewer', '-n=ai', '--role=viewer', '--serviceaccount=ai:default');
  const token = (await read.kubectl('create', 'token', 'default', '-n=ai')).trim();
  const kubeconfig = kubeconfigWith(({ users, contexts }) => {
    users.push({ name: 'tenant', user: { token } });
    contexts.push({ name: 'tenant', context: { ...contexts[0].context, user: 'tenant', namespace: 'ai' } });
  });
  const [admin, tenant, everywhere] = await Promise.all(
    [[], ['--context=tenant'], ['--context=tenant', '-A']].map((args) => status(args, kubeconfig)),
  );
  expect(admin.stdout).toContain('No models in namespace default');
  expect(tenant).toMatchObject({ code: 0, stderr: '' });
  expect(tenant.stdout).toMatch(/ai\/tiny.*may not list Deployments across.*may not list pods in namespace ai/s);
  expect(everywhere).toMatchObject({ code: 1, stderr: expect.stringMatching(/may not list \w+ across namespaces/) });
});
