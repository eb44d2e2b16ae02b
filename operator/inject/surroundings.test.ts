import { describe, expect, test } from 'vitest';
import { applyAdditions } from '../../test/support/json-patch.ts';
import { injectPod } from './inject.ts';

const settings = { image: 'example.com/modelpin:1' };
const pod = (metadata, spec) => ({ metadata, spec: { containers: [{ name: 'app' }], ...spec } });
const inject = (object, metadata, backends) => injectPod(object, settings, { namespace: 'apps', metadata, backends });
const injected = (object, metadata) => applyAdditions(object, inject(object, metadata).patch);

describe("a namespace's annotations", () => {
  const annotations = { 'modelpin.dev/cpu-limit': '1', 'modelpin.dev/prefer': 'amd', 'modelpin.dev/port': '2000' };

  test('are defaults, which a pod overrides or declines', () => {
    const own = { 'modelpin.dev/port': '3000', 'modelpin.dev/prefer': '' };
    const [{ args, resources }] = injected(pod({ annotations: own }), { annotations }).spec.initContainers;
    expect([resources.limits.cpu, args.filter((arg) => /^--(port|prefer)/.test(arg))]).toEqual(['1', ['--port=3000']]);
  });

  test('are named as the cause when they are wrong', () => {
    expect(inject(pod(), { annotations: { 'modelpin.dev/port': 'x' } }).reason).toMatch(/^the namespace's annotation/);
    expect(inject(pod(), { annotations: { 'modelpin.dev/prot': '1' } }).warnings).toEqual([
      'on the namespace, unknown annotation modelpin.dev/prot has no effect',
    ]);
  });
});

describe('a variable', () => {
  const backend = (namespace, name) => ({ metadata: { namespace }, spec: { service: { name, port: 11434 } } });
  const backends = [backend('ai', 'ollama'), backend('ai', 'ollama'), backend('apps', 'local'), { metadata: {} }];
  const warnings = (name, value) =>
    inject(pod({}, { containers: [{ name: 'app', env: [{ name, value }] }] }), {}, backends).warnings;

  test.each([
    ['A', 'http://me:secret@ollama.ai:11434/v1'],
    ['A', 'http://other:11434;http://Ollama.ai.svc.cluster.local.:11434'],
    ['A', '{"url":"http://ollama-0.ollama.ai.svc:11434"}'],
    ['A', 'local:11434'],
    ['OLLAMA_HOST', 'local'],
  ])('%s=%s goes round the sidecar', (name, value) => {
    expect(warnings(name, value)).toEqual([expect.stringMatching(`^${name} in container app .* localhost:11434$`)]);
    expect(warnings(name, value)[0]).not.toContain('secret');
  });

  test.each([
    ['A', 'http://localhost:11434'],
    ['A', 'http://ollama:11434'],
    ['A', 'http://ollama.ai:9090'],
    ['A', 'https://ollama.ai.example.com'],
    ['A', 'https://ollama.ai/library'],
    ['PROVIDER', 'local'],
    ['no_proxy', 'ollama.ai.svc'],
  ])('%s=%s does not', (name, value) => {
    expect(warnings(name, value)).toEqual([]);
  });
});

describe('a mesh', () => {
  const ISTIO = 'traffic.sidecar.istio.io/excludeInboundPorts';
  const LINKERD = 'config.linkerd.io/skip-inbound-ports';
  const istio = { labels: { 'istio-injection': 'enabled' } };
  const linkerd = { annotations: { 'linkerd.io/inject': 'enabled', [LINKERD]: '25' } };

  test.each([
    [undefined, {}, []],
    [undefined, istio, [[ISTIO, '11433']]],
    [{ labels: { 'istio.io/rev': 'canary' }, annotations: { [ISTIO]: '80, 81' } }, {}, [[ISTIO, '80,81,11433']]],
    [{ annotations: { 'modelpin.dev/admin-port': '2000' } }, istio, [[ISTIO, '2000']]],
    [{ labels: { 'sidecar.istio.io/inject': 'false' } }, istio, []],
    [{}, linkerd, [[LINKERD, '25,11433']]],
    [{ annotations: { [LINKERD]: '11000-12000' } }, linkerd, [[LINKERD, '11000-12000']]],
    [{ annotations: { 'linkerd.io/inject': 'disabled' } }, linkerd, []],
  ])('leaves the admin port of %j in %j alone, and a second pass adds nothing', (metadata, namespace, expected) => {
    const once = injected(pod(metadata), namespace);
    const written = Object.entries(once.metadata.annotations ?? {});
    expect(written.filter(([key]) => key === ISTIO || key === LINKERD)).toEqual(expected);
    expect(inject(once, namespace)).toEqual({ outcome: 'injected', patch: [], warnings: [] });
  });

  test.each([
    [{}, {}, {}, []],
    [{}, {}, istio, ['--mesh=Istio']],
    [{}, { initContainers: [{ name: 'linkerd-proxy' }] }, {}, ['--mesh=Linkerd']],
    [{ labels: { 'sidecar.istio.io/inject': 'false' } }, {}, istio, []],
    [{}, {}, { annotations: { 'modelpin.dev/mesh': 'Istio' } }, ['--mesh=Istio']],
  ])('is named to the sidecar of %j with %j in %j', (metadata, spec, namespace, expected) => {
    const [{ args }] = injected(pod(metadata, spec), namespace).spec.initContainers;
    expect(args.filter((arg) => arg.startsWith('--mesh'))).toEqual(expected);
  });

  test('that has written its init container already draws a warning, unless the port was listed', () => {
    const spec = { initContainers: [{ name: 'istio-init' }, { name: 'istio-proxy' }] };
    expect(inject(pod({}, spec)).warnings).toEqual([expect.stringContaining(`add 11433 to annotation ${ISTIO}`)]);
    expect(inject(pod({ annotations: { [ISTIO]: '11433' } }, spec)).warnings).toEqual([]);
  });
});
