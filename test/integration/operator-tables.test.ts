import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { createLogger } from '../../core/util/log.ts';
import { PINNED_MODEL } from '../../crds/src/kinds.ts';
import { createApi } from '../../operator/kube/api.ts';
import { loadClusterAccess } from '../../operator/kube/config.ts';
import { ROUTES } from '../../operator/kube/objects.ts';
import { writeStatus } from '../../operator/status/writer.ts';
import { writeTable } from '../../operator/tables/config-map.ts';
import { startKubernetes } from '../../scripts/lab/kubernetes.ts';
import { ROOT } from '../../scripts/launcher/paths.js';
import { argoHealth } from '../support/argocd.ts';
import { createAccount, eventually, reader, runOperator } from '../support/operator.ts';
import { backend, conditions, namespace, object, pin, service } from '../support/operator-fixtures.ts';
import { anyText, forAll } from '../support/property.ts';

const INJECT = { 'modelpin.dev/inject': 'enabled' };
const SOCKET = { socket: '/run/modelpin/ollama.sock' };
const HEALTH = readFileSync(join(ROOT, 'examples/gitops/argocd/health.lua'), 'utf8');
/** Each kind of character that YAML and JSON read differently. */
const AWKWARD = '\u007f\u0080\u0085\u0096\u009f\u00a0\u2028\u2029\ufeff\ufffd\ufffe\uffff\u{1f600}\u{10ffff}';

let kubernetes;
let account;
let operator;
let admin;
let read;

const pathOf = (space, plural, name = '') => `/apis/modelpin.dev/v1alpha1/namespaces/${space}/${plural}/${name}`;
const patch = (path, body) => admin.call({ method: 'PATCH', path, contentType: 'application/merge-patch+json', body });
const tablePath = (space) => `/api/v1/namespaces/${space}/configmaps/modelpin-routes`;

async function health(space, plural, name) {
  return (await argoHealth([await kubernetes.get(pathOf(space, plural, name))], () => HEALTH))[name];
}

async function expectRevocationToArrive() {
  await kubernetes.apply(pin('other/revoked'));
  await eventually(() => read.models('other')).toContain('other/revoked');
  await admin.call({ method: 'DELETE', path: pathOf('other', 'pinnedmodels', 'revoked') });
  await eventually(() => read.models('other')).not.toContain('other/revoked');
}

beforeAll(async () => {
  kubernetes = await startKubernetes();
  await kubernetes.installCrds();
  read = reader(kubernetes);
  admin = createApi(loadClusterAccess(kubernetes.kubeconfig, {}).config);
  await kubernetes.apply([
    namespace('ai'),
    namespace('other', INJECT),
    backend('ai/gpu', SOCKET),
    backend('other/gpu', SOCKET),
    pin('ai/qwen'),
  ]);
  account = await createAccount(kubernetes);
});
afterAll(async () => {
  await operator?.stop();
  await admin?.close();
  await kubernetes?.stop();
});

// Before the operator starts, as it would overwrite these statuses.
test('any text arrives intact in an apply, a status and an Event', async () => {
  await kubernetes.apply([namespace('text'), pin('text/qwen')]);
  const context = { api: admin, log: createLogger('silent') };
  const location = { namespace: 'text', name: 'another-table', key: 'another.json' };
  const configMap = '/api/v1/namespaces/text/configmaps/another-table';
  const events = '/api/v1/namespaces/text/events';
  const get = (path) => admin.call({ method: 'GET', path });

  async function check(text) {
    await writeTable(admin, location, { text, revision: 'r' }, undefined);
    expect((await get(configMap)).data).toEqual({ 'another.json': text });
    await admin.call({ method: 'DELETE', path: configMap });

    const path = pathOf('text', 'pinnedmodels', 'qwen');
    const ready = { type: 'Ready', status: 'True', reason: 'R', message: text };
    const status = { observedGeneration: 1, conditions: [{ ...ready, lastTransitionTime: '2026-01-01T00:00:00Z' }] };
    await writeStatus(context, PINNED_MODEL, { ...(await get(path)), status: undefined }, status);
    expect((await get(path)).status).toEqual(status);
    const { items } = await admin.call({ method: 'DELETE', path: events });
    expect(items.map(({ message }) => message)).toEqual([text]);
  }

  await check(`${String.fromCodePoint(...Array(256).keys())} ${[...AWKWARD].join(' ')}`);
  const piece = fc.oneof(
    anyText({ minLength: 1 }),
    fc.constantFrom(...AWKWARD, ' ', '\\', '\\u0096', ' #', ': ', '---'),
  );
  await forAll([fc.array(piece, { minLength: 1 })], (pieces) => check(pieces.join('')), 50);
});

test("a shared backend's placement reaches every table as it was written", async () => {
  operator = await runOperator(account, { sharedNamespaces: ['ai'], stampRate: 10 });
  await patch(pathOf('ai', 'inferencebackends', 'gpu'), { spec: { placement: AWKWARD } });
  await eventually(async () => (await read.table('other')).backends['ai/gpu'].placement).toBe(AWKWARD);
  await expectRevocationToArrive();
  expect(operator.logged('reconcile failed')).toEqual([]);
});

test("a consumer's full quota is named in status, and holds up only that namespace's own pins", async () => {
  const hard = { configmaps: '0' };
  await kubernetes.apply([namespace('full'), object('v1', 'ResourceQuota', 'full/quota', { spec: { hard } })]);
  // No controller runs here to fill it in.
  await patch('/api/v1/namespaces/full/resourcequotas/quota/status', { status: { hard, used: hard } });
  await eventually(() => read.kubectl('create', 'configmap', 'x', '-n=full', '--dry-run=server').catch(String)).toMatch(
    /exceeded quota/,
  );
  await kubernetes.apply([backend('full/gpu', SOCKET), pin('full/own'), pin('ai/qwen', { aliases: ['chat'] })]);

  await eventually(() => read.modelStatus('ai/qwen')).toMatchObject({ observedGeneration: 2, undeliveredIn: ['full'] });
  // Flux reads the generation and these conditions, of which Delivered means nothing to it.
  expect(conditions(await read.modelStatus('ai/qwen'))).toEqual({
    Ready: 'True NotProbed',
    Degraded: 'False AllUsable',
    Stalled: 'False NotStalled',
    Reconciling: 'False InForce',
    Delivered: 'False WriteFailed',
  });
  await eventually(() => health('ai', 'pinnedmodels', 'qwen')).toMatch(/^Healthy: .* in full: .*exceeded quota/);
  await eventually(() => health('ai', 'inferencebackends', 'gpu')).toMatch(/^Healthy: .* in full: /);
  await eventually(() => health('full', 'pinnedmodels', 'own')).toMatch(/^Progressing: .*exceeded quota/);
  await expectRevocationToArrive();

  await read.kubectl('delete', 'resourcequota/quota', '-n=full');
  await eventually(() => read.modelStatus('ai/qwen')).not.toHaveProperty('undeliveredIn');
});

test("someone else's ConfigMap is left as it is and named in status, until they remove it", async () => {
  const data = { theirs: 'yes', 'table.json': 'theirs too' };
  await kubernetes.apply([namespace('taken'), object('v1', 'ConfigMap', 'taken/modelpin-routes', { data })]);
  const before = await read.configMap('taken');
  // As from a cache that has yet to hear of it.
  const blind = writeTable(admin, { ...ROUTES, namespace: 'taken' }, { text: '{}', revision: 'r' }, undefined);
  await expect(blind).rejects.toMatchObject({ status: 409 });

  await kubernetes.apply(namespace('taken', INJECT));
  await eventually(() => read.modelStatus('ai/qwen')).toMatchObject({
    undeliveredIn: ['taken'],
    summary: "cannot write the table in taken: ConfigMap modelpin-routes is someone else's; rename or delete it",
  });
  await expectRevocationToArrive();
  expect(await read.configMap('taken')).toEqual(before);

  await admin.call({ method: 'DELETE', path: tablePath('taken') });
  await eventually(() => read.models('taken')).toEqual(['ai/qwen']);
});

test.each([
  ['label', { labels: null }],
  ['label and revision', { labels: null, annotations: null }],
])('a table that was edited and stripped of its %s is still repaired', async (_, metadata) => {
  const { data } = await read.configMap('taken');
  await patch(tablePath('taken'), { metadata, data: { 'table.json': '{}' } });
  await eventually(() => read.configMap('taken')).toMatchObject({
    data,
    metadata: { labels: { 'app.kubernetes.io/managed-by': 'modelpin' } },
  });
});

test("a crowd of pods that wait for stamps does not hold up another namespace's revocation", async () => {
  const create = (space, name) =>
    admin.call({
      method: 'POST',
      path: `/api/v1/namespaces/${space}/pods`,
      body: {
        metadata: {
          name,
          labels: { 'modelpin.dev/injected': 'true' },
          annotations: { 'modelpin.dev/revision': 'old' },
        },
        spec: { containers: [{ name: 'app', image: 'app' }] },
      },
    });
  const stamps = (space) => operator.writes.filter(({ path }) => path.includes(`/${space}/pods/`));
  await kubernetes.apply(namespace('crowd'));
  // At this operator's rate, as long a wait as 2,000 pods have at the default.
  const crowd = 400;
  await Promise.all(
    Array.from({ length: 8 }, async (_, lane) => {
      for (let index = lane; index < crowd; index += 8) await create('crowd', `app-${index}`);
    }),
  );
  await create('other', 'app');
  await expectRevocationToArrive();

  const { annotations, resourceVersion } = (await read.configMap('other')).metadata;
  const stamp = async () =>
    (await kubernetes.get('/api/v1/namespaces/other/pods/app')).metadata.annotations['modelpin.dev/revision'];
  await eventually(stamp).toBe(`${annotations['modelpin.dev/revision']}.${resourceVersion}.2`);
  const told = new Set(stamps('crowd').map(({ path }) => path));
  expect(told.size).toBeGreaterThan(0);
  expect(told.size).toBeLessThan(crowd);
});

test('deleting the CRDs takes their models out of every table, and they can be installed again', async () => {
  const spaces = Array.from({ length: 30 }, (_, index) => `app-${index}`);
  await kubernetes.apply([...spaces.map((name) => namespace(name, INJECT)), pin('other/own')]);
  async function tablesWith(text) {
    const { items } = await kubernetes.get('/api/v1/configmaps?fieldSelector=metadata.name=modelpin-routes');
    return items.filter(({ data }) => data['table.json'].includes(text)).map(({ metadata }) => metadata.namespace);
  }
  await eventually(() => tablesWith('"ai/qwen"')).toEqual(expect.arrayContaining(spaces));

  await read.kubectl('delete', 'crd/inferencebackends.modelpin.dev');
  await eventually(() => tablesWith(SOCKET.socket)).toEqual([]);
  await admin.call({ method: 'DELETE', path: pathOf('other', 'pinnedmodels', 'own') });
  await eventually(() => tablesWith('"other/own"')).toEqual([]);

  await read.kubectl('delete', 'crd/pinnedmodels.modelpin.dev');
  await eventually(() => tablesWith('"ai/qwen"')).toEqual([]);
  await eventually(() => read.configMap('ai')).toBeUndefined();

  await kubernetes.installCrds();
  await kubernetes.apply(backend('other/gpu', SOCKET));
  await expectRevocationToArrive();
});

test('in a mesh, older sidecars are refused a pin behind a ClusterIP until its port is plain TCP', async () => {
  await kubernetes.apply([
    namespace('meshed', INJECT),
    service('meshed/ollama'),
    backend('meshed/gpu', { service: { name: 'ollama' } }),
    pin('meshed/own'),
  ]);
  const forOld = async () => {
    const { models, refusals } = JSON.parse((await read.configMap('meshed')).data['table.json']);
    const entry = [...models, ...refusals].find(({ resource }) => resource === 'meshed/own');
    return entry.reason ?? 'served';
  };
  await eventually(forOld).toBe('served');
  await patch('/api/v1/namespaces/meshed', { metadata: { annotations: { 'linkerd.io/inject': 'enabled' } } });
  await eventually(forOld).toBe('this sidecar is too old for mesh; restart the pod');
  expect(await read.models('meshed')).toContain('meshed/own');
  const annotations = { 'config.linkerd.io/opaque-ports': '11434' };
  await patch('/api/v1/namespaces/meshed/services/ollama', { metadata: { annotations } });
  await eventually(forOld).toBe('served');
});
