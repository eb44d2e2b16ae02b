// The four promises in every dialect, through a sidecar and gates to real llama-servers, and where features meet.
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { chatGguf } from '../../scripts/lab/gguf.ts';
import { embeddingGguf } from '../../scripts/lab/gguf-bert.ts';
import { ANSWER, toolGguf } from '../../scripts/lab/tool-model.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { DIALECT_TABLE } from '../support/dialect-table.ts';
import { startHttpServer } from '../support/http-server.ts';
import {
  createRouter,
  GREEDY,
  LLAMA_BACKEND,
  lockOf,
  pinOf,
  renameOver,
  startGated,
  startLlamaGate,
} from '../support/llama.ts';
import { folderOf, modelpin } from '../support/manifests.ts';
import { startScripted } from '../support/scripted-ollama.ts';
import { scratch } from '../support/serve.ts';
import { startProxy } from '../support/sidecar.ts';

const MARKER = 'zebra7marker';
const PIN = { context: { tokens: 512, maxOutputTokens: 32, templateReserve: 64 } };

test.each([
  [
    'generating',
    DIALECT_TABLE.filter(({ embeds }) => !embeds),
    { gguf: toolGguf() },
    toolGguf({ answer: 'Wrong' }),
    ANSWER,
  ],
  [
    'embedding',
    DIALECT_TABLE.filter(({ embeds }) => embeds),
    { gguf: embeddingGguf(), window: 512, args: ['--embeddings'] },
    embeddingGguf({ seed: 2 }),
    '',
  ],
])('every %s route is pinned, whole, contained and available', async (_, rows, server, wrong, text) => {
  const [first, second] = await Promise.all([1, 2].map(() => startGated({ server, pin: PIN })));
  await Promise.all([first, second].map(({ gate }) => gate.reaches('Converged')));
  const backends = {
    first: { url: first.gate.url, ...LLAMA_BACKEND, priority: 1 },
    second: { url: second.gate.url, ...LLAMA_BACKEND },
  };
  const socket = join(scratch().path, 'modelpin.sock');
  const sidecar = { ...(await startProxy({ backends, model: pinOf(first.lock, PIN) }, { socket })), socket };
  async function expectAll(expected, prompt = MARKER) {
    for (const { name, send } of rows)
      expect(await send(sidecar, { prompt, maxTokens: 16 }), name).toMatchObject(expected);
  }
  const answered = (backend) => ({
    status: 200,
    completed: true,
    cut: false,
    text,
    provenance: { backend, model_digest: first.lock.digest },
  });

  await expectAll(answered('first'));
  await expectAll({ code: 'context_exceeded', completed: false, text: '' }, `${MARKER} ${'x '.repeat(600)}`);
  await first.server.kill();
  await expectAll(answered('second'));
  renameOver(first.server.path(), wrong);
  await first.server.start();
  await first.gate.reaches('FilesMismatch');
  await expectAll(answered('second'));
  renameOver(second.server.path(), wrong);
  await expectAll({ code: 'pin_mismatch', completed: false, text: '' });
  expect(JSON.stringify([sidecar.logs, first.gate.logs, second.gate.logs])).not.toMatch(
    new RegExp(`${MARKER}|${ANSWER}`),
  );
});

test('a redirect from the server is not followed', async () => {
  const trap = await startScripted();
  const server = await startHttpServer(({ url }, response) =>
    response.writeHead(307, { location: trap.url + url }).end(),
  );
  const gate = await startLlamaGate(server.url, pinOf(lockOf(chatGguf())));
  expect((await gate.chat()).body.error).toMatch(/redirect \(307\), not followed/);
  expect(trap.connections).toBe(0);
});

test("a key's batch runs through a roll, and another key's chats go on beside it", async () => {
  const { publish, pin, start } = await createRouter();
  const [one, two] = [1, 2].map((seed) => publish(chatGguf({ seed })));
  const as = (key) => ({ headers: { authorization: `Bearer ${key}` } });
  const gate = await start(pin(one), { gate: { callers: 'Authenticated' }, keys: { ana: 'a', ben: 'b' }, as: as('a') });
  await gate.reaches('Converged');
  const items = Array.from({ length: 40 }, (_, id) => ({
    id,
    messages: [{ role: 'user', content: `${id}` }],
    max_tokens: 50,
  }));
  const { batch_id } = (
    await gate.call(
      '/api/v1/batch',
      { model: 'tiny', items },
      { headers: { ...as('a').headers, prefer: 'respond-async' } },
    )
  ).body;
  const job = async (key = 'a') => (await gate.call(`/api/v1/batch/${batch_id}`, undefined, as(key))).body;
  await waitFor('a first item', async () => (await job()).completed_items > 0);
  gate.pin(pin(two));
  expect((await gate.chat(GREEDY, as('b'))).body.inference_provenance.model_digest).toBe(two.digest);
  expect((await gate.chat(GREEDY)).status).toBe(401);
  expect((await job('b')).error.type).toBe('not_found');
  await waitFor('the batch', async () => (await job()).status === 'complete');
  const { results } = await job();
  expect(results.map(({ tokens }) => tokens)).toEqual(items.map(() => 50));
  expect([results[0].model_digest, results.at(-1).model_digest]).toEqual([one.digest, two.digest]);
});

test('a canary on one router has each version answer under its own digest', async () => {
  const { publish, pin, start } = await createRouter();
  const [one, two] = [1, 2].map((seed) => publish(chatGguf({ seed })));
  const backends = [{ name: 'gpu' }, { name: 'gpu', model: 'canary', digest: two.digest }];
  const gate = await start({ ...pin([one, two]), alsoAccept: [], backends });
  const texts = new Map();
  await waitFor('both', async () => {
    const { message, inference_provenance } = (await gate.chat(GREEDY)).body;
    return texts.set(inference_provenance.model_digest, message.content).size === 2;
  });
  expect(new Set(texts.keys())).toEqual(new Set([one.digest, two.digest]));
  expect(new Set(texts.values()).size).toBe(2);
});

test('the commands lock a file, and read and check that lock at its gate', async () => {
  const { server, gate, lock } = await startGated({ server: { gguf: chatGguf() } });
  await gate.reaches('Converged');
  const pinned = await modelpin(['pin', 'tiny', '--weights', server.path(), '--url', gate.url]);
  expect(pinned.stdout).toContain(`digest: sha256:${lock.digest}`);
  expect((await modelpin(['pin', 'tiny', '--lock', '--url', gate.url])).stdout).toMatch(
    new RegExp(`protocol: LlamaServer.*${lock.digest}`, 's'),
  );
  const validate = () =>
    modelpin(['validate', '-f', join(folderOf({ 'pins.yaml': pinned.stdout }), 'pins.yaml'), '--against', gate.url]);
  expect(await validate()).toMatchObject({ code: 0 });
  renameOver(server.path(), chatGguf({ seed: 2 }));
  expect(await validate()).toMatchObject({ code: 1 });
});
