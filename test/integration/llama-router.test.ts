// A gate before a real llama-server router: delivery, repair, trials, rolls and swaps.
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { describe, expect, onTestFinished, test } from 'vitest';
import { chatTemplate } from '../../scripts/lab/chat-template.ts';
import { chatGguf, loraGguf, splitGguf } from '../../scripts/lab/gguf.ts';
import { embeddingGguf, rerankerGguf } from '../../scripts/lab/gguf-bert.ts';
import { projectorGguf, tinyPng } from '../../scripts/lab/gguf-vision.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import {
  createRouter,
  GREEDY,
  LLAMA_BACKEND,
  lockOf,
  openStream,
  pinOf,
  renameOver,
  startGated,
  startSidecarBefore,
  whileStopped,
} from '../support/llama.ts';
import { clientOf } from '../support/sidecar.ts';

const [ONE, TWO, THREE] = [1, 2, 3].map((seed) => chatGguf({ seed }));
const SOON = { deliveryTimes: { checkMs: 100, sweepMs: 200 } };

const digestOf = async (proxy, body) => {
  const answer = await proxy.chat({ ...GREEDY, ...body });
  return answer.body.inference_provenance?.model_digest ?? answer.body.error;
};
const blobsIn = (server) => readdirSync(server.path('modelpin/blobs')).sort();
const blobNames = (...locks) => locks.map(({ files }) => `sha256-${files[0].digest}`).sort();
const loadedOn = async (server) =>
  (await clientOf(server.url).call('/models')).body.data.filter(({ status }) => status.value !== 'unloaded');

test('an empty folder becomes Ready from locks, with every role of file, and each slot has the whole window', async () => {
  const { server, publish, pin, start } = await createRouter();
  const full = publish({
    weights: splitGguf(),
    projector: { 'mm proj.gguf': projectorGguf() },
    adapter: { 'a.gguf': loraGguf(), 'b.gguf': loraGguf({ seed: 2 }) },
    template: { 'chat.jinja': Buffer.from(chatTemplate()) },
  });
  const [drafted, embedder, reranker] = [
    { weights: { 'w.gguf': ONE }, draft: { 'd.gguf': TWO } },
    embeddingGguf({ contextLength: 1024 }),
    rerankerGguf(),
  ].map(publish);
  const pins = [
    pin(full, { context: { tokens: 1024 } }),
    pin(drafted, { model: 'drafted' }),
    pin(embedder, { model: 'embed' }),
    pin(reranker, { model: 'org/rank:1b' }),
  ];
  const gate = await start(pins, { backend: { presetOptions: { parallel: '2' } } });
  const admin = clientOf(`http://127.0.0.1:${gate.adminPort}`);
  await waitFor('Ready', async () => (await admin.call('/readyz/server')).status === 200);
  expect((await gate.report()).pins).toMatchObject(
    pins.map(() => ({ state: 'Converged', source: expect.stringMatching(/^hf:/) })),
  );

  const images = [tinyPng().toString('base64')];
  expect(await digestOf(gate, { messages: [{ role: 'user', content: 'look', images }] })).toBe(full.digest);
  expect(await digestOf(gate, { model: 'drafted' })).toBe(drafted.digest);
  const long = await Promise.all([1, 2].map(() => gate.generate({ raw: true, prompt: 'x'.repeat(1020) })));
  expect(long.map(({ body }) => body.eval_count)).toEqual([4, 4]);
  // Longer than llama-server's default batch.
  expect((await gate.call('/api/embed', { model: 'embed', input: 'a '.repeat(900) })).body.prompt_eval_count).toBe(902);
  expect((await gate.call('/v1/rerank', { model: 'org/rank:1b', query: 'a', documents: ['b'] })).status).toBe(200);
  expect((await admin.call('/metrics')).text).toMatch(/delivery_bytes_total\{source="registry"\} [1-9]/);
  expect(await loadedOn(server)).toHaveLength(4);
});

test('a roll and a revert with the hub down fail no request, whichever table changes first', async () => {
  const { hub, server, publish, pin, start } = await createRouter();
  const [one, two] = [publish(ONE), publish(TWO)];
  const gate = await start(pin(one));
  const sidecar = await startSidecarBefore(gate, pin(one));
  const tell = (models) => sidecar.load({ backends: { gpu: { url: gate.url, ...LLAMA_BACKEND } }, model: models });
  const [seen, texts] = [[], new Map()];
  let running = true;
  onTestFinished(() => {
    running = false;
  });
  const load = [1, 2, 3].map(async () => {
    while (running) {
      const { body, lines } = await sidecar.chat({ stream: true, ...GREEDY });
      const digest = body.inference_provenance?.model_digest ?? body.error;
      seen.push(digest);
      texts.set(lines.map(({ message }) => message?.content).join(''), digest);
    }
  });
  const answersFrom = ({ digest }) => {
    const from = seen.length;
    return waitFor('answers', () => seen.length > from + 6 && seen.slice(-3).every((each) => each === digest));
  };
  await answersFrom(one);
  gate.pin(pin([two, one]));
  await gate.reaches('Converged', two.digest);
  await answersFrom(one);
  tell(pin([two, one]));
  await answersFrom(two);
  await hub.stop();
  tell(pin(one));
  await answersFrom(one);
  gate.pin(pin(one));
  await gate.reaches('Converged', one.digest);
  await answersFrom(one);
  running = false;
  await Promise.all(load);
  expect(new Set(seen)).toEqual(new Set([one.digest, two.digest]));
  expect(texts.size).toBe(2);
  await waitFor('one process', async () => (await loadedOn(server)).length === 1);
});

test('a roll lets a running answer end, and keeps as many versions as it is told', async () => {
  const { server, publish, pin, start } = await createRouter();
  const [one, two, three] = [ONE, TWO, THREE].map(publish);
  const gate = await start(pin(one));
  const stream = await openStream(gate, { options: { num_predict: 1000 } });
  gate.pin(pin(two));
  const next = digestOf(gate);
  expect(await stream.rest()).toMatchObject({ eval_count: 1000, inference_provenance: { model_digest: one.digest } });
  expect(await next).toBe(two.digest);
  gate.pin(pin(three));
  await gate.reaches('Converged', three.digest);
  await expect.poll(() => blobsIn(server)).toEqual(blobNames(two, three));
});

describe('nothing serves before it has answered', () => {
  test.each([
    ['lacks its last bytes', TWO.subarray(0, -5000), /could not load it/],
    ['is cut in half', TWO.subarray(0, TWO.length / 2), /are cut off/],
    ['is junk', Buffer.from('junk'), /cannot be read as GGUF/],
  ])(
    'a version that %s leaves the old one serving',
    async (_, bytes, words) => {
      const { publish, pin, start } = await createRouter();
      const [one, bad] = [publish(ONE), publish(bytes)];
      const gate = await start(pin(one));
      await gate.reaches('Converged');
      gate.pin(pin([bad, one]));
      expect((await gate.reaches('TrialFailed')).error.message).toMatch(words);
      expect(await digestOf(gate)).toBe(one.digest);
      gate.pin(pin(bad));
      expect(await digestOf(gate)).toMatch(words);
      // The router now and then misses its child's death, which the gate then takes half a minute to be sure of.
    },
    120_000,
  );

  test('an option that the server does not know harms only its pin, also when the server restarts', async () => {
    const { server, publish, pin, start } = await createRouter();
    const [one, two] = [publish(ONE), publish(TWO)];
    const gate = await start([
      pin(two, { model: 'bad', backends: [{ name: 'gpu', presetOptions: { 'no-such-thing': '1' } }] }),
      pin(one),
    ]);
    expect((await gate.reaches('TrialFailed')).error.message).toMatch(/refuses its presetOptions.*no-such-thing/);
    expect(await digestOf(gate)).toBe(one.digest);
    await server.restart();
    expect(await digestOf(gate)).toBe(one.digest);
  });

  test("a flag on the router's own command line cannot add an adapter", async () => {
    const { publish, pin, start } = await createRouter({ files: { 'a.gguf': loraGguf() }, args: ['--lora', 'a.gguf'] });
    const gate = await start(pin(publish(ONE)));
    expect((await gate.reaches('TrialFailed')).error.message).toMatch(/adapter|a.gguf/);
    expect((await gate.chat()).code).toBe('pin_mismatch');
  });

  test('a router that reads other presets is told so', async () => {
    const { publish, pin, start } = await createRouter({
      files: { 'other.ini': '' },
      args: ['--models-preset', 'other.ini'],
    });
    expect((await (await start(pin(publish(ONE)))).reaches('StoreMismatch')).error.message).toMatch(/--models-preset/);
  });
});

describe('repair', () => {
  test.each([
    ['overwritten', (path) => writeFileSync(path, TWO, { flag: 'r+' })],
    ['renamed over', (path) => renameOver(path, TWO)],
    ['removed', (path) => rmSync(path)],
    ['overwritten and put back', (path) => [TWO, ONE].map((bytes) => writeFileSync(path, bytes, { flag: 'r+' }))],
  ])('a file that is %s ends the running answer, and the next is right', async (_, change) => {
    const { server, publish, pin, start } = await createRouter();
    const one = publish(ONE);
    const gate = await start(pin(one));
    const { content } = (await gate.chat(GREEDY)).body.message;
    const stream = await openStream(gate);
    await whileStopped(server.pid(), () => change(server.path(`modelpin/blobs/${blobNames(one)}`)));
    expect(await stream.rest()).toMatchObject({ code: 'pin_mismatch' });
    expect((await gate.chat(GREEDY)).body).toMatchObject({ message: { content } });
  });

  test('with the hub down, a corrupt file stays and is not served', async () => {
    const { hub, server, publish, pin, start } = await createRouter();
    const one = publish(ONE);
    const gate = await start(pin(one), SOON);
    await gate.reaches('Converged');
    await hub.stop();
    const blob = server.path(`modelpin/blobs/${blobNames(one)}`);
    writeFileSync(blob, TWO, { flag: 'r+' });
    expect((await gate.chat()).code).toBe('pin_mismatch');
    await gate.reaches('SourceUnreachable');
    expect(readFileSync(blob)).toEqual(TWO);
    await hub.start();
    await gate.reaches('Converged');
    expect(await digestOf(gate)).toBe(one.digest);
  });

  test('a model whose process dies is loaded again, and a new gate needs no source', async () => {
    const { hub, server, publish, pin, start, startGate } = await createRouter();
    const one = publish(ONE);
    const gate = await start(pin(one));
    const stream = await openStream(gate);
    const children = readdirSync(`/proc/${server.pid()}/task`).map((task) =>
      readFileSync(`/proc/${server.pid()}/task/${task}/children`, 'utf8'),
    );
    process.kill(Number(children.join('')), 'SIGKILL');
    expect((await stream.rest()).error).toMatch(/process died/);
    expect(await digestOf(gate)).toBe(one.digest);
    await Promise.all([gate.stop(0), hub.stop()]);
    expect(await digestOf(await startGate(pin(one)))).toBe(one.digest);
  });
});

test('with room for one model, swaps cut no answer', async () => {
  const { publish, pin, start } = await createRouter({ args: ['--models-max', '1'] });
  const locks = { one: publish(ONE), two: publish(TWO) };
  const gate = await start(Object.entries(locks).map(([model, lock]) => pin(lock, { model, allowUnload: true })));
  const names = Array.from({ length: 8 }, (_, at) => (at % 2 ? 'one' : 'two'));
  const answers = await Promise.all(
    names.map((model) => gate.chat({ model, stream: true, options: { num_predict: 100 } })),
  );
  expect(answers.map(({ body }) => body)).toMatchObject(
    names.map((name) => ({ eval_count: 100, inference_provenance: { model_digest: locks[name].digest } })),
  );
  const [{ name }] = (await gate.call('/api/ps')).body.models;
  expect((await gate.call('/api/generate', { model: name, keep_alive: 0 })).body.done_reason).toBe('unload');
  await expect.poll(async () => (await gate.call('/api/ps')).body.models).toEqual([]);
});

describe("nothing of the user's is lost", () => {
  test('files that are there already are copied, and only what was delivered is pruned', async () => {
    const { server, start } = await createRouter({ files: { 'mine/model.gguf': ONE, 'other.gguf': TWO } });
    const lock = lockOf(ONE);
    const gate = await start(pinOf(lock), SOON);
    expect(await gate.reaches('Converged')).toMatchObject({ source: 'store' });
    const another = { model: 'another' };
    gate.pin(another);
    const [{ folder }] = (await gate.report()).unpinned;
    expect(existsSync(`${folder}/current/model.gguf`)).toBe(true);
    gate.pin(another, { gate: { prune: true } });
    await waitFor('pruning', () => blobsIn(server).length === 0 && !existsSync(folder));
    expect(['mine/model.gguf', 'other.gguf'].map((name) => readFileSync(server.path(name)))).toEqual([ONE, TWO]);
  });

  test('a presets.ini of their own is left alone', async () => {
    const own = '[mine]\nmodel = mine.gguf\n';
    const { server, publish, pin, start } = await createRouter({ files: { 'presets.ini': own } });
    const gate = await start(pin(publish(ONE)));
    expect((await gate.reaches('StoreMismatch')).error.message).toMatch(/was not written by modelpin/);
    expect(readFileSync(server.path('presets.ini'), 'utf8')).toBe(own);
  });
});

test('files come from a peer that was started with them', async () => {
  const peer = await startGated({ server: { gguf: ONE } });
  await peer.gate.reaches('Converged');
  const { start } = await createRouter();
  const peers = [{ backend: 'ai/peer', address: { kind: 'host', url: peer.gate.url } }];
  const gate = await start(pinOf(peer.lock, { delivery: { peers } }));
  expect((await gate.reaches('Converged')).source).toMatch(/^peer /);
});
