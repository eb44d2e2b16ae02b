// Whole, as far as templates go: a message reaches the model, or the request is refused.

import { text } from 'node:stream/consumers';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { EXACT_VERSIONS, startOllama } from '../../scripts/lab/ollama.ts';
import { startHttpServer } from '../support/http-server.ts';
import { loggedRequest } from '../support/request-log.ts';
import { startScripted } from '../support/scripted-ollama.ts';
import { clientOf, startProxy } from '../support/sidecar.ts';

const only = (...roles) =>
  `{{ range .Messages }}{{ if eq .Role ${roles.map((role) => `"${role}"`).join(' ')} }}[{{ .Role }}]{{ .Content }}{{ end }}{{ end }}`;
const MODELS = {
  every: {},
  coder: { template: null, renderer: 'qwen3-coder', parser: 'qwen3-coder' },
  deaf: { template: only('user', 'assistant') },
  reader: { template: only('system', 'user', 'assistant', 'document') },
};
const CALLS =
  '{{ range .ToolCalls }}<call>{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}{{ end }}';
const withTools = (assistant, tool = '{{ .Content }}') =>
  `{{ .Tools }}{{ range .Messages }}{{ if eq .Role "assistant" }}[a]${assistant}{{ else if eq .Role "tool" }}${tool}{{ else if eq .Role "user" }}{{ .Content }}{{ end }}{{ end }}`;
const ODD_MODELS = {
  late: `{{ range $i, $_ := .Messages }}{{ if eq .Role "user" }}{{ if eq (len (slice $.Messages $i)) 1 }}{{ $.System }}{{ end }}{{ .Content }}{{ else if eq .Role "assistant" }}{{ .Content }}{{ end }}{{ end }}`,
  legacy: '[U]{{ .Prompt }}[A]{{ .Response }}',
  talker: withTools(`{{ if .Content }}{{ .Content }}{{ else if .ToolCalls }}${CALLS}{{ end }}`),
  caller: withTools(`{{ if .ToolCalls }}${CALLS}{{ else }}{{ .Content }}{{ end }}`),
  both: withTools(`{{ .Content }}{{ if .ToolCalls }}${CALLS}{{ end }}`),
  forgetful: withTools(`{{ .Content }}{{ if .ToolCalls }}${CALLS}{{ end }}`, ''),
  controlled: `{{ range .Messages }}{{ if and (eq .Role "control") (eq .Content "thinking") }}Think.{{ else if eq .Role "user" }}{{ .Content }}{{ end }}{{ end }}`,
};
const chat = (...pairs) => pairs.map((pair) => ({ role: pair.split(':')[0], content: pair.split(':')[1] }));
const LONG_CHAT = chat('system:Be brief.', 'user:Hei', 'assistant:Hallo', 'system:In Norwegian.', 'user:Rain?');

describe.each(EXACT_VERSIONS)('on Ollama %s', (version) => {
  let ollama;
  const models = [];
  beforeAll(async () => {
    ollama = await startOllama({ version, env: { OLLAMA_MAX_LOADED_MODELS: '4' } });
    const odd = Object.entries(ODD_MODELS).map(([model, template]) => [model, { template }]);
    for (const [model, settings] of [...Object.entries(MODELS), ...odd]) {
      const digest = await ollama.create(model, { gguf: tinyGguf({ seed: models.length }), ...settings });
      models.push({ model, digest, context: { tokens: 512, defaultOutputTokens: 1 } });
    }
  });
  afterAll(() => ollama.stop());

  /** A sidecar whose calls to Ollama are noted on their way. `rendered` is what the model read of the last. */
  async function start() {
    const direct = clientOf(ollama.url);
    const calls = [];
    const tap = await startHttpServer(async (request, response) => {
      const body = await text(request);
      if (/^\/api\/(chat|generate)/.test(request.url)) calls.push({ path: request.url, ...JSON.parse(body) });
      const reply = await direct.call(request.url, body || undefined);
      response.writeHead(reply.status).end(reply.text);
    });
    const proxy = await startProxy({ backends: { gpu: { url: tap.url } }, models });
    const rendered = async () => {
      const { path, ...body } = calls.at(-1);
      return (await direct.call(path, { ...body, _debug_render_only: true })).body._debug_info.rendered_template;
    };
    return { proxy, calls, rendered };
  }

  test('a second system message reaches a model whose renderer keeps only the first', async () => {
    const { proxy, rendered } = await start();
    const input = chat('developer:Answer in Norwegian.', 'user:Is it raining in Oslo?');
    expect((await proxy.call('/v1/responses', { model: 'coder', instructions: 'Be brief.', input })).status).toBe(200);
    expect(await rendered()).toContain('system\nBe brief.\n\nAnswer in Norwegian.<|im_end|>');

    const request = {
      model: 'coder',
      messages: LONG_CHAT,
      _debug_render_only: true,
      options: { num_ctx: 512 },
      shift: false,
    };
    expect((await clientOf(ollama.url).chat(request)).text).not.toContain('Norwegian');
  });

  test.each(Object.keys(MODELS))('%s reads every message, wherever the system ones are', async (model) => {
    const { proxy, rendered } = await start();
    for (const messages of [
      LONG_CHAT,
      chat('system:one', 'user:two'),
      chat('user:one', 'system:two'),
      chat('system:one', 'user:two', 'system:three'),
      chat('user:one', 'assistant:two', 'system:three', 'user:four', 'assistant:five', 'system:six', 'user:seven'),
    ]) {
      expect((await proxy.chat({ model, messages })).status).toBe(200);
      const prompt = await rendered();
      expect(messages.filter(({ content }) => !prompt.includes(content))).toEqual([]);
    }
    await proxy.generate({ model, system: 'Be brief.', prompt: 'Rain?' });
    expect(await rendered()).toMatch(/Be brief\..*Rain\?/s);
  });

  const calling = (content) => ({
    role: 'assistant',
    content,
    tool_calls: [{ function: { name: 'weather', arguments: { city: 'Oslo' } } }],
  });
  const history = (...turns) => [...chat('user:Rain?'), ...turns, ...chat('tool:Pouring')];
  test.each([
    ['late', chat('system:Brief', 'user:Rain?', 'assistant:Sure'), /Brief.*Rain.*Sure/s],
    ['legacy', chat('user:Rain?', 'assistant:', 'user:Go on'), /Rain.*Go on/s],
    ['controlled', chat('control:thinking', 'user:Rain?'), /Think.*Rain/s],
    ['every', [...Array.from({ length: 9 }, (_, n) => chat(`document ${n}:${n}`)[0]), ...chat('user:Rain?')], /8/],
    ...['talker', 'caller', 'both'].flatMap((model) => [
      [model, history(calling('Looking')), /Rain.*Looking.*Oslo.*Pouring/s],
      [model, history(...chat('assistant:Looking'), calling('')), /Rain.*Looking.*Oslo.*Pouring/s],
    ]),
  ])('%s reads all of a chat that it would print in part (%#)', async (model, messages, expected) => {
    const { proxy, rendered } = await start();
    expect((await proxy.chat({ model, messages })).status).toBe(200);
    expect(await rendered()).toMatch(expected);
  });

  test.each([
    ['forgetful', history(calling('')), 'tool calls or results'],
    ['controlled', chat('control:shouting', 'user:Rain?'), 'would leave out a message'],
  ])('%s refuses what it cannot be made to read', async (model, messages, cause) => {
    const { status, text } = await (await start()).proxy.chat({ model, messages });
    expect([status, text]).toEqual([400, expect.stringContaining(cause)]);
  });

  test('messages that are printed stay where they are, and the template is asked once', async () => {
    const { proxy, calls } = await start();
    const longer = [...LONG_CHAT, ...chat('assistant:Ja', 'user:Takk')];
    for (const messages of [LONG_CHAT, longer]) await proxy.chat({ model: 'every', messages });
    expect(calls).toMatchObject([{ _debug_render_only: true }, { messages: LONG_CHAT }, { messages: longer }]);
    expect(JSON.stringify(calls[0])).not.toContain('Norwegian');
  });

  test.each(['/api/chat', '/v1/chat/completions'])(
    '%s passes a role that the template reads, and refuses one that it skips',
    async (path) => {
      const { proxy, rendered } = await start();
      const messages = chat('document:Oslo has rain.', 'user:Is it raining in Oslo?');
      expect((await proxy.call(path, { model: 'reader', messages })).status).toBe(200);
      expect(await rendered()).toContain('[document]Oslo has rain.');

      const { status, text, headers } = await proxy.call(path, { model: 'deaf', messages });
      expect([status, text]).toEqual([400, expect.stringContaining('messages[0].role: \\"document\\"')]);
      await loggedRequest(proxy, { headers });
      expect(JSON.stringify(proxy.logs)).not.toContain('document');
    },
  );
});

describe('a template that', () => {
  const start = async (render) => {
    const ollama = await startScripted({ render });
    return { ollama, proxy: await startProxy({ backends: { gpu: { url: ollama.url } } }) };
  };
  const print = ({ body, end }) => end({ _debug_info: { rendered_template: JSON.stringify(body.messages) } });

  test('raises an error on a later system message gets it at the start', async () => {
    const { ollama, proxy } = await start((exchange) =>
      exchange.body.messages.slice(1).some(({ role }) => role === 'system')
        ? exchange.fail(500, 'Jinja Exception')
        : print(exchange),
    );
    await proxy.chat({ messages: LONG_CHAT });
    expect(ollama.prompts()[0].body.messages).toEqual(
      chat('system:Be brief.\n\nIn Norwegian.', 'user:Hei', 'assistant:Hallo', 'user:Rain?'),
    );
  });

  test('could not be asked is asked again', async () => {
    const { ollama, proxy } = await start(({ fail }) => fail(500, 'the model did not load'));
    expect((await proxy.chat({ messages: LONG_CHAT })).status).toBe(502);
    ollama.render = print;
    await proxy.chat({ messages: LONG_CHAT });
    expect(ollama.prompts()).toMatchObject([{ body: { messages: LONG_CHAT } }]);
  });

  test('fails once is not taken to leave anything out', async () => {
    const { ollama, proxy } = await start(({ fail }) => {
      ollama.render = print;
      fail(500, 'the runner has terminated');
    });
    expect((await proxy.chat({ messages: chat('document:a', 'user:b') })).status).toBe(200);
  });

  test('is not shown keeps its system messages, and takes no other role', async () => {
    const { ollama, proxy } = await start(({ end }) => end({ done: true }));
    expect((await proxy.chat({ messages: chat('document:a', 'user:b') })).status).toBe(400);
    await proxy.chat({ messages: LONG_CHAT });
    expect(ollama.prompts()).toMatchObject([{ body: { messages: LONG_CHAT } }]);
  });
});
