import { Ollama } from 'ollama';
import { beforeAll, describe, expect, inject, test } from 'vitest';
import { backend, object, pin, service } from '../support/operator-fixtures.ts';
import { apply, createNamespace, forward, get, kubectl, output, start, table, until } from './support/cluster.ts';
import { SHARED, SYSTEM } from './support/release.ts';
import { INJECT, nodeContainer, pod } from './support/workloads.ts';

const APPS = 'e2e-isolation';
const TENANT = 'e2e-tenant';

const models = async (namespace) => (await table(namespace)).models.map(({ resource }) => resource);
const exec = (container, ...command) => kubectl('exec', '-n', APPS, 'app', '-c', container, '--', ...command);

/** Logs each connection that it gets. */
function witness() {
  const server = require('node:http').createServer((_, response) => response.end());
  server.on('connection', () => console.log('dialled')).listen(8080);
}

beforeAll(async () => {
  await createNamespace(APPS, INJECT);
  await createNamespace(TENANT);
  await start(pod(`${APPS}/app`), pod(`${TENANT}/witness`, { containers: [nodeContainer(witness)] }));
});

test("a tenant's PinnedModel reaches no other namespace, even under a shared model's name", async () => {
  const everyone = { consumers: { namespaceSelector: {} } };
  await apply(
    service(`${TENANT}/gpu`),
    backend(`${TENANT}/gpu`, { service: { name: 'gpu', port: 11434 } }),
    pin(`${TENANT}/tiny`, everyone),
    pin(`${TENANT}/private`, everyone),
  );
  await until('Delivered', TENANT, 'pinnedmodels', '--all');

  expect(await models(TENANT)).toEqual(expect.arrayContaining([`${TENANT}/tiny`, `${TENANT}/private`]));
  expect(await models(APPS)).toEqual([`${SHARED}/tiny`]);
  await using tunnel = await forward(APPS, 'app');
  expect((await new Ollama({ host: tunnel.url }).list()).models).toMatchObject([{ digest: inject('digests').tiny }]);
});

test('a backend outside allowedHosts is dialled by neither operator nor sidecar', async () => {
  const url = `http://${(await get(TENANT, 'pod/witness')).status.podIP}:8080`;
  await apply(backend(`${APPS}/outside`, { url }), pin(`${APPS}/outside`, { backends: [{ name: 'outside' }] }));
  await until('Stalled', APPS, 'pinnedmodel/outside');
  await using tunnel = await forward(APPS, 'app');
  const ask = () => new Ollama({ host: tunnel.url }).generate({ model: 'outside', prompt: 'Hello' }).catch(String);
  await expect.poll(ask).toContain('allowedHosts');

  // One call of the test's own shows that the witness can be reached, and would have told.
  await exec('app', 'node', '--eval', `fetch('${url}')`);
  await expect.poll(() => kubectl('logs', '-n', TENANT, 'witness')).toBe('dialled\n');
});

test('the sidecar has no token, though the app beside it has', async () => {
  const token = '/var/run/secrets/kubernetes.io/serviceaccount/token';
  expect(await exec('app', 'ls', token)).toContain(token);
  await expect(exec('modelpin', 'ls', token)).rejects.toThrow('No such file');
});

test("the operator has neither root's user nor its group", async () => {
  expect(await kubectl('exec', '-n', SYSTEM, 'deployment/modelpin', '--', 'id')).toMatch(/^uid=65532 gid=65532/);
});

describe("the operator's account", () => {
  const AS_OPERATOR = `--as=system:serviceaccount:${SYSTEM}:modelpin`;
  const asOperator = (...args) => kubectl(AS_OPERATOR, '-n', APPS, ...args);

  test("cannot change a pod's image", async () => {
    // Named by a file, since kubectl would otherwise read the pod first, which this account may not.
    const patch = JSON.stringify({ spec: { containers: [{ name: 'app', image: 'localhost/other:1' }] } });
    const args = [AS_OPERATOR, 'patch', '--filename=-', `--patch=${patch}`];
    await expect(output('kubectl', args, JSON.stringify(pod(`${APPS}/app`)))).rejects.toThrow(
      'modelpin may change only',
    );
  });

  test('gets tokens only of an account that has no rights', async () => {
    const tokenOf = (account) => kubectl(AS_OPERATOR, '-n', SYSTEM, 'create', 'token', account);
    expect(await tokenOf('modelpin-probe')).toMatch(/^eyJ/);
    await expect(tokenOf('modelpin')).rejects.toThrow(/forbidden/i);
  });

  test("reads its table, but no other ConfigMap and no other namespace's Secret", async () => {
    await apply(object('v1', 'ConfigMap', `${APPS}/settings`), object('v1', 'Secret', `${APPS}/modelpin-webhook`));
    const list = (kind, name) => asOperator('get', kind, `--field-selector=metadata.name=${name}`);

    expect(await list('configmaps', 'modelpin-routes')).toContain('modelpin-routes');
    await expect(list('configmaps', 'settings')).rejects.toThrow('Forbidden');
    await expect(list('secrets', 'modelpin-webhook')).rejects.toThrow('Forbidden');
    for (const target of ['configmaps', 'configmap/settings', 'secrets', 'secret/modelpin-webhook']) {
      await expect(asOperator('get', target)).rejects.toThrow('Forbidden');
    }
  });
});
