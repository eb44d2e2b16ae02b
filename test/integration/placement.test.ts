// How much of a model is in GPU memory: measured for every answer, and held to `minGpuPercent`.
import { once } from 'node:events';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { GATE_HEADER, GATE_PROTOCOL } from '../../core/table/gate.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { startBalancer } from '../support/balancer.ts';
import { startGateOn } from '../support/gate.ts';
import { startHttpServer } from '../support/http-server.ts';
import { scrape } from '../support/metrics.ts';
import { startScriptedGpu, stopClock } from '../support/scripted-gpu.ts';
import { startScripted, token } from '../support/scripted-ollama.ts';
import { clientOf, DIGEST, OTHER_DIGEST, startProxy } from '../support/sidecar.ts';

const WHOLE = { minGpuPercent: 100 };
const percentOf = ({ body }) => body.inference_provenance?.gpu_percent;
const embed = (proxy, body) => proxy.call('/api/embed', { model: 'tiny', input: 'hello', ...body });
const warnings = ({ logs }) => logs.filter(({ msg }) => msg === 'the model has left the GPU');

describe.each([
  ['a sidecar alone', false],
  ['a sidecar and a gate', true],
])('%s', (_, gated) => {
  async function start(gpu, { spec, model, spare } = {}) {
    const gate = gated ? await startGateOn(gpu.url, { backend: spec, model }) : undefined;
    const backends = {
      gpu: { url: (gate ?? gpu).url, priority: 1, ...spec },
      ...(spare && { spare: { url: spare.url } }),
    };
    return { ...(await startProxy({ backends, model })), gate };
  }

  test('measures after a load and as time passes, not for each request, and warns of a fall', async () => {
    const pass = stopClock();
    const gpu = await startScriptedGpu(100);
    const proxy = await start(gpu);
    expect(percentOf(await proxy.generate())).toBe(100);
    for (let sent = 0; sent < 10; sent++) expect(percentOf(await embed(proxy))).toBe(100);
    // A gate's queue asks once too.
    expect(gpu.looks()).toBe(gated ? 2 : 1);

    Object.assign(gpu, { room: 0, runner: undefined });
    expect(percentOf(await proxy.generate({ stream: true }))).toBe(0);
    for (const each of gated ? [proxy, proxy.gate] : [proxy]) {
      expect(warnings(each)).toMatchObject([{ model: 'ai/pin-0', backend: 'gpu', gpuPercent: 0, peakGpuPercent: 100 }]);
      expect((await scrape(each.adminPort))['modelpin_gpu_percent{model="ai/pin-0",backend="ai/gpu"}']).toBe(0);
    }

    gpu.runner.size_vram = 999;
    pass(2000);
    expect(percentOf(await proxy.generate())).toBe(99);
    pass(600_000);
    expect(Object.keys(await scrape(proxy.adminPort)).join()).not.toContain('gpu_percent');
  });

  test('fails over from a cold model that lands on the CPU, which gets no prompt', async () => {
    const [gpu, spare] = [await startScriptedGpu(40), await startScripted()];
    const { status, backend, body } = await (await start(gpu, { spec: WHOLE, spare })).generate({ stream: true });
    expect([status, backend, gpu.answered]).toEqual([200, 'spare', []]);
    expect(body.inference_provenance).toMatchObject({ gpu_percent: null, fallback: [{ backend: 'gpu' }] });
  });

  test('refuses on every route, and unloads with backoff until the GPU is back', async () => {
    const pass = stopClock();
    const gpu = await startScriptedGpu(40);
    const proxy = await start(gpu, { spec: { minGpuPercent: 50 }, model: { default: true } });
    const strict = () => proxy.call('/strict/tiny/api/generate', { model: 'tiny', prompt: 'hello', stream: false });
    const item = async () => {
      const { body } = await proxy.call('/api/v1/batch', {
        items: [{ id: 'a', messages: [{ role: 'user', content: 'a' }] }],
      });
      return body.results[0].finish_reason;
    };
    expect((await proxy.call('/health')).status).toBe(200);
    for (const refused of [await proxy.generate(), await embed(proxy), await proxy.call('/health')]) {
      expect([refused.status, refused.code]).toEqual([503, 'pin_mismatch']);
      expect(refused.body.error).toContain('40% of tiny:latest is in GPU memory, and minGpuPercent is 50');
    }
    expect([(await strict()).status, await item(), gpu.loads]).toEqual([503, 'error', 1]);

    pass(5000);
    expect([(await proxy.generate()).status, gpu.loads]).toEqual([503, 2]);
    gpu.room = 50;
    pass(5000);
    expect([(await proxy.generate()).status, gpu.loads]).toEqual([503, 2]);
    pass(5000);
    expect([percentOf(await proxy.generate()), percentOf(await strict()), gpu.loads]).toEqual([50, 50, 3]);
    expect(gpu.answered).toEqual([50, 50]);
  });

  test.each([
    ['a stream', (proxy) => proxy.generate({ stream: true })],
    ['a whole answer', (proxy) => proxy.generate()],
    ['an embedding', embed],
  ])('passes on nothing of %s whose own prompt loads the model on the CPU', async (_, ask) => {
    const gpu = await startScriptedGpu(100);
    const proxy = await start(gpu, { spec: WHOLE });
    gpu.beforePrompt = () => Object.assign(gpu, { room: 0, runner: undefined });
    gpu.streaming = (response) => once(response, 'close');
    const { status, code, text } = await ask(proxy);
    expect([status, code, gpu.answered]).toEqual([503, 'pin_mismatch', [0]]);
    expect(text).toContain('0% of tiny:latest is in GPU memory');
  });

  test('streams while a well placed model answers, and needs no runner afterwards', async () => {
    const gpu = await startScriptedGpu(100);
    const proxy = await start(gpu, { spec: WHOLE });
    const { promise, resolve } = Promise.withResolvers();
    gpu.beforePrompt = () => Object.assign(gpu, { runner: undefined });
    Object.assign(gpu, { streaming: () => promise, afterPrompt: gpu.beforePrompt });
    const { headers, body } = await proxy.open('/api/generate', { model: 'tiny', prompt: 'hello' });
    resolve();
    expect(headers['modelpin-gpu-percent']).toBe('100');
    expect(await body.text()).toMatch(/"first".*"gpu_percent":100/s);
  });

  test('serves a model that is unloaded after each answer, with one load for each', async () => {
    const gpu = await startScriptedGpu(100);
    const proxy = await start(gpu, { spec: WHOLE, model: { allowUnload: true } });
    const answers = [await proxy.generate({ keep_alive: 0 }), await embed(proxy, { keep_alive: 0 })];
    expect([answers.map(percentOf), gpu.loads, gpu.runner]).toEqual([[100, 100], 2, undefined]);
    expect([(await proxy.generate({ prompt: '', keep_alive: 0 })).body.done_reason, gpu.loads]).toEqual(['unload', 2]);
  });

  test('refuses an answer whose runner came and went unseen', async () => {
    const gpu = await startScriptedGpu(100);
    const evict = () => Object.assign(gpu, { runner: undefined });
    Object.assign(gpu, { beforePrompt: evict, afterPrompt: evict });
    const { code, text } = await embed(await start(gpu, { spec: WHOLE }));
    expect([code, text]).toEqual(['pin_mismatch', expect.stringContaining('give it a keepAlive')]);
  });
});

test('a server that does not tell gives null, and fails a minimum', async () => {
  const routes = { '/api/ps': ({ end }) => end({ models: [{ name: 'tiny:latest', digest: DIGEST }] }) };
  const { url } = await startScripted({ routes });
  const proxy = await startProxy({ backends: { gpu: { url } } });
  expect(percentOf(await proxy.generate())).toBeNull();
  proxy.load({ backends: { gpu: { url, minGpuPercent: 1 } } });
  expect((await proxy.generate()).body.error).toContain('does not tell how much of tiny:latest is in GPU memory');
});

test('with no minimum, an answer outlasts a list of runners that never comes', async () => {
  const gpu = await startScriptedGpu(100, { routes: { '/api/ps': () => {} } });
  const proxy = await startProxy({ backends: { gpu: { url: gpu.url } } });
  stopClock();
  gpu.afterPrompt = () => Object.assign(gpu, { runner: undefined });
  expect([percentOf(await proxy.generate()), percentOf(await proxy.generate()), gpu.looks()]).toEqual([null, null, 1]);
});

test.each([
  ['under its digest', { name: `sha256-${DIGEST}:latest` }],
  ['as a tag that has gone', { name: 'old:latest', digest: OTHER_DIGEST }],
])('a runner that is listed %s is held to the minimum', async (_, row) => {
  const card = { capabilities: ['completion'], modelfile: `FROM /blobs/sha256-${DIGEST}\nTEMPLATE x`, template: 'x' };
  const gpu = await startScriptedGpu(100, { card });
  gpu.runner = { digest: DIGEST, size: 1000, size_vram: 1000, context_length: 4096, ...row };
  const proxy = await startProxy({ backends: { gpu: { url: gpu.url, ...WHOLE } } });
  expect(percentOf(await proxy.generate())).toBe(100);
  gpu.runner.size_vram = 10;
  expect((await proxy.generate()).code).toBe('pin_mismatch');
});

test('behind a ClusterIP, a request finds the replica that has its GPU', async () => {
  const replicas = [await startScriptedGpu(0), await startScriptedGpu(100)];
  const address = await startBalancer(replicas.map(({ ollama }) => ollama.port));
  const proxy = await startProxy({ backends: { gpu: { address, ...WHOLE } } });
  for (let sent = 0; sent < 3; sent++) expect(percentOf(await proxy.generate())).toBe(100);
  expect(replicas.map(({ loads, answered }) => [loads, answered.length])).toEqual([
    [1, 0],
    [1, 3],
  ]);
});

test("a gate holds a request to its sidecar's minimum, but unloads only for its own", async () => {
  const pass = stopClock();
  const gpu = await startScriptedGpu(60);
  const gate = await startGateOn(gpu.url, { model: {} });
  const proxy = await startProxy({ backends: { gpu: { url: gate.url, ...WHOLE } } });
  for (const ms of [0, 600_000]) {
    pass(ms);
    expect((await proxy.generate()).body.error).toContain('minGpuPercent is 100');
  }
  expect([percentOf(await gate.generate()), gpu.loads, gpu.answered]).toEqual([60, 1, [60]]);
});

test('a sidecar passes on nothing from a gate that ignores the minimum', async () => {
  const { url } = await startHttpServer((request, response) => {
    response.writeHead(200, { [GATE_HEADER]: GATE_PROTOCOL, 'Modelpin-Digest': DIGEST });
    response.end(`${JSON.stringify(request.url === '/api/version' ? { version: '0.24.0' } : token('slow'))}\n`);
  });
  const { status, body } = await (await startProxy({ backends: { gpu: { url, ...WHOLE } } })).generate({
    stream: true,
  });
  expect([status, body.error]).toEqual([503, expect.stringContaining('restart a gate of an older release')]);
});

describe('against Ollama', () => {
  const ASK = { options: { num_predict: 4 } };
  let ollama, direct, digest;
  beforeAll(async () => {
    ollama = await startOllama();
    direct = clientOf(ollama.url);
    digest = await ollama.create('tiny', { gguf: tinyGguf() });
    await ollama.create('twin', { gguf: tinyGguf(), parameters: { top_k: 5 } });
  });
  afterAll(() => ollama?.stop());
  const loaded = async () => (await direct.call('/api/ps')).body.models.map(({ name }) => name);

  test('a model on the CPU is refused, also on the runner of another tag, which is then unloaded', async () => {
    const pass = stopClock();
    await direct.generate({ model: 'twin', prompt: '', options: { num_ctx: 4096 } });
    const proxy = await startProxy({ backends: { gpu: { url: ollama.url, minGpuPercent: 1 } }, model: { digest } });
    expect((await proxy.generate(ASK)).body.error).toContain('0% of tiny:latest is in GPU memory');
    expect(await loaded()).toEqual(['twin:latest']);
    pass(5000);
    expect((await proxy.generate(ASK)).code).toBe('pin_mismatch');
    expect(await loaded()).toEqual(['tiny:latest']);
  });

  test('with its list rewritten to show a GPU, a cold model is served, and is loaded once', async () => {
    await direct.generate({ prompt: '', keep_alive: 0 });
    await waitFor('no runner', async () => (await loaded()).length === 0);
    const answer = async ({ path, raw, response }) => {
      const reply = await direct.open(path, raw || undefined);
      reply.body.pipe(response.writeHead(reply.statusCode));
    };
    const ps = async ({ end }) => {
      const { models } = (await direct.call('/api/ps')).body;
      end({ models: models.map((row) => ({ ...row, size_vram: row.size })) });
    };
    const routes = { '/api/version': answer, '/api/tags': answer, '/api/show': answer, '/api/ps': ps };
    const { url } = await startScripted({ answer, render: answer, routes });
    const gate = await startGateOn(url, { backend: WHOLE, model: { digest } });
    const proxy = await startProxy({ backends: { gpu: { url: gate.url, ...WHOLE } }, model: { digest } });
    const logged = ollama.log().length;
    expect([await proxy.chat({ ...ASK, stream: true }), await proxy.generate(ASK)].map(percentOf)).toEqual([100, 100]);
    expect(
      ollama
        .log()
        .slice(logged)
        .match(/"loaded runners"/g),
    ).toHaveLength(1);
  });
});
