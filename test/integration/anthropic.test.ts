// The official `@anthropic-ai/sdk` package, through the sidecar.

import Anthropic from '@anthropic-ai/sdk';
import { describe, expect, test } from 'vitest';
import { EXACT_VERSIONS } from '../../scripts/lab/ollama.ts';
import { done } from '../support/scripted-ollama.ts';
import {
  CALLS,
  CITY,
  COLOUR,
  calls,
  says,
  startScriptedModel,
  TOOL_TURNS,
  toolHistory,
  WINDOW,
  withRealOllama,
} from '../support/sdk-lab.ts';

const connect = ({ url }) => new Anthropic({ baseURL: url, apiKey: 'unused', maxRetries: 0 });
const messages = [{ role: 'user', content: 'Well?' }];
const usual = { model: 'tiny', max_tokens: 8, messages };
const tools = ['weather', 'time'].map((name) => ({ name, input_schema: CITY }));
const eventsOf = async (proxy, request) =>
  Array.fromAsync(await connect(proxy).messages.create({ ...usual, ...request, stream: true }));

/** The history after a turn that ends in two calls, with their results. */
function historyAfter(content) {
  const results = content
    .slice(-2)
    .map(({ id }, index) => ({ type: 'tool_result', tool_use_id: id, content: ['rain', 'noon'][index] }));
  return [...messages, { role: 'assistant', content }, { role: 'user', content: results }];
}

const WAYS = [
  ['whole', (proxy, request) => connect(proxy).messages.create({ ...usual, ...request })],
  [
    'streamed',
    (proxy, request) =>
      connect(proxy)
        .messages.stream({ ...usual, ...request })
        .finalMessage(),
  ],
  [
    'streamed as a beta',
    (proxy, request) =>
      connect(proxy)
        .beta.messages.stream({ ...usual, ...request })
        .finalMessage(),
  ],
];

// 0.13.5 has no /v1/messages of its own.
describe.each(EXACT_VERSIONS)('with Ollama %s', (version) => {
  const lab = withRealOllama(version);

  test.each(WAYS)('parallel tool calls make a round trip, %s', async (_, ask) => {
    const proxy = await lab.startCaller();
    const request = { model: 'caller', tools };
    const { content, stop_reason } = await ask(proxy, request);
    expect([stop_reason, content.map(({ name, input }) => ({ name, arguments: input }))]).toEqual(['tool_use', CALLS]);

    expect(await ask(proxy, { ...request, messages: historyAfter(content) })).toMatchObject({
      content: [{ text: 'Rain at noon' }],
      stop_reason: 'end_turn',
      usage: { input_tokens: await lab.toolPromptTokens() },
    });
  });

  test.each(WAYS)("a message is Ollama's own answer, %s", async (_, ask) => {
    const direct = await lab.direct('/api/chat', { messages: [{ role: 'system', content: 'Be brief' }, ...messages] });
    expect(await ask(await lab.start(), { system: 'Be brief' })).toMatchObject({
      role: 'assistant',
      content: [{ type: 'text', text: direct.message.content }],
      stop_reason: 'max_tokens',
      usage: { input_tokens: direct.prompt_eval_count, output_tokens: 8 },
    });
  });

  test.each([false, true])(
    "the SDK's tool runner completes a loop on the whole history (stream: %s)",
    async (stream) => {
      const results = { weather: 'rain', time: 'noon' };
      const runnable = tools.map(({ name }) => ({
        name,
        input_schema: CITY,
        parse: (input) => input,
        run: () => results[name],
      }));
      const { beta } = connect(await lab.startCaller());
      expect(await beta.messages.toolRunner({ ...usual, model: 'caller', tools: runnable, stream })).toMatchObject({
        content: [{ text: 'Rain at noon' }],
        usage: { input_tokens: await lab.toolPromptTokens() },
      });
    },
  );

  test('a message is JSON that fits its schema', async () => {
    const output_config = { format: { type: 'json_schema', schema: COLOUR } };
    const { content, stop_reason } = await connect(await lab.start()).messages.create({
      ...usual,
      max_tokens: 400,
      output_config,
    });
    expect([stop_reason, JSON.parse(content[0].text)]).toEqual([
      'end_turn',
      { colour: expect.stringMatching(/^(red|green)$/) },
    ]);
  });

  test('an over-long prompt raises a 413', async () => {
    await expect(eventsOf(await lab.start(), { system: 'x'.repeat(WINDOW) })).rejects.toMatchObject({
      status: 413,
      error: { type: 'error', error: { type: 'request_too_large', code: 'context_exceeded' } },
    });
  });
});

describe.each(WAYS)('with a scripted model, %s', (_, ask) => {
  test('thinking, text and calls go back to the backend as one turn', async () => {
    const proxy = await startScriptedModel(TOOL_TURNS);
    const request = { tools, max_tokens: 2048, thinking: { type: 'enabled', budget_tokens: 1024 } };
    const { content, stop_reason } = await ask(proxy, request);
    expect([stop_reason, ...content.map(({ type }) => type)]).toEqual([
      'tool_use',
      'thinking',
      'text',
      'tool_use',
      'tool_use',
    ]);

    const ids = content.slice(2).map(({ id }) => id);
    await ask(proxy, { ...request, messages: historyAfter(content) });
    expect(proxy.sent()).toMatchObject({ think: true, messages: toolHistory(ids) });
    expect(proxy.sent().messages[1].thinking).toBe('Two cities');
  });

  test('a cut answer says so, though it holds a tool call', async () => {
    const proxy = await startScriptedModel([[calls('time', 'Rome'), done({ done_reason: 'length' })]]);
    expect(await ask(proxy, { tools })).toMatchObject({ stop_reason: 'max_tokens', content: [{ name: 'time' }] });
  });
});

test('each block stops before the next starts', async () => {
  const events = await eventsOf(await startScriptedModel(TOOL_TURNS), { tools });
  const block = (index) => ['start', 'delta', 'stop'].map((step) => `content_block_${step}${index}`);
  const steps = events.map(({ type, index = '' }) => type + index).filter((step, at, all) => step !== all[at - 1]);
  expect(steps).toEqual(['message_start', ...[0, 1, 2, 3].flatMap(block), 'message_delta', 'message_stop']);
});

test.each([['the iterator', eventsOf], ...WAYS.slice(1)])('a stream that is cut raises: %s', async (_, read) => {
  await expect(read(await startScriptedModel([[says('half')]]))).rejects.toMatchObject({
    status: undefined,
    error: { error: { type: 'api_error', message: expect.stringContaining('the answer stopped before it was done') } },
  });
});

test("an unknown path under /v1/messages gets Anthropic's error, not OpenAI's, as does a count on Ollama", async () => {
  const client = connect(await startScriptedModel([]));
  await expect(client.messages.batches.list()).rejects.toMatchObject({
    status: 404,
    error: { type: 'error', error: { type: 'not_found_error' } },
  });
  await expect(client.messages.countTokens({ model: 'tiny', messages })).rejects.toMatchObject({
    status: 400,
    error: { error: { type: 'invalid_request_error', message: expect.stringContaining('protocol LlamaServer') } },
  });
});
