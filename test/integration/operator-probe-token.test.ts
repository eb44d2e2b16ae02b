// The operator at gates that admit no strangers: a real API server, the chart's rights, and the operator's own tables.
import { request } from 'node:http';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { DELIVERY_PATH } from '../../core/table/delivery.ts';
import { GATE_HEADER } from '../../core/table/gate.ts';
import { parseTable } from '../../core/table/table.ts';
import { startKubernetes } from '../../scripts/lab/kubernetes.ts';
import { NAMESPACE } from '../support/chart.ts';
import { startGateOn } from '../support/gate.ts';
import { startHttpServer } from '../support/http-server.ts';
import { createAccount, eventually, probeAccount, reader, runOperator } from '../support/operator.ts';
import {
  backend,
  conditions,
  DIGEST,
  namespace,
  OTHER_DIGEST,
  object,
  pin,
  service,
} from '../support/operator-fixtures.ts';
import { startScripted } from '../support/scripted-ollama.ts';
import { bearer } from '../support/tokens.ts';

const CLOSED = { callers: 'Authenticated' };
const LISTING = [
  { name: 'tiny:latest', digest: DIGEST },
  { name: 'other:latest', digest: OTHER_DIGEST },
];
const routes = {};

let kubernetes;
let operator;
let read;

beforeAll(async () => {
  kubernetes = await startKubernetes();
  read = reader(kubernetes);
  await kubernetes.installCrds();
  operator = await runOperator(await createAccount(kubernetes), { routes });
});
afterAll(async () => {
  await operator?.stop();
  await kubernetes?.stop();
});

const ready = async (id) => conditions(await read.modelStatus(id)).Ready;
const replicaOf = async (name) => (await read.backendStatus(`${name}/gpu`)).replicas[0];
const gpu = (name, gate, spec) => backend(`${name}/gpu`, { service: { name: 'ollama' }, gate, ...spec });

/** A namespace with a backend whose one pod is the server at `url`. Returns the pod's address. */
async function deploy(name, url, { gate, spec, isReady = true, pins = [pin(`${name}/tiny`)] }) {
  const ip = `10.244.0.${Object.keys(routes).length + 1}`;
  routes[`${ip}:11434`] = url;
  const endpoints = [{ addresses: [ip], conditions: { ready: isReady }, targetRef: { kind: 'Pod', name: 'ollama-0' } }];
  const slice = { addressType: 'IPv4', ports: [{ port: 11434 }], endpoints };
  const labels = { 'kubernetes.io/service-name': 'ollama' };
  await kubernetes.apply([
    namespace(name),
    service(`${name}/ollama`),
    object('discovery.k8s.io/v1', 'EndpointSlice', `${name}/ollama`, slice, { labels }),
    gpu(name, gate, spec),
    ...pins,
  ]);
  return `${ip}:11434`;
}

async function tableOf(name, isWanted) {
  const path = `/api/v1/namespaces/${name}/configmaps/modelpin-gates`;
  const table = async () => parseTable((await kubernetes.get(path)).data['gpu.json']);
  await eventually(async () => Boolean(isWanted(await table()))).toBe(true);
  return table();
}

/** A gate with no table yet. `shown` has the tokens that were sent to it, and `deliver` does the kubelet's work. */
async function startGated(name, options) {
  const card = { model_info: { 'general.architecture': 'llama', 'llama.context_length': 1024 } };
  const ollama = await startScripted({ listing: LISTING, card });
  const gate = await startGateOn(ollama.url);
  const shown = new Set();
  const tap = await startHttpServer((incoming, response) => {
    const { url, method, headers } = incoming;
    if (headers.authorization) shown.add(headers.authorization.replace('Bearer ', ''));
    const passed = request(gate.url + url, { method, headers }, (reply) =>
      reply.pipe(response.writeHead(reply.statusCode, reply.headers)),
    );
    incoming.pipe(passed.on('error', () => response.destroy()));
  });
  const address = await deploy(name, tap.url, options);
  async function deliver(callers = 'Authenticated') {
    const count = options.pins?.length ?? 1;
    const table = await tableOf(
      name,
      ({ gate, models }) => gate.jwks && gate.callers === callers && models.length === count,
    );
    gate.loadTable(table);
    return table;
  }
  return { ollama, gate, shown, address, deliver };
}

test('a pin becomes Ready, and until then status says what the gate lacks', async () => {
  const { gate, deliver, address } = await startGated('first', { gate: CLOSED });
  await eventually(() => replicaOf('first')).toMatchObject({ usable: false, message: 'its gate has no table yet' });

  const table = await tableOf('first', ({ gate }) => gate.operator);
  gate.loadTable({ ...table, gate: { ...table.gate, jwks: undefined } });
  await eventually(() => replicaOf('first')).toMatchObject({
    reason: 'CredentialRefused',
    message: expect.stringContaining("does not accept the operator's token"),
  });

  await deliver();
  await eventually(() => ready('first/tiny')).toBe('True Verified');
  await eventually(() => read.modelStatus('first/tiny')).toMatchObject({ warnings: [{ reason: 'WindowTooLarge' }] });
  expect(await read.events('first/tiny')).not.toContain('ModelMissing');

  await operator.probed(address);
  const metrics = await (await fetch(`http://127.0.0.1:${gate.adminPort}/metrics`)).text();
  const requests = metrics.split('\n').filter((line) => line.startsWith('modelpin_gate_requests_total'));
  expect(new Set(requests.map((line) => line.replace(/outcome="\w+"/, '')))).toEqual(
    new Set(['modelpin_gate_requests_total{caller="anonymous",} 0']),
  );
});

test('a limit on the models of everyone hides none from the operator', async () => {
  const limits = [{ models: ['other'], tokensPerDay: 5_000_000_000 }];
  const { gate, deliver } = await startGated('limited', { gate: { limits } });
  expect((await deliver('Anyone')).gate.limits).toMatchObject(limits);
  await eventually(() => ready('limited/tiny')).toBe('True Verified');
  expect((await gate.generate()).status).toBe(403);
});

test("the token lets its holder look, at that backend's gates alone", async () => {
  const own = await startGated('own', { gate: { ...CLOSED, unpinned: 'Pass' } });
  const foreign = await startGated('foreign', { gate: CLOSED });
  const [{ gate: policy }] = await Promise.all([own.deliver(), foreign.deliver()]);
  await eventually(() => ready('own/tiny')).toBe('True Verified');
  const [token] = own.shown;
  const statuses = ({ gate }, shown, calls) =>
    Promise.all(calls.map(async ([path, body]) => (await gate.call(path, body, bearer(shown))).status));

  const looks = [['/api/tags'], [DELIVERY_PATH], ['/api/show', { model: 'tiny' }]];
  const acts = [
    ['/api/generate', { model: 'tiny', prompt: 'Hi' }],
    ['/v1/chat/completions', { model: 'other', messages: [] }],
    ['/api/pull', { model: 'other' }],
    ['/api/copy', { source: 'other', destination: 'copy' }],
    [`/modelpin/blobs/sha256:${DIGEST}`],
    ['/modelpin/manifests/tiny'],
  ];
  expect(await statuses(own, token, looks)).toEqual([200, 200, 200]);
  expect(await statuses(own, token, acts)).toEqual(acts.map(() => 403));
  expect(await statuses(foreign, token, looks)).toEqual([401, 401, 401]);
  expect(await (await fetch(`http://127.0.0.1:${own.gate.adminPort}/metrics`)).text()).not.toContain('operator');
  expect((await kubernetes.kubectl([`--token=${token}`, 'auth', 'whoami'])).stderr).toContain('Unauthorized');

  const ofAnother = await read.kubectl('create', 'token', 'modelpin', `--audience=${policy.operator.audience}`);
  expect(await statuses(own, ofAnother.trim(), looks)).toEqual([401, 401, 401]);
});

test('status stays as it is while a gate changes between Anyone and Authenticated', async () => {
  const { deliver, shown, address } = await startGated('changing', { gate: {} });
  expect((await deliver('Anyone')).gate.operator).toBeUndefined();
  await eventually(() => ready('changing/tiny')).toBe('True Verified');
  await operator.probed(address);
  expect(shown.size).toBe(0);

  const from = operator.writes.length;
  for (const callers of ['Authenticated', 'Anyone']) {
    await kubernetes.apply(gpu('changing', { callers }));
    await operator.probed(address);
    await deliver(callers);
    await operator.probed(address);
  }
  const written = operator.writes.slice(from).filter(({ path }) => /\/changing\/.*\/status$/.test(path));
  expect(written).not.toEqual([]);
  expect(JSON.stringify(written)).not.toContain('"usable":false');
  expect([shown.size, await ready('changing/tiny')]).toEqual([1, 'True Verified']);
});

test("where one pin's name is another pin's name on the server, both are Ready", async () => {
  const pins = [
    pin('crossed/tiny', { digest: OTHER_DIGEST, backends: [{ name: 'gpu', model: 'other' }] }),
    pin('crossed/legacy', { backends: [{ name: 'gpu', model: 'tiny' }] }),
  ];
  await (await startGated('crossed', { gate: CLOSED, pins })).deliver();
  await eventually(() => Promise.all(['crossed/tiny', 'crossed/legacy'].map(ready))).toEqual([
    'True Verified',
    'True Verified',
  ]);
});

test("a runner that a gate cannot replace shows in the backend's status, though its pod is not Ready", async () => {
  const { gate, deliver } = await startGated('stuck', { gate: CLOSED, isReady: false });
  const warnings = async () => (await read.backendStatus('stuck/gpu')).warnings;
  await deliver();
  const recovered = gate.state.runners.recoveries.failed({ model: 'tiny', fault: 'frozen' });
  const message = 'restart the server of ollama-0: the runner of tiny is frozen, and could not be replaced';
  await eventually(warnings).toEqual([{ reason: 'RunnerStuck', message }]);
  recovered();
  await eventually(warnings).toBeUndefined();
});

test('a pod that is not Ready tells its version, and its deliveries also while Ollama fails', async () => {
  const pins = [pin('starting/absent', { delivery: { manifests: [] } })];
  const options = { gate: CLOSED, spec: { runtimeVersion: '0.24.0' }, isReady: false, pins };
  const { ollama, deliver } = await startGated('starting', options);
  const delivery = async () => (await read.modelStatus('starting/absent')).targets[0].delivery[0];
  await deliver();
  await eventually(() => read.backendStatus('starting/gpu')).toMatchObject({ warnings: [{ reason: 'GateHeldBack' }] });
  await eventually(delivery).toMatchObject({ state: 'Failed' });

  ollama.routes['/api/version'] = ({ response }) => response.writeHead(500).end();
  await eventually(async () => (await read.backendStatus('starting/gpu')).warnings).toBeUndefined();
  expect((await delivery()).state).toBe('Failed');
});

test.each([
  ['a gate of release 0.2', 'old', { [GATE_HEADER]: '1' }, 'GateOutdated'],
  ['a server with no gate', 'bare', {}, 'NotGated'],
])('%s is probed with no token', async (_, name, headers, reason) => {
  const answer =
    (body) =>
    ({ response }) =>
      response.writeHead(200, headers).end(JSON.stringify(body));
  const { url, requests } = await startScripted({
    routes: { '/api/version': answer({ version: '0.24.0' }), [DELIVERY_PATH]: answer({ pins: [] }) },
    listing: LISTING,
  });
  await deploy(name, url, { gate: CLOSED });
  await eventually(() => ready(`${name}/tiny`)).toBe('True Verified');
  await eventually(() => read.backendStatus(`${name}/gpu`)).toMatchObject({ warnings: [{ reason }] });
  expect(requests.filter(({ headers }) => headers.authorization)).toEqual([]);
  expect(requests.some(({ path }) => path === '/api/show')).toBe(name === 'bare');
});

test('with no right to a token, status names the account, and the pin is verified once there is one', async () => {
  await read.kubectl('delete', 'rolebinding/modelpin-probe', `-n=${NAMESPACE}`);
  onTestFinished(() => kubernetes.apply(probeAccount()));
  await (await startGated('denied', { gate: CLOSED })).deliver();
  await eventually(() => replicaOf('denied')).toMatchObject({
    reason: 'NotProbed',
    message: expect.stringMatching(/ServiceAccount modelpin-system\/modelpin-probe: the API server answered 403/),
  });
  await kubernetes.apply(probeAccount());
  await eventually(() => ready('denied/tiny')).toBe('True Verified');
});
