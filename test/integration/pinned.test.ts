// Pinned: no prompt goes to a server seen off its pin, and no answer completes unless the pin held before and after.

import { copyFile, cp } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { OLLAMA_VERSIONS, startOllama } from '../../scripts/lab/ollama.ts';
import { isAtLeast, runsLlamaServer } from '../../scripts/lab/ollama-versions.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { startBalancer } from '../support/balancer.ts';
import { loggedRequests } from '../support/request-log.ts';
import { stopClock } from '../support/scripted-gpu.ts';
import { done, hold, startScripted, token } from '../support/scripted-ollama.ts';
import { clientOf, DIGEST, inParallel, OTHER_DIGEST, startProxy, tally } from '../support/sidecar.ts';

describe.each(OLLAMA_VERSIONS)('on Ollama %s', (version) => {
  const options = { temperature: 0, num_predict: 12 };
  let ollama;
  let digest;
  let otherDigest;
  const start = (model = {}, backend = {}) =>
    startProxy({ backends: { gpu: { url: ollama.url, ...backend } }, model: { digest, ...model } });

  beforeAll(async () => {
    ollama = await startOllama({ version });
    digest = await ollama.create('right', { gguf: tinyGguf({ seed: 1 }) });
    otherDigest = await ollama.create('wrong', { gguf: tinyGguf({ seed: 2 }) });
  });
  beforeEach(() => ollama.copy('right', 'tiny'));
  afterAll(() => ollama.stop());

  test('an answer says which weights gave it', async () => {
    const backend = { placement: 'näde "1"\nGPU', servingConfiguration: { kv_cache_type: 'q8_0' } };
    const proxy = await start({ digest: `SHA256:${digest.toUpperCase()}` }, backend);
    const { body, headers } = await proxy.generate({ options });

    expect(headers).toMatchObject({
      'modelpin-backend': 'gpu',
      'modelpin-model': 'tiny',
      'modelpin-digest': digest,
      'modelpin-runtime': version,
      'modelpin-revision': proxy.state.revision,
      'modelpin-request-id': (await loggedRequests(proxy, 1))[0].requestId,
    });
    expect(body.inference_provenance).toEqual({
      model: 'tiny',
      model_digest: digest,
      runtime: version,
      placement: backend.placement,
      context_tokens: 4096,
      max_output_tokens: 4096,
      timeout_seconds: 1200,
      concurrency: 8,
      fallback: null,
      protocol_version: 1,
      serving_configuration: backend.servingConfiguration,
      options: { num_ctx: 4096, ...options },
      backend_api: '/api/generate',
      wall_seconds: expect.any(Number),
      backend: 'gpu',
      admission: version === '0.11.11' ? 'Conservative' : 'Exact',
      verified: 'manifest',
      revision: proxy.state.revision,
      gpu_percent: 0,
      latency_ms: expect.any(Number),
      tokens_per_second: expect.any(Number),
    });
  });

  test('a re-pointed tag is refused, and gets no prompt', async () => {
    const proxy = await start({ default: true });
    await ollama.copy('wrong', 'tiny');
    const logged = ollama.log().length;

    for (const answer of [await proxy.generate(), await proxy.chat(), await proxy.call('/health')]) {
      expect(answer).toMatchObject({ status: 503, code: 'pin_mismatch' });
      expect(answer.body.error).toContain(`gpu: tiny is ${otherDigest.slice(0, 12)}, pinned ${digest.slice(0, 12)}`);
    }
    expect(ollama.log().slice(logged)).not.toMatch(/\/api\/(generate|chat)/);

    await ollama.copy('right', 'tiny');
    expect(await proxy.generate({ options })).toMatchObject({ status: 200 });
  });

  test('a tag moved and moved back through the API has a new time before 0.40, and one swapped on disk before 0.30', async () => {
    const time = async () =>
      (await clientOf(ollama.url).call('/api/tags')).body.models.find(({ name }) => name === 'tiny:latest').modified_at;
    const linked = isAtLeast(version, '0.40');
    const folder = linked ? 'manifests-v2/ollama.com/library' : 'manifests/registry.ollama.ai/library';
    const manifest = (name) => join(ollama.store, folder, name, 'latest');
    const swap = (name) =>
      linked
        ? cp(manifest(name), manifest('tiny'), { verbatimSymlinks: true })
        : copyFile(manifest(name), manifest('tiny'));
    async function isSeen(move) {
      const before = await time();
      await sleep(20);
      for (const name of ['wrong', 'right']) await move(name);
      return (await time()) !== before;
    }
    expect(await isSeen((name) => ollama.copy(name, 'tiny'))).toBe(!linked);
    expect(await isSeen(swap)).toBe(!runsLlamaServer(version));
  });

  test('alsoAccept lets a model roll to a new digest, and provenance names the one that answered', async () => {
    const proxy = await start({ alsoAccept: [otherDigest] });
    await ollama.copy('wrong', 'tiny');
    expect((await proxy.generate({ options })).body.inference_provenance.model_digest).toBe(otherDigest);
  });

  test('another runtime version is off the pin', async () => {
    const refused = await (await start({}, { runtimeVersion: '0.9.x' })).generate();
    expect(refused).toMatchObject({ status: 503, code: 'pin_mismatch' });
    expect(refused.body.error).toContain(`Ollama is ${version}, pinned 0.9.x`);
    expect((await (await start({}, { runtimeVersion: `>=0.11.0 <=${version}` })).generate({ options })).status).toBe(
      200,
    );
  });

  test('every spelling of a name, and an alias, reach one pin', async () => {
    await ollama.copy('right', 'MISTRAL');
    const proxy = await start({ model: 'mistral', aliases: ['text-model'] });
    const names = ['mistral', 'Mistral:latest', 'library/mistral', 'registry.ollama.ai/library/mistral', 'Text-Model'];
    for (const model of names) {
      const { body, headers } = await proxy.chat({ model, options });
      expect([body.model, headers['modelpin-model'], headers['modelpin-digest']]).toEqual([model, 'mistral', digest]);
    }
    const unpinned = await proxy.chat({ model: 'wrong' });
    expect(unpinned).toMatchObject({ status: 404, code: 'model_not_pinned' });
    expect(unpinned.body.error).toContain('mistral, text-model');
  });

  test('with the tag flipped every 200 ms under 8 clients, only right answers complete', async () => {
    const direct = clientOf(ollama.url);
    const textOf = async (model) =>
      (await direct.generate({ model, options: { ...options, num_ctx: 4096 } })).body.response;
    const [right, wrong] = [await textOf('right'), await textOf('wrong')];
    expect(right).not.toBe(wrong);

    const proxy = await start();
    let flipping = true;
    const flipper = async () => {
      for (let flips = 0; flips < 20; flips++) {
        await sleep(200);
        await ollama.copy(flips % 2 ? 'right' : 'wrong', 'tiny');
      }
      flipping = false;
    };
    const completed = [];
    const refusals = [];
    const client = async (stream) => {
      for (let sent = 0; flipping && sent < 5000; sent++) {
        const { lines, body, code } = await proxy.generate({ stream, options });
        if (body.done) completed.push(lines.map(({ response }) => response).join(''));
        else refusals.push(code ?? body.code);
      }
    };
    await Promise.all([flipper(), ...Array.from({ length: 8 }, (_, index) => client(index % 2 === 0))]);

    expect(new Set(completed)).toEqual(new Set([right]));
    expect(refusals).toContain('pin_mismatch');
  });

  test('behind one address, a drifted replica is passed over for a good one', async () => {
    const drifted = await startOllama({ version, copyOf: ollama });
    onTestFinished(drifted.stop);
    await drifted.copy('wrong', 'tiny');
    const address = await startBalancer([drifted.port, ollama.port]);
    const proxy = await startProxy({ backends: { gpu: { address } }, model: { digest } });

    const answers = await inParallel(40, 8, () => proxy.generate({ options: { num_predict: 1 } }));
    expect(tally(answers.map(({ headers }) => headers['modelpin-digest']))).toEqual({ [digest]: 40 });
    // The quotes tell a request from the list of routes that some builds log at their start.
    expect(ollama.log()).toContain('"/api/generate"');
    expect(drifted.log()).not.toContain('"/api/generate"');
  });
});

describe('against a scripted server', () => {
  const proxyFor = ({ url }, model) => startProxy({ backends: { gpu: { url } }, model });

  test('the checks travel on the connection of the prompt, before and after it', async () => {
    stopClock();
    const ollama = await startScripted();
    const proxy = await proxyFor(ollama);
    await proxy.generate();
    await proxy.generate();
    const exchange = ['1 /api/tags', '1 /api/generate', '1 /api/tags'];
    expect(ollama.requests.map(({ connection, path }) => `${connection} ${path}`)).toEqual([
      '1 /api/version',
      ...exchange,
      '1 /api/ps',
      ...exchange,
    ]);
  });

  test.each([
    ['announces it', ({ response, usual }) => response.setHeader('Connection', 'close') && usual()],
    ['does not announce it', ({ socket, usual }) => usual() && socket.end()],
    ['resets it', ({ socket, usual }) => usual() && setImmediate(() => socket.resetAndDestroy())],
  ])('a server that closes the connection after the check and %s gets no unchecked prompt', async (_, tags) => {
    const ollama = await startScripted({ routes: { '/api/tags': tags } });
    const proxy = await proxyFor(ollama);
    const answers = await inParallel(200, 4, () => proxy.generate());

    expect(tally(answers.map(({ status }) => status))).toEqual({ 503: 200 });
    const checked = new Set(
      ollama.requests.filter(({ path }) => path === '/api/tags').map(({ connection }) => connection),
    );
    expect(checked.size).toBeGreaterThanOrEqual(200);
    expect(ollama.prompts().filter(({ connection }) => !checked.has(connection))).toEqual([]);
  });

  test('the check after one answer also serves a request that was already waiting, and no later one', async () => {
    const held = [];
    const ollama = await startScripted({ answer: (exchange) => held.push(exchange) });
    const proxy = await startProxy({ backends: { gpu: { url: ollama.url, concurrency: 1 } } });
    const finishNext = async () => (await waitFor('a prompt', () => held.shift())).end(done());
    // The first answer also has its placement measured.
    const pass = stopClock();
    await Promise.all([proxy.generate(), finishNext()]);
    ollama.requests.length = 0;
    const answers = Promise.all([proxy.generate(), proxy.generate()]);
    await waitFor('the second to wait', () => proxy.state.backends.waiting === 1);
    pass(1);
    await finishNext();
    await finishNext();
    await answers;
    const paths = ollama.requests.map(({ path }) => path.slice('/api/'.length));
    expect(paths).toEqual(['tags', 'generate', 'tags', 'generate', 'tags']);

    ollama.listing = { ...ollama.listing, digest: OTHER_DIGEST };
    expect((await proxy.generate()).code).toBe('pin_mismatch');
    expect(ollama.prompts()).toHaveLength(2);
  });

  test.each([
    ['after an answer, with a request waiting', 2, true],
    ['before the next prompt', 3, false],
  ])('a server that ends a connection with the check %s, is dialled again', async (_, last, waiting) => {
    const { answer, open } = hold();
    let checks = 0;
    const tags = ({ response, usual }) => {
      if (++checks === last) response.setHeader('Connection', 'close');
      usual();
    };
    const [gpu, spare] = [await startScripted({ answer, routes: { '/api/tags': tags } }), await startScripted()];
    const proxy = await startProxy({
      backends: { gpu: { url: gpu.url, concurrency: 1, priority: 1 }, spare: { url: spare.url, priority: 2 } },
    });
    const first = proxy.generate();
    const second = waiting ? proxy.generate() : first.then(() => proxy.generate());
    if (waiting) await waitFor('the second to wait', () => proxy.state.backends.waiting === 1);
    open();
    expect([(await first).backend, (await second).backend]).toEqual(['gpu', 'gpu']);
    expect(gpu.prompts().map(({ connection }) => connection)).toEqual([1, 2]);
  });

  test('a shared check that finds drift stops the waiting request too', async () => {
    const held = [];
    const ollama = await startScripted({ answer: (exchange) => held.push(exchange) });
    const proxy = await startProxy({ backends: { gpu: { url: ollama.url, concurrency: 1 } } });
    const answers = Promise.all([proxy.generate(), proxy.generate()]);
    await waitFor('one running and one waiting', () => held.length === 1 && proxy.state.backends.waiting === 1);
    ollama.listing = { ...ollama.listing, digest: OTHER_DIGEST };
    held[0].end(done());
    expect((await answers).map(({ code }) => code)).toEqual(['pin_mismatch', 'pin_mismatch']);
    expect(ollama.prompts()).toHaveLength(1);
  });

  test('an answer whose connection closes before the second check does not complete', async () => {
    const answer = ({ response, end }) => response.setHeader('Connection', 'close') && end(done({ response: 'ok' }));
    const proxy = await proxyFor(await startScripted({ answer }));
    expect(await proxy.generate()).toMatchObject({ status: 503, code: 'backend_unavailable' });
  });

  test('a tag that was moved and moved back during the answer is caught by its time', async () => {
    const ollama = await startScripted({
      answer({ end }) {
        ollama.listing = { ...ollama.listing, modified_at: '2026-01-01T00:00:01Z' };
        end(done({ response: 'from other weights' }));
      },
    });
    const { code, text } = await (await proxyFor(ollama)).generate();
    expect(code).toBe('pin_mismatch');
    expect(text).not.toContain('from other weights');
  });

  test('a stream whose pin fails afterwards ends in an error, without its tool calls or its last frame', async () => {
    const ollama = await startScripted({
      async answer({ write, end }) {
        write({ message: { content: 'Calling', tool_calls: [{ function: { name: 'launch', arguments: {} } }] } });
        await sleep(50);
        ollama.listing = { ...ollama.listing, digest: OTHER_DIGEST };
        end(done());
      },
    });
    const { lines, text } = await (await proxyFor(ollama)).chat({ stream: true });
    expect(lines).toMatchObject([{ message: { content: 'Calling' }, done: false }, { code: 'pin_mismatch' }]);
    expect(text).not.toContain('launch');
  });

  test('a 400 from other weights is drift, and fails over', async () => {
    const flipped = await startScripted({
      answer({ fail }) {
        flipped.listing = { ...flipped.listing, digest: OTHER_DIGEST };
        fail(400, 'tiny does not support tools');
      },
    });
    const spare = await startScripted();
    const proxy = await startProxy({
      backends: { flipped: { url: flipped.url, priority: 1 }, spare: { url: spare.url } },
    });
    expect(await proxy.generate()).toMatchObject({ status: 200, backend: 'spare' });
  });

  test('a server that lists the name twice, once off the pin, is refused', async () => {
    const listing = [
      { name: 'tiny:latest', digest: DIGEST },
      { name: 'Tiny:latest', digest: OTHER_DIGEST },
    ];
    const ollama = await startScripted({ listing });
    expect((await (await proxyFor(ollama)).generate()).code).toBe('pin_mismatch');
    expect(ollama.prompts()).toEqual([]);
  });

  test('a backend has its own name and digest for the model, and unverified claims none', async () => {
    const ollama = await startScripted({
      listing: { name: 'amd:latest', digest: OTHER_DIGEST },
      answer: ({ end }) => end(token('ok'), done()),
    });
    const pinned = await proxyFor(ollama, { backends: [{ name: 'gpu', model: 'amd', digest: OTHER_DIGEST }] });
    expect((await pinned.generate()).body.inference_provenance).toMatchObject({
      model: 'tiny',
      model_digest: OTHER_DIGEST,
    });
    expect(ollama.prompts()[0].body.model).toBe('amd:latest');

    const waived = await (
      await proxyFor(ollama, { backends: [{ name: 'gpu', model: 'amd', unverified: true }] })
    ).generate();
    expect(waived.body.inference_provenance.model_digest).toBeNull();
    expect(waived.headers).not.toHaveProperty('modelpin-digest');
  });

  test('a pin that has lost its backends keeps its name and says why it refuses', async () => {
    const { status, body } = await (await proxyFor(await startScripted(), { backends: [{ name: 'gone' }] })).generate();
    expect(status).toBe(503);
    expect(body.error).toContain('InferenceBackend ai/gone does not exist');
  });
});
