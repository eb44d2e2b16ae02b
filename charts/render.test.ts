import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { command } from '../cli/operator.ts';
import { DEFAULT_RESOURCES } from '../operator/inject/settings.ts';
import manifest from '../package.json' with { type: 'json' };
import { tempDir } from '../scripts/lab/cleanup.ts';
import { toolPath } from '../scripts/lab/tools.ts';
import { CHART, NAMESPACE, REPOSITORY, render } from '../test/support/chart.ts';

const DIGEST = `sha256:${'a'.repeat(64)}`;

const find = (objects, kind) => objects.find((object) => object.kind === kind);
const podOf = (objects) => find(objects, 'Deployment').spec.template;
const read = (path) => readFileSync(join(CHART, path), 'utf8');

/** What the operator's own parser makes of the arguments that the chart gives it. */
function flags(values) {
  const [name, ...args] = podOf(render(values)).spec.containers[0].args;
  const operator = command().exitOverride();
  expect([name, operator.parseOptions(args)]).toEqual([operator.name(), { operands: [], unknown: [] }]);
  return operator.opts();
}

test("by default the operator gets the package's version, and the sidecar its usual resources", () => {
  expect(parse(read('Chart.yaml')).version).toBe(manifest.version);
  expect(flags()).toMatchObject({
    namespace: NAMESPACE,
    sidecarImage: `${REPOSITORY}:${manifest.version}`,
    sidecarResources: DEFAULT_RESOURCES,
  });
});

test('values reach the operator, and through it the sidecar', () => {
  const values = {
    image: { repository: 'localhost:5000/ml/modelpin', tag: 'ignored', digest: DIGEST, pullPolicy: 'Always' },
    imagePullSecrets: [{ name: 'one' }, { name: 'two' }],
    sharedNamespaces: ['ai', 'ml'],
    allowedHosts: ['*.lan', 'gpu-box', '10.20.0.0/16', 'fd00::/8'],
    allowedRegistries: ['hf.co', 'registry.lan:5000', '[fd00::1]:5000'],
    registryProxy: 'http://proxy.lan:3128',
    clusterDomain: 'k8s.internal',
    probeInterval: '1m30s',
    sidecar: { resources: { requests: { cpu: 1 } } },
    gate: { resources: { limits: { memory: '1Gi' } } },
  };
  const image = `localhost:5000/ml/modelpin@${DIGEST}`;
  expect(flags(values)).toMatchObject({
    sidecarImage: image,
    sidecarPullPolicy: 'Always',
    sidecarPullSecrets: ['one', 'two'],
    sidecarResources: { requests: { cpu: '1', memory: '64Mi' } },
    gateResources: { requests: DEFAULT_RESOURCES.requests, limits: { memory: '1Gi' } },
    sharedNamespaces: values.sharedNamespaces,
    allowedHosts: values.allowedHosts,
    allowedRegistries: values.allowedRegistries,
    registryProxy: values.registryProxy,
    clusterDomain: 'k8s.internal',
    probeInterval: 90_000,
  });
  expect(podOf(render(values)).spec).toMatchObject({
    containers: [{ image }],
    imagePullSecrets: values.imagePullSecrets,
  });
});

test("sidecar.env reaches the operator with its $(NAME) left for the sidecar's pod", () => {
  const node = { name: 'NODE', valueFrom: { fieldRef: { fieldPath: 'status.hostIP' } } };
  const env = (dollar) => [node, { name: 'OTEL_RESOURCE_ATTRIBUTES', value: `pod=${dollar}(POD_NAME),a='é' "b"` }];
  // The kubelet makes one of each two.
  expect(flags({ sidecar: { env: env('$') } }).sidecarEnv).toEqual(env('$$'));
  expect(flags().sidecarEnv).toBeUndefined();
});

test('without stamps, the operator may not patch pods', () => {
  const onPods = (values) =>
    find(render(values), 'ClusterRole').rules.flatMap(({ resources, verbs }) =>
      resources.includes('pods') ? verbs : [],
    );
  expect(onPods()).toEqual(['list', 'watch', 'patch']);
  expect(onPods({ stampPods: false })).toEqual(['list', 'watch']);
  expect(flags().stamp).not.toBe(false);
  expect(flags({ stampPods: false }).stamp).toBe(false);
});

test('a single replica has no disruption budget, and podLabels cannot break the selector', () => {
  const objects = render({ replicas: 1, podLabels: { team: 'ml', 'app.kubernetes.io/name': 'other' } });
  expect(find(objects, 'PodDisruptionBudget')).toBeUndefined();
  expect(podOf(objects).metadata.labels).toEqual({ ...find(objects, 'Service').spec.selector, team: 'ml' });
});

test("a version with Flux's +REVISION makes valid labels, and restarts no pod", () => {
  const { path } = tempDir('chart');
  execFileSync(toolPath('helm'), ['package', CHART, '--version=1.2.3+0123abc', `--destination=${path}`]);
  const objects = render({}, { chart: join(path, 'modelpin-1.2.3+0123abc.tgz') });
  expect(new Set(objects.map(({ metadata }) => metadata.labels['helm.sh/chart']))).toEqual(
    new Set(['modelpin-1.2.3_0123abc']),
  );
  expect(podOf(objects)).toEqual(podOf(render()));
});

test.each([
  [{ image: { repository: '' } }, 'Build and push one'],
  [{ image: { repository: 'modelpin:1.0' } }, 'repository'],
  [{ image: { digest: 'abc' } }, 'digest'],
  [{ sharedNamespace: ['ai'] }, 'sharedNamespace'],
  [{ allowedHosts: ['http://gpu-box:11434'] }, 'allowedHosts'],
  [{ allowedRegistries: ['registry.lan/models'] }, 'allowedRegistries'],
  [{ registryProxy: 'http://me:secret@proxy.lan' }, 'registryProxy'],
  [{ allowedHosts: ['gpu-box:11434'] }, 'allowedHosts'],
  [{ probeInterval: 10 }, 'probeInterval'],
  [{ replicas: 0 }, 'replicas'],
  [{ sidecar: { resources: { limits: { memory: '1GB' } } } }, 'memory'],
])('refuses %j', (values, message) => {
  expect(() => render(values)).toThrow(message);
});

test.each(['default', 'kube-system'])('refuses the namespace %s', (namespace) => {
  expect(() => render({}, { namespace })).toThrow('needs a namespace of its own');
});

test('docs/reference/chart.md lists every value', () => {
  const docs = read('../../docs/reference/chart.md');
  expect(Object.keys(parse(read('values.yaml'))).filter((key) => !docs.includes(`\`${key}`))).toEqual([]);
});

test("the webhook can take the port that a private GKE cluster opens, and is spared AKS's rewriting", () => {
  const values = { webhook: { port: 10250 }, networkPolicy: { enabled: true } };
  const objects = render(values);
  expect(flags(values).webhookPort).toBe(10250);
  expect(podOf(objects).spec.containers[0].ports).toContainEqual({
    name: 'webhook',
    containerPort: 10250,
    protocol: 'TCP',
  });
  expect(find(objects, 'NetworkPolicy').spec.ingress).toEqual([{ ports: [{ protocol: 'TCP', port: 10250 }] }]);
  expect(find(objects, 'MutatingWebhookConfiguration').metadata.annotations).toEqual({
    'admissions.enforcer/disabled': 'true',
  });
});
