// Every API and every promise, through a sidecar and a gate to real llama-server.
import Anthropic from '@anthropic-ai/sdk';
import { Ollama } from 'ollama';
import OpenAI from 'openai';
import { describe, expect, onTestFinished, test } from 'vitest';
import { chatGguf, GAP_TOKENS, tinyGguf } from '../../scripts/lab/gguf.ts';
import { embeddingGguf, rerankerGguf } from '../../scripts/lab/gguf-bert.ts';
import { projectorGguf, tinyPng } from '../../scripts/lab/gguf-vision.ts';
import { startLlamaServer } from '../../scripts/lab/llama-server.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { ANSWER, toolGguf } from '../../scripts/lab/tool-model.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { startFront } from '../support/front-proxy.ts';
import { GREEDY, LLAMA_BACKEND, lockOf, pinOf, startGated, startSidecarBefore } from '../support/llama.ts';
import { clientOf, startProxy } from '../support/sidecar.ts';

const CHAT = chatGguf({ infill: true });
const user = (content) => [{ role: 'user', content }];
/** What ChatML puts around one message from the user. */
const FRAME = 19;

async function startAll(server, pin, options) {
  const started = await startGated({ server, pin, ...options });
  const sidecar = await startSidecarBefore(started.gate, pinOf(started.lock, pin));
  return { ...started, sidecar, bare: clientOf(started.server.url), ollama: new Ollama({ host: sidecar.url }) };
}

function busy(bare, count) {
  const slots = async () => (await bare.call('/slots')).body.filter(({ is_processing }) => is_processing);
  return waitFor(`${count} busy slots`, async () => (await slots()).length === count);
}

describe("Ollama's API", () => {
  test('lists and shows the model, and counts it as loaded', async () => {
    const { ollama, gate, lock } = await startAll({ gguf: CHAT }, { context: { tokens: 2048 }, aliases: ['nick'] });
    await gate.reaches('Converged');
    for (const client of [ollama, new Ollama({ host: gate.url })]) {
      const details = { format: 'gguf', family: 'llama', quantization_level: 'F32', context_length: 2048 };
      expect((await client.list()).models).toMatchObject(
        ['tiny:latest', 'nick:latest'].map((name) => ({ name, digest: lock.digest, size: CHAT.length, details })),
      );
      expect(await client.show({ model: 'nick' })).toMatchObject({
        capabilities: ['completion', 'tools', 'insert'],
        model_info: { 'llama.context_length': 2048 },
        template: expect.stringContaining('im_start'),
      });
      expect((await client.ps()).models).toHaveLength(2);
      expect(await client.pull({ model: 'tiny' })).toEqual({ status: 'success' });
      expect(await client.generate({ model: 'tiny' })).toMatchObject({ done_reason: 'load' });
      expect((await client.version()).version).toMatch(/^\d+\.0\.0$/);
    }
  });

  test("a chat, a raw prompt and a gap get the bare server's answers", async () => {
    const { ollama, bare } = await startAll({ gguf: CHAT });
    const own = { temperature: 0, n_predict: 12 };
    const chat = (await bare.call('/v1/chat/completions', { messages: user('hello'), ...own })).body;
    const answer = {
      model: 'tiny',
      done_reason: 'length',
      prompt_eval_count: chat.usage.prompt_tokens,
      eval_count: 12,
    };
    const { content } = chat.choices[0].message;
    expect(await ollama.chat({ model: 'tiny', messages: user('hello'), ...GREEDY })).toMatchObject({
      ...answer,
      message: { content },
    });
    expect(await ollama.generate({ model: 'tiny', prompt: 'hello', ...GREEDY })).toMatchObject({
      ...answer,
      response: content,
    });

    const one = await ollama.generate({ model: 'tiny', prompt: 'hello', options: { num_predict: 1 } });
    expect(one.total_duration).toBe(one.load_duration + one.prompt_eval_duration + one.eval_duration);

    const complete = async (prompt) => (await bare.call('/completion', { prompt, ...own })).body.content;
    const parts = await Array.fromAsync(
      await ollama.generate({ model: 'tiny', prompt: 'xyz', raw: true, stream: true, logprobs: true, ...GREEDY }),
    );
    expect(parts.map(({ response }) => response).join('')).toBe(await complete('xyz'));
    expect(parts.flatMap(({ logprobs }) => logprobs ?? [])).toHaveLength(12);
    expect(parts.at(-1)).toMatchObject({ prompt_eval_count: 3, eval_count: 12 });

    // /infill would cut this prefix to three quarters of a batch.
    const [prompt, suffix] = ['a'.repeat(3000), 'b'];
    const [pre, suf, mid] = GAP_TOKENS;
    expect(await ollama.generate({ model: 'tiny', prompt, suffix, ...GREEDY })).toMatchObject({
      response: await complete(pre + prompt + suf + suffix + mid),
      prompt_eval_count: 3004,
    });
  });

  test('a context is returned and continued, and so is a prefill, which is not repeated', async () => {
    const { ollama, bare } = await startAll({ gguf: CHAT });
    const { context } = await ollama.generate({ model: 'tiny', prompt: 'hello', ...GREEDY });
    expect(context).toHaveLength(FRAME + 5 + 12);
    const next = await ollama.generate({ model: 'tiny', prompt: 'more', context, ...GREEDY });
    expect(next.prompt_eval_count).toBe(context.length + FRAME + 4);
    expect(next.context.slice(0, context.length)).toEqual(context);

    const messages = [...user('hello'), { role: 'assistant', content: 'PRE' }];
    const echoed = (await bare.call('/v1/chat/completions', { messages, temperature: 0, max_tokens: 12 })).body;
    expect(`PRE${(await ollama.chat({ model: 'tiny', messages, ...GREEDY })).message.content}`).toBe(
      echoed.choices[0].message.content,
    );
  });

  test('tools are called, thinking comes apart, and a format holds', async () => {
    const call = { name: 'weather', arguments: { city: 'Oslo' } };
    const { ollama } = await startAll({ gguf: toolGguf({ calls: [call], thinking: 'Hmm', json: [{ ok: true }] }) });
    const parameters = { type: 'object', properties: { city: { type: 'string' } } };
    const tools = [{ type: 'function', function: { name: 'weather', parameters } }];
    const { message } = await ollama.chat({ model: 'tiny', messages: user('Rain?'), tools, think: true });
    expect(message).toMatchObject({ thinking: 'Hmm', tool_calls: [{ function: call }] });
    const messages = [...user('Rain?'), message, { role: 'tool', content: 'wet', tool_name: 'weather' }];
    expect((await ollama.chat({ model: 'tiny', messages, tools, think: false })).message).toEqual({
      role: 'assistant',
      content: ANSWER,
    });
    const format = { type: 'object', properties: { ok: { type: 'boolean' } }, required: ['ok'] };
    expect(JSON.parse((await ollama.generate({ model: 'tiny', prompt: 'x', format, think: false })).response)).toEqual({
      ok: true,
    });
  });

  test('an image reaches the model, and a prompt that its server would cut at a NUL does not', async () => {
    const projector = { 'mm.gguf': projectorGguf() };
    const lock = lockOf({ weights: { 'model.gguf': CHAT }, projector });
    const { ollama } = await startAll({ gguf: CHAT, files: projector, args: ['--mmproj', 'mm.gguf'] }, {}, { lock });
    const ask = (images) => ollama.generate({ model: 'tiny', prompt: 'look', images, ...GREEDY });
    expect((await ask([tinyPng()])).prompt_eval_count).toBeGreaterThan((await ask()).prompt_eval_count);
    await expect(ollama.chat({ model: 'tiny', messages: user('a\0b'), ...GREEDY })).rejects.toThrow(/NUL/);
    await expect(ollama.generate({ model: 'tiny', prompt: 'a\0b', ...GREEDY })).rejects.toThrow(/NUL/);
  });

  test('what a template would leave out is moved or refused', async () => {
    const template = `{% for m in messages %}{% if m.role in ['user', 'assistant'] or (m.role == 'system' and loop.first) %}<|im_start|>{{ m.content }}{% endif %}{% endfor %}`;
    const { sidecar } = await startAll({ gguf: tinyGguf({ template }) });
    const late = [
      ...user('a'),
      { role: 'assistant', content: 'b' },
      { role: 'system', content: 's'.repeat(100) },
      ...user('c'),
    ];
    expect((await sidecar.chat({ messages: late, ...GREEDY })).body.prompt_eval_count).toBeGreaterThan(100);
    const refusals = await Promise.all([
      sidecar.chat({ messages: [{ role: 'context', content: 'lost' }, ...user('a')] }),
      sidecar.chat({ tools: [{ function: { name: 'lost' } }] }),
      sidecar.generate({ suffix: 'lost' }),
    ]);
    expect(refusals.map(({ status, body }) => [status, body.error])).toEqual(
      [/would leave out a message/, /does not support tools/, /does not support insert/].map((words) => [
        400,
        expect.stringMatching(words),
      ]),
    );
  });

  test('a tool that the server would refuse or crash on is put into words, or refused', async () => {
    const call = { name: 'weather', arguments: { city: 'Oslo' } };
    const { sidecar } = await startAll({ gguf: toolGguf({ calls: [call] }) });
    const ask = async (city, { options, ...beside } = {}) => {
      const parameters = { type: 'object', properties: { city }, ...beside };
      const tools = [{ type: 'function', function: { name: 'weather', parameters } }];
      return (await sidecar.chat({ messages: user('Rain?'), tools, options })).body;
    };
    const noRange = { type: 'integer', minimum: 5, maximum: 2 };
    expect((await ask(noRange)).error).toMatch(/the tool "weather" could crash llama-server: .*leaves no integer/);
    expect((await ask(noRange, { anyOf: [{}] })).error).toMatch(/leaves no integer/);
    expect((await ask({ type: 'array', items: {}, minItems: 5, maxItems: 2 })).error).toMatch(/least is above/);
    expect((await ask({ type: 'string', pattern: 'a', minLength: 5, maxLength: 2 })).error).toMatch(/least is above/);
    expect((await ask({ type: 'integer' }, { options: { repeat_penalty: -1 } })).error).toMatch(/must be above 0/);
    for (const pattern of ['^(?=a)*$', '^(?=[)])a$']) {
      const { body } = await sidecar.chat({ format: { type: 'string', pattern } });
      expect(body.error).toMatch(/the output could crash llama-server/);
    }
    const plain = await ask({ type: 'string' });
    for (const keyword of [{ pattern: '^O' }, { pattern: '^*$' }, { pattern: '^(?=a)*$' }, { enum: [] }]) {
      const { message, prompt_eval_count } = await ask({ type: 'string', ...keyword });
      expect(message.tool_calls).toMatchObject([{ function: call }]);
      expect(prompt_eval_count).toBeGreaterThan(plain.prompt_eval_count + JSON.stringify(keyword).length);
    }
  });

  test('a run of characters on which some tokenizers overflow their stack reaches none', async () => {
    const server = { gguf: chatGguf({ contextLength: 32768 }), window: 32768 };
    const { sidecar } = await startAll(server, { context: { tokens: 32768 } });
    const count = (text) => sidecar.call('/v1/messages/count_tokens', { model: 'tiny', messages: user(text) });
    for (const piece of ['a', '字', ' ', '7', '-', '\n/']) {
      const text = piece.repeat(10_001);
      const answers = await Promise.all([
        sidecar.chat({ messages: user(text), ...GREEDY }),
        sidecar.generate({ prompt: text, raw: true, ...GREEDY }),
        sidecar.call('/api/embed', { model: 'tiny', input: text }),
        count(text),
      ]);
      for (const answer of answers)
        expect([answer.status, answer.text]).toEqual([400, expect.stringMatching(/in a row/)]);
    }
    expect((await count(`${'a'.repeat(10_000)} ${'aB3+'.repeat(5000)}`)).body.input_tokens).toBe(FRAME + 30_001);
  });

  test("an assistant's last message is never dropped, and an empty one opens the turn", async () => {
    const { sidecar } = await startAll({ gguf: CHAT });
    const ask = async (last) =>
      (await sidecar.chat({ messages: [...user('a'), { role: 'assistant', content: '', ...last }], ...GREEDY })).body;
    const tool_calls = [{ function: { name: 'lost', arguments: {} } }];
    for (const last of [{ tool_calls }, { tool_calls, content: 'PRE' }, { thinking: 'lost' }])
      expect((await ask(last)).error).toMatch(/would leave out all but its text/);
    expect((await ask()).prompt_eval_count).toBe(FRAME + 1);
  });

  test('half of a surrogate pair is read as Ollama reads it', async () => {
    const { sidecar } = await startAll({ gguf: CHAT });
    const ask = async (content) => {
      const called = {
        role: 'assistant',
        content,
        tool_calls: [{ function: { name: 'look', arguments: { content } } }],
      };
      const messages = [...user(content), called, { role: 'tool', content }];
      const answers = [
        await sidecar.chat({ messages, ...GREEDY }),
        await sidecar.generate({ prompt: content, ...GREEDY }),
      ];
      return answers.map(({ body }) => body.prompt_eval_count);
    };
    expect(await ask('a\ud83d')).toEqual(await ask('a\ufffd'));
    expect(await ask('\\ud83d')).toEqual([expect.any(Number), FRAME + 6]);
  });
});

test('a model that prefers text is made to call a tool, without first talking up to its limit', async () => {
  const call = { name: 'weather', arguments: { city: 'Oslo' } };
  const { sidecar, bare } = await startAll({ gguf: toolGguf({ calls: [call], reluctant: true }), args: ['--metrics'] });
  const tools = [{ type: 'function', function: { name: 'weather', parameters: { type: 'object' } } }];
  const ask = { model: 'tiny', messages: user('hello'), tools, tool_choice: 'required', max_tokens: 200 };
  const { body } = await sidecar.call('/v1/chat/completions', ask);
  expect(body.choices[0].message.tool_calls).toMatchObject([{ function: { name: 'weather' } }]);
  const [, written] = /^llamacpp:tokens_predicted_total (\d+)/m.exec((await bare.call('/metrics')).text);
  expect(Number(written)).toBeLessThan(ask.max_tokens);
});

describe('the window', () => {
  test.each([
    ['a larger one', { window: 4096 }, 300],
    ['a smaller one, and may shift its context', { window: 256, args: ['--context-shift'] }, 256],
  ])('is exact on a server that has %s', async (_, server, window) => {
    const { sidecar } = await startAll({ gguf: CHAT, ...server }, { context: { tokens: 300 } });
    for (const stream of [false, true]) {
      for (const ask of [
        (tokens) => sidecar.chat({ stream, messages: user('x'.repeat(tokens - FRAME)) }),
        (tokens) => sidecar.generate({ stream, raw: true, prompt: 'x'.repeat(tokens) }),
      ]) {
        expect((await ask(window - 5)).body).toMatchObject({
          prompt_eval_count: window - 5,
          eval_count: 5,
          done_reason: 'length',
        });
        const { status, body } = await ask(window);
        expect([status, body.error]).toEqual([
          413,
          expect.stringContaining(`of ${window} tokens is too long for the window of ${window}`),
        ]);
      }
    }
  });

  test('two requests that each fit never fail each other, and short ones still run together', async () => {
    const server = { files: { 'model.gguf': CHAT }, args: ['-m', 'model.gguf', '-c', '2048'] };
    const { sidecar, gate, bare } = await startAll(
      server,
      { context: { tokens: 2048, templateReserve: 64 } },
      { lock: lockOf(CHAT) },
    );
    const pair = (send) => Promise.all(['a', 'b'].map((letter) => send(user(letter.repeat(900)))));
    const alone = await pair((messages) => bare.call('/v1/chat/completions', { messages, max_tokens: 300 }));
    expect(alone.map(({ status }) => status)).toContain(500);
    const gated = await pair((messages) => sidecar.chat({ messages, options: { num_predict: 300 } }));
    expect(gated.map(({ body }) => body.eval_count)).toEqual([300, 300]);

    const leaving = new AbortController();
    const keepAsking = async () => {
      for (;;) await gate.chat({ options: { num_predict: 900 } }, { signal: leaving.signal });
    };
    const askers = Promise.allSettled([keepAsking(), keepAsking()]);
    await busy(bare, 2).finally(() => leaving.abort());
    await askers;
  });

  test('slots of their own are all used, and a client that leaves frees one', async () => {
    const server = { files: { 'model.gguf': CHAT }, args: ['-m', 'model.gguf', '-c', '24576', '-np', '3'] };
    const { gate, bare } = await startAll(server, { context: { tokens: 8192 } }, { lock: lockOf(CHAT) });
    await gate.reaches('Converged');
    const leaving = new AbortController();
    const calls = [1, 2, 3].map(() => gate.chat({}, { signal: leaving.signal }).catch(({ name }) => name));
    await busy(bare, 3);
    leaving.abort();
    expect(await Promise.all(calls)).toEqual(calls.map(() => 'AbortError'));
    await busy(bare, 0);
  });
});

test("OpenAI's and Anthropic's clients, a batch and the strict route are answered", async () => {
  const { sidecar, lock } = await startAll({ gguf: chatGguf({ eos: true }) });
  const provenance = { inference_provenance: { model_digest: lock.digest, verified: 'weights' } };
  const openai = new OpenAI({ baseURL: `${sidecar.url}/v1`, apiKey: 'none' });
  expect(await openai.chat.completions.create({ model: 'tiny', messages: user('hello') })).toMatchObject(provenance);
  expect(await openai.completions.create({ model: 'tiny', prompt: 'hello' })).toMatchObject(provenance);
  expect(await openai.responses.create({ model: 'tiny', input: 'hello' })).toMatchObject(provenance);
  const anthropic = new Anthropic({ baseURL: sidecar.url, apiKey: 'none' });
  const message = await anthropic.messages
    .stream({ model: 'tiny', max_tokens: 9, messages: user('hello') })
    .finalMessage();
  expect(message).toMatchObject({ stop_reason: 'end_turn', usage: { input_tokens: FRAME + 5 } });
  const batch = await sidecar.call('/api/v1/batch', {
    model: 'tiny',
    items: ['a', 'b'].map((id) => ({ id, messages: user(id) })),
  });
  expect(batch.body.results).toMatchObject(
    ['a', 'b'].map((id) => ({ id, finish_reason: 'stop', model_digest: lock.digest })),
  );

  const talking = await startAll({ gguf: toolGguf() });
  await talking.gate.reaches('Converged');
  for (const proxy of [talking.sidecar, talking.gate]) {
    const strict = await proxy.call('/strict/tiny/api/generate', { model: 'tiny', prompt: 'hello', stream: false });
    expect(strict.body).toMatchObject({
      response: ANSWER,
      inference_provenance: { model_digest: talking.lock.digest },
    });
  }
});

test('tokens are counted as they are billed, beyond the window too, and nobody is charged for it', async () => {
  const { sidecar, gate } = await startAll({ gguf: CHAT }, { context: { tokens: 1000 } });
  const tools = [{ name: 'look', input_schema: { type: 'object' } }];
  const asked = { model: 'tiny', system: 'Be brief', messages: user('hello'), tools };
  for (const { url } of [sidecar, gate]) {
    const { messages } = new Anthropic({ baseURL: url, apiKey: 'none' });
    expect((await messages.countTokens({ model: 'tiny', messages: user('x '.repeat(20_000)) })).input_tokens).toBe(
      40_000 + FRAME,
    );
  }
  expect((await clientOf(`http://127.0.0.1:${gate.adminPort}`).call('/metrics')).text).not.toMatch(
    /tokens_total\S* [1-9]/,
  );
  const { messages } = new Anthropic({ baseURL: sidecar.url, apiKey: 'none' });
  expect((await messages.countTokens(asked)).input_tokens).toBe(
    (await messages.create({ ...asked, max_tokens: 1 })).usage.input_tokens,
  );
});

describe('embeddings', () => {
  test("are the bare server's, scaled or not, and an input that is too long is named or cut", async () => {
    const server = { gguf: embeddingGguf(), window: 512, args: ['--embeddings'] };
    const { sidecar, gate, bare, lock } = await startAll(server, { context: { tokens: 64 } });
    const own = async (input, more) => (await bare.call('/v1/embeddings', { input, ...more })).body.data[0].embedding;
    expect((await sidecar.call('/api/embed', { model: 'tiny', input: 'a b' })).body.embeddings).toEqual([
      await own('a b'),
    ]);
    expect((await sidecar.call('/api/embeddings', { model: 'tiny', prompt: 'a b' })).body.embedding).toEqual(
      await own('a b', { embd_normalize: -1 }),
    );
    expect((await sidecar.chat()).body.error).toMatch(/does not support generate or chat/);

    const long = { model: 'tiny', input: ['a', 'b '.repeat(63)] };
    expect((await sidecar.call('/api/embed', long)).body.error).toMatch(
      /input 1 of 65 tokens is too long for the window of 64/,
    );
    gate.pin(pinOf(lock, { context: { tokens: 64, truncateEmbeddings: true } }));
    expect((await gate.call('/api/embed', long)).body).toMatchObject({
      embeddings: [await own('a'), await own('b '.repeat(62))],
      inference_provenance: { truncated_inputs: [1] },
    });
  });
});

describe('reranking', () => {
  const documents = ['a b c', 'x y', 'b'];
  const RERANKER = { gguf: rerankerGguf(), window: 512, args: ['--rerank'] };

  test("gives the bare server's scores in both forms", async () => {
    const { sidecar, gate, bare, lock } = await startAll(RERANKER, { default: true, context: { tokens: 512 } });
    const model = pinOf(lock, { default: true, context: { tokens: 512 } });
    const front = await startFront({ backends: { gpu: { url: gate.url, ...LLAMA_BACKEND } }, model });
    for (const proxy of [sidecar, gate, front]) {
      const asked = { model: 'tiny', query: 'b', documents, top_n: 2 };
      const { results, usage } = (await bare.call('/v1/rerank', asked)).body;
      expect((await proxy.call('/v1/rerank', asked)).body).toMatchObject({
        results,
        usage,
        inference_provenance: { model_digest: lock.digest },
      });
      const tei = { query: 'b', texts: documents, return_text: true };
      expect((await proxy.call('/rerank', tei)).body).toEqual((await bare.call('/rerank', tei)).body);
      expect((await proxy.call('/v1/embeddings', { model: 'tiny', input: 'a' })).body.error.message).toMatch(
        /is a reranker/,
      );
      expect((await proxy.call('/rerank', { query: 'b' })).body.error.message).toMatch(/one of documents and texts/);
    }
  });

  test.each([
    ["the pin's window", [], 32],
    ["the server's batch", ['-b', '32', '-ub', '32'], 512],
  ])('never cuts a pair that is longer than %s', async (_, args, tokens) => {
    const pin = { context: { tokens, truncateEmbeddings: true } };
    const { sidecar } = await startAll({ ...RERANKER, args: ['--rerank', ...args] }, pin);
    const rerank = (words) =>
      sidecar.call('/v1/rerank', { model: 'tiny', query: 'q '.repeat(10), documents: ['a', 'b '.repeat(words)] });
    const room = 32 - (await rerank(1)).body.usage.prompt_tokens / 2;
    expect((await rerank(1 + room)).body.results).toHaveLength(2);
    const { status, body } = await rerank(2 + room);
    expect([status, body.error.message]).toEqual([
      413,
      expect.stringMatching(/input 1 .*too long for the window of 32 tokens/),
    ]);
  });

  test('refuses a query that is too long before the server has copied it for each document', async () => {
    const { sidecar, server } = await startAll(RERANKER, { context: { tokens: 512 } });
    const { status, body } = await sidecar.call('/v1/rerank', { model: 'tiny', query: 'q '.repeat(600), documents });
    expect([status, body.error.message]).toEqual([413, expect.stringContaining('of 602 tokens is too long')]);
    expect(server.log()).not.toMatch(/too large to process|larger than the max/);
  });

  test('is refused for a chat model, which the bare server would score', async () => {
    const { sidecar, bare } = await startAll({ gguf: CHAT, args: ['--rerank'] });
    const asked = { model: 'tiny', query: 'b', documents };
    expect((await bare.call('/v1/rerank', asked)).status).toBe(200);
    expect((await sidecar.call('/v1/rerank', asked)).body.error.message).toMatch(/is not a reranker/);
    expect((await sidecar.call('/api/embed', { model: 'tiny', input: 'a' })).body.error).toMatch(
      /was started to rerank/,
    );
  });
});

test("probes and scrapers need no key and learn no name, and the server's routes that change it are closed", async () => {
  const options = { gate: { callers: 'Authenticated' }, keys: { ana: 'key' } };
  const { gate, server } = await startGated({ server: { gguf: CHAT, args: ['--metrics'] }, ...options });
  expect((await gate.call('/health')).body).toEqual({ status: 'ok' });
  expect((await gate.call('/metrics')).text).toContain('llamacpp:prompt_tokens_total');
  for (const path of ['/health?model=tiny', '/metrics?model=tiny', '/props', '/slots'])
    expect((await gate.call(path)).status).toBe(401);
  const headers = { authorization: 'Bearer key' };
  for (const path of ['/lora-adapters', '/slots/0?action=erase', '/props', '/models/load'])
    expect((await gate.call(path, {}, { headers })).status).toBe(403);
  expect((await gate.chat(GREEDY, { headers })).status).toBe(200);
  await server.kill();
  expect((await gate.call('/health')).status).toBe(503);
});

test('a build outside runtimeVersion is off its pin', async () => {
  const { gate } = await startGated({ server: { gguf: CHAT }, backend: { runtimeVersion: '>=999999' } });
  expect((await gate.chat()).body.error).toMatch(/llama-server is \d+\.0\.0, pinned >=999999/);
});

test('with no gate, a digest is refused and an unverified pin is served', async () => {
  const server = await startLlamaServer({ gguf: CHAT });
  onTestFinished(server.stop);
  const pinned = await startSidecarBefore(server, pinOf(lockOf(CHAT)));
  expect((await pinned.chat()).body.error).toMatch(/no gate stands before this llama-server/);
  const model = { digest: undefined, backends: [{ name: 'gpu', unverified: true }] };
  const bare = await startProxy({ backends: { gpu: { url: server.url, protocol: 'LlamaServer' } }, model });
  expect((await bare.chat(GREEDY)).body.inference_provenance).toMatchObject({ model_digest: null, admission: 'Exact' });
});

test('one pin fails over between an Ollama and a llama-server, each on its own digest', async () => {
  const ollama = await startOllama();
  onTestFinished(ollama.stop);
  const digest = await ollama.create('tiny', { gguf: tinyGguf() });
  const { gate, server, lock } = await startGated({ server: { gguf: CHAT } });
  const sidecar = await startProxy({
    backends: { first: { url: ollama.url, priority: 1 }, second: { url: gate.url, ...LLAMA_BACKEND } },
    model: { digest, backends: [{ name: 'first' }, { name: 'second', digest: lock.digest }] },
  });
  const answered = async (headers) => (await sidecar.chat(GREEDY, { headers })).body.inference_provenance.model_digest;
  const count = (headers) =>
    sidecar.call('/v1/messages/count_tokens', { model: 'tiny', messages: user('hello') }, { headers });
  expect(await answered()).toBe(digest);
  expect((await count()).body.input_tokens).toBe(FRAME + 5);
  expect((await count({ 'modelpin-backend': 'first' })).body.error.message).toMatch(
    /counting tokens needs a backend with protocol LlamaServer/,
  );
  await server.kill();
  expect(await answered({ 'modelpin-prefer': 'second' })).toBe(digest);
  await Promise.all([server.start(), ollama.kill()]);
  expect(await answered()).toBe(lock.digest);
});
