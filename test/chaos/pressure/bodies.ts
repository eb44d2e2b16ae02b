const user = (content) => `[{"role":"user","content":${content}}]`;
const PLAIN_MESSAGE = '{"role":"user","content":""}';
const tool = (schema) => `{"name":"f","parameters":${schema},"input_schema":${schema}}`;

/** How each way in wraps a prompt, a list of messages and a schema, all given as JSON text. */
export const ENTRANCES = {
  '/api/chat': {
    prompt: (text) => `"stream":false,"messages":${user(text)}`,
    messages: (list) => `"stream":false,"messages":${list}`,
    schema: (schema) => `"stream":false,"messages":${user('"hi"')},"format":${schema}`,
  },
  '/v1/chat/completions': {
    prompt: (text) => `"messages":${user(text)}`,
    messages: (list) => `"messages":${list}`,
    schema: (schema) => `"messages":${user('"hi"')},"tools":[{"function":${tool(schema)}}]`,
  },
  '/v1/responses': {
    // A response repeats its instructions.
    prompt: (text) => `"input":"hi","instructions":${text}`,
    messages: (list) => `"input":${list}`,
    schema: (schema) => `"input":"hi","tools":[{"type":"function","name":"f","parameters":${schema}}]`,
  },
  '/api/v1/batch': {
    prompt: (text) => `"items":[{"id":1,"messages":${user(text)}}]`,
    messages: (list) => `"items":[{"id":1,"messages":${list}}]`,
    schema: (schema) => `"items":[{"id":1,"messages":${user('"hi"')}}],"extra":${schema}`,
  },
  socket: {
    prompt: (text) => `"prompt":${text}`,
    messages: (list) => `"prompt":"hi","extra":${list}`,
    schema: (schema) => `"prompt":"hi","extra":${schema}`,
  },
};

const repeated = (unit, bytes) => unit.repeat(Math.floor(bytes / Buffer.byteLength(unit)));

/** Ways to fill so many bytes, each costly in its own way once parsed. */
export const FILLINGS = {
  'ASCII text': ({ prompt }, bytes) => prompt(`"${repeated('word ', bytes)}"`),
  'Chinese text': ({ prompt }, bytes) => prompt(`"${repeated('模型', bytes)}"`),
  // One such letter makes V8 keep every other in two bytes as well.
  'ASCII text with one emoji': ({ prompt }, bytes) => prompt(`"🙂${repeated('word ', bytes)}"`),
  'ASCII text with one escaped letter': ({ prompt }, bytes) => prompt(`"\\u6a21${repeated('word ', bytes)}"`),
  'empty messages': ({ messages }, bytes) => messages(`[${repeated(`${PLAIN_MESSAGE},`, bytes)}${PLAIN_MESSAGE}]`),
  'empty objects': ({ schema }, bytes) => schema(`{"enum":[${repeated('{},', bytes)}{}]}`),
  'distinct keys': ({ schema }, bytes) => {
    const entries = Array.from({ length: bytes / 13 }, (_, index) => `{"k${index.toString(36).padStart(5)}":0}`);
    // As an `enum` they would be refused for their number.
    return schema(`{"examples":[${entries}]}`);
  },
};

export const nested = ({ schema }, depth) => schema(`${'{"a":'.repeat(depth)}0${'}'.repeat(depth)}`);

export function bodyFor(entrance, fill, size, model = 'tiny') {
  return Buffer.from(`{"model":"${model}",${fill(ENTRANCES[entrance], size)}}\n`);
}

export const STREAMING = ['/api/chat', '/v1/chat/completions', '/v1/responses'];
export const hello = (entrance, model, text = 'hi') => bodyFor(entrance, ({ prompt }) => prompt(`"${text}"`), 0, model);
export const streamed = (entrance, model, text) => ({ ...JSON.parse(hello(entrance, model, text)), stream: true });
