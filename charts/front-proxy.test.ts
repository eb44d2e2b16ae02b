import { expect, test } from 'vitest';
import { command } from '../cli/front-proxy.ts';
import { INJECTED_LABEL } from '../core/pod/labels.ts';
import { SIDECAR_ENVIRONMENT, sidecarNodeFlags } from '../core/pod/node-flags.ts';
import { TABLE_CONFIG_MAP } from '../core/table/table.ts';
import { render } from '../test/support/chart.ts';

/** The front proxy's objects, by kind. */
function objectsOf(frontProxy, values) {
  const all = render({ sharedNamespaces: ['ai'], frontProxy: { enabled: true, ...frontProxy }, ...values });
  const own = all.filter(({ metadata }) => metadata.name === 'modelpin-front-proxy');
  return Object.fromEntries(own.map((object) => [object.kind, object]));
}

test('it is off by default, and one replica has no disruption budget', () => {
  expect(render().filter(({ metadata }) => metadata.name.includes('front'))).toEqual([]);
  expect(Object.keys(objectsOf()).sort()).toEqual(['Deployment', 'PodDisruptionBudget', 'Service']);
  expect(Object.keys(objectsOf({ replicas: 1 })).sort()).toEqual(['Deployment', 'Service']);
});

test('its pod is started as a sidecar is, and gets a table but no token and no Secret', () => {
  const values = {
    resources: { limits: { memory: '1.5Gi' } },
    allowOrigins: ['https://a.example', 'https://b.example'],
  };
  const { metadata, spec } = objectsOf(values).Deployment.spec.template;
  const [{ command: words, args, env }] = spec.containers;
  expect(words).toEqual(['node', ...sidecarNodeFlags(1536), '/app/dist/front-proxy.js']);
  expect(Object.fromEntries(env.map(({ name, value }) => [name, value]))).toEqual(SIDECAR_ENVIRONMENT);
  const parser = command().exitOverride();
  expect(parser.parseOptions(args)).toEqual({ operands: [], unknown: [] });
  expect(parser.opts()).toMatchObject({
    allowOrigin: values.allowOrigins,
    drainTimeout: 300_000,
    maxHeldBytes: 284 * 2 ** 20,
  });
  expect([metadata.labels[INJECTED_LABEL], spec]).toMatchObject([
    'true',
    {
      automountServiceAccountToken: false,
      terminationGracePeriodSeconds: 310,
      volumes: [{ configMap: { name: TABLE_CONFIG_MAP } }],
    },
  ]);
});

test('its Ingress and HTTPRoute lead to its Service, and its policy opens only its port', () => {
  const allowFrom = [{ namespaceSelector: { matchLabels: { team: 'infra' } } }];
  const { Ingress, HTTPRoute, Service, NetworkPolicy } = objectsOf(
    {
      allowFrom,
      service: { port: 80 },
      ingress: { enabled: true, host: 'ai.example.com', tlsSecretName: 'ai' },
      httpRoute: { enabled: true, parentRefs: [{ name: 'gateway' }] },
    },
    { networkPolicy: { enabled: true } },
  );
  const [{ name }, [port]] = [Service.metadata, Service.spec.ports];
  expect(Ingress.spec.rules[0].http.paths[0].backend.service).toEqual({ name, port: { name: port.name } });
  expect(Ingress.spec.tls).toEqual([{ hosts: ['ai.example.com'], secretName: 'ai' }]);
  expect(HTTPRoute.spec.rules).toMatchObject([{ backendRefs: [{ name, port: 80 }] }]);
  expect(NetworkPolicy.spec.ingress).toEqual([{ ports: [{ protocol: 'TCP', port: 11434 }], from: allowFrom }]);
});

test.each([
  [{}, { sharedNamespaces: [] }, 'needs sharedNamespaces'],
  [{ ingress: { enabled: true } }, {}, 'ingress.host is required'],
  [{ httpRoute: { enabled: true } }, {}, 'parentRefs is required'],
  [{ resources: { limits: { memory: '1G' } } }, {}, 'must be in Mi or Gi'],
])('%j with %j is refused', (frontProxy, values, message) => {
  expect(() => objectsOf(frontProxy, values)).toThrow(message);
});
