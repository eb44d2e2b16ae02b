// An error that one input causes backs no server off. One that every input meets does.
import { expect, onTestFinished, test, vi } from 'vitest';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { loggedRequests } from '../support/request-log.ts';
import { done, isControl, startScripted } from '../support/scripted-ollama.ts';
import { startProxy } from '../support/sidecar.ts';

const answer = ({ body, end }) =>
  end(body.input ? { embeddings: body.input.map(() => [1]) } : done({ response: 'ok' }));

async function start(primary) {
  const [gpu, spare] = await Promise.all([startScripted({ answer: primary }), startScripted({ answer })]);
  const proxy = await startProxy({ backends: { gpu: { url: gpu.url, priority: 1 }, spare: { url: spare.url } } });
  return { gpu, proxy };
}

test.each([
  [
    '/api/chat',
    (content) => ({ messages: [{ role: 'user', content }] }),
    'failed to parse XML: XML syntax error on line 1: unexpected end element',
  ],
  ['/api/embed', (input) => ({ input }), 'failed to encode response: json: unsupported value: NaN'],
  ['/api/generate', (prompt) => ({ prompt }), 'words that no version has used yet'],
])('on %s, a 500 for some inputs affects only those', async (path, bodyOf, error) => {
  const { proxy } = await start((exchange) =>
    exchange.raw.includes('odd') ? exchange.fail(500, error) : answer(exchange),
  );
  const ask = (text, options) => proxy.call(path, { model: 'tiny', stream: false, ...bodyOf(text) }, options);
  for (let count = 0; count < 5; count++) expect((await ask(`odd ${count}`)).backend).toBe('spare');
  expect((await ask('even')).backend).toBe('gpu');
  expect((await ask('odd', { headers: { 'Modelpin-Backend': 'gpu' } })).body.error).toContain(error);
});

test('the cause is clipped, and never logged', async () => {
  const { proxy } = await start(({ fail }) => fail(500, `secret ${'x'.repeat(5000)}`));
  const { body } = await proxy.generate({}, { headers: { 'Modelpin-Backend': 'gpu' } });
  expect(body.error).toMatch(/secret x{100,500}…$/);
  await loggedRequests(proxy, 1);
  expect(JSON.stringify(proxy.logs)).not.toContain('secret');
});

test('a server that fails every prompt is backed off', async () => {
  const { gpu, proxy } = await start(({ fail }) => fail(500, 'out of memory'));
  for (const prompt of ['a', 'b', 'c']) expect((await proxy.generate({ prompt })).backend).toBe('spare');
  expect(gpu.prompts()).toHaveLength(1);
});

test.each([
  [answer, 'gpu'],
  [({ fail }) => fail(500, 'out of memory'), 'spare'],
])('a server that is slow over the question is judged once it has answered (%#)', async (reply, next) => {
  let control;
  const { proxy } = await start((exchange) => {
    if (isControl(exchange.body)) control = exchange;
    else if (exchange.body.prompt === 'odd') exchange.fail(500, 'no');
    else answer(exchange);
  });
  expect((await proxy.generate({ prompt: 'odd' })).backend).toBe('spare');
  expect((await proxy.generate()).backend).toBe('gpu');
  reply(control);
  await vi.waitFor(async () => expect((await proxy.generate()).backend).toBe(next));
});

test('embeddings asked of a real chat model leave its chats where they are', async () => {
  const ollama = await startOllama({ env: { OLLAMA_NEW_ENGINE: '1' } });
  onTestFinished(ollama.stop);
  const digest = await ollama.create('tiny', { gguf: tinyGguf({}) });
  const spare = await startOllama({ env: { OLLAMA_NEW_ENGINE: '1' }, copyOf: ollama });
  onTestFinished(spare.stop);
  const backends = { gpu: { url: ollama.url, priority: 1 }, spare: { url: spare.url } };
  const proxy = await startProxy({ backends, model: { digest, context: { tokens: 512, defaultOutputTokens: 1 } } });
  for (const [path, body] of [
    ['/api/embed', { input: 'a' }],
    ['/api/embeddings', { prompt: 'a' }],
  ]) {
    expect((await proxy.call(path, { model: 'tiny', ...body })).body.error).toMatch(/does not support embeddings/);
    expect((await proxy.chat()).backend).toBe('gpu');
  }
});
