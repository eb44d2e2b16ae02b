import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { failures } from '../../cli/status/check.ts';
import { formatTree } from '../../cli/status/format.ts';
import { buildReport } from '../../cli/status/report.ts';
import { digestOf } from '../../core/registry/manifest.ts';
import { argoHealth } from '../../test/support/argocd.ts';
import { kstatus } from '../../test/support/kstatus.ts';
import { backend, compile, conditions, OTHER_DIGEST, pin, probeResult } from '../../test/support/operator-fixtures.ts';
import { deliveryKey } from '../probes/delivery.ts';
import { eventsBetween } from './events.ts';
import { summariseModel } from './model.ts';

const MANIFEST = '{"layers":[]}';
const NEW = digestOf(MANIFEST);

// A replica is what it lists, if it is ready, and what its gate answers.
const holding = (digest, gated = true) => ({ ...probeResult('', digest ? { qwen: digest } : {}), gated });
const reports = (progress) => ({ state: 'Reported', pins: new Map([[deliveryKey('ai/qwen', 'qwen'), progress]]) });
const failing = (reason, message = 'why', state = 'Failed') => reports({ state, error: { reason, message } });
const DOWN = { state: 'Unreachable', message: 'connection refused' };
const CONVERGED = [holding(NEW), reports({ state: 'Converged' })];
const DELIVERING = reports({ state: 'Delivering', source: 'registry.lan/qwen', percent: 40, bytesTotal: 2e9 });
const OLD = holding(OTHER_DIGEST);

function summarise(replicas, { spec, facts, notAllowed, overdue, notReady } = {}) {
  const locked = { digest: NEW, alsoAccept: [OTHER_DIGEST], delivery: { manifests: [MANIFEST] }, ...spec };
  const [model] = compile(backend('ai/gpu'), pin('ai/qwen', locked));
  const named = (part) => replicas.flatMap((each, n) => (each[part] ? { ...each[part], name: `pod-${n}` } : []));
  const lastProbe = { results: named(0), deliveries: named(1), notReady, trainedTokens: new Map() };
  const delivery = { namespaces: ['ai'], failures: [], clashes: [], overflowedIn: [] };
  const targets = [{ lastProbe, sameWeights: [], ...facts }];
  return summariseModel({ model, targets, delivery, notAllowed }, { generation: 1, now: new Date(), overdue });
}

const resource = (status, name = 'qwen') => ({
  metadata: { namespace: 'ai', name, generation: 1 },
  spec: { model: 'qwen', context: { tokens: 2048 } },
  status,
});
const reportOf = (status) =>
  buildReport({
    namespace: 'ai',
    models: [resource(status)],
    backends: [],
    pods: { items: [] },
    gatePods: { items: [] },
    deployments: { items: [] },
  });

test.each([
  ['every replica has it', [CONVERGED], 'True Converged', 'True Verified'],
  ['the first delivery runs', [[undefined, DELIVERING]], 'False Delivering', 'False Delivering'],
  ['the first delivery fails', [[holding(), failing('DiskFull')]], 'False DiskFull', 'False DiskFull'],
  ['a roll runs', [CONVERGED, [OLD, DELIVERING]], 'False Delivering', 'True Verified'],
  [
    'a roll fails on one',
    [
      [OLD, DELIVERING],
      [OLD, failing('BlobNotFound')],
    ],
    'False BlobNotFound',
    'True Verified',
  ],
  [
    'a failure is retried',
    [[OLD, failing('SourceStalled', 'why', 'Delivering')]],
    'False SourceStalled',
    'True Verified',
  ],
  ['a preload failed', [[holding(NEW), failing('OllamaError', 'why', 'Converged')]], 'True Converged', 'True Verified'],
  ['a gate has an old table', [[OLD, { state: 'Reported', pins: new Map() }]], 'False Delivering', 'True Verified'],
  ['a gate says more than is listed', [[OLD, CONVERGED[1]]], 'False Delivering', 'True Verified'],
  ['Ollama is down behind its gate', [[DOWN, CONVERGED[1]]], 'False Unreachable', 'False Unreachable'],
  ['a pod is starting', [CONVERGED, [undefined, DOWN]], 'False Unreachable', 'True Verified'],
  [
    'a bare server lacks it',
    [[holding(OTHER_DIGEST, false), { state: 'NotGated' }]],
    'False NotGated',
    'True Verified',
  ],
  ['a bare server has it', [[holding(NEW, false), { state: 'NotGated' }]], 'True Converged', 'True Verified'],
  ['a gate gives no report', [[OLD, { state: 'Unreachable', message: 'why' }]], 'False Delivering', 'True Verified'],
  ['it cannot be probed', [[{ state: 'NotProbed' }, { state: 'NotProbed' }]], 'Unknown NotProbed', 'True NotProbed'],
  ['there is no replica', [], 'False NoEndpoints', 'False NoEndpoints'],
])('when %s', (_, replicas, Converged, Ready) => {
  expect(conditions(summarise(replicas))).toMatchObject({ Converged, Ready, Stalled: 'False NotStalled' });
});

test('a pin with no delivery has no such condition, and one with no room for it says so', () => {
  const plain = summarise([CONVERGED], { spec: { delivery: undefined } });
  expect([conditions(plain).Converged, plain.targets[0].delivery]).toEqual([undefined, undefined]);
  const full = summarise([CONVERGED], { facts: { noRoomForDelivery: true } });
  expect(conditions(full)).toMatchObject({ Ready: 'True Verified', Converged: 'False TableOverflow' });
});

test('a replica that is not ready is neither usable nor a fault', () => {
  const status = summarise([CONVERGED, [undefined, DELIVERING]]);
  expect(conditions(status).Degraded).toBe('False AllUsable');
  expect(status.summary).toBe('gpu (pod-1): delivering from registry.lan/qwen, 40%');
  expect(status.targets[0].replicas).toMatchObject([{ name: 'pod-0' }]);
});

test('a failure past the listed replicas still counts', () => {
  const status = summarise([...Array(20).fill(CONVERGED), [OLD, failing('DiskFull')]]);
  expect([conditions(status).Converged, status.targets[0].delivery.length]).toEqual(['False DiskFull', 16]);
});

test('an edited manifest leaves the pin serving, and explains the failure', () => {
  const status = summarise([[OLD, failing('NoManifest')]], { spec: { delivery: { manifests: [`${MANIFEST}\n`] } } });
  expect(conditions(status).Ready).toBe('True Verified');
  expect(status.warnings.map(({ reason }) => reason)).toEqual(['ManifestMismatch', 'NoManifest']);
  expect(status.summary).toContain('delivery.manifests[0] hashes to');
});

test('what would prevent a repair is a warning while the model holds', () => {
  const { warnings } = summarise([[holding(NEW, false), { state: 'NotGated' }]], { notAllowed: ['far.example/qwen'] });
  expect(warnings.map(({ reason }) => reason)).toEqual(['RegistryNotAllowed', 'NotGated']);
});

test('a failure is one Event however often it is tried, and so is convergence', () => {
  const history = [
    [OLD, DELIVERING],
    [OLD, failing('DiskFull', '5 bytes free')],
    [OLD, failing('DiskFull', '4 bytes free', 'Delivering')],
    CONVERGED,
    CONVERGED,
  ].map((replica) => summarise([replica]));
  const events = history.slice(1).map((status, at) => eventsBetween(history[at], status).map(({ reason }) => reason));
  expect(events).toEqual([['DiskFull'], [], ['Converged'], []]);
});

test('modelpin status shows progress, and --check fails until a roll has ended', () => {
  const [rolling, failed] = [DELIVERING, failing('DiskFull')].map((answer) => reportOf(summarise([[OLD, answer]])));
  expect(formatTree(rolling)).toMatch(/not converged \(Delivering\).*↓ pod-0 +Delivering +40% of .* from registry/s);
  expect(formatTree(failed)).toMatch(/✗ pod-0 +Failed +DiskFull: why/);
  expect([failures(rolling), failures(failed)]).toEqual([
    ['ai/qwen is Reconciling (Delivering)'],
    ['ai/qwen is Reconciling (DiskFull)'],
  ]);
});

test('Argo CD waits for a delivery, but not for a replica that is down', async () => {
  const script = readFileSync(new URL('../../examples/gitops/argocd/health.lua', import.meta.url), 'utf8');
  const cases = { first: [[undefined, DELIVERING]], roll: [[OLD, DELIVERING]], down: [CONVERGED, [DOWN, DOWN]] };
  const objects = Object.entries(cases).map(([name, replicas]) => resource(summarise(replicas), name));
  const health = Object.values(await argoHealth(objects, () => script)).map((text) => text.split(':')[0]);
  expect(health).toEqual(['Progressing', 'Progressing', 'Healthy']);
});

const LOST = { spec: { delivery: { manifests: [`${MANIFEST} `] } } };
const FAR = { spec: { delivery: { manifests: [MANIFEST], repositories: ['far.example/qwen'] } } };

test.each([
  ['a roll that runs', [[OLD, DELIVERING]], {}, 'InProgress'],
  ['a roll that has failed once', [[OLD, failing('BlobNotFound')]], {}, 'InProgress'],
  ['a roll with no progress', [[OLD, failing('BlobNotFound')]], { overdue: true }, 'Failed'],
  ['a replica that is away', [CONVERGED, [DOWN, DOWN]], { overdue: true }, 'Current'],
  ['a replica that cannot be asked', [CONVERGED, [undefined, { state: 'NotProbed' }]], { overdue: true }, 'Current'],
  [
    'a new pod whose Ollama has yet to start',
    [CONVERGED, [undefined, failing('OllamaError', 'connection refused', 'Delivering')]],
    { overdue: true, notReady: [{ name: 'pod-1' }] },
    'Current',
  ],
  [
    'a new pod whose Ollama answers and fails a call',
    [CONVERGED, [undefined, failing('OllamaError')]],
    { overdue: true, notReady: [{ name: 'pod-1', runtime: '0.24.0' }] },
    'Failed',
  ],
  ['an old version whose gate gives no report', [[OLD, DOWN]], { overdue: true }, 'Failed'],
  ['every replica away', [[DOWN, DOWN]], { overdue: true }, 'Failed'],
  ['a digest with no manifest', [[OLD, failing('NoManifest')]], LOST, 'Failed'],
  ['a gate that has yet to get the manifest', [[OLD, failing('NoManifest')]], {}, 'InProgress'],
  [
    'a forbidden registry',
    [[OLD, failing('RegistryNotAllowed')]],
    { ...FAR, notAllowed: ['far.example/qwen'] },
    'Failed',
  ],
  ['a gate that has yet to learn that it is allowed', [[OLD, failing('RegistryNotAllowed')]], FAR, 'InProgress'],
])('kstatus on %s', (_, replicas, options, wanted) => {
  expect(kstatus(resource(summarise(replicas, options)))).toBe(wanted);
});
