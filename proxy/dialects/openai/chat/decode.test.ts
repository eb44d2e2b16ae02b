import { expect, test } from 'vitest';
import { decodeChat } from './decode.ts';

const decode = (body) => decodeChat({ model: 'tiny', messages: [{ role: 'user', content: 'hi' }], ...body }).request;
const saying = (part) => ({ messages: [{ role: 'user', content: [{ type: 'text', text: 'hi' }, part] }] });
const calling = (input) => ({
  messages: [
    { role: 'assistant', content: null, tool_calls: [{ id: 'a', function: { name: 'sun', arguments: input } }] },
  ],
});
const tools = [{ type: 'function', function: { name: 'sun', description: null, strict: true } }];

test("nulls, spelled-out defaults and harmless extras leave the pin's defaults in force", () => {
  const nulls = { temperature: null, max_tokens: null, tools: null, response_format: null, stream: null, audio: null };
  const defaults = { n: 1, stop: [], logit_bias: {}, logprobs: false, modalities: ['text'], functions: [] };
  const extras = { user: 'me', store: true, metadata: {}, service_tier: 'auto', options: { num_ctx: 9 } };
  expect(decode({ ...nulls, ...defaults, ...extras })).toEqual({
    kind: 'chat',
    stream: false,
    messages: [{ role: 'user', text: 'hi' }],
    sampling: {},
  });
});

test.each([
  [{ temperature: 0, top_k: 3, stop: 'END' }, { sampling: { temperature: 0, top_k: 3, stop: ['END'] } }],
  [{ max_tokens: 5 }, { outputTokens: 5 }],
  [{ max_tokens: 5, max_completion_tokens: 7 }, { outputTokens: 7 }],
  [{ max_tokens: -1 }, { outputTokens: 'most' }],
  [{ response_format: { type: 'json_object' } }, { format: 'json' }],
  [{ response_format: { type: 'text' } }, { format: undefined }],
  [{ reasoning_effort: 'none' }, { think: false }],
  [{ reasoning: { effort: 'xhigh' } }, { think: 'max' }],
  [{ logprobs: true }, { logprobs: 0 }],
  [{ tools }, { tools: [{ name: 'sun' }] }],
  [{ tools, tool_choice: 'none' }, { tools: undefined }],
  [{ messages: [{ role: 'developer', content: 'Be brief' }] }, { messages: [{ role: 'system' }] }],
  [
    { messages: [{ role: 'assistant', refusal: 'No', reasoning_content: 'Hm' }] },
    { messages: [{ text: 'No', thinking: 'Hm' }] },
  ],
  [saying({ type: 'text', text: 'there' }), { messages: [{ text: 'hi\n\nthere' }] }],
  [saying({ type: 'image_url', image_url: 'data:image/png;base64,AAAA' }), { messages: [{ images: ['AAAA'] }] }],
  [calling('{"at":null}'), { messages: [{ toolCalls: [{ arguments: { at: null } }] }] }],
  [calling(''), { messages: [{ toolCalls: [{ arguments: {} }] }] }],
])('%j is translated', (body, request) => {
  expect(decode(body)).toMatchObject(request);
});

test.each([
  [{ messages: [] }, 'messages: must not be empty'],
  [{ messages: undefined }, 'messages: must be a list'],
  [{ messages: [{ role: 'user' }] }, 'messages[0].content:'],
  [{ messages: [{ content: 'x' }] }, 'messages[0].role: must be a string'],
  [{ messages: [{ role: 'assistant', audio: { id: 'a' } }] }, 'messages[0].audio: is refused'],
  [saying({ type: 'input_audio', input_audio: { data: 'AAAA' } }), 'content[1].input_audio.data: must be a WAV or MP3'],
  [saying({ type: 'file' }), '"file" is not supported'],
  [saying({ type: 'constructor' }), '"constructor" is not supported'],
  [saying({ type: 'image_url', image_url: { url: 'https://example.com/a.png' } }), 'image_url.url: must be a data:'],
  [saying({ type: 'image_url', image_url: { url: 'data:image/png;base64,' } }), 'image_url.url: holds no image'],
  [calling('{"at":'), 'messages[0].tool_calls[0].function.arguments: must be a JSON object'],
  [{ n: 2 }, 'n: is refused'],
  [{ logit_bias: { 1: 5 } }, 'logit_bias: is refused'],
  [{ tool_choice: 'required' }, 'tool_choice: requires a call'],
  [{ tool_choice: tools[0] }, 'tool_choice: names no tool'],
  [{ tools: [{ type: 'shell' }] }, 'tools[0].type: "shell" is not supported'],
  [{ functions: [{ name: 'sun' }] }, 'functions: is refused'],
  [{ modalities: ['text', 'audio'] }, 'modalities: is refused'],
  [{ max_completion_tokens: 0 }, 'max_completion_tokens: must be at least 1'],
  [{ response_format: { type: 'json_schema', json_schema: {} } }, 'response_format.json_schema.schema:'],
])('what cannot be honoured is a 400 that names it (%#)', (body, message) => {
  expect(() => decode(body)).toThrow(
    expect.objectContaining({ status: 400, message: expect.stringContaining(message) }),
  );
});
