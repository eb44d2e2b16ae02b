// The sidecar against the recorded replies of versions of Ollama that the launcher cannot install.
import { describe, expect, test } from 'vitest';
import { CASES, casesOf, MODELS, WINDOW } from '../../scripts/lab/ollama-cases.ts';
import { RECORDINGS, startRecorded } from '../support/recorded-ollama.ts';
import { startProxy } from '../support/sidecar.ts';

const TOO_LONG = { status: 413, code: 'context_exceeded' };
const textOf = (lines) => lines.map((line) => line.message?.content ?? line.response).join('');

describe.each(RECORDINGS)('the recorded replies of Ollama %s', (version, replies) => {
  const linesOf = (name) => replies[name].body.trim().split('\n').map(JSON.parse);
  const digestOf = (model) => linesOf('tags')[0].models.find(({ name }) => name === `${model}:latest`).digest;

  async function start(name) {
    const ollama = await startRecorded(replies, name);
    const models = MODELS.map((model) => ({ model, digest: digestOf(model), context: { tokens: WINDOW } }));
    return startProxy({ backends: { gpu: { url: ollama.url } }, models });
  }
  async function replay(name, fields) {
    const proxy = await start(name);
    const { path, body } = CASES[name];
    return { proxy, ...(await proxy.call(path, { ...body, ...fields })) };
  }
  const expectServing = async (proxy) => expect((await proxy.chat({ model: 'go' })).status).toBe(200);

  test('cover every case', () => expect(Object.keys(replies)).toEqual(casesOf(version).map(([name]) => name)));

  describe.each(['generate go', 'chat go', 'generate jinja', 'chat jinja'])('%s', (call) => {
    test.each(['overflow', 'streamed overflow'])('the %s is a 413 with both counts', async (kind) => {
      const refused = await replay(`${call}: ${kind}`);
      expect(refused).toMatchObject(TOO_LONG);
      expect(refused.body.error).toMatch(/\b919\b/);
      expect(refused.body.error).toMatch(/\b512\b/);
      await expectServing(refused.proxy);
    });

    test.each([
      ['whole stream', 'stop'],
      ['full window', 'length'],
    ])('a %s is passed on, and ends with %s', async (kind, reason) => {
      const name = `${call}: ${kind}`;
      const { lines, body } = await replay(name);
      expect(textOf(lines)).toBe(textOf(linesOf(name)));
      expect(body).toMatchObject({
        done: true,
        done_reason: reason,
        inference_provenance: { runtime: version, model_digest: digestOf(CASES[name].body.model), admission: 'Exact' },
      });
    });
  });

  test.each([
    ['/v1/chat/completions', (messages) => ({ messages })],
    ['/v1/responses', (input) => ({ input })],
    ['/v1/messages', (messages) => ({ messages, max_tokens: 16 })],
  ])('an overflow on %s is a 413 with both counts', async (path, request) => {
    for (const [name, stream] of [
      ['chat go: overflow', false],
      ['chat go: streamed overflow', true],
    ]) {
      const refused = await (await start(name)).call(path, {
        model: 'go',
        stream,
        ...request(CASES[name].body.messages),
      });
      expect(refused).toMatchObject(TOO_LONG);
      expect(refused.body.error.message).toMatch(/\b919\b/);
      expect(refused.body.error.message).toMatch(/\b512\b/);
    }
  });

  test.each(['go', 'jinja'])('an answer of %s whose runner was killed ends in an error', async (model) => {
    const { lines, body } = await replay(`chat ${model}: killed runner`);
    expect(body.error).toContain('unexpected EOF');
    expect(lines.filter((line) => line.done)).toEqual([]);
  });

  test.each([
    ['embed', WINDOW - 2],
    ['embeddings', WINDOW],
  ])('%s takes %i tokens and refuses one more', async (route, limit) => {
    const { body } = await replay(`${route}: length ${limit}`);
    expect(body.embedding ?? body.embeddings[0]).toHaveLength(64);
    expect(await replay(`${route}: length ${limit + 1}`)).toMatchObject(TOO_LONG);
  });

  test.each(['embed', 'embeddings'])('%s asked of a chat model fails, and harms no other request', async (route) => {
    const { status, body, proxy } = await replay(`${route}: chat model`);
    expect([status, body.error]).toEqual([400, expect.stringContaining('embeddings')]);
    await expectServing(proxy);
  });

  test("a think level that it does not know is the client's mistake", async () => {
    const { status, body, proxy } = await replay('chat go: invalid think level');
    expect([status, body.error]).toEqual([400, expect.stringContaining('think')]);
    await expectServing(proxy);
  });

  test.each([
    ['chat', 'go'],
    ['embed', 'embedder'],
  ])("on %s, a model that goes missing after the check is the backend's fault", async (route, model) => {
    expect(await replay(`${route}: missing model`, { model })).toMatchObject({ status: 502, code: 'backend_error' });
  });

  test('the lists give its capabilities, and the pinned window in place of the trained one', async () => {
    const proxy = await start();
    const { models } = (await proxy.call('/api/tags')).body;
    for (const { name, digest, capabilities, details } of linesOf('tags')[0].models) {
      expect(details.context_length).toBe(8192);
      expect(models.find((model) => model.name === name)).toMatchObject({
        digest,
        capabilities,
        details: { context_length: WINDOW },
      });
    }
    expect((await proxy.call('/api/version')).body).toEqual({ version });
    expect((await proxy.call('/api/show', { model: 'go' })).body).toMatchObject({
      capabilities: ['completion', 'tools'],
      model_info: { 'llama.context_length': WINDOW },
    });
    const loaded = (await proxy.call('/api/ps')).body.models;
    expect(loaded.find(({ name }) => name === 'embedder:latest')).toMatchObject({ digest: digestOf('embedder') });
  });
});
