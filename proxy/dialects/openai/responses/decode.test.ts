import { expect, test } from 'vitest';
import { decodeResponse } from './decode.ts';

const decode = (body) => decodeResponse({ model: 'tiny', input: 'hi', ...body }).request;
const saying = (part) => ({ input: [{ role: 'user', content: [part] }] });

test("nulls, spelled-out defaults and harmless extras leave the pin's defaults in force", () => {
  const idle = { previous_response_id: null, background: false, truncation: 'disabled', text: { verbosity: 'low' } };
  const extras = { store: true, include: ['reasoning.encrypted_content'], reasoning: { summary: 'auto' } };
  expect(decode({ ...idle, ...extras, instructions: 'Be brief', top_logprobs: 0 })).toEqual({
    kind: 'chat',
    stream: false,
    messages: [
      { role: 'system', text: 'Be brief' },
      { role: 'user', text: 'hi' },
    ],
    sampling: {},
  });
});

test("another server's output is taken back as one turn, and a result may hold an image", () => {
  const picture = { type: 'input_image', image_url: 'data:image/png;base64,AAAA', file_id: null, detail: 'auto' };
  const input = [
    { type: 'reasoning', id: 'rs_1', summary: [{ type: 'summary_text', text: 'Hm' }], encrypted_content: 'Hm' },
    { id: 'msg_1', role: 'assistant', status: 'completed', content: [{ type: 'output_text', text: 'Looking' }] },
    { type: 'function_call', id: 'fc_1', call_id: 'a', name: 'look', arguments: '{}' },
    { type: 'function_call_output', call_id: 'a', output: [{ type: 'input_text', text: 'This' }, picture] },
  ];
  expect(decode({ input }).messages).toEqual([
    { role: 'assistant', text: 'Looking', thinking: 'Hm', toolCalls: [{ id: 'a', name: 'look', arguments: {} }] },
    { role: 'tool', text: 'This', images: ['AAAA'], toolCallId: 'a', toolName: 'look' },
  ]);
});

test.each([
  [{ input: '' }, 'input: must not be empty'],
  [{ input: [], instructions: 'Speak' }, 'input: must not be empty'],
  [{ input: undefined, previous_response_id: 'resp_1' }, 'previous_response_id: is refused'],
  [{ conversation: { id: 'conv_1' } }, 'conversation: is refused'],
  [{ prompt: { id: 'pmpt_1' } }, 'prompt: is refused'],
  [{ background: true }, 'background: is refused'],
  [{ truncation: 'middle' }, 'truncation: '],
  [{ context_management: [{ type: 'compaction' }] }, 'context_management: is refused'],
  [{ tool_choice: { type: 'function', name: 'look' } }, 'tool_choice: names no tool'],
  [{ tools: [{ type: 'local_shell' }] }, 'tools[0].type: "local_shell" is not supported'],
  [{ input: [{ id: 'msg_1' }] }, 'input[0].type: "item_reference" is not supported'],
  [{ input: [{ type: 'reasoning', summary: [], encrypted_content: 'x' }] }, 'input[0].encrypted_content: is refused'],
  [saying({ type: 'input_file' }), 'input[0].content[0].type: "input_file" is not supported'],
  [saying({ type: 'input_image', file_id: 'file_1' }), 'input[0].content[0].file_id: is refused'],
  [saying({ type: 'input_image', image_url: 'https://example.com/a.png' }), 'image_url: must be a data: URL'],
])('what cannot be honoured is a 400 that names it (%#)', (body, message) => {
  expect(() => decode(body)).toThrow(
    expect.objectContaining({ status: 400, message: expect.stringContaining(message) }),
  );
});

test('a hosted tool is forbidden', () => {
  expect(() => decode({ tools: [{ type: 'file_search' }] })).toThrow(expect.objectContaining({ status: 403 }));
});

test("Codex's own items are read", () => {
  const update = (effort) => ({ type: 'configuration_update', reasoning: { effort } });
  const input = [
    update('high'),
    { type: 'agent_message', author: '/root/a', recipient: '/root', content: [{ type: 'input_text', text: 'Done' }] },
    { type: 'function_call_output', name: 'notify', output: 'Build failed' },
    { role: 'user', content: [{ type: 'input_audio', audio_url: 'data:audio/mpeg;base64,SUQz' }] },
    update('none'),
    update(null),
  ];
  expect(decode({ input, reasoning: { effort: 'low' } })).toMatchObject({
    think: false,
    messages: [
      { role: 'user', text: 'Message from /root/a to /root:\n\nDone' },
      { role: 'user', text: 'Output of notify:\n\nBuild failed' },
      { role: 'user', images: ['SUQz'] },
    ],
  });
});

test.each([
  [
    { type: 'agent_message', content: [{ type: 'encrypted_content', encrypted_content: 'gAAAAABo-x_9Zg==' }] },
    'input[0].content[0].encrypted_content: is refused',
  ],
  [{ type: 'function_call_output', output: 'x' }, 'input[0].call_id: is required'],
  [{ type: 'compaction', encrypted_content: 'x' }, '"compaction" is not supported'],
  [{ role: 'user', content: [{ type: 'input_audio', audio_url: 'a.mp3' }] }, 'input[0].content[0].input_audio'],
])('an item of Codex that cannot be read is a 400 (%#)', (item, message) => {
  expect(() => decode({ input: [item] })).toThrow(message);
});
