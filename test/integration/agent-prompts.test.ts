// What the model reads of the requests that agents and frameworks write, as a real Ollama renders them.
import { text } from 'node:stream/consumers';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { EXACT_VERSIONS, startOllama } from '../../scripts/lab/ollama.ts';
import { toolModel } from '../../scripts/lab/tool-model.ts';
import { startGateOn } from '../support/gate.ts';
import { startHttpServer } from '../support/http-server.ts';
import { startOpenAi } from '../support/scripted-openai.ts';
import { clientOf, startProxy } from '../support/sidecar.ts';
import { multiplying, REFERRING } from '../support/tool-schemas.ts';

const messages = [{ role: 'user', content: 'Save it' }];
const nested = (parameters) => ({ messages, tools: [{ type: 'function', function: { name: 'save', parameters } }] });
const DIALECTS = {
  '/api/chat': nested,
  '/v1/chat/completions': nested,
  '/v1/responses': (parameters) => ({ input: messages, tools: [{ type: 'function', name: 'save', parameters }] }),
  '/v1/messages': (input_schema) => ({ messages, tools: [{ name: 'save', input_schema }] }),
};
const CALL = { name: 'save', arguments: { field: { street: 'Elm', next: { street: 'Oak', next: null } } } };

describe.each(EXACT_VERSIONS)('on Ollama %s', (version) => {
  let ollama;
  let model;
  beforeAll(async () => {
    ollama = await startOllama({ version });
    model = { digest: await ollama.create('tiny', toolModel({ calls: [CALL], reluctant: true })) };
  });
  afterAll(() => ollama.stop());

  async function render(body) {
    const reply = await clientOf(ollama.url).chat({ ...body, stream: false, _debug_render_only: true });
    return reply.body._debug_info.rendered_template;
  }

  /** `prompt` makes a request, and returns what the model read. */
  async function start({ gated = false, context = { tokens: 4096 } } = {}) {
    const sent = [];
    const tap = await startHttpServer(async (request, response) => {
      const body = await text(request);
      if (request.url === '/api/chat') sent.push(JSON.parse(body));
      const reply = await clientOf(ollama.url).call(request.url, body || undefined);
      response.writeHead(reply.status).end(reply.text);
    });
    const { url } = gated ? await startGateOn(tap.url, { model }) : tap;
    const proxy = await startProxy({ backends: { gpu: { url } }, model: { ...model, context } });
    const ask = (path, body) => proxy.call(path, { model: 'tiny', stream: false, ...body });
    async function prompt(path, body) {
      const reply = await ask(path, body);
      expect(reply.status, reply.text).toBe(200);
      return render(sent.at(-1));
    }
    return { ask, prompt, sent };
  }

  test('Ollama by itself drops a reference', async () => {
    expect(await render(nested(REFERRING.definitions))).toContain('"field":{}');
  });

  test.each(Object.entries(REFERRING))('the fields of %s reach the prompt, by every route', async (_, schema) => {
    const [direct, gated] = [await start(), await start({ gated: true })];
    const prompt = await gated.prompt('/api/chat', nested(schema));
    expect(prompt).toContain('street');
    expect(prompt).not.toContain('"$defs"');
    for (const [path, body] of Object.entries(DIALECTS)) expect(await direct.prompt(path, body(schema))).toBe(prompt);
  });

  test.each([false, true])('references that multiply without end are a 400 (gated: %s)', async (gated) => {
    const { ask, sent } = await start({ gated });
    const reply = await ask('/api/chat', nested(multiplying(20, 10)));
    expect(reply).toMatchObject({ status: 400, text: expect.stringMatching(/grows too large.*#\/\$defs\/L/) });
    expect(sent).toEqual([]);
  });

  test('Conservative admission counts a schema as it is written out', async () => {
    const { ask, sent } = await start({ context: { tokens: 2048, admission: 'Conservative' } });
    expect((await ask('/api/chat', nested(multiplying(4, 3)))).status).toBe(413);
    expect(sent).toEqual([]);
    expect((await ask('/api/chat', nested(multiplying(12, 1)))).status).toBe(200);
  });

  test.each([false, true])('a forced call can nest a recursive model (gated: %s)', async (gated) => {
    const { ask } = await start({ gated });
    const { body } = await ask('/api/chat', { ...nested(REFERRING['a recursive model']), tool_choice: 'required' });
    expect(body.message.tool_calls).toMatchObject([{ function: CALL }]);
  });

  test("a task from one of Codex's agents reaches the model", async () => {
    const content = [
      { type: 'input_text', text: 'Payload:' },
      { type: 'encrypted_content', encrypted_content: 'Count the files' },
    ];
    const input = [{ type: 'agent_message', id: 'amsg_1', author: '/root', recipient: '/root/child', content }];
    expect(await (await start()).prompt('/v1/responses', { input })).toContain(
      'user\nMessage from /root to /root/child:\n\nPayload:\n\nCount the files<|im_end|>',
    );
  });

  test("Claude Code's billing header makes no difference to the prompt", async () => {
    const { prompt } = await start();
    const header = 'x-anthropic-billing-header: cc_version=2.1.150.539; cc_entrypoint=sdk-cli; cch=1fdf3;';
    const system = [header, 'You code.'].map((text) => ({ type: 'text', text }));
    const plain = await prompt('/v1/messages', { messages, system: 'You code.' });
    expect(plain).toContain('system\nYou code.');
    expect(await prompt('/v1/messages', { messages, system })).toBe(plain);
    const translated = [{ role: 'system', content: system }, ...messages];
    expect(await prompt('/v1/chat/completions', { messages: translated })).toBe(plain);
  });
});

test('an OpenAI backend gets a schema as it came, even one that is too large for Ollama', async () => {
  const server = await startOpenAi();
  const model = { backends: [{ name: 'gpu', unverified: true }], context: { tokens: 32_768 } };
  const proxy = await startProxy({ backends: { gpu: server.spec }, model });
  for (const schema of [REFERRING['a recursive model'], multiplying(20, 10)]) {
    expect((await proxy.chat(nested(schema))).status).toBe(200);
    expect(server.prompts().at(-1).body.tools).toEqual(nested(schema).tools);
  }
});
