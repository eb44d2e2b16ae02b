import { expect, test } from 'vitest';
import { decodeChat, decodeEmbed, decodeGenerate } from './decode.ts';

const model = 'tiny';

test('keys fold as Go folds them, except inside options', () => {
  const body = {
    MODEL: model,
    ſyſtem: 'be brief',
    '\u212Aeep_alive': '5m',
    Options: { seed: 1, TOP_K: 2 },
    prompt: 'hi',
  };
  expect(decodeGenerate(body)).toEqual({
    model,
    request: {
      kind: 'completion',
      stream: true,
      prompt: 'hi',
      system: 'be brief',
      keepAlive: '5m',
      sampling: { seed: 1 },
    },
  });
  expect(decodeChat({ model, messages: [{ Role: 'USER', Content: 'hi' }] }).request.messages).toEqual([
    { role: 'user', text: 'hi' },
  ]);
});

test('null, and the empty values that Go clients send, mean absent', () => {
  const body = {
    model,
    prompt: 'hi',
    template: '',
    format: '',
    options: null,
    stream: null,
    images: null,
    think: null,
  };
  expect(decodeGenerate(body).request).toEqual({ kind: 'completion', stream: true, prompt: 'hi', sampling: {} });
});

test('a schema passes as it came, whatever its keys', () => {
  const format = JSON.parse('{"properties":{"__proto__":{},"Name":{},"name":{"const":null}}}');
  expect(JSON.stringify(decodeGenerate({ model, format }).request.format)).toBe(JSON.stringify(format));
});

test.each([
  [decodeGenerate, { model: undefined }, 'model: must be the name of a model'],
  [decodeGenerate, { Model: 'other' }, 'model: is given in two spellings'],
  [decodeGenerate, { truncate: false, Truncate: true }, 'truncate: is given in two spellings'],
  [decodeGenerate, { prompt: 5 }, 'prompt: expected string, received number'],
  [decodeGenerate, { template: '{{ .Prompt }}' }, 'template: is refused'],
  [decodeGenerate, { format: 'yaml' }, 'format: must be "json" or a JSON schema'],
  [decodeGenerate, { keep_alive: 'soon' }, 'keep_alive: must be a duration'],
  [decodeGenerate, { options: { temperature: '0' } }, 'options.temperature: expected number'],
  [decodeGenerate, { context: [1, -1] }, 'context[1]:'],
  [decodeGenerate, { images: ['data:image/png;base64,AAAA'] }, 'images[0]: must be base64'],
  [decodeChat, { messages: 'hi' }, 'messages: must be a list'],
  [decodeChat, { messages: [{ role: 'user', content: 'a', Content: 'b' }] }, 'messages[0].content: is given in two'],
  [decodeChat, { messages: [{ role: 'user' }, { role: 'user', content: [] }] }, 'messages[1].content: expected string'],
  [decodeChat, { messages: [{ content: 'hi' }] }, 'messages[0].role:'],
  [decodeChat, { tools: [{ type: 'function' }] }, 'tools[0].function: is required'],
  [decodeEmbed, { input: ['a', 1] }, 'input[1]: expected string'],
])('a bad field is a 400 that names it (%#)', (decode, body, message) => {
  expect(() => decode({ model, ...body })).toThrow(
    expect.objectContaining({ status: 400, message: expect.stringContaining(message) }),
  );
});

test.each([
  [decodeGenerate, { Messages: [{ role: 'user', content: 'hi' }] }, '/api/chat'],
  [decodeChat, { prompt: 'hi' }, '/api/generate'],
  [decodeEmbed, { prompt: 'hi' }, 'input'],
])(
  "another route's prompt is refused, where Ollama would load the model and answer nothing (%#)",
  (decode, body, hint) => {
    expect(() => decode({ model, ...body })).toThrow(hint);
  },
);
