import { describe, expect, test } from 'vitest';
import { applyAdditions } from '../../test/support/json-patch.ts';
import { injectPod } from './inject.ts';

const settings = { image: 'example.com/modelpin:1' };
const app = { name: 'app', image: 'app' };
const RUN = { name: 'modelpin-run', mountPath: '/run/modelpin' };

const pod = ({ labels, annotations, ...spec } = {}) => ({
  metadata: { labels, annotations },
  spec: { containers: [app], ...spec },
});
const injected = (object, given = settings) => applyAdditions(object, injectPod(object, given).patch);
const sidecarOf = (object, given) => injected(object, given).spec.initContainers[0];

test('the sidecar comes first, every container gets the socket folder, and nothing else changes', () => {
  const data = { name: 'data', mountPath: '/data' };
  const original = pod({
    labels: { app: 'bot' },
    initContainers: [{ name: 'migrate', volumeMounts: [data] }],
    volumes: [{ name: 'data', futureVolumeType: {} }],
    futureField: true,
  });
  expect(injected(original)).toEqual({
    metadata: { labels: { app: 'bot', 'modelpin.dev/injected': 'true' } },
    spec: {
      futureField: true,
      initContainers: [
        expect.objectContaining({ name: 'modelpin', image: settings.image, restartPolicy: 'Always' }),
        { name: 'migrate', volumeMounts: [data, RUN] },
      ],
      containers: [{ ...app, volumeMounts: [RUN] }],
      volumes: [
        { name: 'data', futureVolumeType: {} },
        { name: 'modelpin-routes', configMap: { name: 'modelpin-routes' } },
        { name: 'modelpin-run', emptyDir: { medium: 'Memory', sizeLimit: '1Mi' } },
        { name: 'modelpin-no-token', projected: {} },
        { name: 'modelpin-credentials', secret: { secretName: 'modelpin-credentials', optional: true } },
        {
          name: 'modelpin-gate-token',
          projected: {
            sources: [
              { serviceAccountToken: { audience: 'modelpin.dev/gate', expirationSeconds: 86_400, path: 'token' } },
            ],
          },
        },
      ],
    },
  });
});

test('a template with no metadata, and empty lists, are patched too', () => {
  const { metadata, spec } = injected({ spec: { containers: [{ ...app, volumeMounts: null }], initContainers: [] } });
  expect([metadata.labels, spec.initContainers.length, spec.containers[0].volumeMounts]).toEqual([
    { 'modelpin.dev/injected': 'true' },
    1,
    [RUN],
  ]);
});

test('a second pass adds nothing, but for a container that another webhook has added since', () => {
  const once = injected(pod(), { ...settings, pullSecrets: ['registry'] });
  expect(injectPod(once, { ...settings, pullSecrets: ['registry'] })).toEqual({
    outcome: 'injected',
    patch: [],
    warnings: [],
  });
  once.spec.containers.push({ name: 'mesh' });
  expect(injectPod(once, settings).patch).toEqual([
    { op: 'add', path: '/spec/containers/1/volumeMounts', value: [RUN] },
  ]);
});

test('in admission, only a pod with a service account gets the token for gates', () => {
  const patch = (spec) => JSON.stringify(injectPod(pod(spec), settings, { admitting: true }).patch);
  expect(patch({ serviceAccountName: 'default', automountServiceAccountToken: false })).toContain('--gate-token-file=');
  expect(patch({})).not.toContain('gate-token');
});

test("pull secrets join the pod's own, once each", () => {
  const { spec } = injected(pod({ imagePullSecrets: [{ name: 'own' }] }), {
    ...settings,
    pullSecrets: ['own', 'ours'],
  });
  expect(spec.imagePullSecrets).toEqual([{ name: 'own' }, { name: 'ours' }]);
});

test("the sidecar runs as the pod's user and group, unless they are root", () => {
  expect(sidecarOf(pod({ securityContext: { runAsGroup: 1000 } })).securityContext).not.toHaveProperty('runAsGroup');
  expect(sidecarOf(pod()).securityContext.runAsGroup).toBe(65532);
  expect(sidecarOf(pod({ securityContext: { runAsUser: 1000 } })).securityContext).not.toHaveProperty('runAsUser');
  expect(sidecarOf(pod({ securityContext: { runAsUser: 0 } })).securityContext.runAsUser).toBe(65532);
});

test('annotations set flags, probes and resources, and the memory budget follows the limit', () => {
  const annotations = {
    'modelpin.dev/port': '21434',
    'modelpin.dev/admin-port': '21433',
    'modelpin.dev/prefer': 'amd',
    'modelpin.dev/socket': 'router.sock',
    'modelpin.dev/log-level': 'warn',
    'modelpin.dev/cpu-request': '50m',
    'modelpin.dev/cpu-limit': '1',
    'modelpin.dev/memory-limit': '1Gi',
  };
  expect(sidecarOf(pod({ annotations }))).toMatchObject({
    args: expect.arrayContaining([
      '--port=21434',
      '--admin-port=21433',
      '--prefer=amd',
      '--socket=/run/modelpin/router.sock',
      '--log-level=warn',
      '--max-held-bytes=182Mi',
    ]),
    startupProbe: { httpGet: { port: 21433 } },
    resources: { requests: { cpu: '50m', memory: '64Mi' }, limits: { cpu: '1', memory: '1Gi' } },
  });
});

test.each([
  [{ port: 'http' }, 'modelpin.dev/port must be a port from 1024 to 65535, not "http"'],
  [{ port: '11433' }, 'must differ'],
  [{ prefer: '$(SECRET)' }, 'the name of an InferenceBackend'],
  [{ socket: '/tmp/router.sock' }, 'a path in /run/modelpin/'],
  [{ 'log-level': 'loud' }, 'one of debug, info'],
  [{ 'memory-limit': '512m' }, 'at least 128Mi'],
  [{ 'memory-request': '1Gi' }, 'above its limit of 512Mi: set annotation modelpin.dev/memory-limit'],
  [{ 'cpu-request': '1 core' }, 'such as 50m'],
])('the annotation %o is denied with what to write', (given, advice) => {
  const annotations = Object.fromEntries(Object.entries(given).map(([key, value]) => [`modelpin.dev/${key}`, value]));
  expect(injectPod(pod({ annotations }), settings)).toEqual({
    outcome: 'denied',
    reason: expect.stringContaining(advice),
  });
});

test('what has no effect draws a warning', () => {
  const { warnings } = injectPod(
    pod({
      labels: { 'modelpin.dev/inject': 'false' },
      annotations: { 'modelpin.dev/prefers': 'amd', 'modelpin.dev/inject': 'disabled', 'modelpin.dev/revision': 'x' },
      containers: [{ ...app, volumeMounts: [{ name: 'own', mountPath: '/run/modelpin/' }] }],
    }),
    settings,
  );
  expect(warnings).toEqual(
    ['modelpin.dev/prefers', 'is a label', 'enabled or disabled', 'its own volume'].map((text) =>
      expect.stringContaining(text),
    ),
  );
});

test('a pod that opts out is skipped in silence', () => {
  const labels = { 'modelpin.dev/inject': 'disabled' };
  expect(injectPod(pod({ labels, hostNetwork: true }), settings)).toMatchObject({ outcome: 'skipped', warnings: [] });
});

describe.each([
  ["the host's network", { hostNetwork: true }],
  ['port 11434', { containers: [{ ...app, ports: [{ containerPort: 11434 }] }] }],
  ['port 11433', { initContainers: [{ name: 'init', ports: [{ containerPort: 11433, protocol: 'TCP' }] }] }],
  ['Linux only', { os: { name: 'windows' } }],
  ['Linux only', { nodeSelector: { 'kubernetes.io/os': 'windows' } }],
  ['named modelpin', { containers: [{ name: 'modelpin' }] }],
])('a pod that cannot have the sidecar (%s)', (cause, spec) => {
  test('is denied if it asked for it', () => {
    const result = injectPod(pod({ labels: { 'modelpin.dev/inject': 'enabled' }, ...spec }), settings);
    expect(result).toEqual({ outcome: 'denied', reason: expect.stringContaining(cause) });
  });
  test('is skipped with a warning if its namespace did', () => {
    expect(injectPod(pod(spec), settings)).toMatchObject({
      outcome: 'skipped',
      warnings: [expect.stringContaining(cause)],
    });
  });
});

test('a port is no obstacle over UDP, or once the sidecar has moved', () => {
  const using = (port, rest) => pod({ containers: [{ ...app, ports: [{ containerPort: 11434, ...port }] }], ...rest });
  expect(injectPod(using({ protocol: 'UDP' }), settings).outcome).toBe('injected');
  expect(injectPod(using({}, { annotations: { 'modelpin.dev/port': '11435' } }), settings).outcome).toBe('injected');
});

test('allow-host and allow-origin become flags, and a bad one is named', () => {
  const annotated = (host, origin) =>
    pod({ annotations: { 'modelpin.dev/allow-host': host, 'modelpin.dev/allow-origin': origin } });
  const flags = (...values) => sidecarOf(annotated(...values)).args.filter((arg) => arg.startsWith('--allow'));
  expect(flags('ollama, *.example.com\n', '*')).toEqual(['--allow-host=ollama,*.example.com', '--allow-origin=*']);
  expect(flags('', '')).toEqual([]);
  expect(JSON.stringify(injectPod(annotated('$(HOME)', 'example.com'), settings))).toMatch(
    /allow-host must be .*no scheme or port.*allow-origin must be .*https:/,
  );
});
