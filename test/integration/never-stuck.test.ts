// A lost slot or a frozen runner is cleared with no setting, and a slow server that works is left alone.

import { once } from 'node:events';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { childrenOf, freezeChildren, signalEach } from '../../scripts/lab/children.ts';
import { chatGguf, tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { startGateOn } from '../support/gate.ts';
import { createRouter, GREEDY, lockOf, openStream, pinOf, startLlamaGate } from '../support/llama.ts';
import { createLlamaSwap } from '../support/llama-swap.ts';
import { scrape } from '../support/metrics.ts';
import { done, startScripted, token } from '../support/scripted-ollama.ts';
import { clientOf, DIGEST, OTHER_DIGEST, startProxy } from '../support/sidecar.ts';

const runnerTimes = { lookMs: 20, quietMs: 100, answerMs: 400, slotMs: 100 };
const SHORT = { options: { num_predict: 2 } };

const replaced = async ({ adminPort }, reason) =>
  (await scrape(adminPort))[`modelpin_runners_replaced_total{reason="${reason}"}`];
const lastLine = async ({ body }) => JSON.parse((await body.text()).trim().split('\n').at(-1));

describe('on a real Ollama with one slot', () => {
  const endless = { model: 'tiny', prompt: 'hello', options: { num_predict: -1, temperature: 2 } };
  const context = { tokens: 65536 };
  let ollama;
  let digest;
  const sidecar = (times) =>
    startProxy(
      { backends: { gpu: { url: ollama.url, concurrency: 2 } }, model: { digest, context } },
      { runnerTimes: { ...runnerTimes, ...times } },
    );
  const gate = (model, times) =>
    startGateOn(
      ollama.url,
      { backend: { concurrency: 2 }, gate: { unpinned: 'Pass' }, model: { model, digest, context } },
      { parallel: 2, runnerTimes: { ...runnerTimes, ...times } },
    );
  const unpinned = (times) => gate('other', times);

  beforeAll(async () => {
    ollama = await startOllama({ env: { OLLAMA_NUM_PARALLEL: '1' } });
    const parameters = { num_ctx: context.tokens };
    digest = await ollama.create('tiny', { gguf: tinyGguf({ contextLength: context.tokens }), parameters });
  });
  afterAll(() => ollama.stop());

  /** Ollama loses a slot most often if it learns of the close with tokens in hand, so it is stopped meanwhile. */
  async function abandon(proxy, beside) {
    const { body } = await proxy.open('/api/generate', endless);
    const waiting = beside?.();
    const left = proxy.logs.filter(({ outcome }) => outcome === 'client_gone').length;
    signalEach([ollama.pid()], 'SIGSTOP');
    try {
      body.on('error', () => {}).destroy();
      await waitFor('the close', () => proxy.logs.filter(({ outcome }) => outcome === 'client_gone').length > left);
    } finally {
      process.kill(ollama.pid(), 'SIGCONT');
    }
    return waiting;
  }

  test.each([
    ['a sidecar', sidecar, true],
    ['a gate', (times) => gate('tiny', times), false],
    ['a gate, for a model with no pin', unpinned, true],
  ])('a lost slot is cleared by %s, and the next request is answered', async (_, start, waitsBehind) => {
    const proxy = await start({ answerMs: 5000 });
    const ask = () => proxy.generate(SHORT);
    do {
      const answer = (await abandon(proxy, waitsBehind ? ask : undefined)) ?? (await ask());
      expect(answer.body).toMatchObject({ done: true, eval_count: 2 });
    } while ((await replaced(proxy, 'lost_slot')) === 0);
  });

  test("a lost slot is cleared also while another sidecar's request waits for it", async () => {
    const times = { answerMs: 500, roundMs: 1000 };
    const [first, second] = [await sidecar(times), await sidecar(times)];
    const ask = () => second.generate(SHORT);
    await ask();
    do {
      expect((await abandon(first, ask)).body).toMatchObject({ done: true, eval_count: 2 });
    } while ((await replaced(first, 'lost_slot')) + (await replaced(second, 'lost_slot')) === 0);
  });

  test.each([
    ['a sidecar', sidecar],
    ['a gate, for a model with no pin', unpinned],
  ])('a frozen runner is replaced by %s, and the request that found it is answered', async (_, start) => {
    const proxy = await start();
    await proxy.generate(SHORT);
    const [runner] = childrenOf(ollama.pid());
    freezeChildren(ollama.pid());
    expect((await proxy.generate(SHORT)).body).toMatchObject({ done: true, eval_count: 2 });
    expect(childrenOf(ollama.pid())).not.toContain(runner);
    expect(await replaced(proxy, 'frozen')).toBeGreaterThan(0);
  });

  test('a frozen runner ends a stream that was to have its model unloaded afterwards', async () => {
    const model = { digest, context, allowUnload: true };
    const proxy = await startProxy({ backends: { gpu: { url: ollama.url } }, model }, { runnerTimes });
    const ending = lastLine(await proxy.open('/api/generate', { ...endless, keep_alive: 0 }));
    freezeChildren(ollama.pid());
    expect((await ending).error).toContain("the model's runner stopped answering");
    expect((await proxy.generate(SHORT)).status).toBe(200);
  });

  test('a gate that cannot have a frozen runner unloaded says so, until it has gone', async () => {
    const proxy = await gate('tiny', { replaceMs: 200 });
    const admin = clientOf(`http://127.0.0.1:${proxy.adminPort}`);
    const said = async () => ({
      ready: (await admin.call('/readyz/server')).body.status,
      stuck: (await proxy.call('/modelpin/delivery')).body.stuck,
      gauge: (await scrape(proxy.adminPort)).modelpin_runners_stuck,
    });
    const stream = await proxy.open('/api/generate', endless);
    const ending = lastLine(stream);
    // A client on Ollama's own port, whose request holds the runner while it waits for the slot.
    const leave = new AbortController();
    const holder = clientOf(ollama.url).generate({ shift: false }, { signal: leave.signal });
    await clientOf(ollama.url).generate({ prompt: '', shift: false });
    await proxy.generate({ prompt: '' });
    freezeChildren(ollama.pid());

    expect((await ending).error).toContain("the model's runner stopped answering");
    await expect.poll(said, { timeout: 30_000 }).toEqual({
      ready: 'runner_stuck',
      stuck: ['the runner of tiny:latest is frozen, and could not be replaced'],
      gauge: 1,
    });
    expect(await proxy.generate(SHORT)).toMatchObject({ status: 503, text: expect.stringContaining('is frozen') });

    leave.abort();
    await expect(holder).rejects.toThrow();
    await expect.poll(said, { timeout: 30_000 }).toEqual({ ready: 'ok', stuck: undefined, gauge: 0 });
    expect((await proxy.generate(SHORT)).status).toBe(200);
  });

  /** The first answer during which the runner was asked several times. `meanwhile` runs then. Ollama logs each call that ends. */
  async function answerWhileAsked(ask, meanwhile) {
    const calls = () => ollama.log().match(/POST +"\/api\/generate"/g).length;
    for (let tries = 0; ; tries++) {
      const before = calls();
      let isOver = false;
      const answer = ask(tries).finally(() => {
        isOver = true;
      });
      await waitFor('some questions, or the answer', () => isOver || calls() >= before + 4);
      if (isOver) continue;
      await meanwhile?.();
      return (await answer).body;
    }
  }

  test("a long prompt, and a wait behind another client's answer, are left alone", async () => {
    const proxy = await sidecar({ quietMs: 20, answerMs: 5000 });
    await proxy.generate(SHORT);
    const runners = childrenOf(ollama.pid());
    const long = await answerWhileAsked((tries) =>
      proxy.generate({ prompt: `${tries} ${'some words '.repeat(200 * (tries + 1))}`, ...SHORT }),
    );

    const leave = new AbortController();
    const other = clientOf(ollama.url).generate({ ...endless, shift: false }, { signal: leave.signal });
    const left = expect(other).rejects.toThrow();
    const queued = await answerWhileAsked(
      () => proxy.generate(SHORT),
      () => leave.abort(),
    );
    await left;
    expect([long, queued]).toMatchObject(Array(2).fill({ eval_count: 2, inference_provenance: { fallback: null } }));
    expect(childrenOf(ollama.pid())).toEqual(runners);
  });
});

// Real models are never this slow, and here the silence lasts for as long as the test wants.
describe('a slow server that works', () => {
  const row = (expires_at) => ({ name: 'tiny:latest', digest: DIGEST, context_length: 4096, expires_at });
  const isQuestion = ({ path, body }) => path === '/api/generate' && !body.prompt;

  async function startSlow({ expiry = () => '2030-01-01T00:00:00Z', ...script }, times) {
    const routes = { '/api/ps': ({ end }) => end({ models: [row(expiry())] }) };
    const ollama = await startScripted({ routes, ...script });
    const backends = { gpu: { url: ollama.url, concurrency: 2 } };
    const proxy = await startProxy({ backends }, { runnerTimes: { ...runnerTimes, quietMs: 20, ...times } });
    const asked = (count) => {
      const goal = ollama.requests.filter(isQuestion).length + count;
      return waitFor('questions to the runner', () => ollama.requests.filter(isQuestion).length >= goal);
    };
    const sent = () => ollama.prompts().flatMap(({ body }) => body.prompt || body.keep_alive?.toString() || []);
    return { ollama, proxy, asked, sent };
  }

  test.each([true, false])('is asked between its tokens, with the same options (stream: %s)', async (stream) => {
    async function answer({ body, write, end }) {
      if (!body.prompt) return end(done({ done_reason: 'load' }));
      for (const text of ['a', 'b']) await asked(3).then(() => stream && write(token(text)));
      return end(done());
    }
    const { ollama, proxy, asked, sent } = await startSlow({ answer }, { answerMs: 5000 });
    expect((await proxy.generate({ stream, keep_alive: '1h' })).body.done).toBe(true);
    expect(sent()).toEqual(['hello']);
    expect(ollama.requests.find(isQuestion).body).toEqual({
      model: 'tiny:latest',
      shift: false,
      options: { num_ctx: 4096 },
    });
  });

  test('is waited for while it loads the model, though its runner answers no question', async () => {
    let polls = 0;
    const expiry = () => new Date(Date.now() + 300_000 + 1000 * polls++).toISOString();
    const answer = ({ body, end }) => body.prompt && asked(5).then(() => end(done()));
    const { proxy, asked, sent } = await startSlow({ answer, expiry }, { answerMs: 20 });
    expect((await proxy.generate()).body.done).toBe(true);
    expect(sent()).toEqual(['hello']);
  });

  test('is waited for while it answers a client that has it loaded with other settings', async () => {
    const answer = ({ body, end }) => (body.prompt ? asked(4).then(() => end(done())) : 'shift' in body || end(done()));
    const { proxy, asked, sent } = await startSlow({ answer, version: '0.32.0' }, { answerMs: 500 });
    expect((await proxy.generate()).body.done).toBe(true);
    expect(sent()).toEqual(['hello']);
  });

  test('is asked for a stream once a call has been withdrawn for taking far longer than earlier ones', async () => {
    const freed = Promise.withResolvers();
    async function answer({ body, response, write, end }) {
      if (body.prompt === '.') await freed.promise;
      if (body.prompt !== 'slow') return end(done({ eval_count: 1e9 }));
      if (!body.stream) return response.on('close', freed.resolve);
      write(token('a'));
      return asked(2).then(() => end(done()));
    }
    const { ollama, proxy, asked } = await startSlow({ answer }, { answerMs: 5000, roundMs: 200 });
    await proxy.generate();
    expect((await proxy.generate({ prompt: 'slow' })).body).toMatchObject({ response: 'a', done: true });
    expect(ollama.prompts().findLast(({ body }) => body.prompt === 'slow').body.stream).toBe(true);
  });

  test('gets no prompt for a tag that moved while its slots were checked', async () => {
    const checked = Promise.withResolvers();
    function answer({ body, write, end }) {
      if (body.prompt === 'first') return write(token('a'));
      return checked.promise.then(() => end(done()));
    }
    const { ollama, proxy, sent } = await startSlow({ answer }, { quietMs: 60_000, slotMs: 60_000 });
    const { body } = await proxy.open('/api/generate', { model: 'tiny', prompt: 'first' });
    body.on('error', () => {}).destroy();
    await waitFor('the question for a slot', () => sent().includes('.'));
    const lists = () => ollama.requests.filter(({ path }) => path === '/api/tags').length;
    const before = lists();
    const next = proxy.generate({ prompt: 'next', stream: true });
    await waitFor('the check of the pin', () => lists() > before);
    // The sidecar has read the list by the time that it answers something else.
    await scrape(proxy.adminPort);
    ollama.listing = { ...ollama.listing, digest: OTHER_DIGEST };
    checked.resolve();
    expect([(await next).code, sent()]).toEqual(['pin_mismatch', ['first', '.']]);
  });

  test('keeps the request that waited behind an abandoned stream, however long its prompt takes', async () => {
    async function answer({ body, socket, write, end }) {
      if (!body.prompt) return end(done({ done_reason: 'load' }));
      if (body.prompt === 'next')
        return asked(1)
          .then(() => freed.promise)
          .then(() => asked(6))
          .then(() => end(done()));
      write(token('a'));
      await once(socket, 'end');
      end({ error: 'context canceled' });
      return freed.resolve();
    }
    const freed = Promise.withResolvers();
    const { ollama, proxy, asked, sent } = await startSlow({ answer }, { answerMs: 5000 });
    ollama.server.httpAllowHalfOpen = true;
    const { body } = await proxy.open('/api/generate', { model: 'tiny', prompt: 'first' });
    const next = proxy.generate({ prompt: 'next' });
    await waitFor('both prompts', () => sent().length === 2);
    body.on('error', () => {}).destroy();
    expect((await next).body.done).toBe(true);
    expect(sent()).toEqual(['first', 'next']);
  });
});

describe('before llama-server', () => {
  const weights = chatGguf();

  test("a router's frozen child ends its stream, and is replaced", async () => {
    const { server, publish, pin, start } = await createRouter();
    const gate = await start(pin(publish(weights)), { runnerTimes });
    await gate.reaches('Converged');
    const stream = await openStream(gate);
    const [child] = childrenOf(server.pid());
    freezeChildren(server.pid());
    expect((await stream.rest()).error).toContain("the model's runner stopped answering");
    expect((await gate.chat(GREEDY)).status).toBe(200);
    expect(childrenOf(server.pid())).not.toContain(child);
    expect(await replaced(gate, 'frozen')).toBeGreaterThan(0);
  });

  test("llama-swap's frozen child is replaced, and the request that found it is answered", async () => {
    const swap = await createLlamaSwap({ models: { tiny: { gguf: weights } } });
    const gate = await startLlamaGate(swap.url, pinOf(lockOf(weights)), { runnerTimes });
    await swap.start();
    await gate.reaches('Converged');
    swap.freezeChild();
    expect((await gate.chat(GREEDY)).status).toBe(200);
    expect(await replaced(gate, 'frozen')).toBeGreaterThan(0);
  });
});
