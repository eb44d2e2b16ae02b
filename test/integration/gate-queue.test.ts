// The gate's queue before a real Ollama that has room for one model.
import { afterAll, beforeAll, expect, test, vi } from 'vitest';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { startGateOn } from '../support/gate.ts';
import { scrape } from '../support/metrics.ts';

let ollama;
const models = [];
beforeAll(async () => {
  ollama = await startOllama({ env: { OLLAMA_MAX_LOADED_MODELS: '1' } });
  for (const [seed, model] of ['tiny', 'other'].entries()) {
    const digest = await ollama.create(model, { gguf: tinyGguf({ seed: seed + 1 }) });
    models.push({ model, digest, context: { tokens: 512, defaultOutputTokens: 4 }, queue: { size: 8 } });
  }
});
afterAll(() => ollama.stop());

/** `ended` lists the requests as their replies come. */
async function start(concurrency) {
  const keys = { batch: 'batch-key', chat: 'chat-key' };
  const gate = await startGateOn(ollama.url, { backend: { concurrency }, models }, { keys });
  const ended = [];
  async function ask(caller, model = 'tiny') {
    const { status } = await gate.generate({ model }, { headers: { authorization: `Bearer ${keys[caller]}` } });
    ended.push(`${caller} ${model} ${status}`);
  }
  /** Takes a slot as a long answer would, and returns what frees it. Nothing is sent ahead of a better priority. */
  async function occupy() {
    const caller = { name: 'test', label: 'test', priority: 10 };
    return (await gate.queue.turn({ caller, model: 'tiny:latest', signal: new AbortController().signal })).release;
  }
  const waiting = (count) => vi.waitFor(() => expect(gate.state.backends.waiting).toBe(count), 10_000);
  return { gate, ask, ended, occupy, waiting };
}

test("a chat gets into a queue that another caller has filled, and does not wait for that caller's backlog", async () => {
  const { gate, ask, ended, occupy, waiting } = await start(1);
  const release = await occupy();
  const backlog = Array.from({ length: 8 }, () => ask('batch'));
  await waiting(8);
  const chat = ask('chat');
  await vi.waitFor(() => expect(ended).toEqual(['batch tiny 429']), 10_000);
  expect(await scrape(gate.adminPort)).toMatchObject({
    'modelpin_gate_waiting{caller="key/batch"}': 7,
    'modelpin_gate_waiting{caller="key/chat"}': 1,
  });
  release();
  await Promise.all([chat, ...backlog]);
  expect(ended.slice(1)).toEqual(['batch tiny 200', 'chat tiny 200', ...Array(6).fill('batch tiny 200')]);
});

test('once it has seen the models evict each other, the loaded one finishes its work first', async () => {
  const { ask, ended, occupy, waiting } = await start(4);
  // Twice, since its look at /api/ps can fall between two models.
  for (const model of ['tiny', 'other', 'tiny', 'other', 'tiny']) await ask('chat', model);
  const release = await occupy();
  const requests = [];
  for (const model of ['other', 'tiny', 'other', 'tiny']) await waiting(requests.push(ask('chat', model)));
  release();
  await Promise.all(requests);
  expect(ended.slice(5)).toEqual(['chat tiny 200', 'chat tiny 200', 'chat other 200', 'chat other 200']);
});
