import { describe, expect, test } from 'vitest';
import { locator, service } from '../../test/support/operator-fixtures.ts';
import { fileLocator } from './address.ts';
import { allowedHosts } from './allowed-hosts.ts';

const NAME = 'ollama.ai.svc.cluster.local.';
const named = { service: { name: 'ollama', port: 11434 } };
const throughService = (spec, hosts) => locator([service('ai/ollama', spec)], hosts)(named, 'ai');
const headless = (port) => ({ clusterIP: 'None', ports: [{ port: 11434, ...port }] });

describe('a Service', () => {
  test.each([
    ['by its ClusterIP', { clusterIP: '10.96.0.7' }, { kind: 'balanced', url: 'http://10.96.0.7:11434' }],
    ['over IPv6', { clusterIP: 'fd00::7' }, { kind: 'balanced', url: 'http://[fd00::7]:11434' }],
    ["headless, on its pods' port", headless({ targetPort: 8080 }), { kind: 'headless', url: `http://${NAME}:8080` }],
    ['headless, with no ports', { clusterIP: 'None', ports: [] }, { kind: 'headless', url: `http://${NAME}:11434` }],
    [
      'headless, with a named target port',
      headless({ name: 'http', targetPort: 'api' }),
      { kind: 'headless', url: `http://${NAME}:11434`, srv: `_http._tcp.${NAME}` },
    ],
    [
      'by its external name',
      { type: 'ExternalName', externalName: 'gpu.lan' },
      { kind: 'host', url: 'http://gpu.lan:11434' },
    ],
  ])('is dialled %s', (_, spec, address) => {
    expect(throughService(spec)).toEqual({ value: address });
  });

  test.each([
    [{ name: 'http' }, undefined, undefined],
    [{ appProtocol: 'tcp' }, undefined, ['Istio']],
    [{ name: 'tcp-ollama' }, '80', ['Istio']],
    [{ name: 'tcp-ollama', appProtocol: 'http' }, '80, 11000-12000', ['Linkerd']],
  ])('with the port %j and the opaque ports %j is plain TCP in %j', (port, opaquePorts, meshes) => {
    const found = { ...service('ai/ollama', { ports: [{ port: 11434, ...port }] }), opaquePorts };
    expect(locator([found])(named, 'ai').value.plainTcpIn).toEqual(meshes);
  });

  test.each([
    ['another port', { ports: [{ port: 80 }] }, 'PortNotFound'],
    ['a UDP port', { ports: [{ port: 11434, protocol: 'UDP' }] }, 'PortNotFound'],
    ['a target port that DNS cannot tell', headless({ targetPort: 'api' }), 'PortNotFound'],
    ['no selector', { selector: undefined }, 'HostNotAllowed'],
    ['a foreign external name', { type: 'ExternalName', externalName: 'example.com' }, 'HostNotAllowed'],
  ])('is refused with %s', (_, spec, reason) => {
    expect(throughService(spec).problem.reason).toBe(reason);
  });

  test('needs no selector once its name is allowed', () => {
    expect(throughService({ selector: undefined, clusterIP: '10.96.0.7' }, ['ollama.ai.svc']).value.kind).toBe(
      'balanced',
    );
  });

  test("is looked for in the backend's namespace only", () => {
    expect(locator([service('ai/ollama')])(named, 'tenant').problem.reason).toBe('ServiceNotFound');
  });
});

test('a url keeps its base path', () => {
  expect(locator()({ url: 'https://GPU.lan/ollama/' }, 'ai').value).toEqual({
    kind: 'host',
    url: 'https://gpu.lan/ollama',
  });
});

test.each([
  ['http://example.com', ['*.lan']],
  ['http://gpu.lan', []],
  ['http://2130706433', ['2130706433']],
  ['http://169.254.1.1', ['0.0.0.0/0']],
  ['http://[::ffff:169.254.1.1]', ['::/0']],
])('%s is refused under %j', (url, hosts) => {
  expect(locator([], hosts)({ url }, 'ai').problem.reason).toBe('HostNotAllowed');
});

test('a socket must lie under /run/modelpin/, except in local files', () => {
  expect(locator()({ socket: '/run/modelpin/a.sock' }, 'ai').value).toEqual({
    kind: 'socket',
    path: '/run/modelpin/a.sock',
  });
  for (const socket of ['/tmp/a.sock', '/run/modelpin/../a.sock', '/run/modelpin-x/a.sock']) {
    expect(locator()({ socket }, 'ai').problem.reason).toBe('SocketNotAllowed');
    expect(fileLocator({ socket }, 'ai').value.path).toBe(socket);
  }
});

describe('allowedHosts', () => {
  const allows = allowedHosts(['Gpu.lan', '*.ml.example', '10.20.0.0/16', 'fd00::/8', '192.0.2.7']);

  test.each(['gpu.lan', 'GPU.lan.', 'a.b.ml.example', '10.20.3.4', 'fd00::1', '192.0.2.7'])('allows %s', (host) => {
    expect(allows(host)).toBe(true);
  });

  test.each(['xgpu.lan', 'ml.example', 'html.example', '10.21.0.1', '192.0.2.8', '10.20.0.1.example'])(
    'refuses %s',
    (host) => {
      expect(allows(host)).toBe(false);
    },
  );

  test.each(['http://gpu.lan', 'gpu.lan:11434', '10.0.0.0/33', '*', ''])('throws on the entry %j', (entry) => {
    expect(() => allowedHosts([entry])).toThrow(/is not a name/);
  });
});
