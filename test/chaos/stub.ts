import { once } from 'node:events';
import { createServer } from 'node:http';
import { DIGEST } from '../support/sidecar.ts';

/** Twice what the sidecar takes of an answer: endless as far as it can tell, and yet bounded. */
const ENDLESS_BYTES = 128 * 2 ** 20;
/** Holds all of a question about the template. */
const HEAD_BYTES = 4096;
export const SLOW_TOKENS = 4;
export const CARD_BYTES = 6 * 2 ** 20;

/** The slots of each model at a gate, and of each narrow backend at a sidecar. */
export const PARALLEL = 16;
/** A thousand streams have a backend to themselves, so that other loads find slots beside them. */
const SLOTS = { stub: 1024, roomy: 1024, narrow: PARALLEL, left: PARALLEL, right: PARALLEL };
const BACKEND_OF = { waiting: 'roomy', flooding: 'roomy', hogging: 'narrow', left: 'left', right: 'right' };
/** At a gate they need this many models, such as `waiting-7`. These also make its list a large one. */
export const COPIES = Math.ceil(1000 / PARALLEL);

/** So wide that no prompt is refused for its length, and even the largest goes all the way to the backend. */
const context = { tokens: 2 ** 26 };

const line = (frame) => `${JSON.stringify(frame)}\n`;
const token = (response) => line({ response, done: false });
const ENDING = { response: 'ok', done: true, done_reason: 'stop', prompt_eval_count: 5, eval_count: 2 };
const DONE = line(ENDING);

/** A backend for what no real Ollama can be made to do. It answers as the model's name says, or a prompt `as NAME`. */
export async function startStub({ lateMs = 0, tokenMs = 0, floods, copies = 0 } = {}) {
  const verboseCard = cardOf(CARD_BYTES);

  function pour(response, text, bytes = ENDLESS_BYTES, last = '') {
    const piece = Buffer.from(text);
    let left = Math.ceil(bytes / piece.length);
    const more = () => {
      while (left-- > 0) {
        if (!response.write(piece)) return response.once('drain', more);
      }
      return response.end(last);
    };
    more();
  }

  const words = token('word ').repeat(1000);
  const sentences = token('word '.repeat(400)).repeat(8);
  const answers = {
    tiny: (response) => response.end(DONE),
    shared: (response) => response.end(DONE),
    left: (response) => response.end(DONE),
    right: (response) => response.end(DONE),
    late(response) {
      // The strict route wants the answer to name its model.
      const timer = setTimeout(() => response.end(line({ ...ENDING, model: 'late:latest' })), lateMs);
      response.once('close', () => clearTimeout(timer));
    },
    slow(response) {
      let left = SLOW_TOKENS;
      const timer = setInterval(() => (left-- > 0 ? response.write(token('word ')) : response.end(DONE)), tokenMs);
      response.once('close', () => clearInterval(timer));
    },
    waiting: (response) => response.write(token('word ')),
    pipelined: (response) => response.write(token('word ')),
    batched: (response) => response.write(token('word ')),
    endless: (response) => pour(response, sentences),
    hogging: (response) => pour(response, sentences),
    flooding(response) {
      pour(response, sentences);
      // The count stops growing once every buffer is full.
      response.on('drain', () => Atomics.add(floods, 0, 1));
    },
    unbroken: (response) => pour(response, 'x'.repeat(65_536)),
    lengthy: (response) => pour(response, words, words.length * 1000, DONE),
    usual: (response) => pour(response, words, words.length * 4, DONE),
    tenfold: (response) => pour(response, words, words.length * 40, DONE),
  };
  const copiesOf = (name) => Array.from({ length: copies }, (_, index) => `${name}-${index}`);
  const names = [...Object.keys(answers), ...copiesOf('waiting'), ...copiesOf('flooding')];
  const facts = {
    '/api/version': { version: '0.24.0' },
    '/api/tags': { models: names.map((name) => ({ name: `${name}:latest`, digest: DIGEST, modified_at: '2026' })) },
    '/api/ps': { models: [] },
    '/api/show': { capabilities: ['completion', 'tools', 'vision'], model_info: {} },
  };

  function handle(request, response) {
    // Bodies are not parsed, so that a huge one costs the sidecar and not the test.
    let head = '';
    request.on('data', (chunk) => {
      if (head.length < HEAD_BYTES) head += chunk.toString('latin1', 0, HEAD_BYTES);
    });
    request.on('end', () => {
      if (head.includes('"verbose":true')) response.end(verboseCard);
      else if (head.includes('"_debug_render_only"')) response.end(line({ _debug_info: { rendered_template: head } }));
      else if (facts[request.url]) response.end(line(facts[request.url]));
      else generate(head, response);
    });
  }

  function generate(head, response) {
    const [, model] = /"model":"(\w+)/.exec(head);
    // These two evict each other.
    if (model === 'left' || model === 'right') facts['/api/ps'].models = [{ name: `${model}:latest`, digest: DIGEST }];
    if (model === 'slow') facts['/api/ps'].models = [{ name: 'slow:latest', digest: DIGEST }];
    // A call with no prompt asks whether the runner is alive, which a busy one answers at once.
    if (!/"(prompt|messages)":/.test(head) && head.length < HEAD_BYTES) return response.end(DONE);
    return answers[/"as (\w+)"/.exec(head)?.[1] ?? model](response);
  }

  const servers = [];
  const backends = {};
  for (const [name, concurrency] of Object.entries(SLOTS)) {
    const server = createServer({ requestTimeout: 0, keepAliveTimeout: 0 }, handle);
    await once(server.listen({ host: '127.0.0.1', port: 0, backlog: 4096 }), 'listening');
    servers.push(server);
    backends[name] = { url: `http://127.0.0.1:${server.address().port}`, concurrency };
  }

  return {
    resources: {
      backends,
      models: names.map((model) => ({ model, context, backends: [{ name: BACKEND_OF[model] ?? 'stub' }] })),
    },
    closeIdle() {
      for (const server of servers) server.closeIdleConnections();
    },
    stop() {
      for (const server of servers) server.close().closeAllConnections();
    },
  };
}

/** As of a model with a large vocabulary, which is many short strings. */
function cardOf(bytes) {
  const tokens = Array.from({ length: bytes / 12 }, (_, index) => `Ġ${index.toString(36).padStart(7, 'a')}`);
  return Buffer.from(line({ capabilities: ['completion'], model_info: { 'tokenizer.ggml.tokens': tokens } }));
}
