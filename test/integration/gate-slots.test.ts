// How a gate uses its server's slots: how many, sending ahead, yielding, and keeping one for a conversation.
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { chatGguf, tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { startGateOn } from '../support/gate.ts';
import { startHeldGate } from '../support/held-gate.ts';
import { startGated } from '../support/llama.ts';
import { scrape } from '../support/metrics.ts';
import { stopClock } from '../support/scripted-gpu.ts';
import { done, startScripted, token } from '../support/scripted-ollama.ts';
import { OTHER_DIGEST, startProxy } from '../support/sidecar.ts';

const as = (name, headers) => ({ headers: { authorization: `Bearer ${name}-key`, ...headers } });
const [chat, night, batch] = [as('chat'), as('night'), as('night', { 'modelpin-priority': 'background' })];
const priorities = [
  { priority: 10, keys: ['chat'] },
  { priority: 200, keys: ['night'], preemptible: true },
];

const start = (resources, options, script) => startHeldGate({ gate: { priorities }, ...resources }, options, script);

describe('slots', () => {
  test.each([
    ['--parallel', { parallel: 16 }, {}, undefined],
    ['concurrency', { parallel: undefined }, { concurrency: 16 }, '2'],
    ["the gate's own OLLAMA_NUM_PARALLEL", { parallel: undefined }, {}, '16'],
  ])('are 16 by %s alone', async (_, options, backend, variable) => {
    vi.stubEnv('OLLAMA_NUM_PARALLEL', variable);
    onTestFinished(() => vi.unstubAllEnvs());
    const { gate, ask, open } = await start({ backend, gate: { concurrencyUnset: !backend.concurrency } }, options);
    for (let count = 0; count < 20; count++) ask(`${count}`).catch(() => {});
    await waitFor('four to wait', () => open.size >= 16 && gate.queue.waiting === 4);
    expect(gate.logs.filter(({ msg }) => msg?.includes('slots'))).toEqual([]);
  });

  test('a lower concurrency holds, and draws one warning', async () => {
    const { gate, ask, open } = await start({ backend: { concurrency: 2 } }, { parallel: 4 });
    for (const prompt of 'abcde') ask(prompt).catch(() => {});
    await waitFor('three to wait', () => open.size === 2 && gate.queue.waiting === 3);
    expect(gate.logs.filter(({ msg }) => msg?.includes('slots'))).toMatchObject([
      { msg: expect.stringContaining('concurrency is 2, but Ollama has 4 slots') },
    ]);
  });
});

describe('a request that is sent ahead', () => {
  test('gives way to a better one, and is answered once', async () => {
    const { ollama, gate, ask, at, finish } = await start();
    const answers = [ask('first')];
    await at('first');
    answers.push(ask('second'));
    await at('first', 'second');
    expect(gate.queue.waiting).toBe(1);
    answers.push(ask('better', chat));
    await at('first', 'better');
    for (const prompt of ['first', 'better', 'second']) await finish(prompt);
    expect((await Promise.all(answers)).map(({ body }) => body.response)).toEqual(['first', 'second', 'better']);
    expect(ollama.prompts().map(({ body }) => body.prompt)).toEqual(['warm', 'first', 'second', 'better', 'second']);
    expect((await answers[1]).body.inference_provenance.fallback).toBe(null);
    expect(await scrape(gate.adminPort)).toMatchObject({
      'modelpin_gate_tokens_total{caller="anonymous",kind="prompt"}': 15,
    });
  });

  test.each([
    ['its key is removed', ({ keys }) => delete keys.app, 'unauthorized'],
    ['its pin changes', ({ gate }, rest) => gate.load({ ...rest, model: { digest: OTHER_DIGEST } }), 'pin_mismatch'],
  ])('is withdrawn when %s', async (_, change, code) => {
    const resources = { gate: { callers: 'Authenticated' } };
    const lab = await start(resources);
    const { ask, at, finish } = lab;
    await ask('warm', chat);
    const first = ask('first', chat);
    await at('first');
    const second = ask('second', as('app'));
    await at('first', 'second');
    change(lab, resources);
    await at('first');
    await finish('first');
    expect([(await second).code, (await first).status]).toEqual([code, 200]);
  });

  test('is not taken for stalled while it waits, and background work has its whole timeout', async () => {
    const models = [{ timeout: '1m' }, { model: 'short', backends: [{ name: 'gpu', model: 'tiny' }], timeout: '2s' }];
    const { ask, at, finish, open } = await start({ backend: { stallTimeout: '2s' }, models });
    const first = ask('first', batch, { stream: true });
    await at('first');
    let sentAt;
    const second = ask('second', batch, { model: 'short' });
    await waitFor('both timeouts to have passed', () => {
      open.get('first').write(token('x'));
      if (open.has('second')) sentAt ??= performance.now();
      return performance.now() - sentAt > 2300;
    });
    await Promise.all([finish('first'), finish('second')]);
    expect([(await first).status, (await second).status]).toEqual([200, 200]);
  });

  const forced = {
    model: 'tiny',
    messages: [{ role: 'user', content: 'first' }],
    tools: [{ type: 'function', function: { name: 'look', parameters: { type: 'object' } } }],
    tool_choice: 'required',
  };
  /** On an Ollama whose slots do not wait for conversations, since that too keeps a request from being sent ahead. */
  async function startBehind(resources, send) {
    const lab = await start(resources, {}, { version: '0.30.0' });
    const pass = stopClock();
    const first = send(lab);
    await lab.at('first');
    const second = lab.ask('second');
    await waitFor('the second to wait', () => lab.gate.queue.waiting === 1);
    function isSentAhead() {
      pass(1000);
      lab.gate.queue.recheck();
      return lab.gate.queue.isSendingAhead;
    }
    return { ...lab, isSentAhead, statuses: async () => [(await first).status, (await second).status] };
  }

  test('does not come between the calls for a forced tool call', async () => {
    const lab = await startBehind({}, ({ gate }) => gate.call('/v1/chat/completions', forced));
    for (const content of ['only talk', '{"name":"look","arguments":{}}']) {
      await lab.at('first');
      expect(lab.isSentAhead()).toBe(false);
      await lab.finish('first', { message: { role: 'assistant', content } });
    }
    await lab.finish('second');
    expect(await lab.statuses()).toEqual([200, 200]);
  });

  test('cannot overtake one that would then be taken for stalled', async () => {
    const lab = await startBehind({ backend: { stallTimeout: '1m' } }, ({ ask }) => ask('first'));
    expect(lab.isSentAhead()).toBe(false);
    lab.open.get('first').write(token('a'));
    await waitFor('the second to be sent ahead', lab.isSentAhead);
    for (const prompt of ['first', 'second']) await lab.finish(prompt);
    expect(await lab.statuses()).toEqual([200, 200]);
  });
});

describe('a request that yields', () => {
  test.each([
    ['in the background', batch],
    ['of a preemptible priority', night],
  ])('%s is answered once and charged once', async (_, caller) => {
    const { gate, ask, at, finish } = await start({ model: { queue: { size: 0 } } });
    const work = ask('work', caller);
    await at('work');
    const urgent = ask('urgent', chat);
    await waitFor('the work to queue', () => gate.queue.waiting === 1);
    await finish('urgent');
    await urgent;
    await finish('work');
    expect(await work).toMatchObject({ status: 200, lines: [{ response: 'work' }] });
    const metrics = await scrape(gate.adminPort);
    expect(metrics).toMatchObject({
      'modelpin_gate_yields_total{caller="key/night"}': 1,
      'modelpin_gate_tokens_total{caller="key/night",kind="prompt"}': 5,
      'modelpin_gate_tokens_total{caller="key/night",kind="output"}': 2,
    });
    expect(metrics['modelpin_gate_yielded_seconds_total{caller="key/night"}']).toBeGreaterThan(0);
  });

  test("as a batch item of a sidecar's, gives way to that very pod's chat", async () => {
    const { gate, at, finish } = await start({ backend: { concurrency: 1 } });
    const sidecar = await startProxy({ backends: { gpu: { url: gate.url } } });
    const job = sidecar.call('/api/v1/batch', {
      model: 'tiny',
      items: [{ id: 1, messages: [{ role: 'user', content: 'item' }] }],
    });
    await at('item');
    const urgent = sidecar.generate({ prompt: 'urgent' });
    await at('urgent');
    await finish('urgent');
    await finish('item');
    expect([(await urgent).status, (await job).text]).toEqual([200, expect.stringContaining('"content":"item"')]);
  });

  test('may have no pin', async () => {
    const { ollama, gate, ask, at, finish } = await start({ backend: { concurrency: 1 }, gate: { unpinned: 'Pass' } });
    ollama.listing = [ollama.listing, { name: 'free:latest', digest: OTHER_DIGEST }];
    await ask('warm', undefined, { model: 'free' });
    const work = ask('work', batch, { model: 'free' });
    await at('work');
    const urgent = ask('urgent');
    await at('urgent');
    for (const prompt of ['urgent', 'work']) await finish(prompt);
    expect([await work, await urgent]).toMatchObject([{ lines: [{ response: 'work' }] }, { status: 200 }]);
    expect(await scrape(gate.adminPort)).toMatchObject({
      'modelpin_gate_yields_total{caller="key/night"}': 1,
      'modelpin_gate_tokens_total{caller="key/night",kind="prompt"}': 5,
    });
  });

  test('is not one that has begun to stream', async () => {
    const { gate, ask, at, finish, open } = await start();
    const work = gate.open('/api/generate', { model: 'tiny', prompt: 'work' }, batch);
    await at('work');
    open.get('work').write(token('a'), token('b'));
    const { body } = await work;
    const urgent = ask('urgent', chat);
    await at('work', 'urgent');
    for (const prompt of ['work', 'urgent']) await finish(prompt);
    expect([await body.text(), (await urgent).status]).toEqual([expect.stringContaining('"done":true'), 200]);
  });
});

test.each([
  ['0.24.0', ['turn 1', 'turn 2', 'other']],
  ['0.30.0', ['turn 1', 'other', 'turn 2']],
])('the turns of a conversation on Ollama %s go in the order %j', async (version, order) => {
  const ollama = await startScripted({ version });
  const gate = await startGateOn(ollama.url, { backend: { concurrency: 1 } });
  const next = (messages, content) => [...messages, { role: 'assistant', content: 'ok' }, { role: 'user', content }];
  // A caller that took a second for its last turn is waited for as long as any.
  const pass = stopClock();
  const earlier = [{ role: 'user', content: 'earlier' }];
  ollama.answer = ({ end }) => end(done({ prompt_eval_duration: 30e9 }));
  await gate.chat({ messages: earlier });
  pass(1000);
  await gate.chat({ messages: next(earlier, 'later') });
  const others = [];
  ollama.answer = async ({ body, end }) => {
    if (body.messages[0].content === 'turn 1' && others.length === 0) {
      others.push(gate.chat({ messages: [{ role: 'user', content: 'other' }] }));
      await waitFor('the other chat to wait', () => gate.queue.waiting === 1);
    }
    end(done({ prompt_eval_duration: 30e9 }));
  };
  const messages = [{ role: 'user', content: 'turn 1' }];
  await gate.chat({ messages });
  await gate.chat({ messages: next(messages, 'turn 2') });
  await Promise.all(others);
  expect(
    ollama
      .prompts()
      .slice(2)
      .map(({ body }) => body.messages.at(-1).content),
  ).toEqual(order);
});

/** The long answer would take minutes, so the chat is answered only if it yields. */
async function expectYield(gate, endless) {
  await gate.chat({ options: { num_predict: 1 } });
  const leave = new AbortController();
  const work = gate.generate(endless, { headers: { 'modelpin-priority': 'background' }, signal: leave.signal });
  const left = work.catch(({ name }) => name);
  const yields = async () => (await scrape(gate.adminPort))['modelpin_gate_yields_total{caller="anonymous"}'];
  await waitFor('the work to yield', async () => {
    expect((await gate.chat({ options: { num_predict: 2 } })).status).toBe(200);
    return (await yields()) > 0;
  });
  leave.abort();
  expect(await left).toBe('AbortError');
}

describe('on real servers', () => {
  const context = { tokens: 65_536, maxOutputTokens: 60_000 };
  const endless = { options: { num_predict: 60_000 } };
  let ollama;
  let digest;
  beforeAll(async () => {
    ollama = await startOllama({ env: { OLLAMA_NUM_PARALLEL: '3' } });
    digest = await ollama.create('tiny', { gguf: tinyGguf({ contextLength: 65_536 }) });
  });
  afterAll(() => ollama.stop());

  test("a gate learns Ollama's slots from its process", async () => {
    const resources = { backend: { concurrency: 2 }, model: { digest } };
    const gate = await startGateOn(ollama.url, resources, { parallel: undefined });
    expect(gate.logs.map(({ msg }) => msg)).toContainEqual(expect.stringContaining('but Ollama has 3 slots'));
  });

  test('background work yields on Ollama', async () => {
    await expectYield(await startGateOn(ollama.url, { model: { digest, context } }), endless);
  });

  test('background work yields on llama-server', async () => {
    const server = { gguf: chatGguf({ contextLength: 65_536 }), window: 65_536 };
    await expectYield((await startGated({ server, pin: { context } })).gate, endless);
  });
});
