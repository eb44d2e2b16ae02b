// One caller against the others, at a gate.
import { once } from 'node:events';
import { connect } from 'node:net';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { collectGarbage } from '../../core/util/garbage.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { toolModel } from '../../scripts/lab/tool-model.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { startGateOn } from '../support/gate.ts';
import { scrape } from '../support/metrics.ts';
import { loggedRequests } from '../support/request-log.ts';
import { done, hold, isControl, startScripted, token } from '../support/scripted-ollama.ts';
import { DIGEST, OTHER_DIGEST, startProxy, tally } from '../support/sidecar.ts';
import { bearer, issuer, signer } from '../support/tokens.ts';

const [heavy, light] = [bearer('heavy-key'), bearer('light-key')];
const hello = [{ role: 'user', content: 'hello' }];
const itemsOf = (length, fields) => Array.from({ length }, (_, id) => ({ id, messages: hello, ...fields }));
const async = ({ headers } = {}) => ({ headers: { ...headers, prefer: 'respond-async' } });

async function start(resources = {}, script = {}, options = {}) {
  const ollama = await startScripted(script);
  const keys = { heavy: 'heavy-key', light: 'light-key' };
  const gate = await startGateOn(
    ollama.url,
    { gate: { callers: 'Authenticated' }, ...resources },
    { keys, ...options },
  );
  return { ollama, gate, keys, waiting: (count) => waitFor(`${count} to wait`, () => gate.queue.waiting === count) };
}

function open({ port }, text = '') {
  const socket = connect(port, '127.0.0.1').on('error', () => {});
  onTestFinished(() => socket.destroy());
  socket.write(text);
  return socket;
}

const head = (path, length) =>
  `POST ${path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer heavy-key\r\nContent-Length: ${length}\r\n\r\n`;

describe("a model's name", () => {
  test('reaches no stranger on any route, and a wrong key is a 401 on each', async () => {
    const { gate } = await start({ gate: { callers: 'Authenticated', unpinned: 'Pass' } });
    const paths = ['/', '/api/version', '/api/tags', '/api/ps', '/v1/models', '/health', '/modelpin/delivery', '/x'];
    const ask = (options) => Promise.all(paths.map((path) => gate.call(path, undefined, options)));
    const [unknown, wrong] = [await ask(), await ask(bearer('wrong'))];
    expect(unknown.map(({ status }) => status)).toEqual([200, 200, 200, 401, 401, 401, 401, 401]);
    expect(tally(wrong.map(({ status }) => status))).toEqual({ 401: paths.length });
    expect(JSON.stringify([...unknown, ...wrong])).not.toMatch(new RegExp(`tiny|${DIGEST}`));
    expect((await gate.call('/api/tags', undefined, light)).body.models).toMatchObject([{ name: 'tiny:latest' }]);
  });

  test('reaches only the namespaces that may use it', async () => {
    const cluster = await signer('one');
    const consumers = [{ resources: ['ai/pin-0'], namespaces: ['chat'] }];
    const listing = ['tiny', 'private'].map((name) => ({ name: `${name}:latest`, digest: DIGEST }));
    const policy = { callers: 'Authenticated', issuer, jwks: { keys: [cluster.jwk] }, consumers };
    const { gate } = await start({ gate: policy, models: [{}, { model: 'private' }] }, { listing });
    const chat = bearer(await cluster.sign('chat'));
    const lists = ['/api/tags', '/v1/models', '/health?model=x'].map((path) => gate.call(path, undefined, chat));
    const posts = ['/api/generate', '/api/pull', '/strict/x/api/generate'].map((path) =>
      gate.call(path, { model: 'x' }, chat),
    );
    for (const { text } of await Promise.all([...lists, ...posts])) {
      expect([text.includes('tiny'), text.includes('private')]).toEqual([true, false]);
    }
    expect((await gate.call('/modelpin/delivery', undefined, chat)).status).toBe(403);
  });

  test('is not said to be missing by a sidecar that has no credential', async () => {
    const sidecar = await startProxy({ backends: { gpu: { url: (await start()).gate.url } } });
    expect((await sidecar.call('/health?model=tiny')).code).toBe('credential_refused');
  });
});

describe('connections', () => {
  test('pipelined requests are answered in turn, and a connection that sends too many ahead is closed', async () => {
    const { gate } = await start();
    const request = 'GET /api/tags HTTP/1.1\r\nHost: localhost\r\n\r\n';
    let answers = '';
    open(gate, request.repeat(20)).on('data', (chunk) => {
      answers += chunk;
    });
    await waitFor('20 answers', () => answers.split('HTTP/1.1 200').length === 21);
    await once(open(gate, request.repeat(1400)).resume(), 'close');
    expect((await loggedRequests(gate, 20)).length).toBeLessThanOrEqual(21);
  });

  test('a connection that sends a large body ahead is closed, and gives up its slot', async () => {
    const { gate } = await start({}, hold());
    const post = (prompt) => {
      const body = JSON.stringify({ model: 'tiny', prompt });
      return head('/api/generate', body.length) + body;
    };
    const socket = open(gate, post('hello')).resume();
    await waitFor('the first to run', () => gate.state.memory.held > 0);
    socket.write(post('x'.repeat(200_000)));
    await waitFor('it to be given up', () => socket.closed && gate.state.memory.held === 0);
  });

  test("at the bound, a stranger's idle ones are closed, and a caller's stay", async () => {
    const held = hold();
    const { gate, ollama } = await start({}, held);
    const running = gate.generate({}, light);
    await waitFor('the prompt', () => ollama.prompts().length === 1);
    const idle = [];
    for (let count = 0; count < 2147; count++) await once(idle[idle.push(open(gate).resume()) - 1], 'connect');
    await waitFor('the oldest to be closed', () => idle.filter(({ closed }) => closed).length === 100);
    held.open();
    expect([(await running).status, (await gate.generate({}, heavy)).status]).toEqual([200, 200]);
  });

  test('one caller has at most 1,024 requests open, also in the background', async () => {
    const { gate, waiting } = await start({}, hold());
    const body = JSON.stringify({ model: 'tiny', prompt: 'hello' });
    const request = head('/api/generate', body.length).replace('Host', 'Modelpin-Priority: background\r\nHost') + body;
    for (let count = 0; count < 1024; count++) open(gate, request);
    await waiting(1023);
    expect((await gate.call('/api/ps', undefined, heavy)).code).toBe('busy');
    expect((await gate.call('/api/ps', undefined, light)).status).toBe(200);
  });

  test("one caller's questions reach Ollama four at a time, and do not hold up another's", async () => {
    const held = Promise.withResolvers();
    let shows = 0;
    const show = ({ usual }) => (++shows <= 4 ? held.promise.then(usual) : usual());
    const { gate } = await start({}, { routes: { '/api/show': show } });
    const flood = Array.from({ length: 20 }, () => gate.call('/api/show', { model: 'tiny' }, heavy));
    await waitFor('four questions', () => shows === 4);
    expect([(await gate.call('/api/show', { model: 'tiny' }, light)).status, shows]).toEqual([200, 5]);
    held.resolve();
    expect(tally((await Promise.all(flood)).map(({ status }) => status))).toEqual({ 200: 20 });
  });
});

describe('no caller has more than half', () => {
  const large = { prompt: 'x'.repeat(1_000_000) };
  const roomy = { model: { context: { tokens: 1_000_000, maxOutputTokens: 8192 } } };

  test('of the memory, by one request or by heads with no body', async () => {
    const { gate } = await start(roomy);
    const { code, body } = await gate.generate({ context: Array(1_000_000).fill(1) }, heavy);
    expect([code, body.error]).toEqual(['body_too_large', expect.stringContaining("half of the gate's memory")]);
    for (let count = 0; count < 320; count++) open(gate, head('/api/generate', 256 * 1024));
    await waitFor('half to be refused', () => gate.logs.filter(({ outcome }) => outcome === 'busy').length === 160);
    expect((await gate.generate(large, light)).status).toBe(200);
  });

  test('of the memory, by answers that it does not read', async () => {
    const answer = ({ end, body }) => end(done({ response: body.messages ? 'y'.repeat(320_000) : 'ok' }));
    const { gate } = await start(roomy, { answer });
    const { headers } = await gate.call('/api/v1/batch', { model: 'tiny', items: itemsOf(30) }, heavy);
    const request = `GET ${headers.location} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer heavy-key\r\n\r\n`;
    for (let count = 0; count < 6; count++) open(gate, request).pause();
    await waitFor('two to be refused', () => gate.logs.filter(({ outcome }) => outcome === 'busy').length === 2);
    expect((await gate.generate(large, light)).status).toBe(200);
  });

  test("of the store of batches, by a model's name on the server", async () => {
    const { gate } = await start({ model: { ...roomy.model, backends: [{ name: 'gpu', model: 'real' }] } });
    const batch = { model: 'real', items: itemsOf(1400, { max_tokens: 8192 }) };
    expect((await gate.call('/api/v1/batch', batch, async(heavy))).status).toBe(413);
  });

  test('of the store of batches', async () => {
    const { gate } = await start(roomy, hold());
    const submit = async (count, caller) =>
      (await gate.call('/api/v1/batch', { model: 'tiny', items: itemsOf(count, { max_tokens: 8192 }) }, async(caller)))
        .status;
    expect([await submit(1257, heavy), await submit(600, heavy), await submit(600, heavy)]).toEqual([413, 202, 429]);
    expect(await submit(600, light)).toBe(202);
  });
});

test('many batches of one caller have 256 items in the queue, and all are answered', async () => {
  const held = hold();
  const { gate, ollama, waiting } = await start({}, held);
  for (let count = 0; count < 300; count++)
    await gate.call('/api/v1/batch', { model: 'tiny', items: itemsOf(1) }, async(heavy));
  await waiting(255);
  // A batch that is deleted while it waits for one of those places is freed at once.
  const heap = () => {
    collectGarbage();
    return process.memoryUsage().heapUsed;
  };
  const messages = [{ role: 'user', content: 'x'.repeat(4_000_000) }];
  const [large, before] = [JSON.stringify({ model: 'tiny', items: itemsOf(1, { messages }) }), heap()];
  for (let count = 0; count < 20; count++) {
    const { headers } = await gate.call('/api/v1/batch', large, async(heavy));
    await gate.call(headers.location, undefined, { ...heavy, method: 'DELETE' });
  }
  expect(heap() - before).toBeLessThan(40_000_000);
  held.open();
  await waitFor('every item', () => ollama.prompts().length === 300);
});

test('when a key is removed, its waiting requests get 401 and its batches are cancelled', async () => {
  const held = hold();
  const listing = ['tiny', 'free'].map((name) => ({ name: `${name}:latest`, digest: DIGEST }));
  const { gate, ollama, keys, waiting } = await start(
    { backend: { concurrency: 1 }, gate: { callers: 'Authenticated', unpinned: 'Pass' } },
    { listing, ...held },
  );
  const running = gate.generate({}, light);
  await waitFor('the prompt', () => ollama.prompts().length === 1);
  const batch = { model: 'tiny', items: itemsOf(300) };
  const { headers } = await gate.call('/api/v1/batch', batch, async(heavy));
  const requests = Array.from({ length: 10 }, (_, at) => gate.generate({ model: at % 2 ? 'tiny' : 'free' }, heavy));
  requests.push(gate.call('/api/v1/batch', batch, heavy));
  await waiting(12);
  delete keys.heavy;
  expect(tally((await Promise.all(requests)).map(({ status }) => status))).toEqual({ 401: 11 });
  await waiting(0);
  held.open();
  keys.heavy = 'new-key';
  const { body } = await gate.call(headers.location, undefined, bearer('new-key'));
  expect([(await running).status, tally(body.results.map(({ error }) => error.type))]).toEqual([
    200,
    { unauthorized: 300 },
  ]);
  expect(ollama.prompts()).toHaveLength(1);
});

describe("a pod's batch at a busy gate", () => {
  test('does not keep out its chat, and does not time out while it waits', async () => {
    const held = hold();
    const { gate, ollama, waiting } = await start({ gate: {}, backend: { concurrency: 1 } }, held);
    const pod = (model) => startProxy({ backends: { gpu: { url: gate.url, concurrency: 1 } }, model });
    const sidecar = await pod({ queue: { size: 1, timeout: '100ms' }, timeout: '1s' });
    const running = gate.generate();
    await waitFor('the prompt', () => ollama.prompts().length === 1);
    const batch = sidecar.call('/api/v1/batch', { model: 'tiny', items: itemsOf(1) });
    await waiting(1);
    // This one waits in the gate, and outlasts the timeout that the item would have had.
    expect((await sidecar.generate()).code).toBe('timeout');
    await waiting(1);
    const chat = sidecar.generate({ prompt: 'chat' });
    await waiting(2);
    held.open();
    expect([(await chat).status, (await batch).body.status, (await running).status]).toEqual([200, 'complete', 200]);
    expect(ollama.prompts().map(({ body }) => body.prompt ?? 'item')).toEqual(['hello', 'chat', 'item']);
  });

  test('does not time out after it has found another gate full', async () => {
    const held = hold();
    const two = await Promise.all([0, 1].map(() => start({ gate: {}, backend: { concurrency: 1 } }, held)));
    const backends = { a: { url: two[0].gate.url }, b: { url: two[1].gate.url } };
    const sidecar = await startProxy({ backends, model: { timeout: '1s' } });
    const running = two.map(({ gate }) => gate.generate());
    await waitFor('both prompts', () => two.every(({ ollama }) => ollama.prompts().length === 1));
    const batch = sidecar.call('/api/v1/batch', { model: 'tiny', items: itemsOf(1) });
    await waitFor('the item to wait', () => two.some(({ gate }) => gate.queue.waiting === 1));
    expect((await sidecar.generate()).code).toBe('timeout');
    held.open();
    expect([(await batch).body.status, (await Promise.all(running)).length]).toEqual(['complete', 2]);
  });

  test("has its sidecar's timeout once it runs", async () => {
    const { gate } = await start({ gate: {} }, hold());
    const sidecar = await startProxy({ backends: { gpu: { url: gate.url } }, model: { timeout: '200ms' } });
    const { body } = await sidecar.call('/api/v1/batch', { model: 'tiny', items: itemsOf(1) });
    expect(body.results[0].error.type).toBe('timeout');
  });

  test('is tried again when the gate has no room for it', async () => {
    const { gate } = await start({ gate: {} }, {}, { limits: { heldBytes: 100_000 } });
    const sidecar = await startProxy({ backends: { gpu: { url: gate.url } } });
    const hog = open(gate, 'POST /api/generate HTTP/1.1\r\nHost: localhost\r\nContent-Length: 50000\r\n\r\n');
    await waitFor('the reservation', () => gate.state.memory.held === 50_000);
    const batch = sidecar.call('/api/v1/batch', { model: 'tiny', items: itemsOf(1) });
    await waitFor('a refusal', () => gate.logs.some(({ outcome }) => outcome === 'busy'));
    hog.destroy();
    expect((await batch).body.results).toMatchObject([{ content: 'ok' }]);
  });
});

test.each([
  ['moves to another digest', { digest: OTHER_DIGEST }, 'pin_mismatch'],
  ['is revoked', { model: 'other' }, 'model_not_pinned'],
  ['only accepts one more', { digest: OTHER_DIGEST, alsoAccept: [DIGEST] }, 'ok'],
])('requests that wait at a gate follow their sidecar when its pin %s', async (_, model, outcome) => {
  const held = hold();
  const { gate, ollama, waiting } = await start({ gate: {}, backend: { concurrency: 1 } }, held);
  const backends = { gpu: { url: gate.url } };
  const sidecar = await startProxy({ backends });
  const running = gate.generate();
  await waitFor('the prompt', () => ollama.prompts().length === 1);
  const requests = Array.from({ length: 5 }, () => sidecar.generate());
  await waiting(5);
  sidecar.load({ backends, model });
  if (outcome !== 'ok')
    await waitFor('their end', () => gate.logs.filter((line) => line.outcome === 'client_gone').length === 5);
  held.open();
  expect(tally((await Promise.all(requests)).map(({ code = 'ok' }) => code))).toEqual({ [outcome]: 5 });
  expect((await running).status).toBe(200);
});

test('a prompt that no tokenizer could fit is refused before it waits, and never sent', async () => {
  const { gate, ollama } = await start();
  for (const content of ['hello', '']) {
    const messages = Array.from({ length: 10_001 }, (_, at) => ({ role: at % 2 ? 'assistant' : 'user', content }));
    const { status, body } = await gate.chat({ messages }, heavy);
    expect([status, body.error]).toEqual([413, expect.stringContaining('raise context.tokens')]);
  }
  expect(ollama.requests).toEqual([]);
});

test('an abandoned request is charged its prompt, and the output that it had time for', async () => {
  const { gate, ollama } = await start(
    {},
    { answer: ({ end }) => end(done({ prompt_eval_count: 1000, eval_count: 500 })) },
  );
  const prompt = 'x'.repeat(2000);
  await gate.generate({ prompt }, light);
  ollama.answer = ({ body, write }) => body.stream && write(token('a'), token('b'));
  for (const [at, stream] of [true, false].entries()) {
    const leave = new AbortController();
    const asking = gate.generate({ prompt, stream }, { ...heavy, signal: leave.signal }).catch(() => {});
    await waitFor('the prompt', () => ollama.prompts().length === at + 2);
    await gate.call('/api/ps', undefined, light);
    leave.abort();
    await asking;
  }
  const gone = () => gate.logs.filter(({ outcome }) => outcome === 'client_gone');
  await waitFor('their ends', () => gone().length === 2);
  expect(gone().map(({ promptTokens }) => promptTokens)).toEqual([1000, 1000]);
  expect([gone()[0].outputTokens, gone()[1].outputTokens > 0]).toEqual([2, true]);
  expect(await scrape(gate.adminPort)).toHaveProperty(
    ['modelpin_gate_tokens_total{caller="key/heavy",kind="prompt"}'],
    2000,
  );
});

describe('a runner that dies', () => {
  const DIED = 'model runner has unexpectedly stopped';

  test('under a request with no pin stops its sender at the second time', async () => {
    const listing = ['tiny', 'free'].map((name) => ({ name: `${name}:latest`, digest: DIGEST }));
    const answer = ({ body, fail, end }) => (body.prompt.startsWith('bad') ? fail(500, DIED) : end(done()));
    const { gate } = await start({ gate: { unpinned: 'Pass' } }, { listing, answer });
    const statuses = [];
    for (const letter of 'abcd')
      statuses.push((await gate.generate({ model: 'free', prompt: `bad ${letter}` }, heavy)).status);
    expect([...statuses, (await gate.generate({ model: 'free' }, light)).status]).toEqual([500, 500, 422, 422, 200]);
  });

  test('under every prompt is held against no caller, so that sidecars fail over', async () => {
    const { gate } = await start({}, { answer: ({ fail }) => fail(500, DIED) });
    for (const prompt of 'abcdefg') expect((await gate.generate({ prompt }, heavy)).code).toBe('backend_error');
  });

  test.each(['connection refused', 'health resp: Get "/health": EOF', 'llama runner process no longer running: 2'])(
    'just before a request, which is then told "%s", costs that request up to two more tries',
    async (words) => {
      let failures = 2;
      const answer = ({ fail, end }) => (failures-- > 0 ? fail(500, words) : end(done()));
      const { gate } = await start({}, { answer });
      expect((await gate.generate({}, light)).status).toBe(200);
      failures = 3;
      expect([(await gate.generate({}, light)).code, failures]).toEqual(['backend_error', 0]);
    },
  );

  test('once, from outside, costs its request a second try and nothing else', async () => {
    let calls = 0;
    const answer = ({ body, fail, end }) => (!isControl(body) && calls++ % 2 === 0 ? fail(500, DIED) : end(done()));
    const { gate } = await start({}, { answer });
    for (let count = 0; count < 8; count++) expect((await gate.generate({}, heavy)).status).toBe(200);
  });
});

describe('on a real Ollama', () => {
  const keys = { heavy: 'heavy-key', light: 'light-key' };
  const call = { name: 'weather', arguments: { city: 'Oslo' } };
  const context = { tokens: 4096, defaultOutputTokens: 4 };
  const spaces = (letter) => ({ messages: [{ role: 'user', content: ' '.repeat(60_000) + letter }] });
  let ollama;
  let models;
  beforeAll(async () => {
    ollama = await startOllama({ version: '0.24.0', env: { OLLAMA_NUM_PARALLEL: '2' } });
    await ollama.create('free', { gguf: tinyGguf({ seed: 2 }) });
    models = [
      { digest: await ollama.create('tiny', { gguf: tinyGguf({}) }), context },
      { model: 'twin', digest: await ollama.create('twin', { gguf: tinyGguf({}) }), context },
      { model: 'shy', digest: await ollama.create('shy', toolModel({ calls: [call], reluctant: true })) },
    ];
  });
  afterAll(() => ollama.stop());
  const startReal = () =>
    startGateOn(ollama.url, { backend: { concurrency: 2 }, gate: { unpinned: 'Pass' }, models }, { keys, parallel: 2 });

  test.each(['tiny', 'twin'])(
    'the sender of prompts that crash the runner is stopped, and no user of %s',
    async (model) => {
      const gate = await startReal();
      let over = false;
      const others = (async () => {
        const statuses = [];
        while (!over && statuses.length < 1000)
          statuses.push((await gate.generate({ model, options: { num_predict: 500 } }, light)).status);
        return statuses;
      })();
      await waitFor('an answer', () => gate.logs.some(({ outcome }) => outcome === 'ok'));
      const answers = [];
      for (const letter of 'abcde') answers.push(await gate.chat(spaces(letter), heavy));
      over = true;
      // Until two tags have crashed together, it is not known that they share a runner.
      const from = model === 'twin' ? 1 : 0;
      expect(tally(answers.slice(from).map(({ code }) => code))).toEqual({ crashes_backend: 5 - from });
      expect(Object.keys(tally(await others))).toEqual(['200']);
      const lines = await loggedRequests(gate, answers.length, ({ caller }) => caller === 'key/heavy');
      const tried = lines.filter(({ serverMs }) => serverMs > 0);
      expect([tried.length <= 1 + from, (await gate.chat({}, heavy)).status]).toEqual([true, 200]);
    },
  );

  test('with no pin, such a prompt would end the whole server, and does not pass', async () => {
    const gate = await startReal();
    const halves = { messages: Array(4).fill({ role: 'user', content: ' '.repeat(15_000) }) };
    const called = (values) => ({
      messages: [{ role: 'assistant', tool_calls: [{ function: { name: 'f', arguments: values } }] }],
    });
    const run = ' '.repeat(60_000);
    for (const body of [
      spaces('a'),
      halves,
      called({ type: run }),
      called({ images: run }),
      called({ [run]: 1 }),
      { messages: [{ role: 'user', content: 'x'.repeat(60_000) }] },
    ]) {
      expect((await gate.chat({ model: 'free', ...body }, heavy)).code).toBe('invalid_request');
    }
    const long = [{ role: 'user', content: `${' '.repeat(19_999)}a`.repeat(3) }];
    expect((await gate.chat({ model: 'free', messages: long, options: { num_predict: 1 } })).status).toBe(200);
  });

  const loop = { $ref: '#' };
  const huge = { type: 'array', items: { type: 'integer' }, minItems: 100_000 };
  test.each([
    ['/api/chat', (schema) => ({ messages: hello, Format: schema })],
    [
      '/v1/chat/completions',
      (schema) => ({ messages: hello, response_format: { type: 'json_schema', json_schema: { schema } } }),
    ],
    ['/v1/responses', (schema) => ({ input: 'hello', text: { format: { type: 'json_schema', schema } } })],
  ])('a schema that would crash it does not pass at %s', async (path, bodyWith) => {
    const gate = await startReal();
    const ask = (schema) =>
      gate.call(path, { model: 'free', stream: false, options: { num_predict: 4 }, ...bodyWith(schema) });
    expect([(await ask(loop)).code, (await ask(huge)).code]).toEqual(['invalid_request', 'invalid_request']);
    expect((await ask({ type: 'boolean' })).status).toBe(200);
  });

  test("nor do another model's token ids, and a lookback that would crash it is shortened", async () => {
    const gate = await startReal();
    expect((await gate.generate({ model: 'free', context: [99_999_999] })).code).toBe('invalid_request');
    expect(
      (await gate.generate({ model: 'free', options: { num_predict: 1, repeat_last_n: 2 ** 31 - 1 } })).status,
    ).toBe(200);
  });

  test('both calls of a forced tool call are counted', async () => {
    const gate = await startReal();
    const tools = [{ type: 'function', function: { name: 'weather', parameters: { type: 'object' } } }];
    const first = await gate.chat({ model: 'shy', tools }, light);
    const second = await gate.chat({ model: 'shy', tools, tool_choice: 'required' }, heavy);
    expect(await scrape(gate.adminPort)).toMatchObject({
      'modelpin_gate_tokens_total{caller="key/heavy",kind="prompt"}':
        first.body.prompt_eval_count + second.body.prompt_eval_count,
    });
  });
});
