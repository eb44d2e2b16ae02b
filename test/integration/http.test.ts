import { once } from 'node:events';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { waitFor } from '../../scripts/lab/wait.ts';
import { loggedRequests } from '../support/request-log.ts';
import { done, hold, startScripted } from '../support/scripted-ollama.ts';
import { clientOf, DIGEST, startProxy } from '../support/sidecar.ts';

async function start(options, { model, script } = {}) {
  const ollama = await startScripted(script);
  const proxy = await startProxy({ backends: { gpu: { url: ollama.url, placement: 'node-1' } }, model }, options);
  return { ...proxy, ollama, sent: () => ollama.prompts().at(-1).body };
}

describe('a body', () => {
  const json = JSON.stringify({ model: 'tiny', prompt: 'héllo 😀', stream: false }, null, 2);

  test.each([
    ['a byte order mark', `\uFEFF${json}`],
    ['CRLF and a last newline', `${json.replaceAll('\n', '\r\n')}\r\n`],
    ['UTF-16', Buffer.from(`\uFEFF${json}`, 'utf16le')],
  ])('with %s reads as a clean one does', async (_, body) => {
    const proxy = await start();
    expect((await proxy.call('/api/generate', body)).status).toBe(200);
    expect(proxy.sent().prompt).toBe('héllo 😀');
  });

  test.each([
    ['nothing', '', 'empty'],
    ['a form', 'prompt=hi', 'not valid JSON'],
    ['two objects', '{} {}', 'not valid JSON'],
    ['a list', '[]', 'must be a JSON object'],
    ['Latin-1', Buffer.from('{"model":"tiny","prompt":"é"}', 'latin1'), 'not UTF-8'],
    ['deep nesting', `{"format":${'['.repeat(1_000_000)}`, 'more than 64 levels'],
  ])('of %s is a 400 that says so', async (_, body, cause) => {
    const proxy = await start();
    expect(await proxy.call('/api/generate', body)).toMatchObject({
      status: 400,
      code: 'invalid_request',
      body: { error: expect.stringContaining(cause) },
    });
    expect(proxy.ollama.connections).toBe(0);
  });

  test('that is compressed is refused by name', async () => {
    const { body } = await (await start()).call('/api/generate', gzipSync(json), {
      headers: { 'Content-Encoding': 'gzip' },
    });
    expect(body.error).toContain('Content-Encoding');
  });

  test('over the limit is a 413 that the client gets to read, whether or not it gave its length', async () => {
    const proxy = await start({ limits: { bodyBytes: 1000 } });
    expect(await proxy.generate({ prompt: 'x'.repeat(5_000_000) })).toMatchObject({
      status: 413,
      code: 'body_too_large',
    });

    const socket = connect(proxy.port, '127.0.0.1');
    socket.write(
      `POST /api/generate HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n800\r\n${'x'.repeat(2048)}\r\n`,
    );
    expect(await text(socket)).toMatch(/^HTTP\/1.1 413 /);
  });

  test('that the memory has no room for is a 429, while small ones still pass, and all is given back', async () => {
    const { answer, open } = hold();
    const proxy = await start({ limits: { heldBytes: 4_000_000 } }, { script: { answer } });
    const large = { prompt: 'x'.repeat(3_000_000) };
    const held = proxy.generate(large);
    await waitFor('the first prompt', () => proxy.ollama.prompts().length);
    expect(await proxy.generate(large)).toMatchObject({ status: 429, code: 'busy' });
    const small = proxy.generate();
    await waitFor('the small prompt', () => proxy.ollama.prompts().length === 2);

    open();
    expect([(await held).status, (await small).status]).toEqual([200, 200]);
    await waitFor('the memory to be free', () => proxy.state.memory.held === 0);
  });

  test('that could never fit is not told to retry, and nor is such an answer', async () => {
    const answer = ({ body, end }) => end(done({ response: 'x'.repeat(Number(body.prompt)) }));
    const proxy = await start({ limits: { heldBytes: 1_000_000 } }, { script: { answer } });
    expect((await proxy.call('/api/embed', { model: 'tiny', input: Array(100_000).fill('a') })).code).toBe(
      'body_too_large',
    );
    expect((await proxy.generate({ prompt: '800000' })).status).toBe(200);
    expect((await proxy.generate({ prompt: '900000' })).code).toBe('answer_too_large');
  });

  test('that its client abandons is forgotten', async () => {
    const proxy = await start();
    const socket = connect(proxy.port, '127.0.0.1');
    socket.write('POST /api/generate HTTP/1.1\r\nHost: localhost\r\nContent-Length: 5000\r\n\r\n{');
    await waitFor('the reservation', () => proxy.state.memory.held === 5000);
    socket.destroy();
    await waitFor('the memory to be free', () => proxy.state.memory.held === 0);
    expect(await loggedRequests(proxy, 1)).toMatchObject([{ outcome: 'client_gone' }]);
  });
});

describe("the pin's word on options", () => {
  const context = { tokens: 4096, maxOutputTokens: 100, defaultOutputTokens: 10 };

  test.each([
    [undefined, 10],
    [null, 10],
    [50, 50],
    [5000, 100],
    [0, 100],
    [0.5, 100],
    [-1, 100],
    [-2, 100],
  ])('num_predict %s is sent as %i', async (asked, sent) => {
    const proxy = await start({}, { model: { context } });
    await proxy.generate({ options: { num_predict: asked, num_ctx: 8 } });
    expect(proxy.sent().options).toEqual({ num_ctx: 4096, num_predict: sent });
  });

  test.each([
    [0, undefined],
    [1, undefined],
    ['59s', undefined],
    ['10m', '10m'],
    [-1, -1],
  ])('keep_alive %j is sent as %j', async (asked, sent) => {
    const proxy = await start();
    await proxy.generate({ keep_alive: asked });
    expect(proxy.sent().keep_alive).toBe(sent);
  });

  test('defaults fill in what a request leaves out, and keepAlive replaces what it gives', async () => {
    const proxy = await start({}, { model: { defaults: { temperature: 0.5, seed: 7, top_k: 3 }, keepAlive: '30m' } });
    await proxy.generate({ keep_alive: '1m', options: { temperature: 0, seed: null } });
    expect(proxy.sent()).toMatchObject({ keep_alive: '30m', options: { temperature: 0, seed: 7, top_k: 3 } });
  });
});

describe('who may call', () => {
  test.each([
    [{ Host: 'localhost:11434' }, 200],
    [{ Host: '[::1]:11434' }, 200],
    [{ Host: 'host.docker.internal' }, 200],
    [{ Host: '192.168.1.4' }, 200],
    [{ Host: 'rebound.example.com' }, 403],
    [{ Host: 'localhost.example.com' }, 403],
    [{ Origin: 'http://localhost:3000' }, 200],
    [{ Origin: 'vscode-webview://abc' }, 200],
    [{ Origin: 'https://example.com' }, 403],
    [{ Origin: 'http://localhost.example.com' }, 403],
    [{ Origin: 'null' }, 403],
  ])('%o gets %i', async (headers, status) => {
    expect((await (await start()).generate({}, { headers })).status).toBe(status);
  });

  test("a local page's preflight is answered, with no token", async () => {
    const headers = { Origin: 'http://localhost:3000', 'Access-Control-Request-Headers': 'authorization' };
    const proxy = await start({ token: () => 'secret' });
    expect(await proxy.call('/api/chat', undefined, { method: 'OPTIONS', headers })).toMatchObject({
      status: 200,
      headers: { 'access-control-allow-origin': headers.Origin, 'access-control-allow-headers': 'authorization' },
    });
  });

  test('a token is asked for on every route, and taken in either header', async () => {
    const proxy = await start({ token: () => 'secret' });
    for (const path of ['/', '/api/tags', '/health', '/nowhere']) {
      expect(await proxy.call(path)).toMatchObject({ status: 401, code: 'unauthorized' });
    }
    const statusWith = async (headers) => (await proxy.generate({}, { headers })).status;
    expect(await statusWith({ Authorization: 'Bearer secret' })).toBe(200);
    expect(await statusWith({ 'x-api-key': 'secret' })).toBe(200);
    expect(await statusWith({ Authorization: 'Bearer secre' })).toBe(401);
  });

  test('an address beyond loopback needs a token', async () => {
    await expect(start({ host: '0.0.0.0' })).rejects.toThrow('needs --token-file');
  });
});

describe('the other routes', () => {
  test('/ and /api/version answer GET and HEAD as Ollama does', async () => {
    const proxy = await start();
    expect((await proxy.call('/')).text).toBe('Ollama is running');
    for (const path of ['/', '/api/version', '/api/tags']) {
      expect(await proxy.call(path, undefined, { method: 'HEAD' })).toMatchObject({ status: 200, text: '' });
    }
  });

  test('/health checks the default model or a named one, and is 503 when it cannot', async () => {
    const proxy = await start({}, { model: { default: true } });
    const { body } = await proxy.call('/health');
    expect(body).toMatchObject({ status: 'ok', model: 'tiny', model_digest: DIGEST, placement: 'node-1' });
    expect((await proxy.call('/health?model=Tiny%3Alatest')).body).toEqual(body);
    expect((await proxy.call('/health?model=other')).status).toBe(404);
    proxy.ollama.routes['/api/tags'] = ({ fail }) => fail(500, 'no');
    expect((await proxy.call('/health')).status).toBe(503);
  });

  test('with its backend never up, the list still has the pinned names and digests', async () => {
    const proxy = await start();
    proxy.ollama.stop();
    expect((await proxy.call('/api/tags')).body.models).toMatchObject([{ name: 'tiny:latest', digest: DIGEST }]);
    expect((await proxy.call('/api/ps')).body).toEqual({ models: [] });
    expect((await proxy.call('/api/pull', { model: 'tiny' })).code).toBe('backend_unavailable');
  });

  test('an unknown path is a marked 404, and a malformed one a 400', async () => {
    const proxy = await start();
    expect(await proxy.call('/api/nothing', {})).toMatchObject({ status: 404, code: 'not_found' });
    expect(await proxy.call('/readyz')).toMatchObject({ status: 404, code: 'not_found' });
    expect(await proxy.call('/api/%zz')).toMatchObject({ status: 400, code: 'invalid_request' });
  });

  test('readiness waits for a table, and never for a backend', async () => {
    const proxy = await startProxy(undefined);
    const admin = clientOf(`http://127.0.0.1:${proxy.adminPort}`);
    expect([(await admin.call('/livez')).status, (await admin.call('/readyz')).status]).toEqual([200, 503]);
    expect(await proxy.generate()).toMatchObject({ status: 503, code: 'no_table' });

    const ollama = await startScripted();
    ollama.stop();
    proxy.load({ backends: { gpu: { url: ollama.url } } });
    expect((await admin.call('/readyz')).body).toEqual({ status: 'ok', revision: proxy.state.revision });
    expect((await admin.generate()).status).toBe(404);
  });

  test('each request logs one line', async () => {
    const proxy = await start({}, { model: { aliases: ['text-model'] } });
    const { headers } = await proxy.chat({ model: 'Text-Model', stream: true });
    await proxy.chat({ model: 'un\nknown' });
    await loggedRequests(proxy, 2);
    expect(proxy.logs).toMatchObject([
      {
        level: 'info',
        requestId: headers['modelpin-request-id'],
        route: 'POST /api/chat',
        asked: 'Text-Model',
        model: 'tiny',
        backend: 'gpu',
        placement: 'node-1',
        status: 200,
        outcome: 'ok',
      },
      { level: 'warn', asked: 'un\nknown', status: 404, outcome: 'model_not_pinned' },
    ]);
  });

  test('requests pipelined on a connection that then closes leave nothing running', async () => {
    const proxy = await start({}, { script: { answer: () => {} } });
    const body = JSON.stringify({ model: 'tiny', prompt: 'hello' });
    const socket = connect(proxy.port, '127.0.0.1');
    socket.write(
      `POST /api/generate HTTP/1.1\r\nHost: localhost\r\nContent-Length: ${body.length}\r\n\r\n${body}`.repeat(2),
    );
    await waitFor('the first prompt', () => proxy.ollama.prompts().length === 1);
    await once(socket.destroy(), 'close');
    await proxy.state.idle();
    const lines = await loggedRequests(proxy, 1);
    expect([lines.length, proxy.state.memory.held, proxy.ollama.prompts().length]).toEqual([1, 0, 1]);
  });
});
