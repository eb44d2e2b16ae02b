// The four promises, on every route of every dialect.
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { DIALECT_TABLE } from '../support/dialect-table.ts';
import { loggedRequests } from '../support/request-log.ts';
import { done, startScripted, token } from '../support/scripted-ollama.ts';
import { scratch } from '../support/serve.ts';
import { DIGEST, OTHER_DIGEST, startProxy } from '../support/sidecar.ts';

const WINDOW = 512;
const MARKER = 'zebra7marker';

/** Serves any of Ollama's routes. */
const answer = ({ end }) =>
  end(done({ model: 'tiny:latest', response: `${MARKER} said`, embeddings: [[1]], embedding: [1] }));

/** A sidecar before these servers, which it tries in the order given. */
async function proxyFor(servers, models) {
  const backends = Object.entries(servers).map(([name, { url }], index) => [name, { url, priority: index + 1 }]);
  const socket = join(scratch().path, 'router.sock');
  return { ...(await startProxy({ backends: Object.fromEntries(backends), models }, { socket })), socket };
}

let ollama;
let pins;
beforeAll(async () => {
  ollama = await startOllama({ version: '0.13.5' });
  const context = { tokens: WINDOW, templateReserve: 64 };
  pins = [
    { context, digest: await ollama.create('tiny', { gguf: tinyGguf({}) }) },
    { context, model: 'embedder', digest: await ollama.create('embedder', { gguf: tinyGguf({ embedding: true }) }) },
  ];
});
afterAll(() => ollama.stop());

describe.each(DIALECT_TABLE.map((row) => [row.name, row]))('%s', (_, { send, streams, embeds, refusesCuts }) => {
  const model = embeds ? 'embedder' : 'tiny';

  /** A server that sends a first word and then does `next`. In a stream, the word travels alone. */
  const startInterrupted = async (next) => {
    const server = await startScripted({
      async answer(exchange) {
        if (!embeds) exchange.write(token('half'));
        if (streams) await sleep(30);
        next(exchange, server);
      },
    });
    return server;
  };

  test('Pinned: an answer names the weights that gave it', async () => {
    const result = await send(await proxyFor({ gpu: await startScripted({ answer }) }));
    expect(result).toMatchObject({ status: 200, code: undefined, completed: true, cut: false });
    expect(result.text).toBe(embeds ? '' : `${MARKER} said`);
    expect(result.provenance).toMatchObject({ model_digest: DIGEST });
  });

  test('Pinned: no prompt goes to a server that is off its pin', async () => {
    const gpu = await startScripted({ answer });
    gpu.listing.digest = OTHER_DIGEST;
    expect(await send(await proxyFor({ gpu }))).toMatchObject({ status: 503, code: 'pin_mismatch', completed: false });
    expect(gpu.prompts()).toEqual([]);
  });

  test('Pinned: no answer completes if the tag moves under it', async () => {
    const gpu = await startInterrupted((exchange, server) => {
      server.listing.digest = OTHER_DIGEST;
      answer(exchange);
    });
    expect(await send(await proxyFor({ gpu }))).toMatchObject({ code: 'pin_mismatch', completed: false });
  });

  test('Whole: a prompt that fits is answered, and one that does not is a 413', async () => {
    const proxy = await proxyFor({ gpu: ollama }, pins);
    expect(await send(proxy, { model, prompt: 'x'.repeat(100), maxTokens: 2 })).toMatchObject({
      code: refusesCuts && 'output_incomplete',
    });
    const refused = await send(proxy, { model, prompt: 'x'.repeat(WINDOW + 1), maxTokens: 2 });
    expect(refused).toMatchObject({ status: 413, code: 'context_exceeded', text: '', completed: false });
    expect(ollama.log()).not.toContain('truncating');
  });

  if (!embeds) {
    test('Whole: an answer stops at the limit that was asked for, and says that it was cut', async () => {
      const result = await send(await proxyFor({ gpu: ollama }, pins), { maxTokens: 5 });
      expect(result).toMatchObject(
        refusesCuts
          ? { status: 422, code: 'output_incomplete', completed: false }
          : { status: 200, text: expect.stringMatching(/^\w{5}$/), completed: true, cut: true },
      );
    });
  }

  test('Whole: an answer that breaks off is an error', async () => {
    const gpu = await startInterrupted(({ socket }) => socket.destroy());
    expect(await send(await proxyFor({ gpu }))).toMatchObject({
      status: streams ? 200 : 503,
      code: 'backend_unavailable',
      text: streams ? 'half' : '',
      completed: false,
    });
  });

  test('Contained: a redirect is not followed', async () => {
    const elsewhere = await startScripted({ answer });
    const gpu = await startScripted({
      answer: ({ response, path }) => response.writeHead(307, { location: elsewhere.url + path }).end(),
    });
    expect(await send(await proxyFor({ gpu }))).toMatchObject({ code: 'backend_error', completed: false });
    expect(elsewhere.connections).toBe(0);
  });

  test("Contained: no prompt or answer reaches the log, and no client's key a backend", async () => {
    const gpu = await startScripted({ answer });
    const proxy = await proxyFor({ gpu });
    const headers = { authorization: `Bearer ${MARKER}`, 'x-api-key': MARKER };
    expect((await send(proxy, { prompt: MARKER, headers })).completed).toBe(true);
    await loggedRequests(proxy, 1);
    expect(JSON.stringify([proxy.logs, gpu.requests.map((request) => request.headers)])).not.toContain(MARKER);
  });

  test('Available: a request survives all but one of its backends', async () => {
    const [down, drifted, failing, good] = await Promise.all([
      startScripted(),
      startScripted({ listing: { name: 'tiny:latest', digest: OTHER_DIGEST } }),
      startScripted({ answer: ({ fail }) => fail(500, 'out of memory') }),
      startScripted({ answer }),
    ]);
    const proxy = await proxyFor({ down, drifted, failing, good });
    down.stop();
    expect(await send(proxy)).toMatchObject({ status: 200, code: undefined, completed: true });
    expect([failing, good].map((server) => server.prompts().length)).toEqual([1, 1]);
  });

  if (streams) {
    test('Available: a stream that has begun is never replayed', async () => {
      const spare = await startScripted({ answer });
      const gpu = await startInterrupted(({ socket }) => socket.destroy());
      expect(await send(await proxyFor({ gpu, spare }))).toMatchObject({ text: 'half', completed: false });
      expect(spare.prompts()).toEqual([]);
    });
  }
});
