import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { freePort } from '../../scripts/lab/ports.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { done, hold, startScripted } from '../support/scripted-ollama.ts';
import { scratch } from '../support/serve.ts';
import { inParallel, OTHER_DIGEST, startProxy, tally } from '../support/sidecar.ts';

const backendsOf = (answers) => tally(answers.map(({ backend }) => backend));
const prompts = (ollama, count) => waitFor(`${count} prompts`, () => ollama.prompts().length === count);
const queued = ({ state }, count) => waitFor(`${count} in the queue`, () => state.backends.waiting === count);

describe('choosing a backend', () => {
  async function start(a, b, options) {
    const backends = { a: { url: (await startScripted()).url, ...a }, b: { url: (await startScripted()).url, ...b } };
    return startProxy({ backends }, options);
  }

  test('weights of 3 to 1 split sequential requests so', async () => {
    const proxy = await start({ weight: 3 }, {});
    expect(backendsOf(await inParallel(40, 1, () => proxy.generate()))).toEqual({ a: 30, b: 10 });
  });

  test('Modelpin-Prefer puts one first, and Modelpin-Backend allows no other', async () => {
    const proxy = await start({ priority: 1 }, {});
    const asking = (headers) => proxy.generate({}, { headers });
    expect((await asking({ 'Modelpin-Prefer': 'b' })).backend).toBe('b');
    expect((await asking({ 'Modelpin-Prefer': 'unknown' })).backend).toBe('a');
    expect((await asking({ 'Modelpin-Backend': 'b' })).backend).toBe('b');
    expect(await asking({ 'Modelpin-Backend': 'c' })).toMatchObject({
      status: 400,
      body: { error: expect.stringContaining('no backend "c", only a, b') },
    });
  });

  test("a request's preference outranks the sidecar's", async () => {
    const proxy = await start({ priority: 1 }, {}, { prefer: 'b' });
    expect((await proxy.generate()).backend).toBe('b');
    expect((await proxy.generate({}, { headers: { 'Modelpin-Prefer': 'a' } })).backend).toBe('a');
  });

  test('a suspended backend takes nothing, even when asked for by name', async () => {
    const proxy = await start({ priority: 1, suspend: true }, {});
    const { body } = await proxy.generate({}, { headers: { 'Modelpin-Prefer': 'a' } });
    expect(body.inference_provenance).toMatchObject({
      backend: 'b',
      fallback: [{ backend: 'a', reason: 'suspended' }],
    });
    expect(await proxy.generate({}, { headers: { 'Modelpin-Backend': 'a' } })).toMatchObject({
      status: 503,
      body: { error: expect.stringContaining('a: suspended') },
    });
  });

  test('images go to the backend whose model can see them', async () => {
    const [blind, seeing] = [await startScripted(), await startScripted({ card: { capabilities: ['vision'] } })];
    seeing.listing = { name: 'vision:latest', digest: OTHER_DIGEST };
    const proxy = await startProxy({
      backends: { blind: { url: blind.url, priority: 1 }, seeing: { url: seeing.url } },
      model: { backends: [{ name: 'blind' }, { name: 'seeing', model: 'vision', digest: OTHER_DIGEST }] },
    });
    expect(backendsOf(await inParallel(3, 1, () => proxy.generate({ images: ['aGVs\nbG8='] })))).toEqual({ seeing: 3 });
    expect(seeing.prompts()[0].body.images).toEqual(['aGVsbG8=']);
    expect(seeing.requests.filter(({ path }) => path === '/api/show')).toHaveLength(1);
    expect((await proxy.generate()).backend).toBe('blind');
  });

  test('a URL may carry a base path, and a backend may be a Unix socket', async () => {
    const path = join(scratch().path, 'ollama.sock');
    await startScripted({}, { path });
    const prefixed = await startScripted({
      routes: {
        '/gpu/api/version': ({ end }) => end({ version: '0.13.5' }),
        '/gpu/api/tags': ({ end }) => end({ models: [prefixed.listing] }),
      },
    });
    const proxy = await startProxy({
      backends: { local: { socket: path }, prefixed: { url: `${prefixed.url}/gpu/` } },
    });
    const askOnly = (name) => proxy.generate({}, { headers: { 'Modelpin-Backend': name } });
    expect(backendsOf([await askOnly('local'), await askOnly('prefixed')])).toEqual({ local: 1, prefixed: 1 });
    expect(prefixed.requests.map(({ path }) => path)).toContain('/gpu/api/generate');
  });
});

describe('slots and the queue', () => {
  async function start(model, models = [model]) {
    const { answer, open } = hold();
    const [first, second] = [await startScripted({ answer }), await startScripted()];
    const resources = {
      backends: { first: { url: first.url, priority: 1, concurrency: 1 }, second: { url: second.url } },
      models,
    };
    const proxy = await startProxy(resources);
    const running = proxy.generate();
    await prompts(first, 1);
    return { first, second, proxy, resources, running, open };
  }

  test('a full backend is waited for, in order of arrival, until the queue is full', async () => {
    const { first, second, proxy, open } = await start({ queue: { size: 3 } });
    const waiting = [];
    for (const prompt of ['1', '2', '3']) {
      waiting.push(proxy.generate({ prompt }));
      await queued(proxy, waiting.length);
    }
    expect(await proxy.generate()).toMatchObject({ status: 429, code: 'busy', headers: { 'retry-after': '1' } });

    open();
    expect(backendsOf(await Promise.all(waiting))).toEqual({ first: 3 });
    expect(first.prompts().map(({ body }) => body.prompt)).toEqual(['hello', '1', '2', '3']);
    expect(second.prompts()).toEqual([]);
  });

  test("a wait ends in a 429 at the queue's timeout", async () => {
    const { proxy, open, running } = await start({ queue: { timeout: '100ms' } });
    expect(await proxy.generate()).toMatchObject({ status: 429, body: { error: expect.stringContaining('100ms') } });
    open();
    await running;
  });

  test('WhenBusy spills over instead of waiting', async () => {
    const { proxy, open, running } = await start({ spillover: 'WhenBusy' });
    const { body } = await proxy.generate();
    expect(body.inference_provenance).toMatchObject({
      backend: 'second',
      fallback: [{ backend: 'first', reason: 'full' }],
    });
    open();
    await running;
  });

  test('a client that leaves the queue never reaches the backend', async () => {
    const { first, proxy, open, running } = await start({});
    const leave = new AbortController();
    const left = proxy.generate({ prompt: 'gone' }, { signal: leave.signal }).catch(() => {});
    await queued(proxy, 1);
    leave.abort();
    await Promise.all([left, queued(proxy, 0)]);
    open();
    await running;
    expect((await proxy.generate()).status).toBe(200);
    expect(first.prompts().map(({ body }) => body.prompt)).toEqual(['hello', 'hello']);
  });

  test('those who wait move on when their backend dies', async () => {
    const { first, proxy, running } = await start({});
    const waiting = [running, proxy.generate(), proxy.generate()];
    await queued(proxy, 2);
    first.stop();
    expect(backendsOf(await Promise.all(waiting))).toEqual({ second: 3 });
  });

  test('slots are shared by all models, and outlive a new table; health checks need none', async () => {
    const sibling = { model: 'sibling', backends: [{ name: 'first', model: 'tiny' }], queue: { size: 0 } };
    const { proxy, resources, open, running } = await start({}, [{}, sibling]);
    const { revision } = proxy.state;
    proxy.load({ ...resources, models: [sibling] });

    expect((await proxy.generate({ model: 'sibling' })).code).toBe('busy');
    expect((await proxy.call('/health?model=sibling')).body).toMatchObject({ status: 'ok', concurrency: 1 });
    expect((await proxy.generate()).code).toBe('model_not_pinned');
    open();
    expect((await running).body.inference_provenance.revision).toBe(revision);
    expect((await proxy.generate({ model: 'sibling' })).status).toBe(200);
  });

  test('a Conservative pin refuses at once, without waiting for a slot', async () => {
    const { proxy, open, running } = await start({ context: { tokens: 2048, admission: 'Conservative' } });
    expect((await proxy.generate({ prompt: 'x'.repeat(2048) })).code).toBe('context_exceeded');
    open();
    await running;
  });
});

describe('a headless Service', () => {
  async function start(scripts, backend = {}) {
    const port = await freePort();
    const hosts = scripts.map((_, index) => `127.0.0.${index + 2}`);
    const pods = await Promise.all(scripts.map((script, index) => startScripted(script, { host: hosts[index], port })));
    const dns = { records: hosts, addresses: async () => (dns.error ? Promise.reject(dns.error) : dns.records) };
    const address = { kind: 'headless', url: `http://ollama.ai.svc.cluster.local.:${port}` };
    return { pods, dns, port, proxy: await startProxy({ backends: { gpus: { address, ...backend } } }, { dns }) };
  }
  const failure = (code) => Object.assign(new Error(code), { code });

  test('each record has its own slots', async () => {
    const { answer, open } = hold();
    const { pods, proxy } = await start([{ answer }, { answer }], { concurrency: 1 });
    const answers = Promise.all([proxy.generate(), proxy.generate(), proxy.generate()]);
    await Promise.all([prompts(pods[0], 1), prompts(pods[1], 1), queued(proxy, 1)]);
    open();
    expect(backendsOf(await answers)).toEqual({ gpus: 3 });
  });

  test('each record has its own health, and is named when it is passed over', async () => {
    const { pods, port, proxy } = await start([{ listing: { name: 'tiny:latest', digest: OTHER_DIGEST } }, {}]);
    const answers = await inParallel(20, 1, () => proxy.generate());
    expect(backendsOf(answers)).toEqual({ gpus: 20 });
    expect(pods[0].prompts()).toEqual([]);
    expect(answers[0].body.inference_provenance.fallback).toMatchObject([
      { backend: 'gpus', address: `127.0.0.2:${port}` },
    ]);
  });

  test('a replaced pod is found at once, when the known ones have failed', async () => {
    const { pods, dns, proxy } = await start([{}, { answer: ({ end }) => end(done({ response: 'new' })) }]);
    dns.records = ['127.0.0.2'];
    await proxy.generate();
    pods[0].stop();
    dns.records = ['127.0.0.3'];
    expect((await proxy.generate()).body.response).toBe('new');
  });

  test('the last addresses outlive a failure of DNS, but not its word that there are none', async () => {
    const { pods, dns, proxy } = await start([{}]);
    await proxy.generate();
    pods[0].answer = ({ fail }) => fail(500, 'once');
    dns.error = failure('EAI_AGAIN');
    await proxy.generate();
    pods[0].answer = ({ end }) => end(done());
    expect((await proxy.generate()).status).toBe(200);

    dns.error = failure('ENOTFOUND');
    await waitFor('the record to go', async () =>
      (await proxy.generate()).body.error?.includes('DNS lists no ready address'),
    );
  });

  test('a named port is looked up by SRV', async () => {
    const pod = await startScripted();
    const dns = {
      services: async (name) => (name === '_http._tcp.ollama.' ? [{ name: 'pod.ollama', port: pod.port }] : []),
      addresses: async (name) => (name === 'pod.ollama.' ? ['::1', '127.0.0.1'] : []),
    };
    const address = { kind: 'headless', url: 'http://ollama.:1', srv: '_http._tcp.ollama.' };
    const { body } = await (await startProxy({ backends: { gpus: { address } } }, { dns })).generate();
    expect(body.inference_provenance).toMatchObject({ backend: 'gpus', fallback: null });
  });
});
