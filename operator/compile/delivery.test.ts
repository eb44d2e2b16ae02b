import { expect, test } from 'vitest';
import { digestOf } from '../../core/registry/manifest.ts';
import { parseTable } from '../../core/table/table.ts';
import { backend, compile, locator, pin, service } from '../../test/support/operator-fixtures.ts';
import { keyOf } from '../kube/store.ts';
import { allowedRegistries } from './allowed-hosts.ts';
import { compileBackend } from './backend.ts';
import { compileGateTable } from './gate-table.ts';
import { compileTable } from './table.ts';

const [NEW, OLD, OTHER] = ['new', 'old', 'other'].map((name) => `{"name": "${name}"}`);
const OLLAMA = service('ai/ollama', { clusterIP: '10.0.0.1' });
const GPU = backend('ai/gpu', { service: { name: 'ollama' } });

function gateOf(backends, pins, maxBytes) {
  const compiled = new Map(backends.map((each) => [keyOf(each), compileBackend(each, locator([OLLAMA])).value]));
  const models = compile(OLLAMA, ...backends, ...pins);
  const neighbourhood = { namespace: 'ai', gates: backends.filter(({ spec }) => spec.gate).map(keyOf), models };
  const sources = {
    backend: (id) => compiled.get(id)?.backend,
    allows: allowedRegistries(['registry.lan']),
    neighbourhood,
  };
  const table = compileGateTable('ai/gpu', compiled.get('ai/gpu'), models, sources, undefined, maxBytes);
  return { ...table, ...parseTable(table.text) };
}

test("a gate gets the manifests that it accepts and the allowed repositories; a sidecar's table is unchanged", () => {
  const spec = { digest: digestOf(NEW), alsoAccept: [digestOf(OLD)] };
  const locked = pin('ai/a', {
    ...spec,
    delivery: { manifests: [NEW, OTHER, OLD], repositories: ['elsewhere.lan/a', 'registry.lan/a'] },
  });
  expect(gateOf([GPU], [locked]).models[0].delivery).toMatchObject({
    manifests: [NEW, OLD],
    repositories: ['registry.lan/a'],
    notAllowed: ['elsewhere.lan/a'],
    keep: 1,
    preload: false,
  });
  const sidecars = (each) => compileTable(compile(OLLAMA, GPU, each)).text;
  expect(sidecars(locked)).toBe(sidecars(pin('ai/a', spec)));
});

test('peers are the Ollamas that can be dialled, and its own Service comes first', () => {
  const others = [
    backend('ai/box', { url: 'https://box.lan', auth: { type: 'Bearer' }, tls: { serverName: 'box' } }),
    backend('ai/off', { url: 'http://off.lan', suspend: true }),
    backend('ai/far', { url: 'http://far.example' }),
    backend('ai/socket', { socket: '/run/modelpin/a' }),
    backend('ai/vllm', { url: 'http://vllm.lan', protocol: 'OpenAI' }),
  ];
  const backends = ['box', 'off', 'far', 'socket', 'vllm', 'absent', 'gpu'].map((name) => ({ name }));
  const peers = (own) => gateOf([own, ...others], [pin('ai/a', { backends, delivery: {} })]).models[0].delivery.peers;
  const box = {
    backend: 'ai/box',
    address: { kind: 'host', url: 'https://box.lan' },
    auth: { type: 'Bearer' },
    tls: { serverName: 'box' },
  };
  expect(peers(GPU)).toEqual([
    { backend: 'ai/gpu', address: { kind: 'balanced', url: 'http://10.0.0.1:11434' }, gate: true },
    box,
  ]);
  expect(peers(backend('ai/gpu'))).toEqual([box]);
});

test('an unverified target gets no delivery, and a pin that needs a new sidecar does', () => {
  const on = (id, ref) => pin(id, { backends: [{ name: 'gpu', ...ref }], delivery: {} });
  const { models } = gateOf([GPU], [on('ai/a', { unverified: true }), on('ai/b', { runnerOptions: { num_gpu: 1 } })]);
  expect(models.map((model) => 'delivery' in model)).toEqual([false, true]);
});

test('a delivery with no room costs its pin only that', () => {
  const locked = (id, text) => pin(id, { digest: digestOf(text), delivery: { manifests: [text] } });
  const table = gateOf([GPU], [locked('ai/a', 'x'.repeat(5000)), locked('ai/b', NEW)], 4000);
  expect(table).toMatchObject({ overflowed: [], withoutDelivery: ['ai/a'] });
  expect(table.models.map((model) => 'delivery' in model)).toEqual([false, true]);
});

test.each([
  ['registry.lan', 'http://Registry.lan:5000/a', true],
  ['registry.lan:5000', 'registry.lan:5000/a', true],
  ['registry.lan:5000', 'registry.lan/a', false],
  ['registry.lan:443', 'registry.lan/a', true],
  ['*.lan', 'a.lan.example/a', false],
  ['10.0.0.0/8', '10.1.2.3:5000/a', true],
  ['fd00::/8', '[fd00::1]/a', true],
  ['[fd00::1]:5000', '[fd00::1]:5000/a', true],
  ['registry.lan', 'registry.lan:99999/a', false],
  ['huggingface.co', `hf://org/repo@${'a'.repeat(40)}`, true],
  ['org', `hf://org/repo@${'a'.repeat(40)}`, false],
])('allowedRegistries %s, for %s: %s', (entry, repository, allowed) => {
  expect(allowedRegistries([entry])(repository)).toBe(allowed);
});

test.each(['https://registry.lan', 'registry.lan/models'])('allowedRegistries refuses %s', (entry) => {
  expect(() => allowedRegistries([entry])).toThrow('give no scheme or path');
});

test('prune is written only when it is set, and not when a pin had no room', () => {
  const written = (gate, pins = [], maxBytes = undefined) =>
    JSON.parse(gateOf([backend('ai/gpu', { ...GPU.spec, gate })], pins, maxBytes).text).gate;
  expect(written({})).toEqual({ callers: 'Anyone', unpinned: 'Refuse', priorities: [], concurrencyUnset: true });
  expect(written({ prune: true }).prune).toBe(true);
  expect(written({ prune: true }, [pin('ai/a')], 400)).not.toHaveProperty('prune');
});

test("neighbours and the blobs lent to them take only the room that a gate's own pins leave", () => {
  const manifest = `{"digest":"sha256:${'c'.repeat(64)}"}`;
  const gates = [GPU, backend('ai/b', { ...GPU.spec, gate: {} }), backend('ai/url', { url: 'http://a.lan', gate: {} })];
  const locked = (id, name) =>
    pin(id, { digest: digestOf(manifest), delivery: { manifests: [manifest] }, backends: [{ name }] });
  const pins = [locked('ai/here', 'gpu'), locked('ai/there', 'b')];
  const { gate, text } = gateOf(gates, pins);
  expect(gate).toMatchObject({
    namespace: 'ai',
    neighbours: [{ backend: 'ai/b', gate: true }],
    lends: ['c'.repeat(16)],
  });

  const tight = gateOf(gates, pins, text.length - 100);
  expect([tight.withoutDelivery, tight.gate.lends]).toEqual([[], undefined]);
});

test('minGpuPercent makes an older sidecar or gate refuse a pin under all its names, and costs a newer one nothing', () => {
  const whole = backend('ai/gpu', { ...GPU.spec, minGpuPercent: 100 });
  const spec = { digest: digestOf(NEW), delivery: { manifests: [NEW] }, backends: [{ name: 'gpu', model: 'inner' }] };
  const pins = [pin('ai/a', spec)];
  const gate = gateOf([whole], pins);
  const refusal = { requires: ['minGpuPercent'], reason: expect.stringContaining('restart the pod') };
  expect(JSON.parse(gate.text)).toMatchObject({ models: [], refusals: [{ ...refusal, names: ['a', 'inner'] }] });
  expect(JSON.parse(compileTable(compile(OLLAMA, whole, ...pins)).text)).toMatchObject({
    models: [],
    refusals: [{ ...refusal, names: ['a'] }],
  });
  expect(gate).toMatchObject({ refusals: [], backends: { 'ai/gpu': { minGpuPercent: 100 } } });
  expect(gate.models).toEqual(gateOf([GPU], pins).models);
});
