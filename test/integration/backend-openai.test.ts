import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { parseTable } from '../../core/table/table.ts';
import { loggedRequests } from '../support/request-log.ts';
import { completion, DONE, delta, finish, startOpenAi, usage } from '../support/scripted-openai.ts';
import { DIGEST, startProxy, tableText } from '../support/sidecar.ts';

const CHAT = '/v1/chat/completions';
const resources = (spec) => ({ backends: { gpu: spec }, model: { backends: [{ name: 'gpu', unverified: true }] } });
async function start(script, backend, options) {
  const server = await startOpenAi(script);
  const proxy = await startProxy(resources({ ...server.spec, refusesOverflow: true, ...backend }), options);
  const embed = (input, rest) => proxy.call('/api/embed', { model: 'tiny', input, ...rest });
  return { server, proxy, embed, sent: () => server.prompts().at(-1).body };
}
const fragment = (index, call, id) => delta({ tool_calls: [{ index, id, function: call }] });
const toolCallsOf = ({ lines }) => lines.flatMap(({ message }) => message?.tool_calls ?? []);

describe('a request', () => {
  test('carries a prompt as one user message, with all that shapes its answer', async () => {
    const { proxy, sent } = await start();
    const options = { num_predict: 7, temperature: 0.5, top_k: 3, stop: ['.'] };
    const { body } = await proxy.generate({
      system: 'be brief',
      images: ['/9j/'],
      format: 'json',
      think: 'low',
      options,
    });
    const image = { type: 'image_url', image_url: { url: 'data:image/jpeg;base64,/9j/' } };
    const sampling = { max_tokens: 7, temperature: 0.5, top_k: 3, stop: ['.'] };
    expect(sent()).toEqual({
      model: 'tiny',
      messages: [
        { role: 'system', content: 'be brief' },
        { role: 'user', content: [image, { type: 'text', text: 'hello' }] },
      ],
      stream: false,
      response_format: { type: 'json_schema', json_schema: { name: 'answer', schema: { type: 'object' } } },
      reasoning_effort: 'low',
      chat_template_kwargs: { enable_thinking: true, reasoning_effort: 'low' },
      ...sampling,
    });
    expect(body).toMatchObject({ response: 'ok', prompt_eval_count: 5, eval_count: 2 });
    expect(body.inference_provenance).toMatchObject({ model_digest: null, backend_api: CHAT, options: sampling });
  });

  test('ties tool results to their calls, by name and else by order', async () => {
    const { proxy, sent } = await start();
    const tool_calls = ['a', 'b', 'a'].map((name) => ({ function: { name, arguments: { n: 1 } } }));
    const results = [{ tool_name: 'b' }, {}, { tool_name: 'a' }].map((tool) => ({
      role: 'tool',
      content: '1',
      ...tool,
    }));
    await proxy.chat({ messages: [{ role: 'assistant', content: '', tool_calls }, ...results] });
    const [{ tool_calls: calls }, ...answers] = sent().messages;
    expect(calls[0].function).toEqual({ name: 'a', arguments: '{"n":1}' });
    expect(new Set(calls.map(({ id }) => id)).size).toBe(3);
    expect(answers.map(({ tool_call_id }) => tool_call_id)).toEqual([calls[1].id, calls[0].id, calls[2].id]);
  });

  test.each(['', '/v1', '/v1/'])(
    'has the query, which no error repeats, under a URL that ends in "%s"',
    async (end) => {
      const server = await startOpenAi({ answer: ({ fail }) => fail(500, { message: 'private words' }) });
      const proxy = await startProxy(resources({ ...server.spec, url: server.url + end, query: { key: 'se cret' } }));
      expect((await proxy.call('/api/embed', { model: 'tiny', input: 'a' })).status).toBe(200);
      expect((await proxy.chat()).body.error).toMatch(/gpu: \/v1\/chat\/completions answered 500: private words$/);
      // The second chat asks whether the model answers anything.
      const paths = ['/v1/embeddings', CHAT, CHAT].flatMap((path) => ['/v1/models', path]);
      expect(server.requests.map(({ path }) => path)).toEqual(paths);
      expect(server.requests.map(({ query }) => query)).toEqual(Array(6).fill({ key: 'se cret' }));
      await loggedRequests(proxy, 2);
      expect(JSON.stringify(proxy.logs)).not.toMatch(/cret|private words/);
    },
  );

  test('is passed over if the API cannot express it', async () => {
    const { server, proxy } = await start();
    for (const [name, value] of Object.entries({ raw: true, suffix: '}', context: [1] })) {
      expect((await proxy.generate({ [name]: value })).body.error).toContain(`gpu: ${name}: `);
    }
    expect((await proxy.call('/api/embeddings', { model: 'tiny', prompt: 'a' })).body.error).toContain('unscaled');
    expect(server.requests).toEqual([]);
  });

  test('with no prompt is answered without inference', async () => {
    const { server, proxy } = await start();
    expect((await proxy.generate({ prompt: '' })).body.done_reason).toBe('load');
    expect(server.prompts()).toEqual([]);
  });

  test('is refused if the table gives the server digests', async () => {
    const { server, proxy } = await start();
    const table = parseTable(tableText(resources(server.spec)));
    table.models[0].targets[0].digests = [DIGEST];
    proxy.state.load({ ...table, revision: 'edited' });
    expect((await proxy.chat()).code).toBe('pin_mismatch');
    expect(server.requests).toEqual([]);
  });
});

describe('an answer', () => {
  test('has its reasoning, and its tool calls put together from interleaved fragments', async () => {
    const frames = [
      ...[delta({ reasoning_content: 'h' }), delta({ reasoning: 'm' })],
      ...[fragment(0, { name: 'a', arguments: '{"n"' }, 'x'), fragment(1, { name: 'b' }, 'y')],
      ...[fragment(0, { arguments: ':1}' }), fragment(0, { name: 'c', arguments: { n: 2 } }, 'z')],
    ];
    const { proxy } = await start({ answer: ({ end }) => end(...frames, finish('tool_calls'), usage(), DONE) });
    const answer = await proxy.chat({ stream: true });
    expect(answer.lines.map(({ message }) => message.thinking ?? '').join('')).toBe('hm');
    expect(toolCallsOf(answer)).toMatchObject([
      { id: 'x', function: { name: 'a', arguments: { n: 1 } } },
      { id: 'y', function: { name: 'b', arguments: {} } },
      { id: 'z', function: { name: 'c', arguments: { n: 2 } } },
    ]);
  });

  test('in one piece may have parallel calls, and may stand in for a stream', async () => {
    const tool_calls = ['a', 'b'].map((name) => ({ function: { name, arguments: '{}' } }));
    const { proxy } = await start({
      answer: ({ json }) => json(completion({ content: null, tool_calls }, 'tool_calls')),
    });
    for (const stream of [false, true]) {
      expect(toolCallsOf(await proxy.chat({ stream })).map((call) => call.function.name)).toEqual(['a', 'b']);
    }
  });

  test('is streamed from a backend with a stallTimeout, whatever the client asks', async () => {
    const { proxy, sent } = await start({}, { stallTimeout: '30s' });
    expect((await proxy.generate()).lines).toMatchObject([{ response: 'ok', done: true }]);
    expect(sent()).toMatchObject({ stream: true, stream_options: { include_usage: true } });
  });

  test.each([
    ['no finish reason', [usage(), DONE], 'stopped before it was done'],
    ['an error frame', [{ error: { message: 'out of memory' } }, finish(), DONE], 'with an error: out of memory'],
    ['an abort', [finish('abort'), usage(), DONE], 'broke the answer off: abort'],
    ['text after its end', [finish(), delta('more'), usage()], "not in OpenAI's format"],
    ['a frame of another kind', [{ message: 'oops' }, finish(), usage()], "not in OpenAI's format"],
    ['broken arguments', [fragment(0, { name: 'a', arguments: '{"n' }), finish(), usage()], 'could not be parsed'],
    ['no call though it ends in tool_calls', [finish('tool_calls'), usage()], "not in OpenAI's format"],
    ['a choice with no delta', [{ choices: [{ text: 'c' }] }, finish(), usage()], "not in OpenAI's format"],
    ['no usage', [finish(), DONE], 'reported no usage'],
  ])('with %s is never whole', async (_, frames, reason) => {
    const { proxy } = await start({
      async answer({ write, end }) {
        write(delta('a'), delta('b'));
        await sleep(10);
        end(...frames);
      },
    });
    const answer = await proxy.chat({ stream: true });
    expect(answer.body).toMatchObject({ error: expect.stringContaining(reason) });
    expect(answer.lines.filter(({ done }) => done)).toEqual([]);
    expect(toolCallsOf(answer)).toEqual([]);
  });

  test('over the limit is refused', async () => {
    const { proxy } = await start(
      { answer: ({ say }) => say('x'.repeat(5000)) },
      {},
      { limits: { answerBytes: 4096 } },
    );
    expect((await proxy.chat()).body.error).toContain('over the limit');
  });

  test('of embeddings is put in the order of its inputs, and must have one for each', async () => {
    const data = [1, 0].map((index) => ({ index, embedding: [index] }));
    const { embed } = await start({
      routes: { '/v1/embeddings': ({ json }) => json({ data, usage: { prompt_tokens: 2 } }) },
    });
    expect((await embed(['a', 'b'])).body.embeddings).toEqual([[0], [1]]);
    expect((await embed(['a', 'b', 'c'])).body.error).toContain('2 embeddings for 3 inputs');
  });
});

describe('the window', () => {
  const vllm = { message: "This model's maximum context length is 4096 tokens. However, you requested 4101 tokens" };

  test.each([
    ['OpenAI', { code: 'context_length_exceeded', message: 'Your input is too long' }],
    ['vLLM', vllm],
  ])("%s's refusal is a 413", async (_, error) => {
    const { proxy } = await start({ answer: ({ fail }) => fail(400, error) });
    expect((await proxy.chat()).code).toBe('context_exceeded');
  });

  test('a limit that does not fit beside the prompt gives way to what the server has left', async () => {
    const { server, proxy } = await start({
      answer: ({ body, fail, say }) => (body.max_tokens ? fail(400, vllm) : say('ok')),
    });
    const { body } = await proxy.generate();
    expect(server.prompts().map(({ body }) => body.max_tokens)).toEqual([4096, undefined]);
    expect([body.response, body.inference_provenance.options]).toEqual(['ok', {}]);
  });

  test("a server's smaller window holds for the byte count too", async () => {
    const { proxy } = await start(
      { models: [{ id: 'other' }, { id: 'tiny', max_model_len: 2000 }] },
      { refusesOverflow: false },
    );
    expect((await proxy.generate({ prompt: 'x'.repeat(1000) })).body.error).toContain('window of 2000 tokens');
  });
});

describe('a connection', () => {
  test('that the server closes after every reply fails nothing', async () => {
    const { server, proxy } = await start();
    server.server.prependListener('request', (_, response) => response.setHeader('connection', 'close'));
    for (const stream of [true, false, true]) expect((await proxy.chat({ stream })).body.done).toBe(true);
  });

  test('that closes just as the prompt is sent is dialled again, once', async () => {
    const { server, proxy } = await start();
    server.answer = ({ socket, say }) => (server.prompts().length === 2 ? say('ok') : socket.destroy());
    expect((await proxy.chat()).status).toBe(200);
    expect((await proxy.chat()).code).toBe('backend_unavailable');
    expect(server.prompts()).toHaveLength(4);
  });

  test('is not made to where a redirect points', async () => {
    const other = await startOpenAi();
    const { proxy } = await start({
      answer: ({ response }) => response.writeHead(307, { location: other.url + CHAT }).end(),
    });
    expect((await proxy.chat()).code).toBe('backend_error');
    expect(other.requests).toEqual([]);
  });

  test('shows health: a server need not list its models, but must be there and ready', async () => {
    const { server, proxy } = await start();
    const health = async () => (await proxy.call('/health?model=tiny')).status;
    server.routes['/v1/models'] = ({ fail }) => fail(503, { message: 'Loading model' });
    expect(await health()).toBe(503);
    server.routes['/v1/models'] = ({ fail }) => fail(404, {});
    expect(await health()).toBe(200);
    server.stop();
    expect(await health()).toBe(503);
  });
});

test('an event whose data spans lines is read', async () => {
  const lines = JSON.stringify(completion({ content: 'ok' }), null, 1).replaceAll(/^/gm, 'data: ');
  const server = await startOpenAi({ answer: ({ response }) => response.end(`${lines}\r\n\r\ndata: [DONE]\r\r`) });
  const proxy = await startProxy({
    backends: { gpu: server.spec },
    model: { backends: [{ name: 'gpu', unverified: true }] },
  });
  expect((await proxy.generate()).body.response).toBe('ok');
});

test('events with no blank line between them, and empty ones, are read', async () => {
  const events = [delta('o'), delta('k'), finish(), usage()].map((frame) => `data: ${JSON.stringify(frame)}\n`);
  const { proxy } = await start({ answer: ({ response }) => response.end(`data:\n\n${events.join('')}`) });
  expect((await proxy.generate()).body.response).toBe('ok');
});
