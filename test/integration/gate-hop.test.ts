// From a sidecar to a gate.

import { request } from 'node:http';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { toolModel } from '../../scripts/lab/tool-model.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { startBalancer } from '../support/balancer.ts';
import { startGateOn } from '../support/gate.ts';
import { startHttpServer } from '../support/http-server.ts';
import { loggedRequests } from '../support/request-log.ts';
import { done, hold, startScripted, token } from '../support/scripted-ollama.ts';
import { DIGEST, inParallel, OTHER_DIGEST, startProxy, tally } from '../support/sidecar.ts';

const sidecarFor = ({ url }, resources) => startProxy({ backends: { gpu: { url } }, ...resources });

describe('on a real Ollama', () => {
  const context = { tokens: 512, defaultOutputTokens: 4 };
  const call = { name: 'weather', arguments: { city: 'Oslo' } };
  let ollama;
  let models;
  beforeAll(async () => {
    ollama = await startOllama({ env: { OLLAMA_MAX_LOADED_MODELS: '2' } });
    models = [
      { digest: await ollama.create('tiny', { gguf: tinyGguf({}) }), context },
      { model: 'shy', digest: await ollama.create('shy', toolModel({ calls: [call], reluctant: true })) },
      { model: 'embedder', digest: await ollama.create('embedder', { gguf: tinyGguf({ embedding: true }) }), context },
    ];
  });
  afterAll(() => ollama.stop());
  async function start(inSidecar = {}, inGate = {}) {
    const changed = (fields) => ({
      models: models.map((each) => (each.context ? { ...each, context: { ...context, ...fields } } : each)),
    });
    const gate = await startGateOn(ollama.url, changed(inGate));
    return { gate, sidecar: await sidecarFor(gate, changed(inSidecar)) };
  }

  test('each request is one call, and its answer is that of a sidecar alone', async () => {
    const { gate, sidecar } = await start();
    const alone = await sidecarFor(ollama, { models });
    const body = {
      messages: [
        { role: 'system', content: 'Be brief' },
        { role: 'user', content: 'Hi' },
      ],
      options: { temperature: 0 },
    };
    const textOf = ({ lines }) => lines.map(({ message }) => message.content).join('');
    for (const stream of [false, true]) {
      const answer = await sidecar.chat({ ...body, stream });
      expect(textOf(answer)).toBe(textOf(await alone.chat(body)));
      expect(answer.headers['modelpin-digest']).toBe(models[0].digest);
      expect(answer.body.inference_provenance).toMatchObject({ model_digest: models[0].digest, verified: 'manifest' });
    }
    // The version is also asked while a model loads, to see that the server lives.
    const lines = await loggedRequests(gate, 2, ({ route }) => route !== 'GET /api/version');
    expect(lines.map(({ route }) => route)).toEqual(['POST /api/chat', 'POST /api/chat']);
  });

  test('a forced call, the strict route, health and show work', async () => {
    const { sidecar } = await start({ templateReserve: 64 }, { templateReserve: 64 });
    const tools = [{ type: 'function', function: { name: 'weather', parameters: { type: 'object' } } }];
    const forced = await sidecar.chat({ model: 'shy', tools, tool_choice: 'required', stream: true });
    expect(forced.lines.flatMap(({ message }) => message.tool_calls ?? [])).toMatchObject([{ function: call }]);
    const strict = await sidecar.call('/strict/shy/api/generate', { model: 'shy', prompt: 'Hi', stream: false });
    expect([strict.status, strict.body.done_reason]).toEqual([200, 'stop']);
    expect((await sidecar.call('/health?model=tiny')).body.model_digest).toBe(models[0].digest);
    expect((await sidecar.call('/api/show', { model: 'tiny' })).status).toBe(200);
  });

  test.each([
    [{ tokens: 256 }, {}],
    [{}, { tokens: 256 }],
  ])('while the windows differ (%j, %j), the smaller holds', async (inSidecar, inGate) => {
    const { sidecar } = await start(inSidecar, inGate);
    expect((await sidecar.generate({ prompt: 'x'.repeat(100) })).status).toBe(200);
    const { status, body } = await sidecar.call('/v1/chat/completions', {
      model: 'tiny',
      messages: [{ role: 'user', content: 'x'.repeat(400) }],
    });
    expect([status, body.error.message]).toEqual([413, expect.stringContaining('maximum context length is 256')]);
  });

  test.each([
    [true, true, 200, '1'],
    [true, false, 413, undefined],
    [false, true, 413, undefined],
  ])('an embedding is cut only if both allow it (%s, %s)', async (inSidecar, inGate, ...expected) => {
    const { sidecar } = await start({ truncateEmbeddings: inSidecar }, { truncateEmbeddings: inGate });
    const { status, headers } = await sidecar.call('/api/embed', { model: 'embedder', input: ['x', 'x'.repeat(900)] });
    expect([status, headers['modelpin-truncated']]).toEqual(expected);
  });
});

describe('while the tables differ', () => {
  const rolled = { digest: OTHER_DIGEST, alsoAccept: [DIGEST] };
  test.each([
    ['the sidecar is ahead', rolled, {}, 200],
    ['the gate is ahead', {}, rolled, 200],
    ['the pin has another name in the gate', {}, { model: 'other', backends: [{ name: 'gpu', model: 'tiny' }] }, 200],
    ['only the sidecar has revoked it', { digest: OTHER_DIGEST }, {}, 'pin_mismatch'],
    ['only the gate has revoked it', {}, { digest: OTHER_DIGEST }, 'pin_mismatch'],
    ['the gate has no such pin', {}, { model: 'other' }, 'model_not_pinned'],
  ])('%s', async (_, inSidecar, inGate, expected) => {
    const ollama = await startScripted();
    const sidecar = await sidecarFor(await startGateOn(ollama.url, { model: inGate }), { model: inSidecar });
    const { status, code } = await sidecar.generate();
    expect([code ?? status, ollama.prompts().length]).toEqual([expected, Number(expected === 200)]);
  });

  test('of two pins of one model, the one that is meant answers', async () => {
    const ollama = await startScripted();
    const models = [{}, { model: 'long', context: { tokens: 8192 }, backends: [{ name: 'gpu', model: 'tiny' }] }];
    const gate = await startGateOn(ollama.url, { models });
    const sidecar = await sidecarFor(gate, { models });
    await sidecar.generate({ model: 'long' });
    await sidecar.generate();
    await gate.generate({ model: 'long' });
    await gate.generate();
    expect(ollama.prompts().map(({ body }) => body.options.num_ctx)).toEqual([8192, 4096, 8192, 4096]);
  });
});

test('an error in the middle of a stream keeps its code', async () => {
  const held = hold();
  const ollama = await startScripted({
    async answer({ write, end }) {
      write(token('a'));
      await held.opened;
      ollama.listing = { ...ollama.listing, digest: OTHER_DIGEST };
      end(done());
    },
  });
  const sidecar = await sidecarFor(await startGateOn(ollama.url, {}));
  const { body } = await sidecar.open('/api/generate', { model: 'tiny', prompt: 'hello' });
  held.open();
  expect(JSON.parse((await body.text()).trimEnd().split('\n').at(-1)).code).toBe('pin_mismatch');
});

test.each([0, 1])(
  'behind a balancer of requests, a replica with no gate and other weights never answers (%i)',
  async (turn) => {
    const listing = { name: 'tiny:latest', digest: OTHER_DIGEST };
    const plain = await startScripted({ listing, answer: ({ end }) => end(done({ response: 'wrong' })) });
    const gate = await startGateOn((await startScripted()).url, {});
    const balancer = await startHttpServer((incoming, response) => {
      const { url, method, headers } = incoming;
      const to = turn++ % 2 === 0 ? plain : gate;
      incoming.pipe(
        request(to.url + url, { method, headers }, (reply) =>
          reply.pipe(response.writeHead(reply.statusCode, reply.headers)),
        ),
      );
    });
    const address = { kind: 'balanced', url: balancer.url };
    const sidecar = await startProxy({ backends: { gpu: { address } } });
    expect(tally((await inParallel(6, 1, () => sidecar.generate())).map(({ body }) => body.response))).toEqual({
      ok: 6,
    });
  },
);

test('behind a ClusterIP, a gate that is off its pin is left for another', async () => {
  const drifted = await startScripted({ listing: { name: 'tiny:latest', digest: OTHER_DIGEST } });
  const gates = [await startGateOn(drifted.url, {}), await startGateOn((await startScripted()).url, {})];
  const sidecar = await startProxy({
    backends: { gpu: { address: await startBalancer(gates.map(({ port }) => port)) } },
  });
  expect(tally((await inParallel(8, 2, () => sidecar.generate())).map(({ status }) => status))).toEqual({ 200: 8 });
});

test('an output limit that no client chose is fitted to the gate', async () => {
  const model = (tokens) => ({ model: { context: { tokens, admission: 'Conservative', templateReserve: 16 } } });
  const ollama = await startScripted();
  const sidecar = await sidecarFor(await startGateOn(ollama.url, model(256)), model(512));
  expect((await sidecar.generate()).status).toBe(200);
  expect(ollama.prompts()[0].body.options.num_predict).toBe(256 - 16 - 'hello'.length);
});

test("a name that means two pins' weights means the pin that holds it, and to a sidecar the model on the server", async () => {
  const listing = [
    { name: 'tiny:latest', digest: DIGEST },
    { name: 'other:latest', digest: OTHER_DIGEST },
  ];
  const models = [
    { digest: OTHER_DIGEST, backends: [{ name: 'gpu', model: 'other' }] },
    { model: 'legacy', backends: [{ name: 'gpu', model: 'tiny' }] },
  ];
  const gate = await startGateOn((await startScripted({ listing })).url, { models });
  const sidecar = await sidecarFor(gate, { models });
  const answers = [await sidecar.generate(), await sidecar.generate({ model: 'legacy' }), await gate.generate()];
  expect(answers.map(({ code, headers }) => code ?? headers['modelpin-digest'])).toEqual([
    OTHER_DIGEST,
    DIGEST,
    OTHER_DIGEST,
  ]);
  const listed = async (headers) => {
    const { body } = await gate.call('/api/tags', undefined, { headers });
    return Object.fromEntries(body.models.map(({ name, digest }) => [name, digest]));
  };
  const unambiguous = { 'legacy:latest': DIGEST, 'other:latest': OTHER_DIGEST };
  expect(await listed()).toEqual({ ...unambiguous, 'tiny:latest': OTHER_DIGEST });
  expect(await listed({ 'modelpin-names': 'server' })).toEqual({ ...unambiguous, 'tiny:latest': DIGEST });
  for (const proxy of [sidecar, gate]) {
    expect((await proxy.call('/health?model=tiny')).body.model_digest).toBe(OTHER_DIGEST);
    expect((await proxy.call('/health?model=legacy')).body.model_digest).toBe(DIGEST);
  }
});

describe('a full gate', () => {
  async function start(spillover, sparePriority) {
    const helds = [hold(), hold()];
    const ollamas = await Promise.all(helds.map((held) => startScripted(held)));
    const gates = await Promise.all(ollamas.map(({ url }) => startGateOn(url, { backend: { concurrency: 1 } })));
    const backends = {
      gpu: { url: gates[0].url, priority: 1, weight: 9 },
      spare: { url: gates[1].url, priority: sparePriority },
    };
    const pod = () => startProxy({ backends, model: { spillover } });
    const taken = gates[0].generate();
    await waitFor('the slot to be taken', () => ollamas[0].prompts().length === 1);
    return { helds, ollamas, gates, pod, taken };
  }

  test.each([
    ['WhenBusy', 2],
    ['WhenDown', 1],
  ])('is left for an idle one under %s, of priority %i', async (spillover, priority) => {
    const { helds, pod, taken } = await start(spillover, priority);
    helds[1].open();
    expect(await (await pod()).generate()).toMatchObject({ status: 200, backend: 'spare' });
    helds[0].open();
    await taken;
  });

  test.each(['WhenDown', 'WhenBusy'])('is waited at under %s, when there is nowhere else to go', async (spillover) => {
    const { helds, ollamas, gates, pod, taken } = await start(spillover, 2);
    const others = [taken, ...(spillover === 'WhenBusy' ? [gates[1].generate()] : [])];
    await waitFor('the others', () => ollamas.flatMap(({ prompts }) => prompts()).length === others.length);
    const answer = (await pod()).generate();
    await waitFor('it to wait', () => gates[0].state.backends.waiting === 1);
    for (const held of helds) held.open();
    expect(await answer).toMatchObject({ status: 200, backend: 'gpu' });
    await Promise.all(others);
  });
});
