// The chart on a real API server. Nothing runs its pods here: test/e2e/ does that.
import { dirname } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { createApi } from '../../operator/kube/api.ts';
import { loadClusterAccess } from '../../operator/kube/config.ts';
import { startKubernetes } from '../../scripts/lab/kubernetes.ts';
import { run } from '../../scripts/lab/process.ts';
import { toolPath } from '../../scripts/lab/tools.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { CHART, NAMESPACE, REPOSITORY } from '../support/chart.ts';
import { reader } from '../support/operator.ts';
import { namespace, object, pin } from '../support/operator-fixtures.ts';

const WEBHOOKS = '/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/modelpin';

let kubernetes;
let kubectl;

async function helm(verb, ...flags) {
  const chart = verb === 'uninstall' ? [] : [CHART, `--set=image.repository=${REPOSITORY}`];
  const env = { KUBECONFIG: kubernetes.kubeconfig, HOME: dirname(kubernetes.kubeconfig) };
  return run(toolPath('helm'), [verb, 'modelpin', ...chart, `--namespace=${NAMESPACE}`, ...flags], { env });
}

beforeAll(async () => {
  kubernetes = await startKubernetes();
  kubectl = reader(kubernetes).kubectl;
  await kubernetes.apply([
    namespace(NAMESPACE, { 'pod-security.kubernetes.io/warn': 'restricted' }),
    namespace('apps'),
  ]);
});
afterAll(() => kubernetes?.stop());

test('with webhook.enabled off, it makes no webhook and takes no right to one', async () => {
  const render = async (...flags) => (await helm('template', '--set=crds.install=false', ...flags)).stdout;
  const marks = ['kind: MutatingWebhookConfiguration', 'mutatingwebhookconfigurations', '[secrets]', '--webhook-port'];
  const [on, off] = [await render(), await render('--set=webhook.enabled=false')];
  expect([marks.filter((mark) => on.includes(mark)), marks.filter((mark) => off.includes(mark))]).toEqual([marks, []]);
  expect(await kubernetes.kubectl(['apply', '--dry-run=server', '-f', '-'], { input: off })).toMatchObject({ code: 0 });
});

test('the API server takes the front proxy with no warning', async () => {
  const values = 'frontProxy.enabled=true,frontProxy.ingress.enabled=true,frontProxy.ingress.host=ai.example.com';
  const more = 'frontProxy.ingress.tlsSecretName=ai,sharedNamespaces={ai},networkPolicy.enabled=true';
  const { stdout: input } = await helm('template', `--set=crds.install=false,${values},${more}`);
  const { code, stdout, stderr } = await kubernetes.kubectl(['apply', '--dry-run=server', '-f', '-'], { input });
  expect([code, stderr, stdout.match(/\/modelpin-front-proxy /g).length]).toEqual([0, '', 5]);
});

describe('after kubectl apply -f crds/', () => {
  beforeAll(async () => {
    await kubernetes.installCrds();
    await kubernetes.apply(pin('apps/qwen'));
  });

  test('a plain install stops, since the CRDs are not its own', async () => {
    expect(await helm('install')).toMatchObject({ code: 1, stderr: expect.stringContaining('cannot be imported') });
  });

  test.each(['--set=crds.install=false', '--take-ownership'])(
    '%s installs with no warning, and uninstalling keeps the resources',
    async (flag) => {
      expect(await helm('install', flag, '--set=networkPolicy.enabled=true')).toMatchObject({ code: 0, stderr: '' });
      expect(await helm('uninstall')).toMatchObject({ code: 0 });
      expect(await kubectl('get', 'pinnedmodels', '-n=apps')).toContain('qwen');
      expect(await kubectl('get', 'mutatingwebhookconfigurations')).toBe('');
    },
  );

  test('once the chart owns them, neither applying crds/ again nor turning crds.install off loses anything', async () => {
    await kubernetes.installCrds();
    expect(await helm('install')).toMatchObject({ code: 0 });
    expect(await helm('upgrade', '--set=crds.install=false')).toMatchObject({ code: 0 });
    expect(await kubectl('get', 'pinnedmodels', '-n=apps')).toContain('qwen');
  });
});

describe("the operator's account", () => {
  const POD = '/api/v1/namespaces/apps/pods/injected';
  const CONFIG_MAPS = '/api/v1/namespaces/apps/configmaps';
  const STAMP = { metadata: { annotations: { 'modelpin.dev/revision': 'abc' } } };
  let api;

  /** A strategic merge patch, as a dry run. Returns the refusal, if any. */
  const patch = (path, body) =>
    api
      .call({
        method: 'PATCH',
        path,
        query: { dryRun: 'All' },
        contentType: 'application/strategic-merge-patch+json',
        body,
      })
      .then(() => 'allowed', String);
  const webhook = (fields) => ({ webhooks: [{ name: 'pod.inject.modelpin.dev', ...fields }] });

  beforeAll(async () => {
    expect(await helm('upgrade', '--install', '--take-ownership')).toMatchObject({ code: 0 });
    const spec = { containers: [{ name: 'app', image: 'localhost/app:1' }] };
    const labels = { 'modelpin.dev/injected': 'true' };
    await kubernetes.apply([
      object('v1', 'ServiceAccount', 'apps/default'),
      object('v1', 'Pod', 'apps/plain', { spec }),
      object('v1', 'Pod', 'apps/gated', { spec }),
      ...['other', 'modelpin-routes', 'modelpin-gates'].map((name) => object('v1', 'ConfigMap', `apps/${name}`)),
      object('v1', 'Pod', 'apps/injected', { spec }, { labels, annotations: { team: 'ml' } }),
    ]);
    // Afterwards, since no webhook is running to admit it.
    await kubectl('label', '-n=apps', 'pod/gated', 'modelpin.dev/gate=gpu');
    const token = (await kubectl('create', 'token', 'modelpin', `-n=${NAMESPACE}`)).trim();
    const { config } = loadClusterAccess(kubernetes.kubeconfig, {});
    config.users = config.users.map((user) => ({ ...user, token }));
    api = createApi(config);
    // A new policy takes a moment to come into force.
    const refused = async (path) => (await patch(path, { metadata: { labels: { a: 'b' } } })).includes('modelpin may');
    await waitFor('the policies', async () => (await refused(POD)) && (await refused(WEBHOOKS)));
    return () => api.close();
  });

  test('may stamp an injected pod, and no other', async () => {
    expect(await patch(POD, STAMP)).toBe('allowed');
    expect(await patch('/api/v1/namespaces/apps/pods/gated', STAMP)).toBe('allowed');
    expect(await patch('/api/v1/namespaces/apps/pods/plain', STAMP)).toContain('only pods that it injected');
  });

  test.each([
    { spec: { containers: [{ name: 'app', image: 'localhost/app:2' }] } },
    { spec: { activeDeadlineSeconds: 1 } },
    { metadata: { labels: { 'modelpin.dev/injected': null } } },
    { metadata: { annotations: { team: 'other' } } },
    { metadata: { annotations: { team: null } } },
    { metadata: { annotations: { added: '' } } },
    { metadata: { finalizers: ['modelpin.dev/hold'] } },
  ])('may not patch a pod with %j', async (body) => {
    expect(await patch(POD, body)).toContain('only the annotation modelpin.dev/revision');
  });

  test.each([
    ['modelpin-routes', 'allowed'],
    ['modelpin-gates', 'allowed'],
    ['other', 'is forbidden'],
  ])('listing and writing the ConfigMap %s: %s', async (name, outcome) => {
    const dryRun = (request) => api.call({ ...request, query: { dryRun: 'All' } }).then(() => 'allowed', String);
    const outcomes = [
      await patch(`${CONFIG_MAPS}/${name}`, { data: { a: 'b' } }),
      await dryRun({ method: 'DELETE', path: `${CONFIG_MAPS}/${name}` }),
      await api
        .call({ method: 'GET', path: CONFIG_MAPS, query: { fieldSelector: `metadata.name=${name}` } })
        .then(() => 'allowed', String),
    ];
    expect(outcomes).toEqual(Array(3).fill(expect.stringContaining(outcome)));
  });

  test('may not list every ConfigMap', async () => {
    await expect(api.call({ method: 'GET', path: '/api/v1/configmaps' })).rejects.toThrow('is forbidden');
  });

  test('may set a caBundle', async () => {
    expect(await patch(WEBHOOKS, webhook({ clientConfig: { caBundle: btoa('bundle') } }))).toBe('allowed');
  });

  test.each([
    webhook({ clientConfig: { service: { name: 'other' } } }),
    webhook({ rules: [{ operations: ['CREATE'], apiGroups: [''], apiVersions: ['v1'], resources: ['secrets'] }] }),
    webhook({ objectSelector: null }),
    webhook({ namespaceSelector: null }),
    webhook({ failurePolicy: 'Ignore' }),
    webhook({ $patch: 'delete' }),
    { metadata: { annotations: { added: '' } } },
  ])('may not patch its webhooks with %j', async (body) => {
    expect(await patch(WEBHOOKS, body)).toContain('only the caBundle');
  });

  test('is the only one that the policies hold back', async () => {
    expect(await kubectl('set', 'image', '-n=apps', 'pod/injected', 'app=localhost/app:3')).toContain('image updated');
  });
});
