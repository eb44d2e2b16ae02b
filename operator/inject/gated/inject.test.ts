import { basename } from 'node:path';
import { describe, expect, test } from 'vitest';
import { applyPatch } from '../../../cli/inject/patch.ts';
import { GATE_AUDIENCE } from '../../../core/table/gate.ts';
import { injectPod } from '../inject.ts';

const settings = { image: 'example.com/modelpin:1' };
const STORE = '/var/lib/modelpin/store';
const env = (values) =>
  Object.entries(values).map(([name, value]) => (typeof value === 'string' ? { name, value } : { name, ...value }));
const hidden = { valueFrom: { configMapKeyRef: { name: 'ollama', key: 'value' } } };
const envFrom = [{ configMapRef: { name: 'ollama' } }];
const at = (mountPath, more) => [{ name: 'data', mountPath, ...more }];
const ollama = { name: 'ollama', image: 'ollama/ollama:0.32.0', volumeMounts: at('/root/.ollama') };
const user = { securityContext: { runAsUser: 1000, runAsGroup: 1000 } };

function pod(container = {}, { labels, annotations = {}, ...spec } = {}) {
  const prefixed = Object.entries(annotations).map(([key, value]) => [`modelpin.dev/${key}`, value]);
  return {
    metadata: { labels: { 'modelpin.dev/gate': 'gpu', ...labels }, annotations: Object.fromEntries(prefixed) },
    spec: { containers: [{ ...ollama, ...container }], ...spec },
  };
}

/** Every pod that passes through here is also injected a second time. */
function gated(original, given = settings, around = {}) {
  const { patch, warnings, reason } = injectPod(original, given, around);
  expect(reason).toBeUndefined();
  const result = structuredClone(original);
  applyPatch(result, patch);
  expect(injectPod(result, given, around)).toEqual({ outcome: 'injected', patch: [], warnings: [] });
  const gate = result.spec.initContainers.find(({ name }) => name === 'modelpin-gate');
  const flags = Object.fromEntries(gate.args.map((arg) => arg.slice(2).split('=')));
  return { ...result, gate, flags, warnings, store: gate.volumeMounts.find(({ name }) => name === 'data') };
}

test.each([{}, { 'modelpin.dev/inject': 'enabled' }, { 'modelpin.dev/inject': 'disabled' }])(
  "with labels %j the gate takes Ollama's port, and only OLLAMA_HOST and preStop change",
  (labels) => {
    const own = {
      ports: [{ name: 'http', containerPort: 11434 }],
      livenessProbe: { httpGet: { path: '/', port: 'http' } },
    };
    const original = pod({ ...own, env: env({ OLLAMA_HOST: '0.0.0.0', A: 'b' }) }, { labels });
    const { metadata, spec, gate, flags, warnings } = gated(original);
    expect([metadata, warnings]).toEqual([original.metadata, []]);
    const lifecycle = { preStop: { httpGet: { path: '/drained', port: 11433 } } };
    expect(spec.containers).toEqual([
      { ...ollama, ...own, lifecycle, env: env({ OLLAMA_HOST: '127.0.0.1:21434', A: 'b' }) },
    ]);
    expect(spec.initContainers).toEqual([gate]);
    expect(flags).toMatchObject({ port: '11434', upstream: 'http://127.0.0.1:21434', store: STORE });
    expect(gate).toMatchObject({
      restartPolicy: 'Always',
      startupProbe: { httpGet: { path: '/readyz', port: 11433 } },
    });
    expect(gate.command.at(-1)).toBe('/app/dist/gate.js');
    expect(spec.volumes).toContainEqual({
      name: 'modelpin-routes',
      configMap: { name: 'modelpin-gates', items: [{ key: 'gpu.json', path: 'table.json' }] },
    });
    const tokens = spec.volumes.flatMap(({ projected }) => projected?.sources ?? []);
    expect(tokens).toMatchObject([{ serviceAccountToken: { audience: GATE_AUDIENCE } }]);
    expect(gate.volumeMounts.map(({ name }) => name)).toContain('modelpin-no-token');
  },
);

test.each([
  [{}, {}, { port: '11434' }],
  [{ env: env({ OLLAMA_HOST: ':21434' }) }, {}, { port: '21434', upstream: 'http://127.0.0.1:21435' }],
  [{ env: env({ OLLAMA_HOST: 'localhost:9000' }) }, {}, { port: '9000', listen: '127.0.0.1' }],
  [{ env: env({ OLLAMA_HOST: '[::1]:9000' }) }, {}, { port: '9000', listen: '::1' }],
  [{ envFrom }, {}, { port: '11434' }],
  [{ env: env({ OLLAMA_HOST: hidden }), ports: [{ containerPort: 8080 }] }, {}, { port: '8080' }],
  [{ env: env({ OLLAMA_HOST: hidden }) }, { 'gate-port': '9000' }, { port: '9000' }],
  [{ image: 'own', env: env({ OLLAMA_MODELS: '/root/.ollama' }) }, { 'gate-container': 'ollama' }, { port: '11434' }],
  [{ env: env({ OLLAMA_NUM_PARALLEL: '4' }) }, { 'log-level': 'warn' }, { parallel: '4', 'log-level': 'warn' }],
  [
    { env: env({ OLLAMA_ORIGINS: '"https://a.example, app://*"' }) },
    { 'allow-origin': '*' },
    { 'allow-origin': 'https://a.example,app://*,*' },
  ],
  [
    {},
    { 'gate-keys': 'keys', 'gate-tls': 'tls' },
    { 'keys-dir': '/etc/modelpin-keys', 'tls-key': '/etc/modelpin-tls/tls.key' },
  ],
])('%j with annotations %j gives the flags %j', (container, annotations, expected) => {
  const { spec, flags, gate } = gated(pod(container, { annotations }));
  expect(flags).toMatchObject(expected);
  expect(flags.listen).toBe(expected.listen);
  expect(gate.readinessProbe.httpGet).toEqual({ path: '/readyz/server', port: 11433 });
  const hosts = spec.containers[0].env.filter(({ name }) => name === 'OLLAMA_HOST');
  expect(hosts.map(({ value, valueFrom }) => valueFrom ?? `http://${value}`)).toEqual([flags.upstream]);
});

test.each([
  [{}, { subPath: 'models' }, ''],
  [{ volumeMounts: at('/root/', { subPath: 'ai' }) }, { subPath: 'ai/.ollama/models' }, ''],
  [{ volumeMounts: [{ name: 'home', mountPath: '/root' }, ...at('/root/.ollama/models')] }, {}, ''],
  [{ env: env({ DIR: '/models', OLLAMA_MODELS: '$(DIR)/' }), volumeMounts: at('/models') }, {}, ''],
  [{ ...user, volumeMounts: at('/home/ubuntu/.ollama', { subPath: 'ai' }) }, { subPath: 'ai' }, '/models'],
  [{ ...user, env: env({ HOME: '/data' }), volumeMounts: at('/data') }, {}, '/.ollama/models'],
  [{ ...user, volumeMounts: at('/.ollama') }, {}, '/models'],
  [{ image: 'own', command: ['ollama', 'serve'] }, {}, '/models'],
])('the store of %j is mounted read-only with %j', (container, mount, below) => {
  const { store, flags, gate } = gated(pod(container));
  expect([store, flags.store]).toEqual([{ name: 'data', mountPath: STORE, readOnly: true, ...mount }, STORE + below]);
  expect(gate.securityContext.runAsUser).toBe(container.securityContext?.runAsUser);
});

test('what delivery needs is mounted in the gate alone, where its flags point', () => {
  const annotations = { 'gate-registry-auth': 'logins', 'gate-registry-ca': 'private-ca' };
  const { spec, gate, flags } = gated(pod({}, { annotations }), {
    ...settings,
    registryProxy: 'http://proxy.lan:3128',
  });
  const volumeOf = (path) => {
    const mount = gate.volumeMounts.find(({ mountPath }) => `${path}/`.startsWith(`${mountPath}/`));
    return spec.volumes.find(({ name }) => name === mount.name);
  };
  const ca = gate.env.find(({ name }) => name === 'NODE_EXTRA_CA_CERTS').value;
  expect([flags['registry-auth'], ca, flags['credentials-dir'], flags['gate-token-file']].map(volumeOf)).toMatchObject([
    { secret: { secretName: 'logins', items: [{ key: '.dockerconfigjson', path: basename(flags['registry-auth']) }] } },
    { secret: { secretName: 'private-ca', items: [{ key: 'ca.crt', path: basename(ca) }] } },
    { secret: { secretName: 'modelpin-credentials', optional: true } },
    { projected: { sources: [{ serviceAccountToken: { path: basename(flags['gate-token-file']) } }] } },
  ]);
  expect([flags['registry-proxy'], spec.containers[0].volumeMounts]).toEqual([
    'http://proxy.lan:3128',
    ollama.volumeMounts,
  ]);
});

test("a proxy's login is read from a Secret, and is of no use without a proxy", () => {
  const annotated = pod({}, { annotations: { 'gate-registry-proxy-auth': 'squid' } });
  const { spec, gate, flags } = gated(annotated, { ...settings, registryProxy: 'http://proxy.lan:3128' });
  const mount = gate.volumeMounts.find(({ mountPath }) => flags['registry-proxy-auth'] === `${mountPath}/login`);
  expect(spec.volumes.find(({ name }) => name === mount.name).secret).toEqual({
    secretName: 'squid',
    items: [{ key: 'login', path: 'login' }],
  });
  const without = gated(annotated);
  expect(without.flags).not.toHaveProperty('registry-proxy-auth');
  expect(without.warnings).toContainEqual(expect.stringContaining("no effect without the chart's registryProxy"));
});

test('in admission, only a pod with a service account gets the token for peers', () => {
  const injected = (spec) => JSON.stringify(gated(pod({}, spec), settings, { admitting: true }).spec);
  expect(injected({ serviceAccountName: 'default' })).toContain('--gate-token-file=');
  expect(injected({})).not.toContain('gate-token');
});

test('a subPathExpr brings its variables along', () => {
  const variables = env({ POD: { valueFrom: { fieldRef: { fieldPath: 'metadata.name' } } } });
  const { store, gate } = gated(pod({ env: variables, volumeMounts: at('/root/.ollama', { subPathExpr: '$(POD)' }) }));
  expect([store.subPathExpr, gate.env.at(-1)]).toEqual(['$(POD)/models', variables[0]]);
});

test("a gate with no store has a state folder too, on the pod's own volume if it has one", () => {
  const own = { name: 'modelpin-state', persistentVolumeClaim: { claimName: 'state' } };
  const usual = { name: own.name, emptyDir: { medium: 'Memory', sizeLimit: '8Mi' } };
  for (const volume of [undefined, own]) {
    const { spec, gate, flags } = gated(pod({ volumeMounts: [] }, { volumes: volume && [volume] }));
    expect(spec.volumes.filter(({ name }) => name === own.name)).toEqual([volume ?? usual]);
    expect(gate.volumeMounts).toContainEqual({ name: own.name, mountPath: flags['state-dir'] });
  }
});

test('a store on no volume is not read, and the annotation has the last word', () => {
  const bare = gated(pod({ volumeMounts: at('/models') }));
  expect([bare.store, bare.flags.store, bare.warnings]).toEqual([
    undefined,
    undefined,
    [expect.stringContaining('on no volume')],
  ]);
  expect(gated(pod({}, { annotations: { 'gate-store': 'none' } }))).toMatchObject({ store: undefined, warnings: [] });
  expect(gated(pod({ volumeMounts: at('/data') }, { annotations: { 'gate-store': '/data/m' } })).store.subPath).toBe(
    'm',
  );
});

test('the gate starts after the init containers, and before Ollama', () => {
  const names = (spec) => gated(pod({}, spec)).spec.initContainers.map(({ name }) => name);
  const pull = { ...ollama, name: 'pull', command: ['sh', '-c', 'ollama serve & ollama pull qwen'] };
  expect(names({ initContainers: [pull] })).toEqual(['pull', 'modelpin-gate']);
  const initContainers = [pull, { ...ollama, restartPolicy: 'Always' }];
  expect(names({ initContainers, containers: [{ name: 'app' }] })).toEqual(['pull', 'modelpin-gate', 'ollama']);
});

test('a port below 1024 is opened to the gate, which is never root', () => {
  const { spec, gate } = gated(
    pod({ env: env({ OLLAMA_HOST: 'http://0.0.0.0' }) }, { securityContext: { runAsUser: 0 } }),
  );
  expect(spec.securityContext.sysctls).toEqual([{ name: 'net.ipv4.ip_unprivileged_port_start', value: '80' }]);
  expect(gate.securityContext).toMatchObject({ runAsUser: 65532, runAsNonRoot: true });
});

test("the gate's resources are its own setting and its pod's annotations, not the sidecars'", () => {
  const given = { ...settings, resources: { requests: { cpu: '9' } }, gateResources: { requests: { cpu: '1' } } };
  const around = { metadata: { annotations: { 'modelpin.dev/cpu-request': '8' } } };
  const { gate, flags, warnings } = gated(pod({}, { annotations: { 'memory-limit': '1Gi' } }), given, around);
  expect([gate.resources, flags['max-held-bytes']]).toEqual([
    { requests: { cpu: '1' }, limits: { memory: '1Gi' } },
    '182Mi',
  ]);
  expect(warnings).toEqual([expect.stringContaining('no InferenceBackend gpu')]);
});

test.each([
  [{ env: env({ OLLAMA_NUM_PARALLEL: '$(SLOTS)' }) }, "set the backend's concurrency"],
  [{ env: env({ OLLAMA_ORIGINS: 'not an origin' }) }, 'modelpin.dev/allow-origin'],
  [{ envFrom, env: env({ OLLAMA_HOST: '0.0.0.0' }) }, 'repeat it in env'],
  [{ livenessProbe: { tcpSocket: { port: 11434 } } }, 'use httpGet'],
  [
    { ports: [{ name: 'http', containerPort: 11434 }], readinessProbe: { httpGet: { port: 'http', path: '/api/ps' } } },
    'may need credentials',
  ],
])('%j draws a warning', (container, text) => {
  const { warnings, flags } = gated(pod(container));
  expect([warnings, flags['allow-origin']]).toEqual([[expect.stringContaining(text)], undefined]);
});

test.each([
  [{}, '1'],
  [{ env: env({ OLLAMA_NUM_PARALLEL: '16' }) }, '16'],
  [{ env: env({ OLLAMA_NUM_PARALLEL: '0' }) }, '1'],
  [{ env: env({ OLLAMA_NUM_PARALLEL: '$(SLOTS)' }) }, undefined],
  [{ envFrom, env: env({ OLLAMA_HOST: '0.0.0.0' }) }, undefined],
  [{ image: 'own', command: ['ollama', 'serve'] }, undefined],
  [{ command: ['sh', '-c', 'OLLAMA_NUM_PARALLEL=4 ollama serve'] }, undefined],
])('the slots of %j are %s to its gate', (container, slots) => {
  expect(gated(pod(container)).flags.parallel).toBe(slots);
});

test('a number of slots that comes from a ConfigMap is given to the gate in the same way', () => {
  const entries = env({ OLLAMA_NUM_PARALLEL: hidden });
  const { gate, flags, warnings } = gated(pod({ env: entries }));
  expect([gate.env, flags.parallel, warnings]).toEqual([expect.arrayContaining(entries), undefined, []]);
});

describe("the server's preStop", () => {
  const drained = { httpGet: { path: '/drained', port: 11433 } };
  const stopping = (preStop, container, spec) => {
    const result = gated(pod({ lifecycle: { preStop }, ...container }, spec));
    return { ...result, hook: result.spec.containers[0].lifecycle.preStop };
  };

  test.each([
    [undefined, undefined, '28s'],
    [undefined, 600, '598s'],
    [{ exec: { command: ['sh', '-c', 'true'] } }, 600, '593s'],
    [undefined, 0, '1s'],
  ])('%j and a grace period of %s leave the drain %s', (preStop, terminationGracePeriodSeconds, timeout) => {
    expect(stopping(preStop, {}, { terminationGracePeriodSeconds }).flags['drain-timeout']).toBe(timeout);
  });

  test.each([
    [{ sleep: { seconds: 15 } }, { sleep: null }],
    [{ exec: { command: ['/bin/sleep', '15'] } }, { exec: null }],
    [{ exec: { command: ['/bin/sh', '-c', 'sleep 15s\n'] } }, { exec: null }],
  ])("%j becomes the drain's delay", (preStop, removed) => {
    const { hook, flags } = stopping(preStop);
    expect([hook, flags['drain-delay']]).toEqual([{ ...removed, ...drained }, '15s']);
  });

  test.each([
    [['ollama', 'stop', 'qwen'], {}, '/bin/sh'],
    [['bash', '-c', 'sleep 1; true'], { image: 'own', command: ['ollama', 'serve'] }, 'bash'],
  ])('%j runs after the drain, under a shell that the image has', (command, container, shell) => {
    const { hook, spec } = stopping({ exec: { command } }, container);
    expect(hook.exec.command).toEqual([shell, '-c', expect.stringContaining('drained'), 'modelpin', ...command]);
    expect(spec.containers[0].volumeMounts.at(-1)).toMatchObject({ name: 'modelpin-drain', readOnly: true });
  });

  test('a request follows the drain, with its headers', () => {
    const httpHeaders = [{ name: 'X-Why', value: 'stop' }];
    const { hook } = stopping(
      { httpGet: { port: 'side', path: 'bye?a=1', scheme: 'HTTPS', httpHeaders } },
      { ports: [{ name: 'side', containerPort: 8443 }] },
    );
    const path = `/drained?next=${encodeURIComponent('https://pod:8443/bye?a=1')}`;
    expect(hook).toEqual({ httpGet: { path, port: 11433, scheme: 'HTTP', httpHeaders } });
  });

  test.each([{ exec: { command: ['/goodbye'] } }, { httpGet: { host: 'other.lan', port: 80 } }])(
    '%j, in an image that may have no shell, is kept with a warning',
    (preStop) => {
      const { hook, warnings } = stopping(preStop, { image: 'own', command: ['ollama', 'serve'] });
      expect([hook, warnings]).toEqual([preStop, [expect.stringContaining('write the hook as [sh, -c, ...]')]]);
    },
  );
});

describe('a conflict with delivery', () => {
  const postStart = (script) => ({ lifecycle: { postStart: { exec: { command: ['/bin/sh', '-c', script] } } } });
  const warningsOf = (...args) => gated(...args).warnings;

  test('a hook that cleans draws a warning, and one that only pulls does not', () => {
    const clean = '/bin/ollama list | cut -d" " -f1 | while read name; do\n  /bin/ollama rm "$name"\ndone';
    expect(warningsOf(pod(postStart(clean)))).toEqual([expect.stringContaining('ollama.models.clean to false')]);
    expect(warningsOf(pod(postStart('until ollama list; do sleep 1; done; ollama pull qwen')))).toEqual([]);
  });

  test("Ollama's proxy draws a warning until gates have one", () => {
    const proxied = pod({ env: env({ HTTPS_PROXY: 'http://me:secret@proxy.lan' }) });
    expect(warningsOf(proxied)).toEqual([expect.stringMatching(/HTTPS_PROXY: set the chart's registryProxy[^@]*$/)]);
    expect(warningsOf(proxied, { ...settings, registryProxy: 'http://proxy.lan' })).toEqual([]);
  });

  const volumes = (claimName) => [{ name: 'data', persistentVolumeClaim: { claimName } }];
  const other = (uid, claim, more) => ({
    metadata: { ownerReferences: [{ uid }], ...more },
    spec: { volumes: volumes(claim) },
  });

  test.each([
    [{ replicas: 2 }, true],
    [{ replicas: 1 }, false],
    [{ gatedPods: [other('set', 'models')] }, true],
    [{ gatedPods: [other('set', 'models-1'), other('older-set', 'models')] }, false],
    [{ gatedPods: [other('set', 'models', { deletionTimestamp: '2026-01-01T00:00:00Z' })] }, false],
  ])('a claim among %j is shared: %s', (around, shared) => {
    const replica = pod({}, { volumes: volumes('models') });
    replica.metadata.ownerReferences = [{ uid: 'set' }];
    const warning = expect.stringMatching(/^2 replicas .* claim models.*volumeClaimTemplates/);
    expect(warningsOf(replica, settings, around)).toEqual(shared ? [warning] : []);
  });
});

test.each([
  [{ image: 'own' }, {}, 'gate-container to ollama'],
  [{}, { containers: [ollama, { ...ollama, name: 'second' }] }, 'gate-container to ollama or second'],
  [{}, { annotations: { 'gate-container': 'llm' } }, 'gate-container to ollama'],
  [{ command: ['sh', '-c', 'OLLAMA_HOST=:9000 ollama serve'] }, {}, 'set it in env'],
  [{ env: env({ OLLAMA_HOST: hidden }) }, {}, 'modelpin.dev/gate-port'],
  [{ env: env({ OLLAMA_MODELS: hidden }) }, {}, 'modelpin.dev/gate-store'],
  [{ envFrom, volumeMounts: at('/models') }, {}, 'modelpin.dev/gate-store'],
  [{ ...user, volumeMounts: at('/root/.ollama') }, {}, 'modelpin.dev/gate-store'],
  [{ volumeMounts: at('/root/.ollama/models/blobs') }, {}, 'several mounts'],
  [{ volumeMounts: at('/root/.ollama', { subPathExpr: '$(UNSET)' }) }, {}, 'cannot copy'],
  [{}, { annotations: { 'gate-store': '/root/.ollama-old' } }, 'no volume at or above'],
  [{}, { annotations: { 'gate-keys': 'a b' } }, 'the name of a Secret'],
  [{}, { annotations: { 'memory-request': '1Gi' } }, "the gate's memory request"],
  [{}, { labels: { 'modelpin.dev/gate': '' } }, 'the name of an InferenceBackend'],
  [{ env: env({ OLLAMA_HOST: ':11433' }) }, {}, 'modelpin.dev/admin-port'],
  [{}, { hostNetwork: true }, "the host's network"],
  [{}, { volumes: [{ name: 'modelpin-routes' }] }, 'sidecar already'],
])('%j in %j is denied with what to do', (container, spec, advice) => {
  expect(injectPod(pod(container, spec), settings)).toEqual({
    outcome: 'denied',
    reason: expect.stringContaining(advice),
  });
});
