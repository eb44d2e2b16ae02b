// From Ollama 0.30, tags on one weights file share a runner. A pin is still rendered with its own template.

import { describe, expect, onTestFinished, test } from 'vitest';
import { versionName } from '../../delivery/ollama/names.ts';
import { OLLAMA_VERSIONS } from '../../scripts/lab/ollama.ts';
import { runsLlamaServer } from '../../scripts/lab/ollama-versions.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { startGateOn } from '../support/gate.ts';
import { loggedRequests } from '../support/request-log.ts';
import { stopClock } from '../support/scripted-gpu.ts';
import { startScripted } from '../support/scripted-ollama.ts';
import { startRealRunners, startScriptedRunners } from '../support/shared-runners.ts';
import { clientOf, DIGEST, inParallel, startProxy, tally } from '../support/sidecar.ts';

const SERVERS = [
  ['a script of Ollama 0.40', startScriptedRunners],
  ...OLLAMA_VERSIONS.filter(runsLlamaServer).map((version) => [`Ollama ${version}`, startRealRunners]),
];
const WINDOW = 32768;
const messages = [{ role: 'user', content: 'hello' }];
/** With a pin's own options, since Ollama would launch another runner for any others. */
const ask = (model, num_predict = 2, stream = false) => ({
  model,
  messages,
  stream,
  shift: false,
  options: { num_ctx: WINDOW, num_predict, temperature: 2 },
});
const tokensOf = async (client, ...asked) => {
  const { body } = await client.chat(ask(...asked));
  return body.prompt_eval_count ?? body.error;
};

/** `alone` is how many tokens the Jinja template makes of the prompt. No model is loaded at the start. */
async function start(startServer) {
  const ollama = await startServer();
  const direct = clientOf(ollama.url);
  async function unload() {
    await direct.call('/api/generate', { model: 'jinja', keep_alive: 0 });
    await waitFor('no runner', async () => (await direct.call('/api/ps')).body.models.length === 0);
  }
  const alone = await tokensOf(direct, 'jinja');
  await unload();
  const pins = (names, fields) =>
    names.map((model) => ({ model, digest: ollama.models[model].digest, context: { tokens: WINDOW }, ...fields }));
  const gateFor = (models) =>
    startGateOn(ollama.url, { models, gate: { unpinned: 'Pass' }, backend: { concurrency: 4 } }, { parallel: 2 });
  const sidecarFor = ({ url }, models) => startProxy({ backends: { gpu: { url } }, models });
  return { ollama, direct, alone, unload, pins, gateFor, sidecarFor };
}

describe.each(SERVERS)('on %s', (_, startServer) => {
  test("a runner that a Go template's tag launched renders the other tag wrongly, but not behind a proxy", async () => {
    const { ollama, direct, alone, unload, pins, gateFor, sidecarFor } = await start(startServer);
    for (const proxy of [await gateFor(pins(['jinja'])), await sidecarFor(ollama, pins(['jinja']))]) {
      await tokensOf(direct, 'go');
      expect(await tokensOf(direct, 'jinja')).toBeLessThan(alone);
      expect(await tokensOf(proxy, 'jinja')).toBe(alone);
      await unload();
    }
  });

  test('a runner whose tag has gone is unloaded if it has the same weights, and otherwise left', async () => {
    const { ollama, direct, alone, pins, sidecarFor } = await start(startServer);
    for (const model of ['apart', 'go']) {
      await tokensOf(direct, model);
      await direct.call('/api/delete', { model }, { method: 'DELETE' });
    }
    expect(await tokensOf(await sidecarFor(ollama, pins(['jinja'])), 'jinja')).toBe(alone);
    const loaded = (await direct.call('/api/ps')).body.models.map(({ digest }) => digest);
    expect(loaded.sort()).toEqual([ollama.models.apart.digest, ollama.models.jinja.digest].sort());
  });

  test('tags that can share a runner do', async () => {
    const { ollama, alone, unload, pins, gateFor } = await start(startServer);
    const gate = await gateFor(pins(['jinja', 'jinja2', 'go']));
    const before = ollama.launches();
    const goTokens = await tokensOf(gate, 'go');
    await tokensOf(gate, 'go2');
    expect(ollama.launches()).toBe(before + 1);
    await unload();
    const counts = [];
    for (const model of ['jinja2', 'go', 'jinja', 'go', 'jinja2']) counts.push(await tokensOf(gate, model));
    expect(counts).toEqual([alone, goTokens, alone, goTokens, alone]);
    expect(ollama.launches()).toBe(before + 2);
    const loaded = (await gate.call('/api/ps')).body.models;
    expect(loaded.map(({ name }) => name)).toEqual(['jinja2:latest']);
  });

  test.each([
    ['pinned', ['jinja', 'go']],
    ['unpinned', ['jinja']],
  ])('behind a gate, concurrent streams and batches of a pin and a tag that is %s are all right', async (_, names) => {
    const { alone, unload, pins, gateFor, sidecarFor } = await start(startServer);
    const gate = await gateFor(pins(names));
    const sidecar = await sidecarFor(gate, pins(['jinja']));
    const items = [1, 2, 3].map((id) => ({ id, messages, max_tokens: 2 }));
    for (let round = 0; round < 2; round++) {
      const batch = gate.call('/api/v1/batch', { model: 'jinja', items });
      const counts = await inParallel(16, 6, (index) =>
        index % 2 ? tokensOf(index % 4 === 1 ? gate : sidecar, 'jinja', 20, true) : tokensOf(gate, 'go', 20, true),
      );
      expect(counts).toEqual(counts.map((_, index) => (index % 2 ? alone : expect.any(Number))));
      expect((await batch).body.results).toMatchObject(items.map(() => ({ finish_reason: 'length' })));
      await unload();
    }
    const count = 2 * (8 + items.length);
    const answered = await loggedRequests(gate, count, ({ model, promptTokens }) => model === 'jinja' && promptTokens);
    expect(tally(answered.map(({ promptTokens }) => promptTokens))).toEqual({ [alone]: count });
  });

  test('a version that answers from its second name is kept apart from the one that has the tag', async () => {
    const { ollama, direct, alone, gateFor, sidecarFor } = await start(startServer);
    const { go, jinja } = ollama.models;
    await direct.call('/api/copy', { source: 'go', destination: 'tiny' });
    for (const source of ['go', 'jinja']) {
      await direct.call('/api/copy', {
        source,
        destination: versionName('tiny', ollama.models[source].digest, 'found'),
      });
    }
    const context = { tokens: WINDOW };
    const delivery = { manifests: [go.text, jinja.text] };
    const gate = await gateFor([{ digest: go.digest, alsoAccept: [jinja.digest], context, delivery }]);
    const behind = await sidecarFor(gate, [{ digest: jinja.digest, context }]);
    const goTokens = await tokensOf(gate, 'tiny');
    const counts = await inParallel(12, 4, (index) => tokensOf(index % 2 ? behind : gate, 'tiny', 20, true));
    expect(counts).toEqual(counts.map((_, index) => (index % 2 ? alone : goTokens)));
  });

  test("another tag's answer is never cut: a pin waits for it, or is refused with the reason", async () => {
    const { ollama, direct, alone, pins, sidecarFor } = await start(startServer);
    const patient = await sidecarFor(ollama, pins(['jinja']));
    const hasty = await sidecarFor(ollama, pins(['jinja'], { queue: { timeout: '100ms' } }));
    const endless = await direct.open('/api/chat', ask('go', -1, true));
    onTestFinished(() => endless.body.destroy());
    let read = '';
    endless.body.on('data', (chunk) => (read += chunk)).on('error', () => {});

    const waiting = tokensOf(patient, 'jinja');
    expect(await hasty.chat(ask('jinja'))).toMatchObject({
      status: 503,
      code: 'pin_mismatch',
      body: { error: expect.stringMatching(/another tag launched.* still in use after 100ms/) },
    });
    const { length } = read;
    await waitFor('the other answer to go on', () => read.length > length);
    expect(read).not.toMatch(/"error"|"done":true/);
    endless.body.destroy();
    expect(await waiting).toBe(alone);
  });
});

describe('when another tag launches the runner between the check and the prompt', () => {
  async function startRaced(times) {
    const { ollama, direct, alone, pins, sidecarFor } = await start(startScriptedRunners);
    let left = times;
    ollama.beforePrompt = ({ model }) => model !== 'go' && left-- > 0 && tokensOf(direct, 'go');
    return { ollama, alone, sidecar: await sidecarFor(ollama, pins(['jinja'])) };
  }

  test('the prompt is sent again, and refused if that keeps happening', async () => {
    const once = await startRaced(1);
    expect(await tokensOf(once.sidecar, 'jinja')).toBe(once.alone);
    const always = await startRaced(Number.POSITIVE_INFINITY);
    expect(await tokensOf(always.sidecar, 'jinja')).toContain('may have answered');
  });

  test('a stream ends in an error, even if the next request has had that runner unloaded', async () => {
    const { ollama, alone, sidecar } = await startRaced(1);
    const stream = await sidecar.open('/api/chat', ask('jinja', 300, true));
    const next = tokensOf(sidecar, 'jinja');
    const last = JSON.parse((await stream.body.text()).trim().split('\n').at(-1));
    expect(ollama.requests.some(({ body }) => body?.keep_alive === 0)).toBe(true);
    expect([last.done, last.error]).toEqual([undefined, expect.stringContaining('may have answered')]);
    expect(await next).toBe(alone);
  });
});

test.each([
  ['pinned', ['jinja', 'go']],
  ['unpinned', ['jinja']],
])("a gate lets no %s tag launch the runner between a pin's check and its prompt", async (_, names) => {
  const { ollama, alone, pins, gateFor } = await start(startScriptedRunners);
  const gate = await gateFor(pins(names));
  const before = ollama.launches();
  let other;
  ollama.beforePrompt = async () => {
    ollama.beforePrompt = undefined;
    other = tokensOf(gate, 'go');
    await waitFor('the other to wait or run', () => gate.state.backends.waiting === 1 || ollama.launches() > before);
  };
  expect(await tokensOf(gate, 'jinja', 2, true)).toBe(alone);
  expect([await other, ollama.launches()]).toEqual([expect.any(Number), before + 1]);
});

test('only a pin with a Jinja template pays for more calls, and a card is read once', async () => {
  stopClock();
  const { ollama, pins, sidecarFor } = await start(startScriptedRunners);
  const sidecar = await sidecarFor(ollama, pins(['jinja', 'go']));
  const callsFor = async (model) => {
    await tokensOf(sidecar, model);
    ollama.requests.length = 0;
    await tokensOf(sidecar, model);
    return ollama.requests.map(({ path }) => path.slice('/api/'.length));
  };
  expect(await callsFor('go')).toEqual(['tags', 'chat', 'tags']);
  expect(await callsFor('jinja')).toEqual(['tags', 'ps', 'chat', 'ps', 'tags']);
});

test('an Ollama before 0.30 is not asked how its models launch', async () => {
  const listing = ['tiny', 'other'].map((name) => ({ name: `${name}:latest`, digest: DIGEST }));
  const ollama = await startScripted({ version: '0.24.0', listing });
  const gate = await startGateOn(ollama.url, { model: {}, gate: { unpinned: 'Pass' } });
  for (const model of ['tiny', 'other']) expect((await gate.generate({ model })).status).toBe(200);
  const paths = ollama.requests.map(({ path }) => path);
  expect(paths.filter((path) => path === '/api/show' || path === '/api/version')).toEqual(['/api/version']);
});
