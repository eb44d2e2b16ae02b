// What status says of a LlamaServer backend, from the probe of a server on.
import { expect, test } from 'vitest';
import { formatTree } from '../../cli/status/format.ts';
import { buildReport } from '../../cli/status/report.ts';
import { writeLock } from '../../core/llama/lock.ts';
import { DELIVERY_PATH, removalCommand } from '../../core/table/delivery.ts';
import { GATE_HEADER, GATE_PROTOCOL, GATE_RELEASE_HEADER } from '../../core/table/gate.ts';
import { createDialer } from '../../core/upstream/dialer.ts';
import manifest from '../../package.json' with { type: 'json' };
import { backend, compile, conditions, DIGEST, locator, pin } from '../../test/support/operator-fixtures.ts';
import { scripted } from '../../test/support/registry.ts';
import { compileBackend } from '../compile/backend.ts';
import { deliveryKey } from '../probes/delivery.ts';
import { probeBackend } from '../probes/probe.ts';
import { summariseBackend } from './backend.ts';
import { summariseModel } from './model.ts';

const LOCK = writeLock([{ role: 'weights', name: 'a.gguf', size: 1, digest: DIGEST }]);
const GATE = { [GATE_HEADER]: GATE_PROTOCOL, [GATE_RELEASE_HEADER]: manifest.version };
const PIN = { resource: 'ai/qwen', model: 'qwen:latest', digest: LOCK.digest };

async function replica(routes, headers = {}, otherwise = 404) {
  const { url } = await scripted(({ url: path }, response) =>
    response.writeHead(routes[path] ? 200 : otherwise, headers).end(JSON.stringify(routes[path] ?? {})),
  );
  return { url };
}

function gate({ listing, ...report } = {}) {
  const models = report.refused ? [] : [{ name: 'qwen:latest', digest: LOCK.digest, ...listing }];
  const routes = {
    '/api/version': { version: '9222.0.0' },
    '/api/tags': { models },
    [DELIVERY_PATH]: { pins: [{ ...PIN, state: 'Converged' }], ...report },
  };
  return replica(routes, GATE);
}

function failing(reason) {
  const error = { reason, message: 'why' };
  return gate({ pins: [{ ...PIN, state: 'Failed', error }], refused: [{ ...error, model: PIN.model }] });
}

async function statusOf(servers, spec) {
  const resources = [
    backend('ai/gpu', { url: 'http://gpu.lan', protocol: 'LlamaServer', gate: {}, ...spec }),
    pin('ai/qwen', { digest: LOCK.digest, delivery: { manifests: [LOCK.text] } }),
  ];
  const compiled = compileBackend(resources[0], locator());
  const [model] = compile(...resources);
  const plan = {
    id: 'ai/gpu',
    backend: compiled.value.backend,
    replicas: servers.map((each, at) => ({ name: `pod-${at}`, ...each })),
    pins: model.value.targets,
    wanted: new Map([[deliveryKey('ai/qwen', 'qwen'), LOCK.digest]]),
    known: new Map(),
  };
  const lastProbe = await probeBackend(plan, { dial: createDialer(), signal: new AbortController().signal });
  const context = { namespace: 'ai', generation: 1, now: new Date() };
  const delivery = { namespaces: ['ai'], failures: [], clashes: [], overflowedIn: [] };
  const status = {
    backend: summariseBackend({ compiled, ...lastProbe, deliveries: [] }, context),
    model: summariseModel({ model, targets: [{ lastProbe, sameWeights: [] }], delivery }, context),
  };
  const [backends, models] = [status.backend, status.model].map((each, at) => [
    { ...resources[at], metadata: { ...resources[at].metadata, generation: 1 }, status: each },
  ]);
  const none = { items: [] };
  const tree = formatTree(
    buildReport({ namespace: 'ai', models, backends, pods: none, gatePods: none, deployments: none }),
  );
  expect(JSON.stringify(status) + tree).not.toMatch(/ollama/i);
  return { ...status, tree };
}

test('a gated llama-server is verified, and named as what it is', async () => {
  const { model, tree } = await statusOf([await gate()]);
  expect([conditions(model), model.warnings]).toMatchObject([
    { Ready: 'True Verified', Converged: 'True Converged' },
    undefined,
  ]);
  expect(tree.match(/llama-server 9222\.0\.0/g)).toHaveLength(2);
});

test('a build outside runtimeVersion is unusable, or held back', async () => {
  const { backend } = await statusOf([await gate(), { ...(await gate()), notReady: true }], {
    runtimeVersion: '>=9300',
  });
  const message = expect.stringContaining('llama-server is 9222');
  expect(backend).toMatchObject({
    replicas: [{ reason: 'RuntimeMismatch', message }],
    warnings: [{ reason: 'GateHeldBack', message }],
  });
});

test.each([
  ['llama-server', {}, 404],
  ['llama-server with a key', {}, 401],
  ['llama-swap', { '/api/version': { version: '166' } }, 404],
])('%s with no gate is told which label to add', async (_, routes, otherwise) => {
  const { backend, model } = await statusOf([await replica(routes, {}, otherwise)]);
  const notGated = { reason: 'NotGated', message: expect.stringContaining('modelpin.dev/gate: gpu') };
  expect(backend).toMatchObject({ replicas: [{ ...notGated, usable: false, gated: false }], warnings: [notGated] });
  expect(conditions(model)).toMatchObject({ Ready: 'False NotGated', Converged: 'False NotGated' });
});

test("a proxy's error does not pass for a missing gate", async () => {
  expect(conditions((await statusOf([await replica({}, {}, 502)])).backend).Ready).toBe('False BackendError');
});

test.each([
  ['FilesMismatch', 'True FilesMismatch'],
  ['RestartNeeded', 'True RestartNeeded'],
  ['ServerError', 'False NotStalled'],
  ['StoreUnreadable', 'False NotStalled'],
])('with %s, Stalled is %s', async (reason, Stalled) => {
  const { model } = await statusOf([await failing(reason)]);
  expect(conditions(model)).toMatchObject({ Ready: `False ${reason}`, Stalled });
});

test('an old pod with the wrong files stalls nothing while a new one starts, unless that has them too', async () => {
  const stalled = async (next) =>
    conditions((await statusOf([await failing('FilesMismatch'), { ...next, notReady: true }])).model).Stalled;
  expect(await stalled(await gate({ pins: [{ ...PIN, state: 'Delivering' }] }))).toBe('False NotStalled');
  expect(await stalled(await failing('FilesMismatch'))).toBe('True FilesMismatch');
});

test('the replica with the smallest window decides the warning', async () => {
  const servers = await Promise.all([512, 4096].map((trained_tokens) => gate({ listing: { trained_tokens } })));
  expect((await statusOf(servers)).model.warnings).toEqual([
    { reason: 'WindowTooLarge', message: expect.stringMatching(/a request 512.*--ctx-size/) },
  ]);
});

test("a router's unpinned model is removed with its folder", async () => {
  const unpinned = [{ name: 'old:latest', digest: DIGEST, bytes: 1, folder: '/models/modelpin/old' }];
  expect((await statusOf([await gate({ unpinned })])).backend.unpinned).toMatchObject([
    { name: 'old:latest', remove: 'rm -r /models/modelpin/old' },
  ]);
});

test.each(['/', '/models', '/a/../b', '/a/b c', '/a/$(b)', '/a/*', 'a/b', '/a/b\n', ''])(
  'the folder %j goes into no command',
  (folder) => expect(removalCommand({ name: 'old', folder })).toMatch(/^# remove its folder/),
);
