// `gate.limits`: the models, running requests and tokens of each caller, at a gate and through a sidecar.
import { hash } from 'node:crypto';
import Anthropic from '@anthropic-ai/sdk';
import OpenAI from 'openai';
import { afterEach, beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { parseTable } from '../../core/table/table.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { gateTableText, startGateOn } from '../support/gate.ts';
import { startHeldGate } from '../support/held-gate.ts';
import { manifestText } from '../support/manifests.ts';
import { scrape } from '../support/metrics.ts';
import { startScripted, token } from '../support/scripted-ollama.ts';
import { scratch } from '../support/serve.ts';
import { DIGEST, startProxy } from '../support/sidecar.ts';
import { bearer, issuer, signer } from '../support/tokens.ts';

const keys = { app: 'app-key', chat: 'chat-key' };
const [app, chat] = [bearer('app-key'), bearer('chat-key')];
const background = { headers: { ...app.headers, 'modelpin-priority': 'background' } };
const forApp = (limit, more) => ({ limits: [{ keys: ['app'], ...limit }], ...more });
const itemsOf = (...texts) => texts.map((content, id) => ({ id, messages: [{ role: 'user', content }] }));
const errorsOf = ({ body }) => body.results.map(({ error }) => error?.type);
const waiting = (gate, count) => waitFor(`${count} to wait`, () => gate.queue.waiting === count);

/** A sidecar that shows the key `app` to each of these gates, and tries them in order. */
function sidecarFor(gates, resources) {
  const specs = gates.map(({ url }, priority) => [`gpu${priority}`, { url, priority, auth: { type: 'Bearer' } }]);
  const credentials = () => ({ text: 'app-key' });
  return startProxy({ backends: Object.fromEntries(specs), ...resources }, { credentials });
}

describe('models', () => {
  const manifest = manifestText(1);
  const locked = hash('sha256', manifest);
  const blob = `/modelpin/blobs/${JSON.parse(manifest).config.digest}`;
  const models = [
    { aliases: ['small'] },
    { model: 'secret', aliases: ['hush'], default: true, backends: [{ name: 'gpu', model: 'hidden:7b' }] },
    { model: 'wide', backends: [{ name: 'gpu', model: 'tiny' }], context: { tokens: 8192 } },
  ];
  const listing = ['tiny:latest', 'hidden:7b', 'free:latest', 'loose:latest'].map((name) => ({ name, digest: DIGEST }));
  const FORBIDDEN = /secret|hush|hidden|wide|loose/;

  async function start(policy = forApp({ models: ['Small:latest', 'free'] }), pins = models) {
    const ollama = await startScripted({ listing, routes: { '/api/ps': ({ end }) => end({ models: listing }) } });
    const gate = await startGateOn(ollama.url, { models: pins, gate: { unpinned: 'Pass', ...policy } }, { keys });
    return { ollama, gate };
  }

  test('any other is a 403 on every route, by every name', async () => {
    const { gate, ollama } = await start();
    const messages = [{ role: 'user', content: 'hello' }];
    const names = ['secret', 'HUSH:latest', 'registry.ollama.ai/library/hidden:7b', 'wide', 'loose', 'library/Loose'];
    for (const model of names) {
      const calls = [
        ['/api/generate', { model, prompt: 'hello' }],
        ['/api/embed', { model, input: 'hello' }],
        ['/v1/chat/completions', { model, messages }],
        ['/v1/messages', { model, messages, max_tokens: 1 }],
        ['/api/show', { model }],
        ['/api/pull', { model }],
        [`/v1/models/${model}`],
        [`/modelpin/manifests/${model}`],
      ];
      for (const [path, body] of calls) {
        const { status, text } = await gate.call(path, body, app);
        expect([path, model, status]).toEqual([path, model, 403]);
        expect(text).toContain('its limit models allows Small:latest, free');
      }
    }
    expect((await gate.call('/strict/secret/health', undefined, app)).status).toBe(403);
    expect((await gate.call('/api/show', { model: 'free', name: 'loose' }, app)).status).toBe(403);
    expect(ollama.prompts()).toEqual([]);
    for (const model of ['tiny', 'small', 'free']) expect((await gate.generate({ model }, app)).status).toBe(200);
    for (const model of names) expect((await gate.generate({ model }, chat)).status).toBe(200);
  });

  test('no list and no error names another', async () => {
    const { gate } = await start();
    for (const path of ['/api/tags', '/api/ps', '/v1/models']) {
      const { text } = await gate.call(path, undefined, app);
      expect(text).toMatch(/tiny.*small.*free/);
      expect(text).not.toMatch(FORBIDDEN);
      expect((await gate.call(path, undefined, chat)).text).toMatch(/secret.*wide.*loose/);
    }
    gate.load({ models, gate: forApp({ models: ['small'] }) });
    const calls = [['/api/show', { model: 'x' }], ['/api/pull', { model: 'x' }], ['/health'], ['/modelpin/delivery']];
    const replies = await Promise.all(calls.map(([path, body]) => gate.call(path, body, app)));
    expect(replies.map(({ status }) => status)).toEqual([404, 403, 403, 403]);
    expect(replies[0].text).toContain('pinned here: tiny, small');
    expect(replies.map(({ text }) => text).join()).not.toMatch(FORBIDDEN);
  });

  test('a pin that cannot serve is described only to a caller that may use it', async () => {
    const { gate } = await start();
    const table = parseTable(gateTableText({ gate: forApp({ models: ['tiny'] }) }));
    gate.loadTable({ ...table, refusals: [{ resource: 'ai/x', names: ['secret'], default: false, reason: 'broken' }] });
    expect((await gate.generate({ model: 'secret' }, app)).status).toBe(403);
    expect((await gate.generate({ model: 'secret' }, chat)).text).toContain('broken');
  });

  test('an allowed name cannot be given to other weights, and their blobs cannot be had', async () => {
    const pin = { model: 'locked', digest: locked, delivery: { manifests: [manifest] } };
    const { gate } = await start(undefined, [...models, pin]);
    const calls = [
      ['/api/copy', { source: 'loose', destination: 'free' }],
      ['/api/create', { model: 'free', files: { 'a.gguf': `sha256:${DIGEST}` } }],
      [`/api/blobs/sha256:${DIGEST}`, 'bytes'],
      [blob],
    ];
    for (const [path, body] of calls) expect((await gate.call(path, body, app)).text).toContain('key/app may not');
    // This gate has no store, so a caller that may have the blob learns that it is not here.
    expect((await gate.call(blob, undefined, chat)).status).toBe(404);
  });

  test('the first match wins, and an entry for everyone holds for anonymous callers too', async () => {
    const { jwk, sign } = await signer('a');
    const limits = [{ namespaces: ['team'], models: ['secret'] }, { keys: ['chat'] }, { models: ['tiny'] }];
    const { gate } = await start({ limits, issuer, jwks: { keys: [jwk] } });
    const statuses = (caller) =>
      Promise.all(['tiny', 'secret'].map(async (model) => (await gate.generate({ model }, caller)).status));
    expect(await statuses(bearer(await sign('team')))).toEqual([403, 200]);
    expect(await statuses(chat)).toEqual([200, 200]);
    for (const caller of [undefined, app, bearer('wrong'), bearer(await sign('chat'))])
      expect(await statuses(caller)).toEqual([200, 403]);
  });

  test("a sidecar's client and a batch's item get the 403, and the gate stays in use", async () => {
    const { gate } = await start();
    const pins = models.map((pin) => ({ ...pin, backends: [{ ...pin.backends?.[0], name: 'gpu0' }] }));
    const sidecar = await sidecarFor([gate], { models: pins });
    for (const model of ['secret', 'wide']) {
      const refusal = { status: 403, code: 'forbidden', text: expect.stringContaining('its limit models') };
      expect(await sidecar.generate({ model })).toMatchObject(refusal);
    }
    expect(await sidecar.call('/api/show', { model: 'secret' })).toMatchObject({ status: 403, code: 'forbidden' });
    const items = itemsOf('a', 'b').map((item) => ({ ...item, model: ['tiny', 'secret'][item.id] }));
    for (const proxy of [gate, sidecar])
      expect(errorsOf(await proxy.call('/api/v1/batch', { items }, app))).toEqual([undefined, 'forbidden']);
  });

  test('a new table takes a model from a request that waits', async () => {
    const { gate, ask, at, finish } = await startHeldGate({ gate: {} });
    const first = ask('first', chat);
    await at('first');
    const second = ask('second', app);
    await at('first', 'second');
    gate.load({ gate: forApp({ models: [] }) });
    expect((await second).status).toBe(403);
    await finish('first');
    expect((await first).status).toBe(200);
  });
});

describe('maxRunning', () => {
  const one = (more) => forApp({ maxRunning: 1 }, more);

  test('further requests wait, pinned or not, and hold up nobody else', async () => {
    const listing = ['tiny:latest', 'loose:latest'].map((name) => ({ name, digest: DIGEST }));
    const resources = { gate: one({ unpinned: 'Pass' }) };
    const { gate, ask, at, finish } = await startHeldGate(resources, { parallel: 3 }, { listing });
    const replies = [ask('a', app)];
    await at('a');
    replies.push(ask('b', app));
    await waiting(gate, 1);
    replies.push(ask('c', app, { model: 'loose' }), ask('other', chat));
    await at('a', 'other');
    await waiting(gate, 2);
    await finish('a');
    await at('b', 'other');
    await finish('b');
    for (const name of ['c', 'other']) await finish(name);
    expect((await Promise.all(replies)).map(({ status }) => status)).toEqual([200, 200, 200, 200]);
  });

  test("another caller's request is sent ahead in its place, and a new table lifts the limit", async () => {
    const { gate, ask, at, finish } = await startHeldGate({ gate: one() });
    const replies = [ask('a', app)];
    await at('a');
    replies.push(ask('b', app));
    await waiting(gate, 1);
    replies.push(ask('other', chat));
    await at('a', 'other');
    await finish('a');
    await finish('other');
    await at('b');
    replies.push(ask('c', app));
    await waiting(gate, 1);
    gate.load({ gate: {} });
    await at('b', 'c');
    for (const name of ['b', 'c']) await finish(name);
    await Promise.all(replies);
  });

  test("a batch runs one item at a time, and yields to its own caller, who stops no other's work", async () => {
    const { gate, ask, at, finish } = await startHeldGate({ gate: one() }, { parallel: 2 });
    const job = gate.call('/api/v1/batch', { model: 'tiny', items: itemsOf('item 0', 'item 1') }, app);
    await at('item 0');
    const other = ask('other', { headers: { ...background.headers, ...chat.headers } });
    await at('item 0', 'other');
    const replies = [ask('a', app)];
    await at('a', 'other');
    replies.push(ask('b', app));
    await waiting(gate, 3);
    for (const name of ['a', 'b', 'item 0', 'item 1']) {
      await at(name, 'other');
      await finish(name);
    }
    await finish('other');
    expect(errorsOf(await job)).toEqual([undefined, undefined]);
    await Promise.all([other, ...replies]);
    expect((await scrape(gate.adminPort))['modelpin_gate_yields_total{caller="key/chat"}']).toBe(0);
  });

  test('a request that cannot wait is told of the limit', async () => {
    const { ask, at, finish } = await startHeldGate({ gate: one(), model: { queue: { size: 0 } } }, { parallel: 2 });
    const first = ask('a', app);
    await at('a');
    expect(await ask('b', app)).toMatchObject({
      code: 'busy',
      text: expect.stringContaining('key/app is at its limit maxRunning of 1, until one of its requests ends'),
    });
    await finish('a');
    await first;
  });
});

describe('tokensPerDay', () => {
  // A scripted answer costs 7 tokens.
  const quota = (tokensPerDay, more) => ({ gate: forApp({ tokensPerDay }, more) });
  const exceeded = {
    status: 429,
    code: 'quota_exceeded',
    headers: { 'retry-after': String(6 * 3600) },
    text: expect.stringMatching(/key\/app has used \d+ tokens today.*tokensPerDay is \d+.*00:00 UTC on 2030-05-02/),
  };
  beforeEach(() => void vi.useFakeTimers({ toFake: ['Date'], now: Date.parse('2030-05-01T18:00:00Z') }));
  afterEach(() => void vi.useRealTimers());

  async function start(resources, options, script) {
    const ollama = await startScripted(script);
    return { ollama, gate: await startGateOn(ollama.url, resources, { keys, ...options }) };
  }

  test('holds after a restart, for that caller alone, until it is raised or the day ends', async () => {
    const stateDir = scratch().path;
    const first = await start(quota(14), { stateDir });
    for (const status of [200, 200, 429]) expect((await first.gate.generate({}, app)).status).toBe(status);
    await first.gate.stop(0);
    const { gate } = await start(quota(14), { stateDir });
    expect((await scrape(gate.adminPort))['modelpin_gate_quota_used_ratio{caller="key/app"}']).toBe(1);
    expect(await gate.generate({}, app)).toMatchObject(exceeded);
    expect((await gate.generate({}, chat)).status).toBe(200);
    expect((await gate.call('/api/show', { model: 'tiny' }, app)).status).toBe(200);
    gate.load(quota(15));
    for (const status of [200, 429]) expect((await gate.generate({}, app)).status).toBe(status);
    vi.setSystemTime('2030-05-02T00:00:00Z');
    expect((await gate.generate({}, app)).status).toBe(200);
  });

  test('requests that wait, or were sent ahead, are refused when the one that runs uses it up', async () => {
    const { gate, ask, at, finish } = await startHeldGate(quota(7));
    const first = ask('first', app);
    await at('first');
    const rest = [ask('ahead', app)];
    await at('first', 'ahead');
    rest.push(ask('behind', app), ask('later', background));
    await waiting(gate, 3);
    await finish('first');
    expect((await first).status).toBe(200);
    expect(await Promise.all(rest)).toMatchObject([exceeded, exceeded, exceeded]);
    await at();
  });

  test.each(['tiny', 'loose'])('a stream of %s that is left before its end is charged', async (model) => {
    const listing = ['tiny:latest', 'loose:latest'].map((name) => ({ name, digest: DIGEST }));
    const answer = ({ write }) => write(...Array(50).fill(token('word')));
    const { gate } = await start(quota(50, { unpinned: 'Pass' }), {}, { listing, answer });
    const { body } = await gate.open('/api/generate', { model, prompt: 'hello' }, app);
    let text = '';
    for await (const chunk of body) {
      text += chunk;
      if (text.split('word').length > 50) break;
    }
    await waitFor('the request to end', () => gate.logs.some(({ outcome }) => outcome === 'client_gone'));
    expect(await gate.generate({ model }, app)).toMatchObject(exceeded);
  });

  test("an abandoned prompt is estimated from its text, and an image's bytes use up no quota", async () => {
    const listing = ['tiny:latest', 'loose:latest'].map((name) => ({ name, digest: DIGEST }));
    const answer = ({ write }) => write(token('word'));
    const { gate } = await start(quota(50, { unpinned: 'Pass' }), {}, { listing, answer });
    const { body } = await gate.open('/api/generate', { model: 'loose', prompt: 'hi', images: ['A'.repeat(1e4)] }, app);
    for await (const _ of body) break;
    await waitFor('the request to end', () => gate.logs.some(({ outcome }) => outcome === 'client_gone'));
    expect((await scrape(gate.adminPort))['modelpin_gate_tokens_total{caller="key/app",kind="prompt"}']).toBe(6);
  });

  test("a pin's /api/embeddings, whose answer has no count, is charged at a gate and through a sidecar", async () => {
    const script = {
      card: { capabilities: ['embedding'], model_info: {} },
      answer: ({ end }) => end({ embedding: [1] }),
    };
    const { gate } = await start(quota(20), {}, script);
    const sidecar = await sidecarFor([gate]);
    const request = { model: 'tiny', prompt: 'word'.repeat(10) };
    for (const proxy of [gate, sidecar]) expect((await proxy.call('/api/embeddings', request, app)).status).toBe(200);
    expect(await gate.call('/api/embeddings', request, app)).toMatchObject(exceeded);
  });

  test('a batch at a gate or a sidecar reports it for each item that is left', async () => {
    for (const viaSidecar of [false, true]) {
      const { gate } = await start({ gate: forApp({ tokensPerDay: 14, maxRunning: 1 }) });
      const proxy = viaSidecar ? await sidecarFor([gate]) : gate;
      const job = await proxy.call('/api/v1/batch', { model: 'tiny', items: itemsOf(...'abcde') }, app);
      expect(errorsOf(job).sort()).toEqual([...Array(3).fill('quota_exceeded'), undefined, undefined]);
      expect(job.body.results.find(({ error }) => error).error).toMatchObject({ code: 429, message: exceeded.text });
    }
  });

  test('a sidecar tries its other gates, passes the refusal on, and backs no gate off', async () => {
    const gates = [(await start(quota(7))).gate, (await start(quota(7))).gate];
    const sidecar = await sidecarFor(gates);
    for (const backend of ['gpu0', 'gpu1']) expect(await sidecar.generate()).toMatchObject({ status: 200, backend });
    expect(await sidecar.generate()).toMatchObject(exceeded);
    gates[1].load(quota(100));
    expect((await sidecar.generate()).backend).toBe('gpu1');
    gates[0].load(quota(100));
    expect((await sidecar.generate()).backend).toBe('gpu0');
  });

  test('the official SDKs fail at once, at a gate and at a sidecar, and do not retry', async () => {
    const { gate } = await start(quota(1));
    await gate.generate({}, app);
    const request = { model: 'tiny', messages: [{ role: 'user', content: 'hello' }], max_tokens: 1 };
    for (const { url } of [gate, await sidecarFor([gate])]) {
      const fetch = vi.fn(globalThis.fetch);
      const openai = new OpenAI({ baseURL: `${url}/v1`, apiKey: 'app-key', fetch });
      const anthropic = new Anthropic({ baseURL: url, apiKey: 'app-key', fetch });
      for (const stream of [false, true]) {
        const errors = await Promise.all([
          openai.chat.completions.create({ ...request, stream }).catch((error) => error),
          anthropic.messages.create({ ...request, stream }).catch((error) => error),
        ]);
        expect(errors).toEqual([expect.any(OpenAI.RateLimitError), expect.any(Anthropic.RateLimitError)]);
        expect([errors[0].code, errors[1].error.error.code]).toEqual(['quota_exceeded', 'quota_exceeded']);
      }
      expect(fetch).toHaveBeenCalledTimes(4);
    }
  });

  test('every answer of a real Ollama is counted, by caller and model, under no name that a caller chose', async () => {
    const ollama = await startOllama({ env: { OLLAMA_MAX_LOADED_MODELS: '2' } });
    onTestFinished(() => ollama.stop());
    const digest = await ollama.create('tiny', { gguf: tinyGguf({}) });
    await ollama.create('loose', { gguf: tinyGguf({ embedding: true }) });
    const model = { digest, aliases: ['small'], context: { tokens: 512, defaultOutputTokens: 4 } };
    const gate = await startGateOn(ollama.url, { model, ...quota(1000, { unpinned: 'Pass' }) }, { keys });
    const { body } = await gate.generate({ model: 'small' }, app);
    // This route's answer has no count.
    expect((await gate.call('/api/embeddings', { model: 'loose', prompt: 'hello' }, app)).status).toBe(200);
    await gate.generate({ model: 'absent' }, app);
    await waitFor('the requests to be counted', () => gate.logs.filter(({ caller }) => caller).length === 3);
    const metrics = await scrape(gate.adminPort);
    const series = Object.entries(metrics).filter(([name]) => name.startsWith('modelpin_gate_model_tokens_total'));
    const used = series.reduce((sum, [, tokens]) => sum + tokens, 0);
    expect(series.map(([name, tokens]) => [/{.*/.exec(name)[0], tokens])).toEqual([
      ['{caller="key/app",model="tiny",kind="prompt"}', body.prompt_eval_count],
      ['{caller="key/app",model="tiny",kind="output"}', body.eval_count],
      ['{caller="key/app",model="(unpinned)",kind="prompt"}', 6],
      ['{caller="key/app",model="(unpinned)",kind="output"}', 0],
    ]);
    expect(metrics['modelpin_gate_quota_used_ratio{caller="key/app"}']).toBe(used / 1000);

    // A stream that asks for no counts is charged as one that does, and shows none.
    await ollama.copy('tiny', 'copy');
    const messages = [{ role: 'user', content: 'hello' }];
    const charged = async () =>
      (await scrape(gate.adminPort))['modelpin_gate_tokens_total{caller="key/chat",kind="prompt"}'] ?? 0;
    for (const [path, prompt] of Object.entries({
      'chat/completions': { messages },
      completions: { prompt: 'hello' },
    })) {
      const request = { model: 'copy', ...prompt, max_tokens: 2, stream: true };
      const asked = await gate.call(`/v1/${path}`, { ...request, stream_options: { include_usage: true } });
      const promptTokens = Number(/"prompt_tokens":([1-9]\d*)/.exec(asked.text)[1]);
      const before = await charged();
      const { text } = await gate.call(`/v1/${path}`, request, chat);
      expect(text).toMatch(/^(data: \{.*"choices":\[\{.*\n\n)+data: \[DONE\]\n\n$/);
      expect(text).not.toContain('usage');
      await vi.waitFor(async () => expect(await charged()).toBe(before + promptTokens));
    }
    gate.load({ model, ...quota(used, { unpinned: 'Pass' }) });
    expect(await gate.generate({}, app)).toMatchObject(exceeded);
    expect(await gate.call('/v1/embeddings', { model: 'loose', input: 'hello' }, app)).toMatchObject(exceeded);
  });
});
