import { expect, onTestFinished, test } from 'vitest';
import { chatGguf, loraGguf, splitGguf, tinyGguf } from './gguf.ts';
import { embeddingGguf, rerankerGguf } from './gguf-bert.ts';
import { projectorGguf, tinyPng } from './gguf-vision.ts';
import { createLlamaServer } from './llama-server.ts';
import { ANSWER, toolGguf } from './tool-model.ts';

const CALLS = [
  { name: 'weather', arguments: { city: 'Oslo' } },
  { name: 'time', arguments: { city: 'Rome' } },
];
const parameters = { type: 'object', properties: { city: { type: 'string' } }, required: ['city'] };
const tools = CALLS.map(({ name }) => ({ type: 'function', function: { name, parameters } }));
const question = { role: 'user', content: 'hello' };

async function create(options) {
  const server = await createLlamaServer(options);
  onTestFinished(server.stop);
  const call = async (path, body?) => {
    const response = await fetch(server.url + path, body && { method: 'POST', body: JSON.stringify(body) });
    const answer = await response.json();
    expect(response.status, JSON.stringify(answer)).toBe(200);
    return answer;
  };
  const chat = async (body = {}) =>
    (await call('/v1/chat/completions', { messages: [question], max_tokens: 24, temperature: 0, ...body })).choices[0]
      .message;
  return { ...server, call, chat };
}

async function start(options) {
  const server = await create(options);
  await server.start();
  return server;
}

const callsOf = ({ tool_calls = [] }) =>
  tool_calls.map((call) => ({ name: call.function.name, arguments: JSON.parse(call.function.arguments) }));

test('a server starts later than it is made, and again with other arguments and variables', async () => {
  const server = await create({ gguf: chatGguf(), files: { 'lora/a.gguf': loraGguf() } });
  expect(server.pid()).toBeUndefined();
  await server.start();
  const [pid, plain] = [server.pid(), (await server.chat()).content];
  expect((await server.call('/props')).chat_template_caps).toMatchObject({
    supports_tools: true,
    supports_tool_calls: true,
  });

  await server.restart({ args: ['--lora', 'lora/a.gguf'], env: { LLAMA_ARG_ALIAS: 'adapted' } });
  expect(server.pid()).not.toBe(pid);
  expect((await server.call('/props')).model_alias).toBe('adapted');
  const adapted = (await server.chat()).content;
  expect(adapted).toMatch(/^\w{24}$/);
  expect(adapted).not.toBe(plain);

  await expect(server.restart({ args: ['--no-such-flag'] })).rejects.toThrow('--no-such-flag');
  expect(server.log()).toContain('--no-such-flag');
});

test('under a router, shards answer as the whole model does, and those of two seeds mix', async () => {
  const [, second] = Object.entries(splitGguf({ name: 'models/mixed/m', seed: 2 }));
  const files = {
    'models/whole.gguf': tinyGguf(),
    ...splitGguf({ name: 'models/split/m' }),
    ...splitGguf({ name: 'models/mixed/m' }),
    [second[0]]: second[1],
  };
  const router = await start({ files, args: ['--models-dir', 'models'], window: 512 });
  expect((await router.call('/props')).role).toBe('router');
  const [whole, split, mixed] = await Promise.all(['whole', 'split', 'mixed'].map((model) => router.chat({ model })));
  expect(split).toEqual(whole);
  expect(mixed).not.toEqual(whole);
});

test('with the projector an answer depends on the image', async () => {
  const server = await start({ gguf: chatGguf(), files: { p: projectorGguf() }, args: ['--mmproj', 'p'] });
  const show = async (png) => {
    const image = { type: 'image_url', image_url: { url: `data:image/png;base64,${png.toString('base64')}` } };
    return (await server.chat({ messages: [{ role: 'user', content: [image] }], max_tokens: 100 })).content;
  };
  const red = await show(tinyPng());
  expect(red).toMatch(/^\w+$/);
  expect(await show(tinyPng([0, 0, 255]))).not.toBe(red);
});

test('the reranker scores each document differently', async () => {
  const server = await start({ gguf: rerankerGguf(), args: ['--rerank'] });
  const { results } = await server.call('/v1/rerank', { query: 'rain', documents: ['sun', 'wet day', 'snow 42'] });
  expect(new Set(results.map(({ relevance_score }) => relevance_score.toFixed(2))).size).toBe(3);
});

test('the embedding model gives each text its own vector', async () => {
  const server = await start({ gguf: embeddingGguf(), args: ['--embeddings'] });
  const { data, usage } = await server.call('/v1/embeddings', { input: ['sun', 'rain'] });
  expect(data[0].embedding).toHaveLength(64);
  expect(data[0].embedding).not.toEqual(data[1].embedding);
  expect(usage.prompt_tokens).toBe(11);
});

test('a model with gap tokens fills in the middle', async () => {
  const server = await start({ gguf: tinyGguf({ infill: true }) });
  const { content, prompt } = await server.call('/infill', { input_prefix: 'a', input_suffix: 'b', n_predict: 4 });
  expect(prompt).toBe('<|fim_prefix|>a<|fim_suffix|>b<|fim_middle|>');
  expect(content).toMatch(/^\w{4}$/);
});

test.each([undefined, 'Let me see'])('the tool model calls what is offered, with thinking %s', async (thinking) => {
  const server = await start({ gguf: toolGguf({ calls: CALLS, json: [{ city: 'Bern' }], thinking }) });
  const calling = await server.chat({ tools, parallel_tool_calls: true });
  expect(callsOf(calling)).toEqual(CALLS);
  expect(calling.reasoning_content).toBe(thinking);
  expect(callsOf(await server.chat({ tools: [tools[1]], tool_choice: 'required' }))).toEqual([CALLS[1]]);

  const result = { role: 'tool', tool_call_id: calling.tool_calls[0].id, content: 'wet' };
  const answer = { role: 'assistant', content: ANSWER };
  expect(await server.chat({ tools, messages: [question, calling, result] })).toEqual({
    ...answer,
    reasoning_content: thinking,
  });
  expect(await server.chat({ chat_template_kwargs: { enable_thinking: false } })).toEqual(answer);
  const response_format = { type: 'json_schema', json_schema: { name: 'place', schema: parameters } };
  expect((await server.chat({ response_format })).content).toBe('{"city":"Bern"}');
});
