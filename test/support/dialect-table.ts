// Every way to send the sidecar a prompt, behind one signature, so that a promise is stated once and held on all.
//
// A row is `{ name, send, streams?, embeds?, refusesCuts? }`. `send(proxy, { model, prompt, maxTokens, headers })` resolves with:
//   status      the HTTP status, or what stands for it
//   code        the sidecar's error code, from a refusal or a stream's error frame; undefined if there was no error
//   text        all the text that arrived, also of an answer that then broke
//   completed   whether the dialect's mark of a finished answer arrived
//   cut         whether that answer says that it stopped at a limit
//   provenance  its `inference_provenance`
// The rows read the wire themselves: an SDK would hide a terminator that came after an error.

import { ProxyError } from '../../proxy/errors.ts';
import { exchangeLines } from './lines.ts';

const user = (content) => [{ role: 'user', content }];
const joined = (frames, pick) => frames.map((frame) => pick(frame) ?? '').join('');

/** The objects of a JSON, NDJSON or event-stream body. OpenAI's terminator is not JSON, and becomes `{ done: true }`. */
export function framesOf({ headers, lines, text }) {
  if (headers['content-type'] !== 'text/event-stream') return lines;
  const data = text.split('\n').filter((line) => line.startsWith('data: '));
  return data.map((line) => (line === 'data: [DONE]' ? { done: true } : JSON.parse(line.slice('data: '.length))));
}

function route(name, path, bodyOf, read, traits = {}) {
  async function send(proxy, { model = 'tiny', prompt = 'hello', maxTokens, headers } = {}) {
    const reply = await proxy.call(path, { model, ...bodyOf(prompt, maxTokens) }, { headers });
    const frames = framesOf(reply);
    const failure = frames.find((frame) => frame.error);
    const final = frames.map((frame) => frame.response?.inference_provenance ?? frame.inference_provenance);
    return {
      status: reply.status,
      code: reply.code ?? failure?.code ?? failure?.error.code,
      provenance: final.findLast(Boolean),
      ...read(frames),
    };
  }
  return { name, send, ...traits };
}

/** Two rows: one for an answer in one piece, and one for a stream. */
function generating(path, bodyOf, readWhole, readStream = readWhole) {
  const bodyWith = (stream) => (prompt, maxTokens) => ({ ...bodyOf(prompt, maxTokens), stream });
  return [
    route(path, path, bodyWith(false), readWhole),
    route(`${path}, streamed`, path, bodyWith(true), readStream, { streams: true }),
  ];
}

function embedding(path, field, vectorOf) {
  const read = ([body]) => ({ text: '', completed: vectorOf(body)?.length > 0, cut: false });
  return route(path, path, (prompt) => ({ [field]: prompt }), read, { embeds: true });
}

const readOllama = (frames) => ({
  text: joined(frames, (frame) => frame.response ?? frame.message?.content),
  completed: frames.some(({ done }) => done),
  cut: frames.some(({ done_reason }) => done_reason === 'length'),
});

function readChoices(frames) {
  const choices = frames.flatMap((frame) => frame.choices ?? []);
  return {
    text: joined(choices, (choice) => choice.text ?? (choice.message ?? choice.delta).content),
    completed: frames.some(({ done }) => done) || choices.some(({ finish_reason }) => finish_reason),
    cut: choices.some(({ finish_reason }) => finish_reason === 'length'),
  };
}

const readResponse = ([{ status, output = [] }]) => ({
  text: joined(
    output.flatMap(({ content = [] }) => content),
    ({ text }) => text,
  ),
  completed: status === 'completed' || status === 'incomplete',
  cut: status === 'incomplete',
});

const readResponseEvents = (events) => ({
  text: joined(events, ({ type, delta }) => (type === 'response.output_text.delta' ? delta : '')),
  completed: events.some(({ type }) => type === 'response.completed' || type === 'response.incomplete'),
  cut: events.some(({ type }) => type === 'response.incomplete'),
});

const readMessage = ([{ content = [], stop_reason }]) => ({
  text: joined(content, ({ text }) => text),
  completed: Boolean(stop_reason),
  cut: stop_reason === 'max_tokens',
});

const readMessageEvents = (events) => ({
  text: joined(events, ({ delta }) => delta?.text),
  completed: events.some(({ type, delta }) => type === 'message_stop' || delta?.stop_reason),
  cut: events.some(({ delta }) => delta?.stop_reason === 'max_tokens'),
});

const strict = {
  name: '/strict/NAME/api/generate',
  /** A cut answer is a 422 here. */
  refusesCuts: true,
  send: (proxy, { model = 'tiny', ...rest } = {}) => {
    const bodyOf = (prompt, num_predict) => ({ prompt, stream: false, options: { num_predict } });
    return route('', `/strict/${model}/api/generate`, bodyOf, readOllama).send(proxy, { model, ...rest });
  },
};

/** For an answer that is not an HTTP response of its own. */
function outcome(code, text, reason, provenance) {
  const status = code ? new ProxyError(code, '').status : 200;
  return {
    status,
    code,
    text,
    completed: reason === 'stop' || reason === 'length',
    cut: reason === 'length',
    provenance,
  };
}

const batch = {
  name: '/api/v1/batch',
  async send(proxy, { model = 'tiny', prompt = 'hello', maxTokens, headers } = {}) {
    const items = [{ id: 'only', messages: user(prompt), max_tokens: maxTokens }];
    const { body, code } = await proxy.call('/api/v1/batch', { model, items }, { headers });
    const [{ error, content = '', finish_reason, backend, model_digest }] = body.results ?? [{}];
    return outcome(code ?? error?.type, content, finish_reason, { backend, model_digest });
  },
};

const socket = {
  name: 'the socket',
  async send(proxy, { model = 'tiny', prompt = 'hello', maxTokens } = {}) {
    const [line] = await exchangeLines(proxy.socket, { model, prompt, max_tokens: maxTokens });
    const { code, text = '', finish_reason, inference_provenance } = JSON.parse(line);
    return outcome(code, text, finish_reason, inference_provenance);
  },
};

export const DIALECT_TABLE = [
  ...generating('/api/generate', (prompt, num_predict) => ({ prompt, options: { num_predict } }), readOllama),
  ...generating(
    '/api/chat',
    (prompt, num_predict) => ({ messages: user(prompt), options: { num_predict } }),
    readOllama,
  ),
  embedding('/api/embed', 'input', (body) => body.embeddings?.[0]),
  embedding('/api/embeddings', 'prompt', (body) => body.embedding),
  ...generating(
    '/v1/chat/completions',
    (prompt, max_completion_tokens) => ({ messages: user(prompt), max_completion_tokens }),
    readChoices,
  ),
  ...generating('/v1/completions', (prompt, max_tokens) => ({ prompt, max_tokens }), readChoices),
  ...generating(
    '/v1/responses',
    (input, max_output_tokens) => ({ input, max_output_tokens }),
    readResponse,
    readResponseEvents,
  ),
  embedding('/v1/embeddings', 'input', (body) => body.data?.[0].embedding),
  ...generating(
    '/v1/messages',
    (prompt, max_tokens) => ({ messages: user(prompt), max_tokens }),
    readMessage,
    readMessageEvents,
  ),
  strict,
  batch,
  socket,
];
