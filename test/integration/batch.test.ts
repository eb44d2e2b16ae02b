import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { loggedRequests } from '../support/request-log.ts';
import { done, startScripted } from '../support/scripted-ollama.ts';
import { DIGEST, startProxy, tally } from '../support/sidecar.ts';

const PATH = '/api/v1/batch';
const ASYNC = { headers: { Prefer: 'wait=5, respond-async' } };

const item = (id, fields) => ({ id, messages: [{ role: 'user', content: `item ${id}` }], ...fields });
const items = (count, fields) => Array.from({ length: count }, (_, index) => item(`i${index}`, fields));
const echo = ({ body, end }) => end(done({ message: { content: body.messages[0].content } }));

async function start({ answer = echo, limits, backend, model } = {}) {
  const ollama = await startScripted({ answer });
  const resources = { backends: { gpu: { url: ollama.url, ...backend } }, model: { default: true, ...model } };
  return { ...(await startProxy(resources, { limits })), ollama, resources };
}

/** A backend of one slot that answers only when told to. */
async function startStepped(model) {
  const held = [];
  const proxy = await start({ answer: (exchange) => held.push(exchange), backend: { concurrency: 1 }, model });
  const next = () => waitFor('a prompt', () => held.shift());
  return { ...proxy, next };
}

test('1,000 items over two real backends, one killed midway, come back once each and in order', {
  timeout: 180_000,
}, async () => {
  const first = await startOllama({ version: '0.13.5' });
  const digest = await first.create('tiny', { gguf: tinyGguf({}) });
  const second = await startOllama({ version: '0.13.5', copyOf: first });
  onTestFinished(() => Promise.all([first.stop(), second.stop()]));
  const proxy = await startProxy({
    backends: { first: { url: first.url, concurrency: 2 }, second: { url: second.url, concurrency: 2 } },
    model: { digest, context: { tokens: 256 }, defaults: { temperature: 0 } },
  });
  const sent = items(1000, { max_tokens: 3 });
  sent[7].messages[0].content = 'x'.repeat(300);

  const { status, headers } = await proxy.call(PATH, { model: 'tiny', items: sent }, ASYNC);
  expect(status).toBe(202);
  const job = async () => (await proxy.call(headers.location)).body;
  await waitFor('a part of it', async () => (await job()).completed_items >= 300, 120_000);
  await first.kill();
  await waitFor('the rest', async () => (await job()).status === 'complete', 120_000);

  const { results, total_items, completed_items } = await job();
  expect([total_items, completed_items]).toEqual([1000, 1000]);
  expect(results.map(({ id }) => id)).toEqual(sent.map(({ id }) => id));
  expect(results[7]).toMatchObject({
    content: '',
    finish_reason: 'error',
    error: { type: 'context_exceeded', code: 413 },
  });
  const answered = results.toSpliced(7, 1);
  expect(tally(answered.map((result) => [result.finish_reason, result.tokens, result.model_digest]))).toEqual({
    [`length,3,${digest}`]: 999,
  });
  expect(Object.keys(tally(answered.map(({ backend }) => backend))).sort()).toEqual(['first', 'second']);
  for (const index of [0, 500, 999]) {
    const { body } = await proxy.chat({ messages: sent[index].messages, options: { num_predict: 3 } });
    expect(results[index].content).toBe(body.message.content);
  }
});

test('a job answers when it is done, in input order however its items finish, and can be read, listed and deleted', async () => {
  const answer = async (exchange) => {
    await sleep(exchange.body.messages[0].content === 'item a' ? 100 : 0);
    echo(exchange);
  };
  const proxy = await start({ answer });
  const { status, body: job } = await proxy.call(PATH, { items: [item('a'), item(2, { max_tokens: 9 })] });
  const result = { finish_reason: 'stop', tokens: 2, backend: 'gpu', model_digest: DIGEST };
  expect([status, job]).toEqual([
    200,
    {
      batch_id: expect.stringMatching(/^batch-/),
      status: 'complete',
      total_items: 2,
      completed_items: 2,
      results: [
        { id: 'a', content: 'item a', ...result },
        { id: 2, content: 'item 2', ...result },
      ],
    },
  ]);
  expect(
    proxy.ollama
      .prompts()
      .map(({ body }) => body.options.num_predict)
      .sort(),
  ).toEqual([256, 9]);

  const path = `${PATH}/${job.batch_id}`;
  expect([(await proxy.call(path)).body, (await proxy.call(PATH)).body]).toEqual([job, { batches: [job] }]);
  expect((await proxy.call(path, undefined, { method: 'DELETE' })).status).toBe(200);
  expect((await proxy.call(path)).body).toEqual({
    error: { message: expect.any(String), type: 'not_found', code: 404 },
  });
});

test('an item with an unknown model fails alone; a job fails only if all do, and invents no text', async () => {
  const proxy = await start();
  const mixed = await proxy.call(PATH, { items: [item('a', { model: 'unknown' }), item('b')] });
  expect(mixed.body).toMatchObject({
    status: 'complete',
    results: [{ error: { type: 'model_not_pinned' } }, { content: 'item b' }],
  });
  expect((await proxy.call(PATH, { model: 'unknown', items: items(1) })).status).toBe(404);

  proxy.ollama.stop();
  const failed = {
    content: '',
    finish_reason: 'error',
    tokens: 0,
    error: { message: expect.stringContaining('gpu: connection') },
  };
  expect((await proxy.call(PATH, { items: items(2) })).body).toMatchObject({
    status: 'failed',
    results: [failed, failed],
  });
});

test('a dry run routes and admits each item, and calls no backend', async () => {
  const proxy = await start({ model: { context: { tokens: 2048, admission: 'Conservative' } } });
  const { body } = await proxy.call(PATH, { dry_run: true, items: [item('a'), item('b', { max_tokens: 2000 })] });
  expect(body.results).toMatchObject([
    { content: '', finish_reason: 'dry_run', tokens: 0, backend: 'gpu', model_digest: DIGEST },
    { finish_reason: 'error', error: { code: 413 } },
  ]);
  expect(proxy.ollama.connections).toBe(0);
});

test('an interactive request takes the next free slot, and waiting items neither fill the queue nor expire in it', async () => {
  const proxy = await startStepped({ queue: { size: 1, timeout: '1m' } });
  await Promise.all([proxy.call(PATH, { items: items(50) }, ASYNC), proxy.call(PATH, { items: items(50) }, ASYNC)]);
  const running = await proxy.next();
  const interactive = proxy.chat();
  await waitFor('both to wait', () => proxy.state.backends.waiting === 2);

  echo(running);
  echo(await proxy.next());
  expect((await interactive).body.message.content).toBe('hello');
});

test.each(['DELETE', 'leaving'])('cancelling by %s stops the work', async (way) => {
  const proxy = await startStepped();
  const leave = new AbortController();
  const submitted = proxy.call(PATH, { items: items(50) }, { signal: leave.signal }).catch(() => ({}));
  const { socket } = await proxy.next();
  const [{ batch_id }] = (await proxy.call(PATH)).body.batches;

  if (way === 'DELETE') await proxy.call(`${PATH}/${batch_id}`, undefined, { method: 'DELETE' });
  else leave.abort();
  await waitFor('the call to be dropped', () => socket.destroyed);
  expect((await submitted).status).toBe(way === 'DELETE' ? 404 : undefined);

  const interactive = proxy.chat();
  echo(await proxy.next());
  expect((await interactive).body.message.content).toBe('hello');
  expect([proxy.ollama.prompts().length, (await proxy.call(PATH)).body.batches]).toEqual([2, []]);
});

test('a pin that is revoked stops the items that have not begun', async () => {
  const proxy = await startStepped();
  const submitted = proxy.call(PATH, { items: items(3) });
  const running = await proxy.next();
  proxy.load({ ...proxy.resources, models: [] });
  echo(running);
  expect((await submitted).body.results.map(({ error }) => error?.type)).toEqual([
    undefined,
    'model_not_pinned',
    'model_not_pinned',
  ]);
});

test.each([
  [{ items: [item('a'), item('b'), item('a')] }, 400, 'items[2].id: "a" is also the id of items[0]'],
  [{ items: [] }, 400, 'items: must hold at least one item'],
  [{ items: [{ messages: [] }] }, 400, 'items[0].id'],
  [{ items: [item('a', { messages: [] })] }, 400, 'items[0].messages'],
  [{ items: [item('a', { messages: [{ role: 'user', content: 'a', images: [] }] })] }, 400, 'only role and content'],
  [{ items: [item('a', { max_tokens: 0 })] }, 400, 'items[0].max_tokens'],
  [{ items: items(11) }, 413, 'over the limit of 10'],
])('a bad batch is refused whole, with its cause (%#)', async (body, code, cause) => {
  const proxy = await start({ limits: { batchItems: 10 } });
  expect((await proxy.call(PATH, body)).body.error).toMatchObject({ code, message: expect.stringContaining(cause) });
  expect(proxy.ollama.connections).toBe(0);
});

test('a full store is a 429 and drops no job; age makes room', async () => {
  const proxy = await start({ limits: { batchBytes: 26_000, batchTtlMs: 1500 } });
  const submit = (count) => proxy.call(PATH, { items: items(count) });
  expect((await submit(20)).body.error).toMatchObject({ code: 413, message: expect.stringContaining('split it') });
  const { body: kept } = await submit(10);
  expect(await submit(10)).toMatchObject({
    status: 429,
    body: { error: { type: 'busy', message: expect.stringContaining('DELETE') } },
  });
  expect((await proxy.call(PATH)).body.batches).toEqual([kept]);

  await waitFor('room', async () => (await submit(10)).status === 200);
  expect((await proxy.call(`${PATH}/${kept.batch_id}`)).status).toBe(404);
});

test("an item's timeout does not run while it waits for a slot", async () => {
  const answer = (exchange) => sleep(100).then(() => echo(exchange));
  const proxy = await start({ answer, backend: { concurrency: 1 }, model: { timeout: '2s' } });
  const jobs = await Promise.all(Array.from({ length: 25 }, () => proxy.call(PATH, { items: items(1) })));
  expect(tally(jobs.map(({ body }) => body.results[0].finish_reason))).toEqual({ stop: 25 });
});

test('an item that has its slot still times out', async () => {
  const proxy = await startStepped({ timeout: '1s' });
  expect((await proxy.call(PATH, { items: items(1) })).body.results[0].error.type).toBe('timeout');
});

test.each([
  ['all of max_tokens', {}, false, 413],
  ["no more than the pin's cap", { maxOutputTokens: 64 }, false, 200],
  ['nothing in a dry run', {}, true, 200],
])('the store reserves %s', async (_, context, dry_run, status) => {
  const proxy = await start({ limits: { batchBytes: 2 ** 20 }, model: { context: { tokens: 32768, ...context } } });
  expect((await proxy.call(PATH, { dry_run, items: items(10, { max_tokens: 30_000 }) })).status).toBe(status);
});

test('an item whose answer never finds room fails at its third try', async () => {
  const answer = ({ end }) => end(done({ message: { content: 'x'.repeat(150_000) } }));
  const proxy = await start({ answer, limits: { heldBytes: 200_000 } });
  proxy.state.memory.add(undefined, 'reserved', 100_000);
  const { body } = await proxy.call(PATH, { items: items(1) });
  expect(body.results).toMatchObject([{ finish_reason: 'error', error: { type: 'busy' } }]);
  expect(await loggedRequests(proxy, 3, ({ outcome }) => outcome === 'busy')).toHaveLength(3);
});
