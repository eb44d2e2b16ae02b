import { expect, test } from 'vitest';
import { backend, compile, conditions, DIGEST, pin, probeResult } from '../../test/support/operator-fixtures.ts';
import { eventsBetween } from './events.ts';
import { summariseModel } from './model.ts';

/** The status after each probe. A probe is the model's percent, undefined while it is not loaded, or `down`. */
function statusesAfter(probes, spec) {
  const [model] = compile(backend('ai/gpu', { url: 'http://gpu.lan', ...spec }), pin('ai/qwen'));
  const delivery = { namespaces: ['ai'], failures: [], clashes: [], overflowedIn: [] };
  let stored;
  return probes.map((percent) => {
    const result =
      percent === 'down'
        ? { name: 'pod-0', state: 'Unreachable', message: 'connection refused' }
        : { ...probeResult('pod-0', { qwen: DIGEST }), gpuPercents: new Map([[DIGEST, percent]]) };
    const targets = [{ lastProbe: { results: [result], trainedTokens: new Map() }, sameWeights: [] }];
    stored = summariseModel({ model, targets, delivery, stored }, { generation: 1, now: new Date(0) });
    return stored;
  });
}

test.each([
  [[0, 0], false],
  [[63, 58], false],
  [[100, undefined], false],
  [[100, 0, 100], false],
  [[100, 99], true],
  [[63, 0], true],
  [[100, undefined, 'down', 0], true],
])('after %j, the warning that the model has left the GPU is %s', (probes, warns) => {
  const status = statusesAfter(probes).at(-1);
  expect(status.warnings?.map(({ reason }) => reason) ?? []).toEqual(warns ? ['LeftGpu'] : []);
  expect(conditions(status).Ready).toBe('True Verified');
});

test('a fall raises one Event', () => {
  const [before, fallen, still] = statusesAfter([100, 0, 0]);
  expect(eventsBetween(before, fallen)).toEqual([
    { type: 'Warning', reason: 'LeftGpu', message: expect.stringContaining('pod-0 (0%, down from 100%)') },
  ]);
  expect(eventsBetween(fallen, still)).toEqual([]);
});

test('a model that is told to stay on the CPU draws no warning', () => {
  expect(statusesAfter([100, 0], { runnerOptions: { num_gpu: 0 } })[1].warnings ?? []).toEqual([]);
});

test('only a loaded model can be below minGpuPercent', () => {
  expect(statusesAfter([undefined, 80, 79], { minGpuPercent: 80 }).map((each) => conditions(each).Ready)).toEqual([
    'True Verified',
    'True Verified',
    'False BelowMinGpu',
  ]);
});
