import { describe, expect, test } from 'vitest';
import { formatJson, formatTree } from './format.ts';
import { buildReport } from './report.ts';

const [PINNED, STRAY] = ['a', 'b'].map((digit) => digit.repeat(64));
const condition = (type, status, reason, message = 'why') => ({ type, status, reason, message });
const READY = condition('Ready', 'True', 'Verified');

const model = (status, generation = 1) => ({
  metadata: { namespace: 'ai', name: 'qwen', generation },
  spec: { model: 'qwen:14b', context: { tokens: 8192 } },
  status: { observedGeneration: 1, ...status },
});
const deployment = (args = ['--sidecar-image=modelpin:2'], readyReplicas = 2) => ({
  metadata: { namespace: 'system', name: 'modelpin' },
  spec: { replicas: 2, template: { spec: { containers: [{ name: 'operator', args }] } } },
  status: { readyReplicas },
});
const pod = (name, image) => ({
  metadata: { namespace: 'ai', name },
  spec: { initContainers: [{ name: 'modelpin', image }] },
});
const report = (parts) =>
  buildReport({
    namespace: 'ai',
    models: [],
    backends: [],
    pods: { items: [pod('old', 'modelpin:1'), pod('new', 'modelpin:2')] },
    gatePods: { items: [] },
    deployments: { items: [deployment()] },
    ...parts,
  });

test.each([
  ['Ready', model({ conditions: [READY] })],
  ['Degraded', model({ conditions: [READY, condition('Degraded', 'True', 'Unreachable')] })],
  ['NotReady', model({ conditions: [condition('Ready', 'False', 'Unreachable')] })],
  ['Stalled', model({ conditions: [condition('Ready', 'False', 'NameClash'), condition('Stalled', 'True')] })],
  ['Pending', model({ observedGeneration: -1 })],
  ['Pending', model({ conditions: [READY] }, 2)],
])('a model is %s (%#)', (state, listed) => {
  expect(report({ models: [listed] }).models[0].state).toBe(state);
});

test('the tree shows which replicas are gated', () => {
  const replicas = [true, false].map((gated) => ({
    name: `${gated}`,
    usable: true,
    runtime: '0.24.0',
    reason: 'Reachable',
    gated,
  }));
  const warnings = [{ reason: 'NotGated', message: 'why' }];
  const backends = [
    { ...model({ conditions: [READY], replicas, warnings }), spec: { protocol: 'Ollama', priority: 1 } },
  ];
  expect(formatTree(report({ backends }))).toMatch(/true .*0, gated\n.*false .*0\n.*warning: NotGated: why/);
});

test('the tree gives each cause once, where it lies', () => {
  const verified = { usable: true, reason: 'Verified', message: 'on its pin' };
  const replicas = [
    { name: 'ollama-1', usable: false, reason: 'DigestMismatch', message: 'it is b, pinned a', digest: STRAY },
    { name: 'ollama-10', ...verified, digest: PINNED, runtime: '0.24.0' },
  ];
  const drifted = model({
    conditions: [
      READY,
      condition('Degraded', 'True', 'DigestMismatch'),
      condition('Delivered', 'False', 'WriteFailed'),
    ],
    targets: [
      { backend: 'gpu', model: 'qwen:14b', pinnedDigests: [PINNED], ...verified, replicas },
      { backend: 'spare', usable: false, reason: 'BackendNotFound', message: 'no such backend' },
    ],
    warnings: [{ reason: 'WindowTooLarge', message: 'trained on 4096' }],
  });
  expect(formatTree(report({ models: [drifted] }))).toBe(`Models
└─ ! ai/qwen  Degraded  qwen:14b, 8192 tokens
   ├─ ! gpu    qwen:14b pinned to aaaaaaaaaaaa
   │  ├─ ✗ ollama-1   DigestMismatch  it is b, pinned a
   │  └─ ✓ ollama-10  Verified        aaaaaaaaaaaa on Ollama 0.24.0
   ├─ ✗ spare  BackendNotFound: no such backend
   ├─ warning: WriteFailed: why
   └─ warning: WindowTooLarge: trained on 4096

Operator system/modelpin: 2/2 ready, injects modelpin:2
Sidecars: 2 pods, 1 outdated
└─ ! ai/old  modelpin:1`);
});

test('text from the cluster stays text, in both formats', () => {
  const message = '\u001b[2J\nforged\u009b\u202e';
  const odd = report({
    models: [model({ conditions: [condition('Ready', 'False', 'BackendError', message)] })],
    pods: { failure: message },
    deployments: { items: [deployment(['--sidecar-image=\u001b[2J'])] },
  });
  for (const text of [formatTree(odd), formatJson(odd)]) expect(text).not.toMatch(/[^\P{C}\n]|^forged/mu);
  expect(JSON.parse(formatJson(odd))).toEqual(odd);
});

describe('sidecars', () => {
  test.each([
    [{ failure: 'you may not list Deployments' }, 'you may not list Deployments'],
    [{ items: [] }, 'found no operator'],
    [{ items: [deployment(), deployment()] }, 'takes one operator'],
    [{ items: [deployment([])] }, 'has no --sidecar-image'],
  ])('are not called current when that is unknown (%#)', (deployments, note) => {
    expect(report({ deployments })).toMatchObject({
      sidecars: { pods: 2, outdated: null },
      notes: [expect.stringContaining(note)],
    });
  });

  test('are compared even if the operator is down, which a note says', () => {
    expect(report({ deployments: { items: [deployment(['--sidecar-image', 'modelpin:1'], 0)] } })).toMatchObject({
      sidecars: { outdated: [{ pod: 'new' }] },
      notes: [expect.stringContaining('may be out of date')],
    });
  });

  test('fill no more than a screen', () => {
    const items = Array.from({ length: 50 }, (_, index) => pod(`web-${index}`, 'modelpin:1'));
    expect(formatTree(report({ pods: { items } }))).toMatch(/50 outdated.*web-19 .*\n└─ and 30 more: see -o json$/s);
  });
});
