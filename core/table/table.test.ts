import { describe, expect, test } from 'vitest';
import { compileTable } from '../../operator/compile/table.ts';
import { backend, compile, pin } from '../../test/support/operator-fixtures.ts';
import { parseTable } from './table.ts';

const url = 'http://gpu.lan:11434';
const textOf = (...resources) => compileTable(compile(...resources), 'ai').text;

test('resources with no new field, or with each at its default, keep the revision that release 0.1 gave them', () => {
  const defaults = {
    allowUnload: false,
    backends: [{ name: 'gpu', runnerOptions: {} }],
    context: { tokens: 2048, overflowErrors: 'Http413', truncateEmbeddings: false },
  };
  for (const spec of [{}, defaults]) {
    expect(parseTable(textOf(backend('ai/gpu'), pin('ai/qwen', spec))).revision).toBe('03f7b0876c6a2e5d');
  }
});

test('a pin whose fields a sidecar can do without requires nothing', () => {
  const context = { tokens: 2048, overflowErrors: 'Native', truncateEmbeddings: true };
  const text = textOf(backend('ai/gpu'), pin('ai/qwen', { allowUnload: true, context }));
  expect(parseTable(text).models).toMatchObject([{ allowUnload: true, context }]);
  expect(JSON.parse(text).refusals).toEqual([]);
});

test('a pin with runnerOptions, auth, tls and a canary is a plain entry', () => {
  const spec = { url: 'https://gpu.lan', auth: { type: 'Bearer' }, tls: {}, runnerOptions: { num_gpu: 0 } };
  const text = textOf(
    backend('ai/gpu', spec),
    pin('ai/qwen', { backends: [{ name: 'gpu' }, { name: 'gpu', model: 'next' }] }),
  );
  expect(JSON.parse(text)).toMatchObject({ models: [{ resource: 'ai/qwen', targets: [{}, {}] }], refusals: [] });
});

describe('with one pin that requires features', () => {
  const plain = textOf(
    backend('ai/cpu', { url, runnerOptions: { num_gpu: 0, num_thread: 4 } }),
    backend('ai/gpu'),
    pin('ai/a', { default: true, backends: [{ name: 'cpu', runnerOptions: { num_gpu: 20 } }, { name: 'gpu' }] }),
    pin('ai/b'),
  );
  const edited = (edit = () => {}) => {
    const table = JSON.parse(plain);
    const entry = table.models.shift();
    const requires = ['runnerOptions', 'canary', 'auth', 'tls', 'mesh'];
    table.refusals.push({ resource: 'ai/a', names: ['a'], default: true, reason: 'too old', requires, entry });
    edit(table);
    return parseTable(JSON.stringify(table));
  };

  test('a reader that lacks one of them refuses that pin alone, and says what to do', () => {
    expect(edited(({ refusals }) => refusals[0].requires.push('future'))).toMatchObject({
      models: [{ resource: 'ai/b' }],
      refusals: [{ names: ['a'], default: true, reason: 'this sidecar is too old for future; restart the pod' }],
    });
  });

  test("this reader serves it, with the pin's options over the backend's", () => {
    const { models, refusals } = edited();
    expect(refusals).toEqual([]);
    expect(models.map(({ targets }) => targets.map(({ runnerOptions }) => runnerOptions))).toEqual([
      [{ num_gpu: 20, num_thread: 4 }, undefined],
      [undefined],
    ]);
  });

  test.each([
    ['an unknown feature', ({ refusals }) => refusals[0].requires.push('toString'), 'a', 'too old for toString;'],
    [
      'an unknown runner option',
      ({ refusals }) => Object.assign(refusals[0].entry.targets[0].runnerOptions, { numa: true }),
      'a',
      'numa',
    ],
    ['no entry', ({ refusals }) => delete refusals[0].entry, 'a', 'cannot read its entry'],
    ['no digests', ({ models }) => delete models[0].targets[0].digests, 'b', 'targets[0].digests'],
    ['a bad name', ({ models }) => models[0].names.push('a b'), 'b', 'names[1]'],
    [
      'an unknown protocol',
      ({ backends }) => Object.assign(backends['ai/gpu'], { protocol: 'Grpc' }),
      'b',
      'ai/gpu (protocol',
    ],
    ['a missing backend', ({ backends }) => delete backends['ai/gpu'], 'b', 'which the table lacks'],
  ])('%s costs one pin, which keeps its names', (_, edit, name, words) => {
    const { models, refusals, unreadable } = edited(edit);
    expect(refusals).toEqual([
      { resource: `ai/${name}`, names: [name], default: name === 'a', reason: expect.stringContaining(words) },
    ]);
    expect(models.map(({ names }) => names)).toEqual([[name === 'a' ? 'b' : 'a']]);
    expect(unreadable.join()).toContain(words);
  });

  test('an unknown kind of address costs only that target', () => {
    const table = edited(({ backends }) => Object.assign(backends['ai/cpu'].address, { kind: 'vsock' }));
    expect(table.models.map(({ targets }) => targets.map(({ backend }) => backend))).toEqual([['ai/gpu'], ['ai/gpu']]);
    expect(table.unreadable).toEqual([expect.stringMatching(/^ai\/a: .*ai\/cpu \(address\.kind/)]);
  });
});
