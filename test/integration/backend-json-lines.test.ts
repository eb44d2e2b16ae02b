import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { parseTable } from '../../core/table/table.ts';
import { startProcess } from '../../scripts/lab/process.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { loggedRequests } from '../support/request-log.ts';
import { startEngine } from '../support/scripted-engine.ts';
import { startScripted } from '../support/scripted-ollama.ts';
import { scratch } from '../support/serve.ts';
import { DIGEST, inParallel, startProxy, tableText } from '../support/sidecar.ts';

const resources = (spec, model) => ({
  backends: { engine: spec },
  model: { backends: [{ name: 'engine', unverified: true }], ...model },
});
async function start(script, { backend, model, options } = {}) {
  const engine = await startEngine(script);
  return { engine, proxy: await startProxy(resources({ ...engine.spec, ...backend }, model), options) };
}
const echo = ({ body, reply }) => reply({ text: body.prompt, tokens: 1, tps: 1 });

test('an engine gets a prompt and a limit, and provenance says that nothing else was sent', async () => {
  const { engine, proxy } = await start();
  const { body } = await proxy.generate({ prompt: 'two\nlines', options: { num_predict: 9, temperature: 0.5 } });
  expect(engine.requests).toEqual([{ prompt: 'two\nlines', max_tokens: 9 }]);
  expect(engine.connections).toBe(1);
  expect(body).toMatchObject({ response: 'ok', done_reason: 'stop', eval_count: 2 });
  expect(body.inference_provenance).toMatchObject({
    model_digest: null,
    admission: 'Conservative',
    tokens_per_second: 40,
  });
  expect(body.inference_provenance.options).toEqual({ max_tokens: 9 });
});

test('a stream gets its answer in one piece, and tokens at the limit mean length', async () => {
  const { proxy } = await start();
  const { lines } = await proxy.generate({ stream: true, options: { num_predict: 2 } });
  expect(lines.map(({ response }) => response).filter(Boolean)).toEqual(['ok']);
  expect(lines.at(-1)).toMatchObject({ done: true, done_reason: 'length' });
});

test('what is not a plain completion goes to another backend, or is refused by name', async () => {
  const [engine, ollama] = [await startEngine(), await startScripted()];
  const proxy = await startProxy({
    backends: { engine: { ...engine.spec, priority: 1 }, ollama: { url: ollama.url } },
    model: { backends: [{ name: 'engine', unverified: true }, { name: 'ollama' }] },
  });
  const only = { headers: { 'modelpin-backend': 'engine' } };
  const fields = { system: 'be brief', suffix: '}', raw: true, format: 'json', think: true, logprobs: true };
  for (const [name, value] of Object.entries({ ...fields, context: [1], images: ['AAAA'] })) {
    const { status, body } = await proxy.generate({ [name]: value }, only);
    expect([status, body.error]).toEqual([400, expect.stringContaining(`engine: ${name}: `)]);
  }
  expect((await proxy.generate({ options: { stop: ['.'] } })).backend).toBe('ollama');
  expect((await proxy.chat()).backend).toBe('ollama');
  expect(engine.connections).toBe(0);
});

test("neither the pin's own stop texts nor a prompt over budget reach an engine", async () => {
  const { engine, proxy } = await start({}, { model: { defaults: { stop: ['.'] } } });
  expect((await proxy.generate()).body.error).toContain('defaults.stop');
  expect((await proxy.generate({ prompt: 'x'.repeat(4000) })).status).toBe(413);
  expect(engine.requests).toEqual([]);
});

test('an error is a failure even beside text, and its words reach the client but not the log', async () => {
  const { proxy } = await start({ answer: ({ reply }) => reply({ text: 'half', tokens: 1, error: 'private words' }) });
  const { status, body } = await proxy.generate();
  expect([status, body.error]).toEqual([502, expect.stringContaining('private words')]);
  expect(JSON.stringify(await loggedRequests(proxy, 1))).toContain('it answered with an error');
  expect(JSON.stringify(proxy.logs)).not.toContain('private words');
});

test.each([
  ['no reply', '', 'connection closed'],
  ['half a line', '{"text": "a', 'the answer is cut'],
  ['no count of tokens', '{"text": "a"}\n', 'text and tokens'],
  ['two replies', '{"text": "a", "tokens": 1}\n{"text": "b", "tokens": 1}\n', 'more than one reply'],
  ['an endless line', 'x'.repeat(5000), 'over the limit of 4096 bytes'],
])('%s is no answer', async (_, bytes, reason) => {
  const { proxy } = await start(
    { answer: ({ socket }) => socket.end(bytes) },
    { options: { limits: { answerBytes: 4096 } } },
  );
  expect((await proxy.generate()).body).toMatchObject({ error: expect.stringContaining(reason) });
});

test("an extra line that comes late is not taken for the next request's answer", async () => {
  const { engine, proxy } = await start();
  let earlier;
  engine.answer = (exchange) => {
    earlier?.reply({ text: 'extra', tokens: 1 });
    earlier = exchange;
    return sleep(10).then(() => echo(exchange));
  };
  for (const prompt of ['a', 'b', 'c']) expect((await proxy.generate({ prompt })).body.response).toBe(prompt);
});

test('an engine may close after each reply, with or without a newline', async () => {
  const { proxy } = await start({
    answer: ({ body, socket }) => socket.end(`{"text": "ok", "tokens": 1}${body.prompt}`),
  });
  for (const prompt of ['\n', ' ', '\n']) expect((await proxy.generate({ prompt })).body.response).toBe('ok');
});

test('a slow engine that serves one connection at a time is waited for, and never kept from others', async () => {
  const answer = (exchange) => sleep(engine.requests.length === 1 ? 5000 : 0).then(() => echo(exchange));
  const { engine, proxy } = await start({ serial: true, answer });
  expect((await proxy.call('/health?model=tiny')).status).toBe(200);
  const answers = await inParallel(3, 3, (index) => proxy.generate({ prompt: `p${index}` }));
  expect(answers.map(({ body }) => body.response)).toEqual(['p0', 'p1', 'p2']);
  await waitFor('every connection to close', () => engine.sockets.size === 0);
});

test('a full backlog is waited out', async () => {
  const socket = join(scratch().path, 'engine.sock');
  const program = `require('net')
    .createServer((s) => s.on('error', () => {}).on('data', () => s.end('{"text": "ok", "tokens": 1}\\n')))
    .listen({ path: process.argv[1], backlog: 1 }, () => console.log('ready'))`;
  const engine = startProcess(process.execPath, ['-e', program, socket]);
  onTestFinished(engine.stop);
  await waitFor('the engine', () => engine.output().includes('ready'));
  const proxy = await startProxy(resources({ protocol: 'JsonLines', socket }));

  engine.signal('SIGSTOP');
  const answers = inParallel(6, 6, () => proxy.generate());
  await sleep(300);
  engine.signal('SIGCONT');
  expect((await answers).map(({ status }) => status)).toEqual(Array(6).fill(200));
});

test('a stall, or a client that leaves, ends the connection', async () => {
  const { engine, proxy } = await start({ answer: () => {} }, { backend: { stallTimeout: '1s' } });
  expect((await proxy.generate()).body.error).toContain('stallTimeout');
  const leaving = new AbortController();
  const left = proxy.generate({}, { signal: leaving.signal }).catch(({ name }) => name);
  await waitFor('the prompt', () => engine.requests.length === 2);
  leaving.abort();
  expect(await left).toBe('AbortError');
  await waitFor('every connection to close', () => engine.sockets.size === 0);
});

test('health follows the engine', async () => {
  const { engine, proxy } = await start();
  expect((await proxy.call('/health?model=tiny')).body).toMatchObject({ status: 'ok', model_digest: null });
  engine.stop();
  expect((await proxy.call('/health?model=tiny')).body.error).toContain('no such socket');
});

test('a table that gives an engine digests is refused', async () => {
  const { engine, proxy } = await start();
  const table = parseTable(tableText(resources(engine.spec)));
  table.models[0].targets[0].digests = [DIGEST];
  proxy.state.load({ ...table, revision: 'edited' });
  expect((await proxy.generate()).code).toBe('pin_mismatch');
  expect(engine.connections).toBe(0);
});
