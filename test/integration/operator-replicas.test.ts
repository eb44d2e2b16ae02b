// The webhook, its certificate, leader election and pod stamps, on a real API server.
import { once } from 'node:events';
import { request } from 'undici';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { createDialer } from '../../core/upstream/dialer.ts';
import { createLogger } from '../../core/util/log.ts';
import { createApi } from '../../operator/kube/api.ts';
import { loadClusterAccess } from '../../operator/kube/config.ts';
import { LeaderElection } from '../../operator/kube/leader-election.ts';
import { runReplica } from '../../operator/replica.ts';
import { startKubernetes } from '../../scripts/lab/kubernetes.ts';
import { freePort } from '../../scripts/lab/ports.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { eventually, reader } from '../support/operator.ts';
import { backend, object } from '../support/operator-fixtures.ts';

const HOME = 'modelpin-system';
const CONFIGURATION = '/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/modelpin';
const timing = { leaseMs: 3000, renewDeadlineMs: 2000, retryMs: 200 };
/** For the tests in which no Lease runs out, as a short one would on a busy machine. */
const patient = { leaseMs: 60_000, renewDeadlineMs: 50_000, retryMs: 200 };

let kubernetes;
let cluster;
let api;

const namespace = (name, labels) => ({ apiVersion: 'v1', kind: 'Namespace', metadata: { name, labels } });
const pod = (name, { labels, ...spec } = {}) => ({
  apiVersion: 'v1',
  kind: 'Pod',
  metadata: { name, namespace: 'apps', labels },
  spec: {
    securityContext: { runAsNonRoot: true, seccompProfile: { type: 'RuntimeDefault' } },
    containers: [
      {
        name: 'app',
        image: 'app',
        securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: ['ALL'] } },
      },
    ],
    ...spec,
  },
});
const dryRun = (object) =>
  kubernetes.kubectl(['create', '--dry-run=server', '-o', 'json', '-f', '-'], { input: JSON.stringify(object) });
const isInjected = async () => (await dryRun(pod('probe'))).stdout.includes('modelpin-routes');
const holder = async () =>
  (await kubernetes.get(`/apis/coordination.k8s.io/v1/namespaces/${HOME}/leases/modelpin`)).spec.holderIdentity;

/** With no Service to route by, the API server is given one replica's URL. */
function callWebhookAt(port) {
  return kubernetes.apply({
    apiVersion: 'admissionregistration.k8s.io/v1',
    kind: 'MutatingWebhookConfiguration',
    metadata: { name: 'modelpin' },
    webhooks: [
      {
        name: 'inject.modelpin.dev',
        admissionReviewVersions: ['v1'],
        sideEffects: 'None',
        reinvocationPolicy: 'IfNeeded',
        clientConfig: { url: `https://localhost:${port}/inject` },
        rules: [{ apiGroups: [''], apiVersions: ['v1'], operations: ['CREATE'], resources: ['pods'] }],
      },
    ],
  });
}

async function startReplica(identity, { lease = patient, ...options } = {}) {
  const [port, healthPort] = [await freePort(), await freePort()];
  const stopping = new AbortController();
  const writes = [];
  const lines = [];
  const call = (sent) => {
    if (sent.method !== 'GET' && !sent.path.includes('/leases')) writes.push(sent);
    return api.call(sent);
  };
  const ended = runReplica(
    {
      api: { ...api, call },
      dial: createDialer(),
      log: createLogger('info', { write: (line) => lines.push(JSON.parse(line).msg) }),
      host: '127.0.0.1',
      healthPort,
      election: { namespace: HOME, identity, timing: lease },
      webhook: {
        port,
        namespace: HOME,
        dnsName: 'localhost',
        drainMs: 0,
        sidecar: { image: 'example.com/modelpin:1' },
      },
      ...options,
    },
    stopping.signal,
  ).catch((error) => error);
  const stop = () => {
    stopping.abort();
    return ended;
  };
  onTestFinished(stop);
  const readiness = async () => {
    const { statusCode, body } = await request(`http://127.0.0.1:${healthPort}/readyz`);
    await body.dump();
    return statusCode;
  };
  return { port, writes, lines, ended, stop, readiness };
}

async function startInjecting(identity, options) {
  const replica = await startReplica(identity, options);
  await callWebhookAt(replica.port);
  await waitFor('injection', isInjected);
  return replica;
}

beforeAll(async () => {
  kubernetes = await startKubernetes();
  await kubernetes.installCrds();
  cluster = reader(kubernetes);
  api = createApi(loadClusterAccess(kubernetes.kubeconfig, {}).config);
  await kubernetes.apply([namespace(HOME), namespace('apps', { 'pod-security.kubernetes.io/enforce': 'restricted' })]);
});
afterAll(async () => {
  await api.close();
  await kubernetes.stop();
});

describe('the webhook', () => {
  test('is ready only once the API server trusts it, and its pods pass Pod Security restricted', async () => {
    const replica = await startReplica('a');
    await waitFor('the certificate', () => replica.lines.some((line) => line.startsWith('waiting for Mutating')));
    expect(await replica.readiness()).toBe(503);
    await callWebhookAt(replica.port);
    await eventually(replica.readiness).toBe(200);
    await waitFor('injection', isInjected);

    const { stdout, stderr } = await dryRun(pod('plain'));
    expect(stderr).toBe('');
    expect(JSON.parse(stdout).spec.initContainers).toMatchObject([{ name: 'modelpin', restartPolicy: 'Always' }]);
  });

  test("warns, denies and leaves the operator's own namespace alone", async () => {
    await startInjecting('a');
    const [app] = pod('any').spec.containers;
    const clash = { containers: [{ ...app, ports: [{ containerPort: 11434 }] }] };
    expect(await dryRun(pod('skipped', clash))).toMatchObject({
      code: 0,
      stderr: expect.stringContaining('Warning: modelpin: no sidecar'),
    });
    expect(await dryRun(pod('denied', { ...clash, labels: { 'modelpin.dev/inject': 'enabled' } }))).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('container app uses port 11434'),
    });
    const own = await dryRun({ ...pod('own'), metadata: { name: 'own', namespace: HOME } });
    expect(JSON.parse(own.stdout).spec.initContainers).toBeUndefined();
  });

  test('gets its caBundle and its Secret back, and the old certificate stays trusted meanwhile', async () => {
    const replica = await startInjecting('a');
    const bundle = async () => atob((await kubernetes.get(CONFIGURATION)).webhooks[0].clientConfig.caBundle ?? '');
    const before = await bundle();
    const removal = JSON.stringify([{ op: 'remove', path: '/webhooks/0/clientConfig/caBundle' }]);
    await cluster.kubectl('patch', 'mutatingwebhookconfiguration', 'modelpin', '--type=json', '-p', removal);
    await eventually(bundle).toBe(before);

    await cluster.kubectl('delete', 'secret', 'modelpin-webhook', '-n', HOME);
    await eventually(() => replica.lines.filter((line) => line.startsWith('serving the webhook')).length).toBe(2);
    expect((await bundle()).startsWith(before)).toBe(true);
    expect(await isInjected()).toBe(true);
  });
});

describe('a replica that does not lead', () => {
  const annotations = { 'modelpin.dev/cpu-limit': '200m', 'linkerd.io/inject': 'enabled' };
  const shopPod = (container) => ({
    ...pod('web'),
    metadata: { name: 'web', namespace: 'shop' },
    spec: { containers: [{ name: 'app', image: 'app', resources: { limits: { cpu: '100m' } }, ...container }] },
  });
  const direct = shopPod({ env: [{ name: 'OLLAMA_URL', value: 'http://ollama.apps.svc:11434' }] });
  const gpu = backend('apps/gpu', { service: { name: 'ollama' } });

  beforeAll(() =>
    kubernetes.apply([
      { ...namespace('shop'), metadata: { name: 'shop', annotations } },
      object('v1', 'ServiceAccount', 'shop/default'),
      object('v1', 'LimitRange', 'shop/cpu', { spec: { limits: [{ type: 'Pod', max: { cpu: '250m' } }] } }),
    ]),
  );

  test("follows its namespace's annotations and the backends, and recognises Ollama", async () => {
    await startInjecting('a');
    await startInjecting('b');
    expect(await holder()).toBe('a');
    await eventually(async () => (await dryRun(direct)).stderr).toContain('maximum cpu usage per Pod is 250m');

    await kubernetes.kubectl(['annotate', '--overwrite', 'namespace/shop', 'modelpin.dev/cpu-limit=150m']);
    await kubernetes.apply(gpu);
    onTestFinished(() => kubernetes.kubectl(['delete', '--namespace=apps', 'inferencebackend/gpu']));
    await eventually(() => dryRun(direct)).toMatchObject({
      code: 0,
      stderr: expect.stringContaining("OLLAMA_URL in container app points at a backend's Service, ollama.apps,"),
    });
    const { metadata, spec } = JSON.parse((await dryRun(direct)).stdout);
    expect(spec.initContainers[0].resources.limits.cpu).toBe('150m');
    expect(metadata.annotations).toEqual({ 'config.linkerd.io/skip-inbound-ports': '11433' });

    const ollama = await dryRun(shopPod({ image: 'ollama/ollama' }));
    expect(ollama.stderr).toContain('no sidecar was added: container app runs Ollama on port 11434');
    expect(JSON.parse(ollama.stdout).spec).not.toHaveProperty('initContainers');
  });

  test("folds a gated pod's own preStop into the drain, and warns a second replica of their one claim", async () => {
    await startInjecting('a');
    await startInjecting('b');
    const replica = (name) => {
      const { spec: restricted } = pod(name);
      const ollama = {
        ...restricted.containers[0],
        image: 'ollama/ollama',
        env: [{ name: 'OLLAMA_MODELS', value: '/models' }],
        volumeMounts: [{ name: 'data', mountPath: '/models' }],
        lifecycle: { preStop: { sleep: { seconds: 9 } } },
      };
      const spec = {
        ...restricted,
        containers: [ollama],
        volumes: [{ name: 'data', persistentVolumeClaim: { claimName: 'models' } }],
      };
      const ownerReferences = [{ apiVersion: 'apps/v1', kind: 'ReplicaSet', name: 'ollama', uid: 'one-set' }];
      return object('v1', 'Pod', `apps/${name}`, { spec }, { labels: { 'modelpin.dev/gate': 'gpu' }, ownerReferences });
    };
    const first = await dryRun(replica('first'));
    expect(first.stderr).not.toContain('claim');
    expect(JSON.parse(first.stdout).spec.containers[0].lifecycle).toEqual({
      preStop: { httpGet: { path: '/drained', port: 11433, scheme: 'HTTP' } },
    });
    await kubernetes.apply(replica('first'));
    onTestFinished(() => kubernetes.kubectl(['delete', '--namespace=apps', 'pod/first']));
    await eventually(async () => (await dryRun(replica('second'))).stderr).toContain('the one claim models');
  });

  test('admits pods while its lists of namespaces and backends get no answer, and says what they lack', async () => {
    await startInjecting('a');
    const call = async (sent) => {
      if (!/\/(namespaces|inferencebackends)$/.test(sent.path)) return api.call(sent);
      await once(sent.signal, 'abort');
      throw sent.signal.reason;
    };
    const replica = await startInjecting('b', { api: { ...api, call } });
    expect(await dryRun(pod('plain'))).toMatchObject({
      code: 0,
      stderr: expect.stringContaining('namespace apps has not been read yet'),
    });
    await waitFor('readiness', async () => (await replica.readiness()) === 200);
  });
});

describe('two replicas', () => {
  test('both inject, only the leader writes, and the other takes over when it stops', async () => {
    const first = await startInjecting('first');
    const second = await startReplica('second');
    await callWebhookAt(second.port);
    await eventually(second.readiness).toBe(200);
    await kubernetes.apply(namespace('early', { 'modelpin.dev/inject': 'enabled' }));
    await eventually(() => cluster.configMap('early')).toBeDefined();
    expect([await holder(), await isInjected(), second.writes]).toEqual(['first', true, []]);

    expect(await first.stop()).toBeUndefined();
    await kubernetes.apply(namespace('late', { 'modelpin.dev/inject': 'enabled' }));
    await eventually(() => cluster.configMap('late')).toBeDefined();
    expect([await holder(), await isInjected()]).toEqual(['second', true]);
  });

  test('one that brings the webhook gets its certificate, though the leader has none', async () => {
    await cluster.kubectl('delete', 'secret', 'modelpin-webhook', '-n', HOME, '--ignore-not-found');
    await startReplica('old', { webhook: undefined });
    await eventually(holder).toBe('old');
    await startInjecting('new');
    expect(await holder()).toBe('old');
  });

  test('a deleted Lease is not taken from a leader that may still be writing', async () => {
    const elect = (identity) =>
      new LeaderElection({
        api,
        log: createLogger('silent'),
        namespace: HOME,
        identity,
        timing: { ...timing, leaseMs: 60_000 },
      });
    const [leader, follower] = [elect('leader'), elect('follower')];
    expect(await leader.acquire(AbortSignal.timeout(30_000))).toBe(true);
    expect(await follower.acquire(AbortSignal.timeout(1000))).toBe(false);
    await cluster.kubectl('delete', 'lease', 'modelpin', '-n', HOME);
    expect(await follower.acquire(AbortSignal.timeout(1000))).toBe(false);
  });

  test('a Lease that is not renewed is taken over, and a leader that finds it taken ends with an error', async () => {
    const log = createLogger('silent');
    expect(
      await new LeaderElection({ api, log, namespace: HOME, identity: 'crashed', timing }).acquire(
        AbortSignal.timeout(30_000),
      ),
    ).toBe(true);
    const replica = await startReplica('survivor', { lease: timing });
    await eventually(holder).toBe('survivor');

    await cluster.kubectl(
      'patch',
      'lease',
      'modelpin',
      '-n',
      HOME,
      '--type=merge',
      '-p',
      '{"spec":{"holderIdentity":"usurper"}}',
    );
    expect((await replica.ended).message).toBe('lost the Lease to usurper');
  });

  test('a leader that cannot reach the API server ends before its Lease does', async () => {
    let cut = false;
    const call = (sent) => (cut ? Promise.reject(new Error('partitioned')) : api.call(sent));
    const replica = await startReplica('cut-off', { lease: timing, api: { ...api, call } });
    await waitFor('leadership', () => replica.lines.includes('leading'));
    cut = true;
    expect((await replica.ended).message).toContain('could not be renewed for 2s');
  });
});

describe('stamps', () => {
  const pin = (tokens) => ({
    apiVersion: 'modelpin.dev/v1alpha1',
    kind: 'PinnedModel',
    metadata: { name: `window-${tokens}`, namespace: 'apps' },
    spec: { model: `m${tokens}`, digest: 'a'.repeat(64), backends: [{ name: 'none' }], context: { tokens } },
  });
  const stampsOn = ({ writes }, name) =>
    writes
      .filter(({ path }) => path.endsWith(`/pods/${name}`))
      .map(({ body }) => body.metadata.annotations['modelpin.dev/revision']);

  test('a new pod is stamped once, and twice for each change or repair of its table', async () => {
    const replica = await startInjecting('a');
    await kubernetes.apply(pod('stamped'));
    const stamps = () => stampsOn(replica, 'stamped');
    await eventually(stamps).toEqual([expect.stringMatching(/\.2$/)]);

    await kubernetes.apply(pin(100));
    await eventually(stamps).toHaveLength(3);
    const { revision } = await cluster.table('apps');
    await cluster.kubectl('patch', 'configmap', 'modelpin-routes', '-n', 'apps', '-p', '{"data":{"table.json":"{}"}}');
    await eventually(stamps).toHaveLength(5);

    expect(
      stamps()
        .slice(1)
        .map((stamp) => stamp.replace(/\.\d+\./, ' ')),
    ).toEqual([1, 2, 1, 2].map((n) => `${revision} ${n}`));
    expect(new Set(stamps()).size).toBe(5);
  });

  test('can be turned off', async () => {
    const replica = await startInjecting('a', { stamp: false });
    await kubernetes.apply(pin(200));
    await eventually(async () => (await cluster.modelStatus('apps/window-200')).observedGeneration).toBe(1);
    expect(stampsOn(replica, 'stamped')).toEqual([]);
  });
});
