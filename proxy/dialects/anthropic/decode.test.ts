import { expect, test } from 'vitest';
import { decodeMessages } from './decode.ts';

const usual = { model: 'tiny', max_tokens: 9, messages: [{ role: 'user', content: 'hi' }] };
const decode = (body) => decodeMessages({ ...usual, ...body }).request;
const saying = (block, role = 'user') => ({ messages: [{ role, content: [block] }] });
const text = (words) => ({ type: 'text', text: words, cache_control: { type: 'ephemeral' } });
const picture = { type: 'image', source: { type: 'base64', media_type: 'image/png', data: 'AAAA' } };
const tools = [{ name: 'look', input_schema: { type: 'object' } }];

test("a coding agent's request keeps all its words, and loses only its hints", () => {
  const request = decode({
    system: [text('You code.'), text('Be brief.')],
    metadata: { user_id: 'me' },
    context_management: { edits: [{ type: 'clear_thinking_20251015', keep: 'all' }] },
    thinking: { type: 'adaptive' },
    output_config: { effort: 'high' },
    temperature: null,
    messages: [
      { role: 'user', content: [picture, text('Fix it')] },
      {
        role: 'assistant',
        content: [
          { type: 'thinking', thinking: 'Hm', signature: 'x' },
          { type: 'tool_use', id: 'a', name: 'look', input: { at: null } },
        ],
      },
      {
        role: 'user',
        content: [
          { type: 'tool_result', tool_use_id: 'a', is_error: true, content: [text('Dark'), picture] },
          text('Again'),
        ],
      },
    ],
  });
  expect(request).toEqual({
    kind: 'chat',
    stream: false,
    outputTokens: 9,
    sampling: {},
    think: 'high',
    thinkIfAble: true,
    messages: [
      { role: 'system', text: 'You code.\n\nBe brief.' },
      { role: 'user', text: 'Fix it', images: ['AAAA'] },
      { role: 'assistant', text: '', thinking: 'Hm', toolCalls: [{ id: 'a', name: 'look', arguments: { at: null } }] },
      { role: 'tool', text: 'Error: Dark', images: ['AAAA'], toolCallId: 'a', toolName: 'look' },
      { role: 'user', text: 'Again' },
    ],
  });
});

test.each([
  [{ top_k: 3, stop_sequences: ['END'] }, { sampling: { top_k: 3, stop: ['END'] } }],
  [{ thinking: { type: 'disabled' } }, { think: false }],
  [{ output_format: { type: 'json_schema', schema: { type: 'string' } } }, { format: { type: 'string' } }],
  [{ tools }, { tools: [{ name: 'look', parameters: { type: 'object' } }] }],
  [{ tools, tool_choice: { type: 'none' } }, { tools: undefined }],
  [
    { tools: [{ ...tools[0], description: 'Looks', input_examples: [{ at: 1 }] }] },
    { tools: [{ description: 'Looks\nExample input: {"at":1}' }] },
  ],
])('%j is translated', (body, request) => {
  expect(decode(body)).toMatchObject(request);
});

test('parallel calls can be turned off', () => {
  const tool_choice = { type: 'auto', disable_parallel_tool_use: true };
  expect([usual, { ...usual, tool_choice }].map((body) => decodeMessages(body).parallelCalls)).toEqual([true, false]);
});

test.each([
  [{ messages: [] }, 'messages: must not be empty'],
  [{ max_tokens: 0 }, 'max_tokens:'],
  [{ tool_choice: { type: 'any' } }, 'tool_choice: requires a call, but there are no tools'],
  [{ tools: [{ type: 'bash_20250124', name: 'bash' }] }, 'tools[0].type: "bash_20250124" is not supported'],
  [{ container: 'box' }, 'container: is refused'],
  [saying({ type: 'document' }), 'messages[0].content[0].type: "document" is not supported'],
  [saying({ type: 'image', source: { type: 'url' } }), 'messages[0].content[0].source.type: "url" is not supported'],
  [saying({ type: 'redacted_thinking' }, 'assistant'), '"redacted_thinking" is not supported'],
  [saying({ type: 'tool_result', tool_use_id: 'a', content: [{ type: 'document' }] }), 'content[0].content[0].type:'],
])('what cannot be honoured is a 400 that names it (%#)', (body, message) => {
  expect(() => decode(body)).toThrow(
    expect.objectContaining({ status: 400, message: expect.stringContaining(message) }),
  );
});

test('a hosted tool is forbidden', () => {
  expect(() => decode({ tools: [{ type: 'web_search_20250305' }] })).toThrow(expect.objectContaining({ status: 403 }));
});

const BILLING = 'x-anthropic-billing-header: cc_version=2.1.308.b26; cc_entrypoint=sdk-py;';

test.each([[[text(BILLING), text('You code.')]], [`${BILLING} cch=a5145;You code.`], [`${BILLING}\n\nYou code.`]])(
  "Claude Code's billing header is left out, and what follows it stays (%#)",
  (system) => {
    expect(decode({ system }).messages[0]).toEqual({ role: 'system', text: 'You code.' });
  },
);

test('a billing header alone makes no system message', () => {
  expect(decode({ system: [text(BILLING)] }).messages).toEqual([{ role: 'user', text: 'hi' }]);
});

test.each([`Explain ${BILLING}`, 'x-anthropic-billing-header: what is it for?'])('a mention stays: %s', (system) => {
  const { messages } = decode({ system, ...saying(text(BILLING)) });
  expect(messages.map(({ text }) => text)).toEqual([system, BILLING]);
});
