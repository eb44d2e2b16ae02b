// A gate before a llama-server that was started with its model: no answer completes from other files than the lock's.
import { execFileSync } from 'node:child_process';
import { mkdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { describe, expect, onTestFinished, test } from 'vitest';
import { ServerArguments } from '../../core/llama/arguments.ts';
import { chatTemplate } from '../../scripts/lab/chat-template.ts';
import { tempDir } from '../../scripts/lab/cleanup.ts';
import { chatGguf, loraGguf, splitGguf } from '../../scripts/lab/gguf.ts';
import { projectorGguf, tinyPng } from '../../scripts/lab/gguf-vision.ts';
import { createLlamaServer, startLlamaServer } from '../../scripts/lab/llama-server.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { startLink } from '../support/link.ts';
import {
  GREEDY,
  lockOf,
  openStream,
  pinOf,
  renameOver,
  startGated,
  startLlamaGate,
  whileStopped,
} from '../support/llama.ts';
import { createLlamaSwap } from '../support/llama-swap.ts';
import { startHub } from '../support/scripted-hub.ts';
import { clientOf } from '../support/sidecar.ts';

const [RIGHT, WRONG] = [chatGguf(), chatGguf({ seed: 2 })];
const weights = { 'model.gguf': RIGHT };
const withImage = { messages: [{ role: 'user', content: 'look', images: [tinyPng().toString('base64')] }], ...GREEDY };

async function expectOff(gate, words) {
  const { status, code, body } = await gate.chat(GREEDY);
  expect({ status, code }).toEqual({ status: 503, code: 'pin_mismatch' });
  expect(body.error).toMatch(words);
  expect((await gate.call('/api/tags')).body.models).toEqual([]);
}

async function expectServed(gate, { digest }) {
  const { body } = await gate.chat(GREEDY);
  expect(body).toMatchObject({ inference_provenance: { model_digest: digest, verified: 'weights' } });
  return body.message.content;
}

const sleeps = (server) => waitFor('sleep', async () => (await clientOf(server.url).call('/props')).body.is_sleeping);

describe('the weights', () => {
  test('answer under their lock, and others do not, whatever their name', async () => {
    const { server, gate, lock } = await startGated({ server: { gguf: RIGHT } });
    await expectServed(gate, lock);
    expect(await gate.reaches('Converged')).toMatchObject({ digest: lock.digest });
    expect(await (await gate.open('/modelpin/manifests/tiny')).body.text()).toBe(lock.text);

    await server.kill();
    writeFileSync(server.path(), WRONG);
    await server.start();
    await expectOff(gate, /its weights ".*model.gguf" hashes to \w+, pinned/);
    expect((await gate.report()).refused).toMatchObject([{ model: 'tiny', reason: 'FilesMismatch' }]);
  });

  test.each([
    ['overwritten', (path) => writeFileSync(path, WRONG, { flag: 'r+' })],
    ['renamed over', (path) => renameOver(path, WRONG)],
    ['overwritten and put back', (path) => [WRONG, RIGHT].map((bytes) => writeFileSync(path, bytes, { flag: 'r+' }))],
  ])('that are %s end a running answer, and are off until a restart', async (_, change) => {
    const { server, gate, lock } = await startGated({ server: { gguf: RIGHT } });
    const answer = await expectServed(gate, lock);
    const stream = await openStream(gate);
    await whileStopped(server.pid(), () => change(server.path()));
    expect(await stream.rest()).toMatchObject({ code: 'pin_mismatch' });
    await expectOff(gate, /has changed since llama-server may have loaded it: restart/);

    renameOver(server.path(), RIGHT);
    await expectOff(gate, /restart/);
    await server.restart();
    expect(await expectServed(gate, lock)).toBe(answer);
  });

  test('that were put right after the server loaded others are not served, by a gate that starts later either', async () => {
    const server = await startLlamaServer({ gguf: WRONG });
    onTestFinished(server.stop);
    renameOver(server.path(), RIGHT);
    const gate = await startLlamaGate(server.url, pinOf(lockOf(RIGHT)));
    await expectOff(gate, /restart/);
    await gate.reaches('RestartNeeded');
  });

  test('are served by a gate that starts after the server, which finds that process', async () => {
    const server = await startLlamaServer({ files: weights, args: ['-m', 'model.gguf'] });
    onTestFinished(server.stop);
    await expectServed(await startLlamaGate(server.url, pinOf(lockOf(RIGHT))), lockOf(RIGHT));
  });

  test('are served by a gate that restarts and cannot see the process, only by what it remembers', async () => {
    const state = tempDir('state');
    onTestFinished(state.remove);
    const server = await createLlamaServer({ gguf: RIGHT });
    onTestFinished(server.stop);
    const first = await startLlamaGate(server.url, pinOf(lockOf(RIGHT)), { stateDir: state.path });
    await server.start();
    await expectServed(first, lockOf(RIGHT));
    await first.stop(0);
    // A gate looks for a process that was told its upstream's port.
    const link = await startLink(server.port);
    await expectOff(await startLlamaGate(`http://127.0.0.1:${link.port}`, pinOf(lockOf(RIGHT))), /restart/);
    await expectServed(
      await startLlamaGate(`http://127.0.0.1:${link.port}`, pinOf(lockOf(RIGHT)), { stateDir: state.path }),
      lockOf(RIGHT),
    );
  });

  test.each([
    ['the file', 'a/model.gguf', 'b/model.gguf'],
    ['its folder', 'a', 'b'],
    ['a link on the way', 'current', 'other'],
  ])('are off if %s was swapped while the server slept, and put back', async (_, own, other) => {
    const files = { 'a/model.gguf': RIGHT, 'b/model.gguf': WRONG };
    const server = await createLlamaServer({ files, args: ['-m', 'current/model.gguf', '--sleep-idle-seconds', '1'] });
    onTestFinished(server.stop);
    symlinkSync('a', server.path('current'));
    symlinkSync('b', server.path('other'));
    const gate = await startLlamaGate(server.url, pinOf(lockOf(RIGHT)));
    await server.start();
    const answer = await expectServed(gate, lockOf(RIGHT));
    await sleeps(server);
    const swap = () => {
      for (const [from, to] of [
        [own, 'aside'],
        [other, own],
        ['aside', other],
      ])
        renameSync(server.path(from), server.path(to));
    };
    // With the gate stopped by this very code, it sees nothing of the time in between.
    swap();
    const body = JSON.stringify({ messages: [{ role: 'user', content: 'hello' }], temperature: 0, max_tokens: 12 });
    const bare = execFileSync('curl', ['-s', '--noproxy', '*', `${server.url}/v1/chat/completions`, '-d', body]);
    swap();
    expect(JSON.parse(bare).choices[0].message.content).not.toBe(answer);
    await expectOff(gate, /restart/);
  });

  test('go on being served while the server sleeps and wakes, and the gate does not wake it', async () => {
    const { server, gate, lock } = await startGated({ server: { gguf: RIGHT, args: ['--sleep-idle-seconds', '1'] } });
    await expectServed(gate, lock);
    await sleeps(server);
    for (const path of ['/api/tags', '/health', '/health?model=tiny']) expect((await gate.call(path)).status).toBe(200);
    expect((await clientOf(server.url).call('/props')).body.is_sleeping).toBe(true);
    await expectServed(gate, lock);
  });

  test('are found within the root of a container, also by an absolute link', async () => {
    const server = await createLlamaServer({ files: { 'blobs/one': RIGHT } });
    const root = tempDir('root');
    onTestFinished(server.stop);
    onTestFinished(root.remove);
    symlinkSync(server.path('blobs/one'), server.path('m.gguf'));
    mkdirSync(root.path + server.path('blobs'), { recursive: true });
    writeFileSync(root.path + server.path('blobs/one'), WRONG);
    symlinkSync(server.path('blobs/one'), root.path + server.path('m.gguf'));
    const gate = await startLlamaGate(server.url, pinOf(lockOf(RIGHT)), { llama: { root: root.path } });
    await server.start({ args: ['-m', server.path('m.gguf')] });
    await expectOff(gate, /hashes to/);
    rmSync(root.path + server.path('blobs/one'));
    await server.restart();
    await expectOff(gate, /the gate finds no/);
  });

  test('of an earlier version serve on, and the report asks for a restart', async () => {
    const { gate, lock } = await startGated({ server: { gguf: RIGHT } });
    gate.pin(pinOf([lockOf(WRONG), lock]));
    await expectServed(gate, lock);
    await gate.reaches('RestartNeeded');
    gate.pin({ digest: lock.digest });
    await expectOff(gate, /no manifest in delivery.manifests/);
  });

  test('that -hf has only just downloaded are served, with the projector that it chose', async () => {
    const hub = await startHub();
    onTestFinished(() => hub.stop());
    const files = { weights: { 'tiny-Q4_K_M.gguf': RIGHT }, projector: { 'mmproj-F16.gguf': projectorGguf() } };
    hub.commit('org/tiny', { ...files.weights, ...files.projector });
    const server = await createLlamaServer({ env: { MODEL_ENDPOINT: `${hub.url}/`, HF_HUB_CACHE: undefined } });
    onTestFinished(server.stop);
    const gate = await startLlamaGate(server.url, pinOf(lockOf(files)));
    await server.start({
      onlyArgs: true,
      args: ['-hf', 'org/tiny', '--port', String(server.port), '-c', '4096', '-t', '1'],
    });
    await expectServed(gate, lockOf(files));
    expect((await gate.chat(withImage)).status).toBe(200);
  });
});

describe('the other files', () => {
  test('one wrong shard is found, though the server loads it', async () => {
    const [right, wrong] = [splitGguf(), splitGguf({ seed: 2 })];
    const [first, second] = Object.keys(right);
    const lock = lockOf({ weights: right });
    const { server, gate } = await startGated({ server: { files: right, args: ['-m', first] }, lock });
    await expectServed(gate, lock);
    writeFileSync(server.path(second), wrong[second]);
    await server.restart();
    await expectOff(gate, /00002-of-00003.gguf" hashes to/);
  });

  test('a wrong projector puts the pin off, and one that the lock lacks or the gate cannot name is not used', async () => {
    const projector = { 'mm.gguf': projectorGguf() };
    const lock = lockOf({ weights, projector });
    const files = { ...projector, 'other.gguf': projectorGguf({ seed: 2 }) };
    const { server, gate } = await startGated({ server: { gguf: RIGHT, files, args: ['--mmproj', 'mm.gguf'] }, lock });
    expect((await gate.chat(withImage)).status).toBe(200);
    expect((await gate.call('/api/show', { model: 'tiny' })).body.capabilities).toContain('vision');

    const blind = await startLlamaGate(server.url, pinOf(lock), {
      llama: { args: new ServerArguments(['llama-server']) },
    });
    const textOnly = await startLlamaGate(server.url, pinOf(lockOf(RIGHT)));
    for (const other of [blind, textOnly]) {
      expect((await other.chat(GREEDY)).status).toBe(200);
      expect((await other.chat(withImage)).body.error).toMatch(/no vision capability/);
    }
    await server.restart({ args: [], env: { LLAMA_ARG_MMPROJ: 'other.gguf' } });
    await expectOff(gate, /its projector "other.gguf" hashes to/);
  });

  test('an adapter has to be the locked one, and keeps its scale', async () => {
    const adapter = { 'lora.gguf': loraGguf() };
    const lock = lockOf({ weights, adapter });
    const files = { ...adapter, 'other.gguf': loraGguf({ seed: 2 }) };
    const { server, gate } = await startGated({ server: { gguf: RIGHT, files, args: ['--lora', 'lora.gguf'] }, lock });
    const answer = await expectServed(gate, lock);
    const off = JSON.stringify([{ id: 0, scale: 0 }]);
    expect((await gate.call('/lora-adapters', off)).code).toBe('forbidden');
    expect((await clientOf(server.url).call('/lora-adapters', off)).status).toBe(200);
    expect(await expectServed(gate, lock)).toBe(answer);

    await server.restart({ args: ['--lora', 'other.gguf'] });
    await expectOff(gate, /its adapter "other.gguf" hashes to/);
    await server.restart({ args: [] });
    await expectOff(gate, /has 0 adapter files and the lock 1/);
    gate.pin(pinOf(lockOf(RIGHT)));
    expect(await expectServed(gate, lockOf(RIGHT))).not.toBe(answer);
    await server.restart({ args: ['--lora', 'lora.gguf'] });
    await expectOff(gate, /lock it with --adapter/);
  });

  test('a template that was put right between its reading and the first answer is not claimed', async () => {
    const [right, wrong] = ['right', 'wrong'].map((ending) => Buffer.from(chatTemplate({ ending })));
    const files = { 'chat.jinja': wrong, 'right.jinja': right };
    // To this gate, the server was started with a file that has been right all along.
    const llama = { args: new ServerArguments(['llama-server', '--chat-template-file', 'right.jinja']) };
    const lock = lockOf({ weights, template: { 'chat.jinja': right } });
    const { gate } = await startGated({
      server: { gguf: RIGHT, files, args: ['--chat-template-file', 'chat.jinja'] },
      lock,
      llama,
    });
    await expectOff(gate, /template is not that of "right.jinja"/);
  });

  test("a template's file and a draft have to be locked", async () => {
    const [template, draft] = [{ 'chat.jinja': Buffer.from(chatTemplate({ ending: 'x' })) }, { 'draft.gguf': WRONG }];
    const args = ['--chat-template-file', 'chat.jinja', '-md', 'draft.gguf'];
    const lock = lockOf({ weights, template, draft });
    const { gate } = await startGated({ server: { gguf: RIGHT, files: { ...template, ...draft }, args }, lock });
    await expectServed(gate, lock);
    gate.pin(pinOf(lockOf({ weights, draft })));
    await expectOff(gate, /lock it with --template/);
    gate.pin(pinOf(lockOf({ weights, template, draft: { 'draft.gguf': RIGHT } })));
    await expectOff(gate, /its draft "draft.gguf" hashes to/);
  });

  test('a locked template that a later flag replaces is not claimed', async () => {
    const template = { 'chat.jinja': Buffer.from(chatTemplate()) };
    const [env, args] = [{ LLAMA_ARG_CHAT_TEMPLATE_FILE: 'chat.jinja' }, ['--chat-template', 'llama3']];
    const lock = lockOf({ weights, template });
    const { gate, server } = await startGated({ server: { gguf: RIGHT, files: template, env, args }, lock });
    expect((await clientOf(server.url).call('/props')).body.chat_template).toBe('llama3');
    await expectOff(gate, /has 0 template files and the lock 1/);
    await server.restart({ args: [...args, '--chat-template-file', 'chat.jinja'] });
    await expectServed(gate, lock);
  });
});

test('a server with a key of its own, or a router with no store, is refused with the remedy', async () => {
  const { server, gate } = await startGated({ server: { gguf: RIGHT, args: ['--api-key', 'secret'] } });
  expect((await gate.chat()).body.error).toMatch(/remove the server's own, and give the gate keys/);
  await server.restart({ onlyArgs: true, args: ['--port', String(server.port)] });
  expect((await gate.chat()).body.error).toMatch(/is a router, so the gate needs --store/);
});

describe('under llama-swap', () => {
  async function startSwapped() {
    const projector = { 'my mm.gguf': projectorGguf() };
    const models = {
      tiny: { gguf: RIGHT, args: (path) => ['--mmproj', path('my mm.gguf')] },
      'org/other:1b': { gguf: WRONG, aliases: ['nick'] },
    };
    const swap = await createLlamaSwap({ models, files: projector });
    const locks = [lockOf({ weights, projector }), lockOf(WRONG)];
    const pins = [pinOf(locks[0]), pinOf(locks[1], { model: 'org/other:1b' })];
    const gate = await startLlamaGate(swap.url, pins);
    await swap.start();
    return { swap, gate, locks, pins };
  }

  test('each model is listed and answers from its own files, through any number of swaps', async () => {
    const { gate, locks, pins } = await startSwapped();
    await waitFor('both', async () => (await gate.call('/api/tags')).body.models.length === 2);
    const names = ['tiny', 'org/other:1b'];
    const answers = await Promise.all(
      Array.from({ length: 8 }, (_, at) => gate.chat({ model: names[at % 2], ...GREEDY })),
    );
    expect(answers.map(({ body }) => body.inference_provenance?.model_digest ?? body)).toEqual(
      answers.map((_, at) => locks[at % 2].digest),
    );
    expect((await gate.chat(withImage)).status).toBe(200);

    gate.pin([...pins, pinOf(locks[1], { model: 'nick' }), pinOf(locks[1], { model: 'absent' })]);
    expect((await gate.chat({ model: 'nick', ...GREEDY })).status).toBe(200);
    expect((await gate.chat({ model: 'absent' })).body.error).toMatch(/llama-swap has no model absent/);
  });

  test('a request keeps the model that was loaded for it, though another waits', async () => {
    let loads = 0;
    const beforeListed = async () => {
      loads += 1;
    };
    const swap = await createLlamaSwap({ models: { tiny: { gguf: RIGHT }, other: { gguf: WRONG } }, beforeListed });
    const gate = await startLlamaGate(swap.url, [pinOf(lockOf(RIGHT)), pinOf(lockOf(WRONG), { model: 'other' })]);
    await swap.start();
    await waitFor('both', async () => (await gate.call('/api/tags')).body.models?.length === 2);
    loads = 0;
    const answers = await Promise.all(['tiny', 'other'].map((model) => gate.chat({ model, ...GREEDY })));
    expect(answers.map(({ status }) => status)).toEqual([200, 200]);
    expect(loads).toBeLessThanOrEqual(2);
  });

  test('a file that is put right while a release that does not list it yet is loading another is not served', async () => {
    const beforeListed = async () => {
      renameOver(swap.fileOf('tiny'), RIGHT);
      const changedAt = Date.now();
      await waitFor('the clock', () => Date.now() > changedAt + 1);
      // It has the gate look at what runs.
      await gate.call('/api/tags');
    };
    const swap = await createLlamaSwap({ models: { tiny: { gguf: WRONG } }, beforeListed });
    const gate = await startLlamaGate(swap.url, pinOf(lockOf(RIGHT)));
    await swap.start();
    await expectOff(gate, /restart/);
  });

  test('a changed file is off until its model is started again, and harms no other', async () => {
    const { swap, gate, locks } = await startSwapped();
    await waitFor('both', async () => (await gate.call('/api/tags')).body.models.length === 2);
    await expectServed(gate, locks[0]);
    renameOver(swap.fileOf('tiny'), WRONG);
    expect((await gate.chat()).body.error).toMatch(/restart/);
    expect((await gate.chat({ model: 'org/other:1b', ...GREEDY })).status).toBe(200);
    expect((await gate.chat()).body.error).toMatch(/hashes to/);
    renameOver(swap.fileOf('tiny'), RIGHT);
    expect((await gate.chat()).body.error).toMatch(/restart/);
    expect((await gate.chat({ model: 'org/other:1b', ...GREEDY })).status).toBe(200);
    await expectServed(gate, locks[0]);
  });
});
