// One request, client or backend harms only itself.
import { once } from 'node:events';
import { connect } from 'node:net';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { scrape } from '../support/metrics.ts';
import { loggedRequests } from '../support/request-log.ts';
import { done, hold, startScripted, token } from '../support/scripted-ollama.ts';
import { clientOf, inParallel, OTHER_DIGEST, startProxy, tally } from '../support/sidecar.ts';

const ok = ({ end }) => end(done({ response: 'ok' }));
const inOrder = (servers, spec) =>
  Object.fromEntries(servers.map(({ url }, at) => [`gpu${at}`, { url, priority: at + 1, ...spec }]));

describe('a request that crashes servers', () => {
  const CRASHES = {
    server: (ollama) => ollama.stop(),
    runner: (_, { fail }) =>
      fail(500, 'model runner has unexpectedly stopped, this may be due to resource limitations'),
  };
  async function start(crash) {
    const servers = await inParallel(4, 4, async () => {
      const answer = (exchange) => (exchange.body.prompt === 'poison' ? crash(ollama, exchange) : ok(exchange));
      const ollama = await startScripted({ answer });
      return ollama;
    });
    const proxy = await startProxy({ backends: inOrder(servers) });
    return { proxy, reached: () => servers.map((server) => server.prompts().length) };
  }

  test.each(Object.keys(CRASHES))('goes to no third %s, nor do its retries', async (what) => {
    const { proxy, reached } = await start(CRASHES[what]);
    for (let tries = 0; tries < 3; tries++) {
      const { status, code, body } = await proxy.generate({ prompt: 'poison' });
      expect([status, code, body.error]).toEqual([422, 'crashes_backend', expect.stringContaining('2 servers')]);
    }
    expect(reached()).toEqual([1, 1, 0, 0]);
    expect((await proxy.generate()).status).toBe(200);
  });

  test('gets one more server after a minute', async () => {
    const { proxy, reached } = await start(CRASHES.server);
    await proxy.generate({ prompt: 'poison' });
    const now = performance.now.bind(performance);
    const clock = vi.spyOn(performance, 'now').mockImplementation(() => now() + 61_000);
    onTestFinished(() => clock.mockRestore());
    expect((await proxy.generate({ prompt: 'poison' })).code).toBe('crashes_backend');
    expect(reached()).toEqual([1, 1, 1, 0]);
  });

  test('is not one whose connections sound servers merely closed', async () => {
    const { proxy, reached } = await start((_, { socket }) => socket.destroy());
    expect((await proxy.generate({ prompt: 'poison' })).status).toBe(503);
    expect(reached()).not.toContain(0);
  });
});

test('an answer from other weights that came in one piece is replaced, and holds no memory meanwhile', async () => {
  const answerOf = (text) => [token(text.repeat(250_000)), token(text.repeat(250_000)), done()];
  const drifting = await startScripted({
    answer: ({ body, end }) => {
      drifting.listing = { ...drifting.listing, digest: OTHER_DIGEST };
      end(...(body.stream ? [token('a'), token('a'), done()] : answerOf('a')));
    },
  });
  const sound = await startScripted({ answer: ({ end }) => end(...answerOf('b')) });
  for (const stream of [false, true]) {
    drifting.listing = sound.listing;
    const proxy = await startProxy({ backends: inOrder([drifting, sound]) }, { limits: { heldBytes: 2 ** 20 } });
    expect(await proxy.generate({ stream })).toMatchObject({ status: 200, backend: 'gpu1', body: { done: true } });
  }
});

test('a running stream does not bring back a backend that turns others away', async () => {
  const answer = ({ body, write, response, fail }) => {
    if (body.prompt !== 'long') return fail(503, 'server busy');
    const timer = setInterval(write, 1, token('a'));
    return response.on('close', () => clearInterval(timer));
  };
  const servers = [await startScripted({ answer }), await startScripted()];
  const proxy = await startProxy({ backends: inOrder(servers) });
  const stream = await proxy.open('/api/generate', { model: 'tiny', prompt: 'long' });
  await inParallel(30, 1, async () => {
    await once(stream.body, 'data');
    expect((await proxy.generate()).backend).toBe('gpu1');
  });
  stream.body.destroy();
  expect(servers[0].prompts().length).toBeLessThan(8);
});

describe('a client that stops reading', () => {
  async function start(limits) {
    const flood = async ({ body, write, response, ...exchange }) => {
      if (body.prompt !== 'long') return ok(exchange);
      for (let count = 0; count < 10_000 && !response.destroyed; count++) {
        if (!write(token('x'.repeat(4096)))) await once(response, 'drain');
      }
      return undefined;
    };
    const { url } = await startScripted({ answer: flood });
    const proxy = await startProxy({ backends: { gpu: { url, concurrency: 1 } } }, { limits });
    return { proxy, stream: await proxy.open('/api/generate', { model: 'tiny', prompt: 'long' }) };
  }

  test('loses its slot to one that waits, and is told why', async () => {
    const { proxy, stream } = await start();
    await waitFor('its buffers to count', () => proxy.state.memory.unsent > 0);
    expect((await proxy.generate()).status).toBe(200);
    expect(JSON.parse((await stream.body.text()).trimEnd().split('\n').at(-1)).code).toBe('client_stalled');
    await waitFor('the memory to be free', () => proxy.state.memory.held === 0);
  });

  test('is cut off when its buffers pass the memory budget', async () => {
    const { proxy, stream } = await start({ heldBytes: 200_000 });
    await waitFor('its end', () => proxy.logs.some(({ outcome }) => outcome === 'client_stalled'));
    await expect(stream.body.text()).rejects.toThrow();
  });
});

describe('a request that waits', () => {
  async function start() {
    const held = hold();
    const busy = await startScripted(held);
    const backends = { busy: { url: busy.url, concurrency: 1 } };
    const proxy = await startProxy({ backends });
    const answers = Promise.all(Array.from({ length: 4 }, () => proxy.generate()));
    await waitFor('a queue', () => proxy.state.backends.waiting === 3 && busy.prompts().length === 1);
    return { proxy, busy, backends, held, answers };
  }

  test.each([
    ['revoked', { model: 'other' }, 'model_not_pinned'],
    ['moved to another digest', { digest: OTHER_DIGEST }, 'pin_mismatch'],
  ])('is not sent once its pin is %s', async (_, model, code) => {
    const { proxy, busy, backends, held, answers } = await start();
    proxy.load({ backends, model });
    held.open();
    expect(tally((await answers).map((answer) => answer.code ?? 'ok'))).toEqual({ ok: 1, [code]: 3 });
    expect(busy.prompts()).toHaveLength(1);
  });

  test('goes to a backend that has just been added', async () => {
    const { proxy, backends, held, answers } = await start();
    const idle = await startScripted();
    proxy.load({ backends: { ...backends, idle: { url: idle.url } } });
    await waitFor('all three', () => idle.prompts().length === 3);
    held.open();
    const moved = (await answers).filter(({ backend }) => backend === 'idle');
    expect(moved.map(({ headers }) => headers['modelpin-revision'])).toEqual(Array(3).fill(proxy.state.revision));
  });
});

describe('memory', () => {
  test('verbose cards take turns, and count toward the budget', async () => {
    let held = 0;
    const card = { model_info: { tokens: 'x'.repeat(1_000_000) } };
    const ollama = await startScripted({ card });
    ollama.routes['/api/tags'] = ({ usual }) => {
      held = Math.max(held, proxy.state.memory.reserved);
      usual();
    };
    const proxy = await startProxy({ backends: { gpu: { url: ollama.url } } }, { limits: { heldBytes: 8_000_000 } });
    const show = () => proxy.call('/api/show', { model: 'tiny', verbose: true });
    expect(tally((await inParallel(8, 8, show)).map(({ status }) => status))).toEqual({ 200: 8 });
    expect(Math.round(held / 1e6)).toBe(3);

    card.model_info.tokens = 'x'.repeat(3_000_000);
    expect(await show()).toMatchObject({ status: 422, code: 'answer_too_large' });
  });

  test('pipelined requests that are abandoned give their share back', async () => {
    const ollama = await startScripted(hold());
    const proxy = await startProxy({ backends: { gpu: { url: ollama.url } } });
    const body = JSON.stringify({ model: 'tiny', prompt: 'hello' });
    const socket = connect(proxy.port, '127.0.0.1');
    socket.write(
      `POST /api/generate HTTP/1.1\r\nHost: localhost\r\nContent-Length: ${body.length}\r\n\r\n${body}`.repeat(3),
    );
    await waitFor('the first prompt', () => ollama.prompts().length === 1);
    socket.destroy();
    await proxy.state.idle();
    expect([proxy.state.memory.held, ollama.prompts().length]).toEqual([0, 1]);
    expect(tally((await loggedRequests(proxy, 1)).map(({ outcome }) => outcome))).toEqual({ client_gone: 1 });
  });
});

describe('a passing 500 from the list of models', () => {
  test('is asked again, before an answer and after it', async () => {
    let lists = 0;
    const routes = { '/api/tags': ({ fail, usual }) => (++lists % 3 === 0 ? usual() : fail(500, 'no such file')) };
    const ollama = await startScripted({ routes });
    const { status, body } = await (await startProxy({ backends: { gpu: { url: ollama.url } } })).generate();
    expect([status, body.inference_provenance.fallback, ollama.prompts().length]).toEqual([200, null, 1]);
  });

  test.each([
    [404, "model 'tiny:latest' not found"],
    [400, 'model is required'],
  ])('as is a call that fails for it with a %i', async (status, error) => {
    const ollama = await startScripted({
      answer: (exchange) => (ollama.prompts().length === 1 ? exchange.fail(status, error) : ok(exchange)),
    });
    expect((await (await startProxy({ backends: { gpu: { url: ollama.url } } })).generate()).status).toBe(200);
  });

  test('fails no request while a real Ollama copies and deletes other models', async () => {
    const ollama = await startOllama();
    onTestFinished(ollama.stop);
    const digest = await ollama.create('tiny', { gguf: tinyGguf({}) });
    const model = { digest, context: { tokens: 512, defaultOutputTokens: 1 } };
    const proxy = await startProxy({ backends: { gpu: { url: ollama.url } }, model });
    await proxy.generate();
    const direct = clientOf(ollama.url);
    const churn = inParallel(150, 1, async (at) => {
      await direct.call('/api/copy', { source: 'tiny', destination: `other${at}` });
      await direct.call('/api/delete', { model: `other${at}` }, { method: 'DELETE' });
    });
    const [answers] = await Promise.all([inParallel(100, 2, () => proxy.generate()), churn]);
    expect(tally(answers.map(({ body }) => body.error ?? 'ok'))).toEqual({ ok: 100 });
  });
});

test('the tokens of an abandoned stream are counted', async () => {
  const { url } = await startScripted({ answer: ({ write }) => write(token('a'), token('b'), token('c')) });
  const proxy = await startProxy({ backends: { gpu: { url } } });
  const { body } = await proxy.open('/api/generate', { model: 'tiny', prompt: 'hello' });
  await once(body, 'data');
  body.destroy();
  expect(await loggedRequests(proxy, 1)).toMatchObject([{ outcome: 'client_gone', outputTokens: 3 }]);
  expect(
    (await scrape(proxy.adminPort))['modelpin_tokens_total{model="ai/pin-0",backend="ai/gpu",kind="output"}'],
  ).toBe(3);
});
