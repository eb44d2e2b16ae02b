// Available: until its first byte, a request survives the failure of all but one of its backends.
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { EXACT_VERSIONS, startOllama } from '../../scripts/lab/ollama.ts';
import { freePort } from '../../scripts/lab/ports.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { startBalancer } from '../support/balancer.ts';
import { loggedRequests } from '../support/request-log.ts';
import { done, hold, startScripted, token } from '../support/scripted-ollama.ts';
import { inParallel, OTHER_DIGEST, startProxy, tally } from '../support/sidecar.ts';

describe.each(EXACT_VERSIONS)('on two Ollama %s servers', (version) => {
  const short = { options: { num_predict: 4 } };
  const endless = { model: 'tiny', prompt: 'hello', options: { num_predict: -1, temperature: 2 } };
  let first;
  let second;
  let digest;
  let broken = false;
  const start = (backend = {}) =>
    startProxy({
      backends: { first: { url: first.url, priority: 1, ...backend }, second: { url: second.url } },
      model: { digest, context: { tokens: 65536 } },
    });
  /** Ollama's debug log has the length of each prompt that is about to wait for a slot. */
  const waitsForSlot = (prompt, from) =>
    waitFor('Ollama to take the prompt', () =>
      new RegExp(`"completion request".* prompt=${prompt.length} `).test(first.log().slice(from)),
    );
  const raw = { raw: true, prompt: 'hello'.repeat(3) };

  beforeAll(async () => {
    first = await startOllama({ version, env: { OLLAMA_NUM_PARALLEL: '1', OLLAMA_DEBUG: '1' } });
    digest = await first.create('tiny', { gguf: tinyGguf({ contextLength: 65536 }) });
    second = await startOllama({ version, copyOf: first });
  });
  beforeEach(async () => {
    if (broken) await first.restart();
    broken = false;
  });
  afterAll(() => Promise.all([first.stop(), second.stop()]));

  test('killing the first under load fails no request, and traffic returns with it', async () => {
    const proxy = await start();
    const answers = await inParallel(60, 4, async (index) => {
      if (index === 20) await first.kill();
      return proxy.generate(short);
    });
    expect(tally(answers.map(({ status }) => status))).toEqual({ 200: 60 });
    expect(answers[0].backend).toBe('first');
    expect(answers.at(-1).body.inference_provenance).toMatchObject({
      backend: 'second',
      fallback: [{ backend: 'first', reason: expect.stringContaining('connection') }],
    });

    await first.restart();
    await waitFor('traffic to return', async () => (await proxy.generate(short)).backend === 'first');
  });

  test('a restart between two requests is not noticed', async () => {
    const proxy = await start();
    await proxy.generate(short);
    await first.restart();
    expect((await proxy.generate(short)).body.inference_provenance).toMatchObject({ backend: 'first', fallback: null });
  });

  test('a server that freezes in the middle of a call is left for the next', async () => {
    broken = true;
    const proxy = await start();
    await proxy.generate(short);
    const holder = await proxy.open('/api/generate', endless);
    const logged = first.log().length;
    const waiting = proxy.generate({ ...short, ...raw });
    await waitsForSlot(raw.prompt, logged);
    first.freeze();

    expect((await waiting).body.inference_provenance).toMatchObject({
      backend: 'second',
      fallback: [{ backend: 'first' }],
    });
    const lines = (await holder.body.text()).trim().split('\n');
    expect(JSON.parse(lines.at(-1)).error).toContain('first: the server stopped answering');
  });

  test('after its first byte a stream is not replayed: it ends in an error', async () => {
    broken = true;
    const proxy = await start();
    const logged = second.log().length;
    const { body } = await proxy.open('/api/generate', endless);
    await first.kill();
    const lines = (await body.text()).trim().split('\n').map(JSON.parse);
    expect(lines.at(-1)).toHaveProperty('error');
    expect(lines.some((line) => line.done)).toBe(false);
    expect(second.log().slice(logged)).not.toContain('/api/generate');
  });

  test.each([true, false])('a client that leaves frees its slot and stops generation (stream: %s)', async (stream) => {
    const proxy = await start({ concurrency: 1 });
    // The calls before and after are chats, so that Ollama's log tells them from the abandoned one.
    await proxy.chat(short);
    const logged = first.log().length;
    const hasEnded = () => /POST +"\/api\/generate"/.test(first.log().slice(logged));
    const leave = new AbortController();
    const left = proxy
      .call('/api/generate', { ...endless, ...raw, stream }, { signal: leave.signal })
      .catch(({ name }) => name);
    await waitsForSlot(raw.prompt, logged);
    expect(hasEnded()).toBe(false);
    leave.abort();
    expect(await left).toBe('AbortError');

    // Ollama logs a call when it ends, and the abandoned one had minutes to go.
    await waitFor('Ollama to end the call', hasEnded);
    expect(await proxy.chat(short)).toMatchObject({ status: 200, backend: 'first' });
    expect((await loggedRequests(proxy, 3)).map(({ outcome }) => outcome)).toEqual(['ok', 'client_gone', 'ok']);
  });

  test('a context from another model is refused, where it would crash every backend in turn', async () => {
    const proxy = await start();
    const { context } = (await proxy.generate(short)).body;
    expect((await proxy.generate({ ...short, context })).body.prompt_eval_count).toBeGreaterThan(context.length);
    const refused = await proxy.generate({ context: [151_643] });
    expect(refused).toMatchObject({
      status: 400,
      body: { error: expect.stringContaining('context: holds a token id') },
    });
    expect((await proxy.generate(short)).backend).toBe('first');
  });

  test("a request's own mistake is a 400, is not tried elsewhere, and costs the backend nothing", async () => {
    const proxy = await start();
    for (const mistake of [
      { think: true },
      { format: { type: 'nonsense' } },
      { raw: true, system: 'x' },
      { options: { temperature: 1e39 } },
      { format: { $ref: '#/$defs/a', $defs: { a: { $ref: '#/$defs/a' } } } },
    ]) {
      const refused = await proxy.generate(mistake);
      expect(refused).toMatchObject({ status: 400, code: 'invalid_request' });
      expect(refused.body.error).not.toContain('second');
    }
    expect((await proxy.generate(short)).backend).toBe('first');
  });
});

describe('against scripted servers', () => {
  async function pair(script, { backend, model } = {}) {
    const [first, second] = [await startScripted(script), await startScripted()];
    const backends = { first: { url: first.url, priority: 1, ...backend }, second: { url: second.url } };
    return { first, second, proxy: await startProxy({ backends, model }) };
  }
  const never = () => {};
  const failing = (status) => ({ answer: ({ fail }) => fail(status, 'no') });
  const drifted = { listing: { name: 'tiny:latest', digest: OTHER_DIGEST } };

  test.each([
    ['drift', drifted, 'pinned'],
    ['a missing model', { listing: [] }, 'not on the server'],
    ['a 404', failing(404), '404'],
    ['a 429', failing(429), '429'],
    ['a 500', failing(500), '500'],
    ['a 503', failing(503), '503'],
    ['a redirect', failing(307), 'redirect'],
    ['a web page', { routes: { '/api/version': ({ response }) => response.end('<html>') } }, 'as Ollama does'],
    ['a dropped connection', { answer: ({ socket }) => socket.destroy() }, 'connection closed'],
    ['a stall', { answer: never }, 'stallTimeout of 200ms'],
  ])('%s fails over, and the backend is then skipped', async (_, script, reason) => {
    const { first, proxy } = await pair(script, { backend: { stallTimeout: '200ms' } });
    const expected = { backend: 'second', fallback: [{ backend: 'first', reason: expect.stringContaining(reason) }] };
    expect((await proxy.generate({ stream: true })).body.inference_provenance).toMatchObject(expected);

    const answers = await inParallel(10, 10, () => proxy.generate());
    for (const { body } of answers) expect(body.inference_provenance).toMatchObject(expected);
    // One trial is allowed for, should the backoff have run out on a slow machine.
    expect(first.requests.filter(({ path }) => path === '/api/version').length).toBeLessThanOrEqual(2);
    expect(first.prompts().length).toBeLessThanOrEqual(2);
  });

  test('a server that accepts and never answers the check is left', async () => {
    const { proxy } = await pair({ routes: { '/api/version': never } });
    expect((await proxy.generate()).body.inference_provenance.fallback[0].reason).toContain(
      'no answer to /api/version',
    );
  });

  test('the only backend gets a second try when it closes a connection under a request', async () => {
    const only = await startScripted({
      answer: ({ connection, socket, end }) => (connection === 1 ? socket.destroy() : end(done())),
    });
    expect((await (await startProxy({ backends: { only: { url: only.url } } })).generate()).status).toBe(200);
  });

  test('an idle connection that has gone silent is replaced, and the only backend still serves', async () => {
    const only = await startScripted();
    const proxy = await startProxy({ backends: { only: { url: only.url } } });
    await proxy.generate();
    only.routes['/api/tags'] = ({ connection, usual }) => connection > 1 && usual();
    expect((await proxy.generate()).body.inference_provenance).toMatchObject({ backend: 'only', fallback: null });
  });

  test('a tool call that Ollama cannot parse costs the backend nothing', async () => {
    const answer = ({ body, fail, end }) =>
      body.prompt === 'odd' ? fail(500, "error parsing tool call: raw='{'") : end(done());
    const { proxy } = await pair({ answer });
    expect([(await proxy.generate({ prompt: 'odd' })).backend, (await proxy.generate()).backend]).toEqual([
      'second',
      'first',
    ]);
  });

  test('an incomplete answer fails over, but the next request tries the backend again', async () => {
    const { proxy } = await pair({ answer: ({ body, end }) => end(body.prompt === 'loop' ? token('a') : done()) });
    expect((await proxy.generate({ prompt: 'loop' })).body).toMatchObject({ response: 'ok', done: true });
    expect((await proxy.generate()).backend).toBe('first');
  });

  test("drift in one model leaves the server's other models in use", async () => {
    const first = await startScripted();
    const proxy = await startProxy({
      backends: { first: { url: first.url, priority: 1 }, second: { url: (await startScripted()).url } },
      models: [{}, { model: 'missing' }],
    });
    expect((await proxy.generate({ model: 'missing' })).code).toBe('pin_mismatch');
    expect((await proxy.generate()).backend).toBe('first');
  });

  test.each([
    [[drifted, failing(500)], 503, 'pin_mismatch'],
    [[failing(500), failing(302)], 502, 'backend_error'],
    [[failing(500), failing(503)], 503, 'backend_unavailable'],
    [[failing(500), failing(400)], 400, 'invalid_request'],
  ])('when all fail, the error names each (%#)', async ([a, b], status, code) => {
    const backends = {
      a: { url: (await startScripted(a)).url, priority: 1 },
      b: { url: (await startScripted(b)).url },
    };
    const refused = await (await startProxy({ backends })).generate();
    expect(refused).toMatchObject({ status, code, body: { error: expect.stringMatching(/; a: .+; b: .+/) } });
  });

  test('a backend in backoff is tried anyway when nothing else is left', async () => {
    const port = await freePort();
    const proxy = await startProxy({ backends: { only: { url: `http://127.0.0.1:${port}` } } });
    expect((await proxy.generate()).body.error).toContain('only: connection refused');
    await startScripted({}, { host: '127.0.0.1', port });
    expect((await proxy.generate()).status).toBe(200);
  });

  test('a replica that dies with the prompt does not use up its ClusterIP', async () => {
    const dying = await startScripted({ answer: ({ socket }) => socket.destroy() });
    const address = await startBalancer([dying.port, (await startScripted()).port]);
    expect((await (await startProxy({ backends: { service: { address } } })).generate()).status).toBe(200);
    expect(dying.prompts()).toHaveLength(1);
  });

  test("only the pin's timeout ends a slow first byte", async () => {
    const slow = hold();
    const patient = await pair({ answer: slow.answer });
    const hasty = await pair({ answer: never }, { model: { timeout: '5500ms' } });
    const waited = patient.proxy.generate({ stream: true });

    // By now every other deadline in the sidecar has passed at least once.
    const refused = await hasty.proxy.generate({ stream: true });
    expect(refused).toMatchObject({ status: 504, code: 'timeout', body: { error: expect.stringContaining('5.5s') } });
    expect(hasty.second.prompts()).toEqual([]);
    slow.open();
    expect((await waited).body.inference_provenance).toMatchObject({ backend: 'first', fallback: null });
  });

  test('the timeout also ends a stream that is under way', async () => {
    const { proxy } = await pair({ answer: ({ write }) => write(token('a')) }, { model: { timeout: '500ms' } });
    expect((await proxy.generate({ stream: true })).lines).toMatchObject([token('a'), { code: 'timeout' }]);
  });

  test('stallTimeout measures silence, not the length of an unstreamed answer', async () => {
    const answer = async ({ body, write, end }) => {
      for (let sent = 0; sent < 15; sent++) {
        await sleep(100);
        if (body.stream) write(token('a'));
      }
      end(done());
    };
    const { proxy } = await pair({ answer }, { backend: { stallTimeout: '1s' } });
    expect(await proxy.generate()).toMatchObject({ backend: 'first', body: { response: 'a'.repeat(15) } });
  });

  test('a server that has stopped listening may finish its answer', async () => {
    const slow = hold();
    const { first, proxy } = await pair({ answer: slow.answer });
    const answer = proxy.generate();
    await waitFor('the prompt', () => first.prompts().length);
    first.server.close();
    await sleep(2500);
    slow.open();
    expect((await answer).backend).toBe('first');
  });
});
