// The JSON-lines listener, and `modelpin bench`.
import { existsSync, readFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { run } from '../../scripts/lab/process.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { exchangeLines } from '../support/lines.ts';
import { loggedRequests } from '../support/request-log.ts';
import { done, startScripted, token } from '../support/scripted-ollama.ts';
import { MAIN, scratch, startServe } from '../support/serve.ts';
import { startProxy, tableText } from '../support/sidecar.ts';

const echo = ({ body, end }) => end(done({ response: body.prompt, eval_duration: 1e9 }));

async function start({ answer = echo, limits, model } = {}) {
  const [a, b] = [await startScripted({ answer }), await startScripted({ answer })];
  const socket = join(scratch().path, 'router.sock');
  const backends = { a: { url: a.url, priority: 1 }, b: { url: b.url } };
  const proxy = await startProxy({ backends, model: { default: true, ...model } }, { socket, limits });
  const ask = async (input) => (await exchangeLines(socket, input)).map((line) => JSON.parse(line));
  return { ...proxy, a, b, socket, ask };
}

describe('the socket', () => {
  test('answers a line with text, counts, backend and latency', async () => {
    const proxy = await start();
    expect(await proxy.ask({ prompt: 'héllo\n😀' })).toMatchObject([
      { text: 'héllo\n😀', tokens: 2, tps: 2, backend: 'a', latency_ms: expect.any(Number), finish_reason: 'stop' },
    ]);
    expect(await proxy.ask({ prompt: 'hi', model: 'Tiny', backend: 'b', max_tokens: 5 })).toMatchObject([
      { backend: 'b' },
    ]);
    expect([proxy.a, proxy.b].map((ollama) => ollama.prompts()[0].body.options.num_predict)).toEqual([128, 5]);
    expect(await loggedRequests(proxy, 2)).toMatchObject([
      { route: 'socket', outcome: 'ok' },
      { asked: 'Tiny', backend: 'b' },
    ]);
  });

  test('answers many lines in order, whatever their endings, and a bad one spoils no other', async () => {
    const proxy = await start({ limits: { bodyBytes: 1000 } });
    const huge = JSON.stringify({ prompt: 'x'.repeat(200_000) });
    const replies = await proxy.ask(`\uFEFF{"prompt":"1"}\r\n\r\nnot json\n{"prompt":""}\n${huge}\n{"prompt":"2"}`);
    expect(replies.map(({ text, code }) => text ?? code)).toEqual([
      '1',
      'invalid_request',
      'invalid_request',
      'body_too_large',
      '2',
    ]);
    await waitFor('the memory to be free', () => proxy.state.memory.held === 0);
  });

  test('a failure names each backend, and never holds the bytes "text"', async () => {
    const words = 'no text in context, \text or textext';
    const proxy = await start({ answer: ({ fail }) => fail(500, words) });
    const [line] = await exchangeLines(proxy.socket, { prompt: 'hi' });
    expect(line).not.toContain('text');
    expect(JSON.parse(line)).toEqual({
      error: `tiny: every backend returned an error; a: /api/generate answered 500: ${words}; b: /api/generate answered 500: ${words}`,
      code: 'backend_error',
      tokens: 0,
      tps: 0,
      backend: 'none',
      latency_ms: 0,
    });
  });

  test('a client that has only stopped sending is waited on; one that has gone stops the work', async () => {
    const held = [];
    const proxy = await start({ answer: (exchange) => held.push(exchange) });
    const patient = proxy.ask({ prompt: 'patient' });
    await sleep(700);
    echo(await waitFor('the prompt', () => held.shift()));
    expect(await patient).toMatchObject([{ text: 'patient' }]);

    const socket = connect({ path: proxy.socket });
    socket.write('{"prompt":"gone"}\n');
    const call = await waitFor('the prompt', () => held.shift());
    socket.destroy();
    await waitFor('the call to be dropped', () => call.socket.destroyed);
  });

  test('is not dialled as a backend', async () => {
    const socket = join(scratch().path, 'router.sock');
    const proxy = await startProxy({ backends: { self: { socket } } }, { socket });
    expect((await proxy.generate()).body.error).toContain("the socket is modelpin's own");
  });

  test("replaces the file of a killed sidecar, and neither a live one's nor any other", async () => {
    const { path, write } = scratch();
    const table = write('table.json', tableText({ backends: { gpu: { url: (await startScripted()).url } } }));
    const socket = join(path, 'router.sock');
    const killed = await startServe(['--table', table, '--socket', socket]);
    await expect(startProxy(undefined, { socket })).rejects.toThrow('it is in use');
    killed.signal('SIGKILL');
    await killed.exited;

    const successor = await startServe(['--table', table, '--socket', socket]);
    expect(await exchangeLines(socket, { model: 'tiny', prompt: 'hi' })).toEqual([
      expect.stringContaining('"text":"ok"'),
    ]);
    await successor.stop();
    expect([await successor.exited, existsSync(socket)]).toEqual([0, false]);

    await expect(startProxy(undefined, { socket: table })).rejects.toThrow('it is in use');
    expect(readFileSync(table, 'utf8')).toContain('"version":1');
  });
});

describe('modelpin bench', () => {
  const bench = (...args) => run(process.execPath, [MAIN, 'bench', ...args]);

  test('reports each backend in turn, and why one did not answer', async () => {
    const proxy = await start({ answer: ({ end }) => end(token('a'), done({ eval_count: 50, eval_duration: 2e9 })) });
    proxy.a.stop();
    const { code, stdout } = await bench('--url', proxy.url, '--runs=2');
    expect(code).toBe(0);
    expect(stdout).toMatch(
      /^BACKEND.*\na +0\/2 +- +- +-\nb +2\/2 +[\d.]+ ms +[\d.]+ ms +25\n\n.*a: connection refused/,
    );

    proxy.b.stop();
    const down = await bench('tiny', '--url', proxy.url, '-o', 'json');
    expect([down.code, JSON.parse(down.stdout).backends]).toMatchObject([
      1,
      [
        { backend: 'a', answered: 0 },
        { backend: 'b', answered: 0 },
      ],
    ]);
  });

  test('says so when there is no such model, or no sidecar', async () => {
    const proxy = await start({ answer: ({ fail }) => fail(404, 'not found') });
    expect((await bench('other', '--url', proxy.url)).stderr).toContain('"other" is not pinned');
    expect((await bench('--url', proxy.a.url)).stderr).toContain('is not a modelpin sidecar');
    proxy.a.stop();
    expect((await bench('--url', proxy.a.url)).stderr).toContain('connection refused');
  });
});

test('half a line that stops is refused, and its memory is freed', async () => {
  const proxy = await start();
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  onTestFinished(() => vi.useRealTimers());
  const socket = connect({ path: proxy.socket });
  socket.write('{"prompt":"half');
  await vi.waitFor(() => expect(proxy.state.memory.held).toBeGreaterThan(0));
  vi.advanceTimersByTime(10_000);
  expect(await json(socket)).toMatchObject({ code: 'invalid_request' });
  await vi.waitFor(() => expect(proxy.state.memory.held).toBe(0));
});
