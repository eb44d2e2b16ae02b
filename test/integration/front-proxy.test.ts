// One address before several gates.
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import Anthropic from '@anthropic-ai/sdk';
import OpenAI from 'openai';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { parseTable } from '../../core/table/table.ts';
import { followKeys } from '../../gate/callers/keys.ts';
import { chatGguf, tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { run } from '../../scripts/lab/process.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { startBalancer } from '../support/balancer.ts';
import { startFront } from '../support/front-proxy.ts';
import { startGateOn } from '../support/gate.ts';
import { LLAMA_BACKEND, pinOf, startGated } from '../support/llama.ts';
import { folderOf } from '../support/manifests.ts';
import { hold, startScripted } from '../support/scripted-ollama.ts';
import { MAIN, startServe } from '../support/serve.ts';
import { clientOf, DIGEST, inParallel, OTHER_DIGEST, tableText, tally } from '../support/sidecar.ts';
import { nowSeconds, sshKey } from '../support/ssh-keys.ts';

const CLOSED = { callers: 'Authenticated' };
const KEYS = { ana: 'key-of-ana', ben: 'key-of-ben' };
const as = (key, more) => ({ headers: { authorization: `Bearer ${key}`, ...more } });
const [ANA, BEN, WRONG] = [KEYS.ana, KEYS.ben, 'wrong'].map((key) => as(key));
const messages = [{ role: 'user', content: 'Hi' }];
const BATCH = '/api/v1/batch';
const on = (model, ...names) => ({ model, backends: names.map((name, priority) => ({ name, priority })) });
const callersOf = ({ logs }, route) =>
  logs.filter((line) => line.route === route && line.status === 200).map(({ caller }) => caller);

/** A gate with these models, before a scripted Ollama. */
async function gateWith(names, { gate, keys = KEYS, ...script } = {}) {
  const listing = names.map((name) => ({ name: `${name}:latest`, digest: DIGEST }));
  const ollama = await startScripted({ listing, ...script });
  const resources = { models: names.map((model) => ({ model })), gate: { ...CLOSED, ...gate } };
  return { ...(await startGateOn(ollama.url, resources, { keys })), ollama };
}

/** The gate `a` has `left`, the gate `b` has `right`, and both have `tiny`. */
async function fleet(first, second, tiny) {
  const [a, b] = [await gateWith(['tiny', 'left'], first), await gateWith(['tiny', 'right'], second)];
  const resources = {
    backends: { a: { url: a.url }, b: { url: b.url } },
    models: [{ ...on('tiny', 'a', 'b'), ...tiny }, on('left', 'a'), { ...on('right', 'b'), default: true }],
  };
  return { a, b, resources, front: await startFront(resources) };
}

test('real clients reach a real Ollama and a real llama-server, each as itself', async () => {
  const [laptop, stranger] = [sshKey(), sshKey()];
  const keys = await followKeys(folderOf({ ...KEYS, laptop: laptop.line }), { info() {}, error() {} });
  const ollama = await startOllama();
  onTestFinished(ollama.stop);
  const context = { tokens: 512, maxOutputTokens: 2 };
  const digest = await ollama.create('tiny', { gguf: tinyGguf(), parameters: { num_thread: 1 } });
  const first = await startGateOn(ollama.url, { gate: CLOSED, model: { digest, context } }, { keys });
  const pin = { model: 'chat', context };
  const { gate: second, lock } = await startGated({ server: { gguf: chatGguf() }, pin, gate: CLOSED, keys, as: ANA });
  await second.reaches('Converged');
  const front = await startFront({
    backends: { a: { url: first.url }, b: { url: second.url, ...LLAMA_BACKEND } },
    models: [{ ...on('tiny', 'a'), digest, context }, pinOf(lock, { ...pin, ...on('chat', 'b') })],
  });
  function command(key, script) {
    const home = folderOf({});
    mkdirSync(join(home, '.ollama'));
    if (key) writeFileSync(join(home, '.ollama/id_ed25519'), key.pem);
    const env = { HOME: home, O: ollama.binary, OLLAMA_HOST: front.url, OLLAMA_AUTH: key && '1', OLLAMA_NO_CLOUD: '1' };
    return run('sh', ['-ec', script], { env });
  }

  const script = ['run tiny hi', 'run tiny hi', 'run chat hi', 'run chat hi', 'list', 'ps', 'show chat', 'pull tiny'];
  expect(await command(laptop, script.map((each) => `$O ${each}`).join('\n'))).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/chat:latest.*tiny:latest.*architecture/s),
  });
  for (const [key, advice] of [
    [undefined, 'set OLLAMA_AUTH=1'],
    [stranger, 'does not know your public key'],
  ]) {
    for (const words of ['run tiny hi', 'list'])
      expect(await command(key, `$O ${words}`)).toMatchObject({ code: 1, stderr: expect.stringContaining(advice) });
  }

  const openai = new OpenAI({ baseURL: `${front.url}/v1`, apiKey: KEYS.ana });
  const anthropic = new Anthropic({ baseURL: front.url, apiKey: KEYS.ana });
  const basic = { headers: { authorization: `Basic ${btoa(`me:${KEYS.ben}`)}` } };
  expect((await openai.models.list()).data.map(({ id }) => id)).toEqual(['chat:latest', 'tiny:latest']);
  for (const [model, gate, expected] of [
    ['tiny', first, digest],
    ['chat', second, lock.digest],
  ]) {
    const proof = { inference_provenance: { model_digest: expected } };
    expect(await openai.chat.completions.create({ model, messages })).toMatchObject(proof);
    expect(await anthropic.messages.create({ model, messages, max_tokens: 2 })).toMatchObject(proof);
    expect(await openai.models.retrieve(model)).toMatchObject({ id: model, context_length: 512 });
    expect((await front.chat({ model, stream: true }, basic)).body).toMatchObject(proof);
    await vi.waitFor(() => expect(callersOf(gate, 'POST /api/chat')).toEqual(['key/ana', 'key/ana', 'key/ben']));
    expect(callersOf(gate, 'POST /api/generate')).toEqual(['key/laptop', 'key/laptop']);
  }
  await vi.waitFor(() => expect(callersOf(front, 'POST /api/chat')).toEqual(['key/ben', 'key/ben']));
});

describe('a stranger', () => {
  const ROUTES = [
    ...[
      '',
      'api/version',
      'api/tags',
      'api/ps',
      'v1/models',
      'v1/models/left',
      'health',
      'strict/left/health',
      'nothing',
      'api/v1/batch',
      'api/v1/batch/x',
      'api/blobs/x',
      'modelpin/delivery',
    ].map((path) => ['GET', path]),
    ...['generate', 'chat', 'embed', 'embeddings', 'show', 'pull', 'create', 'v1/batch'].map((path) => [
      'POST',
      `api/${path}`,
    ]),
    ...[
      'chat/completions',
      'completions',
      'embeddings',
      'responses',
      'messages',
      'messages/count_tokens',
      'rerank',
    ].map((path) => ['POST', `v1/${path}`]),
    ['POST', 'strict/left/api/generate'],
    ['DELETE', 'api/v1/batch/x'],
    ['DELETE', 'api/delete'],
    ['QUERY', 'api/tags'],
  ];

  test('gets a 401 on every route, and learns of no model', async () => {
    const { front, a, b } = await fleet();
    for (const [method, path] of ROUTES) {
      for (const body of method === 'POST' ? [{ model: 'left' }, { model: 'none' }, '{'] : [undefined]) {
        const { status, text, headers } = await front.call(`/${path}`, body, { method, ...WRONG });
        expect([method, path, status]).toEqual([method, path, 401]);
        expect(text + JSON.stringify(headers)).not.toMatch(/left|right|tiny/);
      }
    }
    expect([...a.ollama.prompts(), ...b.ollama.prompts()]).toEqual([]);
  });

  test('may probe with no credential, as at a gate', async () => {
    const { front } = await fleet();
    const answers = await Promise.all(['/', '/api/version', '/api/tags', '/api/ps'].map((path) => front.call(path)));
    expect(answers).toMatchObject([
      { status: 200 },
      { status: 200, body: { version: '0.13.5' } },
      { status: 200, body: { models: [] }, headers: { 'www-authenticate': 'Bearer' } },
      { status: 401 },
    ]);
  });

  test('is refused before its body has come, and no memory is set aside for that', async () => {
    const { front } = await fleet();
    const socket = connect(front.port, '127.0.0.1');
    onTestFinished(() => socket.destroy());
    socket.write('POST /api/chat HTTP/1.1\r\nHost: localhost\r\nContent-Length: 30000000\r\n\r\n{');
    expect([String((await once(socket, 'data'))[0]), front.state.memory.held]).toEqual([
      expect.stringContaining(' 401 '),
      0,
    ]);
  });

  test('cannot make a gate look broken with long headers', async () => {
    const { front } = await fleet({ gate: { callers: 'Anyone' } });
    expect((await front.generate({}, as('x'.repeat(15_000)))).status).toBe(400);
    const forwarded = { headers: { 'x-forwarded-for': `${'1,'.repeat(3000)}${'x'.repeat(9000)}` } };
    expect(await front.generate({}, forwarded)).toMatchObject({ status: 200, backend: 'a' });
  });
});

describe('a credential', () => {
  test('never reaches a server that is no gate, and neither does a prompt', async () => {
    const [bare, undeclared, gate] = [await startScripted(), await gateWith(['tiny']), await gateWith(['tiny'])];
    const front = await startFront({
      backends: {
        bare: { url: bare.url },
        undeclared: { url: undeclared.url, gate: undefined },
        gpu: { url: gate.url },
      },
      models: [on('tiny', 'bare', 'undeclared', 'gpu'), on('open', 'bare'), on('other', 'undeclared')],
    });
    expect(await front.generate({}, ANA)).toMatchObject({ status: 200, backend: 'gpu' });
    expect((await front.call('/api/show', { model: 'tiny' }, ANA)).status).toBe(200);
    expect((await front.call(BATCH, { model: 'tiny', items: [{ id: 1, messages }] }, ANA)).status).toBe(200);
    expect((await front.call('/api/tags', undefined, ANA)).body.models).toMatchObject([{ name: 'tiny:latest' }]);
    expect(await front.generate({ model: 'open' }, ANA)).toMatchObject({
      status: 503,
      text: expect.stringContaining('no gate'),
    });
    expect(await front.generate({ model: 'other' }, ANA)).toMatchObject({
      status: 503,
      text: expect.stringContaining('gate field'),
    });
    expect(new Set(bare.requests.map(({ path, headers }) => `${path} ${headers.authorization}`))).toEqual(
      new Set(['/api/version undefined']),
    );
    expect([undeclared.logs.filter(({ route }) => route), JSON.stringify(front.logs).includes(KEYS.ana)]).toEqual([
      [],
      false,
    ]);
  });

  test("is the caller's, even for a backend that has auth", async () => {
    const gate = await gateWith(['tiny']);
    const front = await startFront({ backends: { gpu: { url: gate.url, auth: { type: 'Bearer' } } } });
    expect([(await front.generate({}, BEN)).status, (await front.generate()).status]).toEqual([200, 401]);
  });

  test('that only one gate knows works there, and costs other callers nothing', async () => {
    const { front } = await fleet({ keys: { ana: KEYS.ana } });
    expect(await front.generate({}, BEN)).toMatchObject({ status: 200, backend: 'b' });
    expect(await front.generate({ model: 'left' }, BEN)).toMatchObject({ status: 401, code: 'unauthorized' });
    expect((await front.call('/api/show', { model: 'left' }, BEN)).status).toBe(401);
    expect(await front.generate({}, ANA)).toMatchObject({ status: 200, backend: 'a' });
    const names = async (key) => (await front.call('/api/tags', undefined, key)).body.models.map(({ name }) => name);
    expect(await names(BEN)).toEqual(['right:latest', 'tiny:latest']);
    expect(await names(ANA)).toEqual(['left:latest', 'right:latest', 'tiny:latest']);
  });

  test('stops working at once when its key is removed', async () => {
    const keys = { ...KEYS };
    const { front } = await fleet({ keys }, { keys });
    expect((await front.generate({}, BEN)).status).toBe(200);
    delete keys.ben;
    const asked = [
      front.generate({}, BEN),
      front.call('/v1/models', undefined, BEN),
      front.call(BATCH, undefined, BEN),
    ];
    expect((await Promise.all(asked)).map(({ status }) => status)).toEqual([401, 401, 401]);
  });

  test('is not called wrong because its gate is down', async () => {
    const { front, a } = await fleet({}, { keys: {} });
    expect((await front.generate({ model: 'left' }, ANA)).status).toBe(200);
    await a.stop(0);
    const later = vi.spyOn(performance, 'now').mockImplementation(() => process.uptime() * 1000 + 60_000);
    onTestFinished(() => later.mockRestore());
    expect(await front.generate({ model: 'left' }, ANA)).toMatchObject({ status: 503, code: 'backend_unavailable' });
    expect(await front.generate({}, BEN)).toMatchObject({
      status: 401,
      text: expect.stringContaining('could not be asked'),
    });
  });

  test('is not called wrong by a gate that lacks it, while the gate that has it cannot serve', async () => {
    const { front, b } = await fleet({ keys: {} });
    expect((await front.generate({}, ANA)).backend).toBe('b');
    await b.stop(0);
    const statuses = async () =>
      (await Promise.all([front.generate({}, ANA), front.call('/api/tags', undefined, ANA)])).map(
        ({ status }) => status,
      );
    expect(await statuses()).toEqual([503, 503]);
    await startGateOn(b.ollama.url, undefined, { port: b.port });
    const later = vi.spyOn(performance, 'now').mockImplementation(() => process.uptime() * 1000 + 60_000);
    onTestFinished(() => later.mockRestore());
    expect(await statuses()).toEqual([503, 503]);
  });
});

describe('a signature', () => {
  /** Its gates started a while ago, or they could not tell that a signature is new. */
  async function signedFleet() {
    const laptop = sshKey();
    const keys = await followKeys(folderOf({ laptop: laptop.line }), { info() {}, error() {} });
    vi.setSystemTime(Date.now() - 120_000);
    return { laptop, ...(await fleet({ keys }, { keys }).finally(vi.useRealTimers)) };
  }

  test('works once, at whichever replica and gate', async () => {
    const { laptop, front, resources } = await signedFleet();
    const [send, replica] = [laptop.signed('POST', '/api/generate'), await startFront(resources)];
    expect((await send(front, { model: 'left', prompt: 'Hi' })).status).toBe(200);
    for (const model of ['left', 'right', 'tiny'])
      expect(await send(replica, { model, prompt: 'Hi' })).toMatchObject({
        status: 401,
        text: expect.stringContaining('has been used'),
      });
  });

  test('from a clock that is ahead gets its list, and takes no gate out of use', async () => {
    const { laptop, front } = await signedFleet();
    const { status, body } = await laptop.signed('GET', '/api/tags', nowSeconds() + 5)(front);
    expect([status, body.models?.length]).toEqual([200, 3]);
  });

  test("does not keep Ollama's command from printing that no gate answers", async () => {
    const { laptop, front, a, b } = await signedFleet();
    await Promise.all([a.stop(0), b.stop(0)]);
    const agent = { 'user-agent': 'ollama/0.13.5 (amd64 linux) Go/go1.24' };
    expect((await laptop.signed('HEAD', '/')(front, undefined, agent)).status).toBe(200);
    expect((await laptop.signed('GET', '/api/tags')(front, undefined, agent)).text).toContain('no gate answers');
  });
});

describe('an error names its cause', () => {
  test('in the log, when no gate answers', async () => {
    const front = await startFront({ backends: { bare: { url: (await startScripted()).url } } });
    expect(await front.generate({}, ANA)).toMatchObject({ status: 503, text: expect.not.stringContaining('bare') });
    await vi.waitFor(() => expect(JSON.stringify(front.logs)).toMatch(/bare.*no gate stands before/));
  });

  test('when no backend has a gate field', async () => {
    const front = await startFront({ backends: { gpu: { url: (await gateWith(['tiny'])).url, gate: undefined } } });
    expect(await front.generate({}, ANA)).toMatchObject({ status: 503, text: expect.stringContaining('gate field') });
  });

  test('when the only server has the wrong version', async () => {
    const { url } = await gateWith(['tiny']);
    const front = await startFront({ backends: { gpu: { url, runtimeVersion: '0.12.0' } } });
    for (const answer of [await front.generate({}, ANA), await front.call('/health?model=tiny', undefined, ANA)])
      expect(answer).toMatchObject({ code: 'pin_mismatch', text: expect.stringContaining('0.13.5') });
  });

  test('as at a gate, for a model that is not pinned', async () => {
    const { front } = await fleet();
    expect((await front.call('/api/pull', { model: 'mine' }, ANA)).status).toBe(403);
    const strict = await front.call('/strict/mine/health', undefined, ANA);
    expect(strict).toMatchObject({ status: 404, text: expect.not.stringContaining('mine') });
  });
});

test("a gate whose table has another digest answers neither a question nor a batch for the front proxy's pin", async () => {
  const gate = await gateWith(['tiny']);
  const front = await startFront({ backends: { gpu: { url: gate.url } }, model: { digest: OTHER_DIGEST } });
  const answers = await Promise.all([
    front.generate({}, ANA),
    front.call('/health?model=tiny', undefined, ANA),
    front.call('/strict/tiny/health', undefined, ANA),
    front.call('/api/show', { model: 'tiny' }, ANA),
    front.call('/api/pull', { model: 'tiny' }, ANA),
    front.call(BATCH, { model: 'tiny', items: [{ id: 1, messages }] }, ANA),
  ]);
  expect([answers.map(({ code }) => code), gate.ollama.prompts()]).toEqual([Array(6).fill('pin_mismatch'), []]);
});

test('an anonymous caller is known by its own address, which the caller cannot choose', async () => {
  const gate = await gateWith(['tiny'], { gate: { callers: 'Anyone', trustedProxies: ['127.0.0.1'] } });
  const front = await startFront({ backends: { gpu: { url: gate.url } } });
  const socket = connect({ port: front.port, host: '127.0.0.1', localAddress: '127.0.0.9' });
  onTestFinished(() => socket.destroy());
  const body = JSON.stringify({ model: 'tiny', prompt: 'Hi' });
  socket.write(
    `POST /api/generate HTTP/1.1\r\nHost: localhost\r\nX-Forwarded-For: 10.9.9.9\r\nContent-Length: ${body.length}\r\n\r\n${body}`,
  );
  await vi.waitFor(() => expect(callersOf(gate, 'POST /api/generate')).toEqual(['anonymous/127.0.0.9']), 10_000);
});

describe('routing', () => {
  test('finds each model at its own gate, and names none in an error', async () => {
    const { front } = await fleet();
    const models = ['left', 'right', 'tiny'];
    const answers = await inParallel(30, 5, (index) => front.chat({ model: models[index % 3] }, ANA));
    expect(tally(answers.map(({ body, backend }) => `${body.model} ${backend}`))).toEqual({
      'left a': 10,
      'right b': 10,
      'tiny a': 10,
    });
    const unknown = await front.chat({ model: 'none' }, ANA);
    expect([unknown.status, /left|right/.test(unknown.text)]).toEqual([404, false]);
    expect(await front.call('/health', undefined, ANA)).toMatchObject({
      backend: 'b',
      body: { status: 'ok', model: 'right' },
    });
    expect(
      (await front.call('/strict/left/api/generate', { model: 'left', prompt: 'Hi', stream: false }, ANA)).status,
    ).toBe(200);
    expect((await front.call('/strict/left/health', undefined, ANA)).status).toBe(200);
  });

  test('fails over, for questions too, and lists what is left', async () => {
    const { front, a } = await fleet();
    expect((await front.generate({}, ANA)).backend).toBe('a');
    await a.stop(0);
    expect(await front.generate({}, BEN)).toMatchObject({ status: 200, backend: 'b' });
    expect((await front.call('/api/pull', { model: 'tiny' }, ANA)).body).toEqual({ status: 'success' });
    expect((await front.call('/api/show', { model: 'left' }, ANA)).status).toBe(503);
    expect((await front.call('/v1/models', undefined, ANA)).body.data.map(({ id }) => id)).toEqual([
      'right:latest',
      'tiny:latest',
    ]);
  });

  test('spills over from a full gate', async () => {
    const held = hold();
    const { front, a } = await fleet({ answer: held.answer }, {}, { spillover: 'WhenBusy' });
    const first = front.generate({}, ANA);
    await waitFor('the first prompt', () => a.ollama.prompts().length === 1);
    expect((await front.generate({}, BEN)).backend).toBe('b');
    held.open();
    expect((await first).backend).toBe('a');
  });

  test('does not tell a refused caller which model an alias or the default is', async () => {
    const ollama = await startScripted({ listing: { name: 'secret-v2:latest', digest: DIGEST } });
    const model = {
      model: 'secret',
      aliases: ['chat'],
      default: true,
      backends: [{ name: 'gpu', model: 'secret-v2' }],
    };
    const limits = [{ keys: ['ben'], models: ['other'] }];
    const { url } = await startGateOn(ollama.url, { model, gate: { ...CLOSED, limits } }, { keys: KEYS });
    const front = await startFront({ backends: { gpu: { url } }, model });
    for (const { status, text, headers } of [
      await front.chat({ model: 'chat' }, BEN),
      await front.call('/api/show', { model: 'chat' }, BEN),
      await front.call('/health', undefined, BEN),
      await front.call(BATCH, { items: [{ id: 1, messages }] }, BEN),
    ]) {
      expect([status, text]).toEqual([403, expect.stringMatching(/may not use (."chat."|the default model)/)]);
      expect(text + JSON.stringify(headers)).not.toContain('secret');
    }
  });

  test("keeps to a caller's limits", async () => {
    const gate = { limits: [{ keys: ['ben'], models: ['tiny'], tokensPerDay: 1 }] };
    const { front } = await fleet({ gate }, { gate });
    expect((await front.call('/api/tags', undefined, BEN)).body.models).toMatchObject([{ name: 'tiny:latest' }]);
    expect((await front.generate({ model: 'left' }, BEN)).status).toBe(403);
    expect([(await front.generate({}, BEN)).backend, (await front.generate({}, BEN)).backend]).toEqual(['a', 'b']);
    const retryAfter = { 'retry-after': expect.stringMatching(/^\d+$/) };
    expect(await front.generate({}, BEN)).toMatchObject({ status: 429, code: 'quota_exceeded', headers: retryAfter });
    expect((await front.generate({}, ANA)).backend).toBe('a');
  });
});

test('a pin rolls to a new digest, and no request fails', async () => {
  const gate = await gateWith(['tiny']);
  const front = await startFront({ backends: { gpu: { url: gate.url } } });
  const rolled = { model: { digest: OTHER_DIGEST, alsoAccept: [DIGEST] } };
  const steps = {
    10: () => gate.load({ ...rolled, gate: CLOSED }),
    20: () => front.load(parseTable(tableText({ backends: { gpu: { url: gate.url, gate: {} } }, ...rolled }))),
    30: () => Object.assign(gate.ollama.listing[0], { digest: OTHER_DIGEST }),
  };
  const answers = await inParallel(40, 1, (index) => {
    steps[index]?.();
    return front.generate({}, ANA);
  });
  expect(tally(answers.map(({ headers }) => headers['modelpin-digest']))).toEqual({ [DIGEST]: 30, [OTHER_DIGEST]: 10 });
});

describe('a batch', () => {
  const batchOf = (...models) => ({ items: models.map((model, id) => ({ id, model, messages })) });
  const LATER = as(KEYS.ana, { prefer: 'respond-async' });

  test('belongs to its key, and outlasts the replica that took it', async () => {
    const held = hold();
    const { front, resources } = await fleet({}, { answer: held.answer });
    const { status, headers } = await front.call(BATCH, batchOf('tiny', undefined), LATER);
    await front.stop(0);
    held.open();
    const replica = await startFront(resources);
    const ask = (key, method) => replica.call(headers.location, undefined, { ...key, method });
    await vi.waitFor(async () => expect((await ask(ANA)).body.status).toBe('complete'), 10_000);
    expect([status, (await ask(ANA)).body.results.map(({ content }) => content)]).toEqual([202, ['ok', 'ok']]);
    expect([(await ask(BEN)).status, (await ask(BEN, 'DELETE')).status]).toEqual([404, 404]);
    const listed = async (key) => (await replica.call(BATCH, undefined, key)).body.batches.length;
    expect([await listed(ANA), await listed(BEN)]).toEqual([1, 0]);
    expect([(await ask(ANA, 'DELETE')).body.deleted, (await ask(ANA)).status]).toEqual([true, 404]);
  });

  test('is refused whole if no one gate has its models, or if one of them is not served here', async () => {
    const { front, a, resources } = await fleet();
    expect(await front.call(BATCH, batchOf('left', 'right'), ANA)).toMatchObject({
      status: 400,
      text: expect.stringContaining('a batch for each model'),
    });
    const narrow = await startFront({ ...resources, models: [on('tiny', 'a')] });
    expect((await narrow.call(BATCH, batchOf('tiny', 'left'), ANA)).status).toBe(404);
    expect(a.ollama.prompts()).toEqual([]);
  });

  test('ends when the caller that waits for it leaves', async () => {
    const { front, a } = await fleet({ answer: hold().answer });
    const leave = new AbortController();
    const waiting = front.call(BATCH, batchOf('left'), { ...ANA, signal: leave.signal }).catch(() => {});
    await waitFor('its item', () => a.ollama.prompts().length === 1);
    leave.abort();
    await waiting;
    await vi.waitFor(async () => expect((await a.call(BATCH, undefined, ANA)).body.batches).toEqual([]), 10_000);
  });

  test('is found among the replicas behind a ClusterIP', async () => {
    const gates = await Promise.all([1, 2, 3].map(() => gateWith(['tiny'])));
    const front = await startFront({
      backends: { gpu: { address: await startBalancer(gates.map(({ port }) => port)) } },
    });
    for (const gate of gates) {
      const { headers } = await gate.call(BATCH, batchOf('tiny'), LATER);
      expect((await front.call(headers.location, undefined, ANA)).status).toBe(200);
    }
  });

  test('goes to a gate that can run it for this caller', async () => {
    const backendOf = async (front, key) => (await front.call(BATCH, batchOf('tiny'), key)).backend;
    const { front, a } = await fleet({ gate: { limits: [{ keys: ['ben'], models: ['left'] }] } });
    expect([await backendOf(front, ANA), await backendOf(front, BEN)]).toEqual(['a', 'b']);
    a.ollama.stop();
    expect(await backendOf(front, ANA)).toBe('b');
  });

  test('goes to a gate by weight, so that a canary does not get them all', async () => {
    const backends = [
      { name: 'a', weight: 1 },
      { name: 'b', weight: 4 },
    ];
    const { front } = await fleet({}, {}, { backends });
    const answers = await inParallel(10, 1, () => front.call(BATCH, batchOf('tiny'), ANA));
    expect(tally(answers.map(({ backend }) => backend))).toEqual({ a: 2, b: 8 });
  });

  test('can be fetched while its backend is suspended, or its server is down', async () => {
    const gate = await gateWith(['tiny']);
    const { headers } = await gate.call(BATCH, batchOf('tiny'), ANA);
    const fetched = async (spec) => {
      const front = await startFront({ backends: { gpu: { url: gate.url, ...spec } } });
      return (await front.call(headers.location, undefined, ANA)).status;
    };
    const suspended = await fetched({ suspend: true });
    gate.ollama.stop();
    expect([suspended, await fetched()]).toEqual([200, 200]);
  });

  test('is not called lost while its gate cannot be reached', async () => {
    const { front, b } = await fleet();
    const { headers } = await front.call(BATCH, batchOf('right'), LATER);
    await b.stop(0);
    expect((await front.call(headers.location, undefined, ANA)).status).toBe(503);
  });
});

test('the command serves manifests, and on SIGTERM finishes its answers and sends clients away', async () => {
  const held = hold();
  const gate = await gateWith(['tiny'], { answer: held.answer });
  const resource = (kind, spec) =>
    JSON.stringify({ apiVersion: 'modelpin.dev/v1alpha1', kind, metadata: { name: 'gpu' }, spec });
  const folder = folderOf({
    'backend.yaml': resource('InferenceBackend', { url: gate.url, gate: {} }),
    'pin.yaml': resource('PinnedModel', {
      model: 'tiny',
      digest: DIGEST,
      backends: [{ name: 'gpu' }],
      context: { tokens: 4096 },
    }),
  });
  const front = await startServe(['-f', folder, '--drain-delay=2s'], {}, [MAIN, 'front-proxy']);
  const running = front.generate({}, ANA);
  await waitFor('the prompt', () => gate.ollama.prompts().length === 1);
  process.kill(front.pid, 'SIGTERM');
  await waitFor('it to be unready', async () => (await front.admin.call('/readyz')).status === 503);
  expect(await clientOf(front.url).call('/')).toMatchObject({ status: 200, headers: { connection: 'close' } });
  held.open();
  expect((await running).status).toBe(200);
  await front.logged('stopped');
});
