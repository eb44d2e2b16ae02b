// Contained: the sidecar dials only the table's addresses, and no prompt or answer reaches a log.
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { EXACT_VERSIONS, startOllama } from '../../scripts/lab/ollama.ts';
import { freePort } from '../../scripts/lab/ports.ts';
import { loggedRequests } from '../support/request-log.ts';
import { done, startScripted, token } from '../support/scripted-ollama.ts';
import { scratch, startServe } from '../support/serve.ts';
import { DIGEST, startProxy, tableText } from '../support/sidecar.ts';

const MARKER = 'zebra7marker';

describe.each(EXACT_VERSIONS)('on Ollama %s', (version) => {
  let ollama;
  let digest;
  const serve = (env, url = ollama.url) => {
    const table = tableText({
      backends: { gpu: { url } },
      model: { digest, context: { tokens: 512, maxOutputTokens: 24 } },
    });
    return startServe(['--table', scratch().write('table.json', table), '--log-level=debug'], env);
  };
  beforeAll(async () => {
    ollama = await startOllama({ version });
    digest = await ollama.create('tiny', { gguf: tinyGguf({}) });
  });
  afterAll(() => ollama.stop());

  test.each([[{}], [{ NODE_USE_ENV_PROXY: '1' }]])(
    'a proxy in the environment sees no connection (%o)',
    async (env) => {
      const trap = await startScripted();
      const names = ['HTTP_PROXY', 'HTTPS_PROXY', 'ALL_PROXY'].flatMap((name) => [name, name.toLowerCase()]);
      const proxies = { ...Object.fromEntries(names.map((name) => [name, trap.url])), NO_PROXY: '', no_proxy: '' };
      const sidecar = await serve({ ...proxies, ...env }, `http://localhost:${ollama.port}`);

      expect((await sidecar.generate()).status).toBe(200);
      expect((await sidecar.call('/api/ps')).body.models).toHaveLength(1);
      expect(trap.connections).toBe(0);
    },
  );

  test('a marker put in prompts appears in no log, nor does an answer', async () => {
    const sidecar = await serve();
    const call = { function: { name: MARKER, arguments: { [MARKER]: MARKER } } };
    const answers = [
      await sidecar.generate({ prompt: MARKER, system: MARKER }),
      await sidecar.chat({ stream: true, messages: [{ role: 'assistant', content: MARKER, tool_calls: [call] }] }),
      await sidecar.chat({ tools: [{ function: { name: MARKER } }], options: { stop: [MARKER] } }),
      await sidecar.generate({ prompt: MARKER.repeat(100) }),
      await sidecar.generate({ format: { type: MARKER } }),
      await sidecar.generate({ template: MARKER }),
      await sidecar.chat({ messages: [{ role: MARKER }] }),
      await sidecar.generate({ images: [`${MARKER}!`] }),
      await sidecar.generate({}, { headers: { 'Modelpin-Backend': MARKER } }),
      await sidecar.call('/api/generate', `{"prompt": ${MARKER}`),
      await sidecar.call(`/${MARKER}?prompt=${MARKER}`),
    ];
    expect(answers.map(({ status }) => status)).toEqual([200, 200, 200, 413, 400, 400, 200, 400, 400, 400, 404]);

    await sidecar.stop();
    expect(sidecar.logs().filter(({ msg }) => msg === 'request')).toHaveLength(answers.length);
    expect(sidecar.output()).not.toContain(MARKER);
    expect(sidecar.output()).not.toContain(answers[0].body.response);
  });

  test('management routes are refused, and change nothing', async () => {
    const proxy = await startProxy({ backends: { gpu: { url: ollama.url } }, model: { digest } });
    const refusals = [
      await proxy.call('/api/copy', { source: 'tiny', destination: 'copy' }),
      await proxy.call('/api/create', { model: 'tiny', from: 'tiny', system: 'changed' }),
      await proxy.call('/api/delete', { model: 'tiny' }, { method: 'DELETE' }),
      await proxy.call('/api/push', { model: 'tiny' }),
      await proxy.call('/api/pull', { model: 'other' }),
      await proxy.call(`/api/blobs/sha256:${DIGEST}`, 'weights'),
      await proxy.call('/api/experimental/web_search', { query: 'x' }),
      await proxy.chat({ tools: [{ type: 'web_search' }] }),
      await proxy.call('/api/generate', { model: 'tiny', keep_alive: 0 }),
    ];
    for (const refusal of refusals) expect(refusal).toMatchObject({ status: 403, code: 'forbidden' });
    expect(await ollama.digest('tiny')).toBe(digest);
  });
});

describe('against a scripted server', () => {
  const proxyFor = ({ url }, model) => startProxy({ backends: { gpu: { url } }, model });

  test.each(
    [301, 302, 303, 307, 308].flatMap((status) =>
      ['/api/version', '/api/tags', '/api/generate'].map((path) => [status, path]),
    ),
  )("a %i on %s is an error, and the redirect's target sees no connection", async (status, path) => {
    const target = await startScripted();
    const redirect = ({ response }) => response.writeHead(status, { Location: target.url + path }).end();
    const refused = await (await proxyFor(await startScripted({ routes: { [path]: redirect } }))).generate();
    expect(refused).toMatchObject({ status: 502, code: 'backend_error' });
    expect(refused.body.error).toContain(`redirect (${status})`);
    expect(target.connections).toBe(0);
  });

  test.each(['remote_host', 'remote_model'])('a model with %s gets no prompt, even unverified', async (field) => {
    const ollama = await startScripted({ listing: { name: 'tiny:latest', digest: DIGEST, [field]: 'elsewhere' } });
    for (const unverified of [false, true]) {
      const refused = await (await proxyFor(ollama, { backends: [{ name: 'gpu', unverified }] })).generate();
      expect(refused).toMatchObject({ code: 'pin_mismatch', body: { error: expect.stringContaining('remote host') } });
    }
    expect(ollama.prompts()).toEqual([]);
  });

  test('a cloud suffix on a pinned name is another name', async () => {
    const proxy = await proxyFor(await startScripted());
    for (const model of ['tiny:cloud', 'tiny:latest:cloud', 'tiny:latest-cloud']) {
      expect((await proxy.generate({ model })).code).toBe('model_not_pinned');
    }
  });

  test("none of a client's headers or unknown fields reach the backend, but for traceparent", async () => {
    const ollama = await startScripted();
    const traceparent = `00-${'1'.repeat(32)}-${'2'.repeat(16)}-01`;
    const headers = { traceparent, authorization: `Bearer ${MARKER}`, cookie: MARKER, 'x-forwarded-prefix': MARKER };
    const request = { _debug_render_only: true, extra: MARKER, options: { num_gpu: 0, main_gpu: 1, [MARKER]: 1 } };
    await (await proxyFor(ollama)).generate(request, { headers });

    const [prompt] = ollama.prompts();
    expect(Object.keys(prompt.headers).sort()).toEqual([
      'connection',
      'content-length',
      'content-type',
      'host',
      'traceparent',
    ]);
    expect(prompt.headers.traceparent).toBe(traceparent);
    expect(prompt.body).toEqual({
      model: 'tiny:latest',
      prompt: 'hello',
      stream: false,
      truncate: false,
      shift: false,
      options: { num_ctx: 4096, num_predict: 4096 },
    });
  });

  test("none of a backend's headers or unknown fields reach the client", async () => {
    const answer = ({ response, end }) => response.setHeader('Set-Cookie', MARKER) && end(done({ extra: MARKER }));
    const { status, headers, text } = await (await proxyFor(await startScripted({ answer }))).generate();
    expect(status).toBe(200);
    expect(JSON.stringify(headers) + text).not.toContain(MARKER);
  });

  test.each([
    ['a 400', ({ fail }) => fail(400, `bad ${MARKER}`)],
    ['a 500', ({ fail }) => fail(500, `failed on ${MARKER}`)],
    ['an error line', ({ end }) => end(token(MARKER), { error: MARKER })],
    ['broken JSON', ({ response }) => response.end(`{"response": ${MARKER}`)],
    ['broken HTTP', ({ socket }) => socket.end(`${MARKER}\r\n\r\n`)],
  ])('a backend that quotes the prompt in %s gets it into no log', async (_, answer) => {
    const proxy = await proxyFor(await startScripted({ answer }));
    expect((await proxy.generate({ prompt: MARKER })).status).toBeGreaterThanOrEqual(400);
    expect(await loggedRequests(proxy, 1)).toMatchObject([{ passedOver: [{ backend: 'gpu' }] }]);
    expect(JSON.stringify(proxy.logs)).not.toContain(MARKER);
  });

  test.each(['127.0.0.1', 'localhost', '[::ffff:127.0.0.1]'])(
    'the sidecar does not dial itself as %s',
    async (host) => {
      const port = await freePort();
      const proxy = await startProxy({ backends: { self: { url: `http://${host}:${port}` } } }, { port });
      const { status, body } = await proxy.generate();
      expect([status, body.error]).toEqual([503, expect.stringContaining("modelpin's own")]);
      expect(await loggedRequests(proxy, 1)).toHaveLength(1);
    },
  );
});
