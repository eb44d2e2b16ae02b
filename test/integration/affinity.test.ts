// Among equals: conversations stay where their prompt is cached, and a loaded model is preferred.
import { expect, test } from 'vitest';
import { ModelEndpoint } from '../../proxy/routing/model-endpoint.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { done, startScripted } from '../support/scripted-ollama.ts';
import { DIGEST, inParallel, startProxy, tally } from '../support/sidecar.ts';

const SYSTEM = { role: 'system', content: 'The one system prompt that every conversation shares.' };
const loaded = { routes: { '/api/ps': ({ end }) => end({ models: [{ name: 'tiny:latest', digest: DIGEST }] }) } };

/** The messages of conversation `id` at its nth turn. */
const turn = (id, turns = 1) => ({
  messages: [
    SYSTEM,
    ...Array.from({ length: 2 * turns - 1 }, (_, at) => ({
      role: at % 2 ? 'assistant' : 'user',
      content: `${id} ${at}`,
    })),
  ],
});
const backendsOf = (answers) => answers.map(({ backend }) => backend);

async function fleet(weights, scripts = {}) {
  const servers = {};
  for (const name of Object.keys(weights)) servers[name] = await startScripted(scripts[name] ?? loaded);
  const backends = Object.fromEntries(
    Object.entries(weights).map(([name, weight]) => [name, { url: servers[name].url, weight }]),
  );
  return { servers, start: () => startProxy({ backends }) };
}

test('a conversation stays on one backend, whichever sidecar carries each turn', async () => {
  const { start } = await fleet({ a: 1, b: 1, c: 1 });
  const proxies = [await start(), await start()];
  const at = async (turns) =>
    backendsOf(await inParallel(30, 1, (id) => proxies[(id + turns) % 2].chat(turn(id, turns))));
  const first = await at(1);
  expect(new Set(first).size).toBe(3);
  expect([await at(2), await at(3)]).toEqual([first, first]);
});

test('weights hold over many conversations that share a system prompt', async () => {
  const proxy = await (await fleet({ a: 3, b: 1 })).start();
  const { a } = tally(backendsOf(await inParallel(1000, 1, (id) => proxy.chat(turn(id)))));
  // Five standard deviations: the servers' ports, and so the hashes, differ from run to run.
  expect(Math.abs(a - 750)).toBeLessThan(70);
});

test('weights hold when every request has the same opening, as with a few-shot prompt', async () => {
  const proxy = await (await fleet({ a: 3, b: 1 })).start();
  const fewShot = (id) => ({
    messages: [...turn('example', 2).messages.slice(0, 3), { role: 'user', content: `${id}` }],
  });
  const { a } = tally(backendsOf(await inParallel(1000, 1, (id) => proxy.chat(fewShot(id)))));
  expect(Math.abs(a - 750)).toBeLessThan(70);
});

test('weights hold when one request is sent again and again', async () => {
  const proxy = await (await fleet({ a: 3, b: 1 })).start();
  expect(tally(backendsOf(await inParallel(80, 1, () => proxy.chat(turn('same', 2)))))).toEqual({ a: 60, b: 20 });
});

test('conversations that all open with one greeting spread out, and each stays where it is', async () => {
  const proxy = await (await fleet({ a: 1, b: 1 })).start();
  const greeted = (id, turns) => ({
    messages: turn(id, turns).messages.map((message, at) =>
      at === 1 || at === 2 ? { ...message, content: 'Hi' } : message,
    ),
  });
  const stays = await inParallel(40, 1, async (id) => {
    const served = backendsOf(await inParallel(5, 1, (at) => proxy.chat(greeted(id, at + 1))));
    // The greeting alone says nothing of which conversation it will be.
    return [...new Set(served.slice(1))].join();
  });
  expect(new Set(stays)).toEqual(new Set(['a', 'b']));
});

test('when a backend dies, only its own conversations move', async () => {
  const { servers, start } = await fleet({ a: 1, b: 1, c: 1 });
  const proxy = await start();
  const before = backendsOf(await inParallel(30, 1, (id) => proxy.chat(turn(id))));
  servers.c.stop();
  const after = backendsOf(await inParallel(30, 1, (id) => proxy.chat(turn(id, 2))));
  expect(after).toEqual(before.map((name) => (name === 'c' ? expect.stringMatching(/^[ab]$/) : name)));
});

test('load bounds affinity: the turns of one conversation at once spread out', async () => {
  const held = [];
  const holding = { ...loaded, answer: (exchange) => held.push(exchange) };
  const proxy = await (await fleet({ a: 1, b: 1 }, { a: holding, b: holding })).start();
  const answers = Promise.all(Array.from({ length: 8 }, (_, turns) => proxy.chat(turn('one', turns + 1))));
  await waitFor('all eight', () => held.length === 8);
  for (const { end } of held) end(done());
  expect(Object.values(tally(backendsOf(await answers))).sort()).toEqual([3, 5]);
});

async function coldAndWarm() {
  const proxy = await (await fleet({ cold: 1, warm: 1 }, { cold: {} })).start();
  // A first request waits only briefly for the servers' word, which a busy machine may miss. This one loads nothing.
  expect((await proxy.generate({ images: ['aGVsbG8='] })).status).toBe(400);
  const [target] = proxy.state.table.resolve('tiny').targets;
  const cold = ModelEndpoint.of(target, proxy.state.backends.endpointsOf(target)[0]);
  await waitFor('the survey', () => cold.load.isAvoided(performance.now()));
  return proxy;
}

test('one chat alone does not load the model a second time', async () => {
  // Half of all chats would prefer the warm backend anyway.
  for (let id = 0; id < 8; id++) {
    const proxy = await coldAndWarm();
    expect(backendsOf(await inParallel(8, 1, (at) => proxy.chat(turn(id, at + 1))))).toEqual(Array(8).fill('warm'));
  }
});

test('light traffic goes where the model is loaded, and more of it brings in the other backend', async () => {
  const proxy = await coldAndWarm();
  const served = backendsOf(await inParallel(20, 1, () => proxy.generate()));
  expect(served.slice(0, 3)).toEqual(Array(3).fill('warm'));
  expect(tally(served).cold).toBeGreaterThanOrEqual(9);
});
