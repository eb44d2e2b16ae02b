import { describe, expect, test } from 'vitest';
import { openApiSchema } from '../../crds/src/definition.ts';
import { KINDS } from '../../crds/src/kinds.ts';
import { modelStatus } from '../../crds/src/status.ts';
import {
  backend,
  compile,
  conditions,
  DIGEST,
  OTHER_DIGEST,
  pin,
  probeResult,
} from '../../test/support/operator-fixtures.ts';
import { eventsBetween } from './events.ts';
import { summariseModel } from './model.ts';

const good = probeResult('pod-0', { qwen: DIGEST });
const drifted = probeResult('pod-1', { qwen: OTHER_DIGEST });
const down = (message = 'connection refused') => ({ name: 'pod-0', state: 'Unreachable', message });
const lost = (name) => ({
  clashes: ['b', 'a'].map((namespace) => ({ namespace, conflict: { name, winner: 'ai/old' } })),
});
const unverified = { backends: [{ name: 'gpu', unverified: true }] };

function summarise({ spec, gpu, results = [good], trained, sameWeights = [], delivery, previous, year = 2030 } = {}) {
  const [model] = compile(backend('ai/gpu', { url: 'http://gpu.lan', ...gpu }), pin('ai/qwen', spec));
  const lastProbe = { results, trainedTokens: new Map([[DIGEST, trained]]) };
  return summariseModel(
    {
      model,
      targets: Array(2).fill({ lastProbe, sameWeights }),
      delivery: { namespaces: ['ai'], failures: [], clashes: [], overflowedIn: [], ...delivery },
    },
    { generation: 3, previous: previous?.conditions, now: new Date(`${year}-01-01`) },
  );
}

test.each([
  ['on its pin', {}, 'True Verified', ''],
  [
    'on a digest that is also accepted',
    { spec: { alsoAccept: [OTHER_DIGEST] }, results: [drifted] },
    'True Verified',
    '',
  ],
  ['unverified', { spec: unverified, results: [drifted] }, 'True Unverified', ''],
  ['on an OpenAI server', { spec: unverified, results: [{ name: 'a', state: 'Reachable' }] }, 'True Unverified', ''],
  ["out of the operator's reach", { results: [{ name: 'a', state: 'NotProbed' }] }, 'True NotProbed', ''],
  ['that lost an alias', { delivery: lost('chat') }, 'True Verified', ''],
  ['that lost the default', { delivery: lost(undefined) }, 'True Verified', ''],
  ['with one replica adrift', { results: [good, drifted] }, 'True Verified', 'Degraded'],
  ['with one backend gone', { spec: { backends: [{ name: 'gone' }, { name: 'gpu' }] } }, 'True Verified', 'Degraded'],
  ['adrift', { results: [drifted] }, 'False DigestMismatch', 'Degraded'],
  ['not pulled', { results: [probeResult('a', {})] }, 'False ModelMissing', 'Degraded'],
  ['on another runtime', { gpu: { runtimeVersion: '0.13.x' } }, 'False RuntimeMismatch', 'Degraded'],
  ['unverified and down', { spec: unverified, results: [down()] }, 'False Unreachable', 'Degraded'],
  ['with no endpoints', { results: [] }, 'False NoEndpoints', 'Degraded'],
  ['suspended', { gpu: { suspend: true } }, 'False Suspended', 'Degraded Stalled'],
  ['whose backend is yet to come', { spec: { backends: [{ name: 'gone' }] } }, 'False BackendNotFound', 'Degraded'],
  ['that is invalid', { spec: { digest: 'abc' } }, 'False InvalidSpec', 'Degraded Stalled'],
  ['on a forbidden host', { gpu: { url: 'http://example.com' } }, 'False HostNotAllowed', 'Degraded Stalled'],
  [
    'with runnerOptions for an OpenAI server',
    {
      gpu: { protocol: 'OpenAI' },
      spec: { backends: [{ name: 'gpu', unverified: true, runnerOptions: { num_gpu: 0 } }] },
    },
    'False InvalidSpec',
    'Degraded Stalled',
  ],
  ['that cannot be verified', { gpu: { protocol: 'OpenAI' } }, 'False CannotVerify', 'Degraded Stalled'],
  ['that lost its name', { delivery: lost('qwen') }, 'False NameClash', 'Stalled'],
])('a pin %s', (_, facts, ready, abnormal) => {
  const status = summarise(facts);
  const found = conditions(status);
  expect(found.Ready).toBe(ready);
  expect(['Degraded', 'Stalled'].filter((type) => found[type].startsWith('True')).join(' ')).toBe(abnormal);
  expect(modelStatus.parse(status)).toEqual(status);
});

test('the summary says which pod has which digest', () => {
  expect(summarise({ results: [good, drifted] })).toMatchObject({
    observedGeneration: 3,
    shortDigest: 'aaaaaaaaaaaa',
    usableTargets: '1/1',
    summary: 'gpu (pod-1): qwen is bbbbbbbbbbbb, pinned aaaaaaaaaaaa',
  });
});

test.each([
  [{ failures: [{ namespace: 'apps', message: 'quota' }] }, 'False WriteFailed'],
  [{ overflowedIn: ['apps'] }, 'False TableOverflow'],
])('%j is not Delivered', (delivery, delivered) => {
  expect(conditions(summarise({ delivery })).Delivered).toBe(delivered);
  expect(summarise({ delivery }).summary).toContain('apps');
});

const withWindow = (tokens) => compile(backend('ai/gpu'), pin('ai/twin', { context: { tokens } }));
const old = [probeResult('pod-0', { qwen: DIGEST }, '0.11.11')];
const tuned = { backends: [{ name: 'gpu', runnerOptions: { num_gpu: 0, num_thread: 2 } }] };
const twin = (...backends) => compile(backend('ai/gpu'), backend('ai/cpu'), pin('ai/twin', { backends }));
const listing = (...rows) => [
  { ...good, tags: new Map([['qwen:latest', rows.map(([digest, details]) => ({ name: 'qwen', digest, details }))]]) },
];
const mlx = listing([DIGEST, { format: 'safetensors' }]);
const twoRunners = listing([DIGEST, { runner: 'llamacpp' }], [OTHER_DIGEST, { runner: 'mlx' }]);

test('a default stop on MLX is named as the cause', () => {
  expect(summarise({ results: mlx, spec: { defaults: { stop: ['END'] } } }).warnings[0].message).toMatch(
    /^gpu: on pod-0 .*defaults\.stop/,
  );
});

test.each([
  ['a twin with other runnerOptions', { spec: tuned, sameWeights: twin({ name: 'gpu' }) }, ['RunnerOptionsConflict']],
  [
    'a twin with the same, in part from the backend',
    {
      gpu: { runnerOptions: { num_thread: 2 } },
      spec: { backends: [{ name: 'gpu', runnerOptions: { num_gpu: 0 } }] },
      sameWeights: twin(...tuned.backends),
    },
    undefined,
  ],
  ['a twin with others elsewhere', { spec: tuned, sameWeights: twin(...tuned.backends, { name: 'cpu' }) }, undefined],
  ['a model on MLX', { results: mlx }, ['MlxRunner']],
  ['a manifest list', { results: twoRunners, spec: { alsoAccept: [OTHER_DIGEST] } }, ['MlxRunner', 'SeveralManifests']],
  ['a manifest list that is off its pin', { results: twoRunners }, undefined],
  ['a window at the trained length', { trained: 2048 }, undefined],
  ['a window above it', { trained: 2047 }, ['WindowTooLarge']],
  ['a twin with the same window', { sameWeights: withWindow(2048) }, undefined],
  ['a twin with another', { sameWeights: withWindow(4096) }, ['WindowConflict']],
  ['an old runtime', { results: old }, ['ConservativeFallback']],
  [
    'one under Conservative',
    { results: old, spec: { context: { tokens: 2048, admission: 'Conservative' } } },
    undefined,
  ],
  ['an alias lost in two namespaces', { delivery: lost('chat') }, ['NameClash']],
  ['a full table', { delivery: { overflowedIn: ['apps'] } }, ['TableOverflow']],
])('the warnings for %s', (_, facts, reasons) => {
  expect(summarise(facts).warnings?.map(({ reason }) => reason)).toEqual(reasons);
});

test('a transition time moves only with its condition', () => {
  const previous = summarise();
  expect(summarise({ previous, year: 2031 })).toEqual(previous);
  const later = summarise({ previous, year: 2031, results: [good, drifted] });
  expect(later.conditions.map(({ lastTransitionTime }) => lastTransitionTime.slice(0, 4)).join()).toBe(
    '2030,2031,2030,2030,2030',
  );
});

test('a thousand replicas leave it small, and the one adrift is listed first', () => {
  const crowd = (digest) => Array.from({ length: 1000 }, (_, index) => probeResult(`p${index}`, { qwen: digest }));
  expect(summarise({ results: [...crowd(DIGEST), drifted] }).targets[0].replicas[0].name).toBe('pod-1');
  expect(JSON.stringify(summarise({ results: crowd(OTHER_DIGEST) })).length).toBeLessThan(8000);
});

test.each(KINDS)('every status field of $kind is described for kubectl explain', (kind) => {
  const undescribed = (schema) =>
    Object.entries((schema.items ?? schema).properties ?? {}).flatMap(([name, field]) =>
      field.description ? undescribed(field) : [name],
    );
  expect(undescribed(openApiSchema(kind).properties.status)).toEqual([]);
});

describe('Events', () => {
  const reasons = (before, after) => eventsBetween(summarise(before), summarise(after)).map(({ reason }) => reason);

  test('begin with Ready', () => {
    expect(eventsBetween({ observedGeneration: -1 }, summarise())).toMatchObject([{ type: 'Normal', reason: 'Ready' }]);
  });

  test('name a cause and its effect, and then only what is new', () => {
    expect(reasons({}, { results: [good, drifted] })).toEqual(['DigestMismatch', 'Degraded']);
    expect(reasons({ results: [good, drifted] }, { results: [down(), drifted] })).toEqual(['Unreachable', 'NotReady']);
    expect(reasons({}, { trained: 512 })).toEqual(['WindowTooLarge']);
  });

  test('count one outage once, however the server fails', () => {
    expect(reasons({ results: [down('connection reset')] }, { results: [down()] })).toEqual([]);
  });

  test('count a move to yet another digest', () => {
    const further = probeResult('pod-1', { qwen: 'c'.repeat(64) });
    expect(reasons({ results: [drifted] }, { results: [further] })).toEqual(['DigestMismatch']);
  });
});
