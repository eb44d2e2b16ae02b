import { readFileSync, writeFileSync } from 'node:fs';
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { parseManifest } from '../../core/registry/manifest.ts';
import { versionName } from '../../delivery/ollama/names.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { startRegistry } from '../../scripts/lab/registry.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import {
  ASK,
  blobPath,
  blobsAskedSince,
  contentsOf,
  converged,
  exactly,
  expectAnswer,
  locked,
  publish,
  ready,
  reported,
  reportsOf,
  wipe,
} from '../support/delivery.ts';
import { startGateOn } from '../support/gate.ts';
import { startHttpServer } from '../support/http-server.ts';
import { clientOf, startProxy } from '../support/sidecar.ts';
import { overwrite, replace } from '../support/store.ts';

let origin, ollama, direct, registry, repositories, v1, v2, v3;

beforeAll(async () => {
  const env = { OLLAMA_NUM_PARALLEL: '2' };
  [origin, ollama, registry] = await Promise.all([startOllama(), startOllama({ env }), startRegistry()]);
  direct = clientOf(ollama.url);
  repositories = [registry.repository('models/tiny')];
  [v1, v2, v3] = [
    await publish(origin, registry, 1),
    await publish(origin, registry, 2),
    await publish(origin, registry, 3),
  ];
  expect(new Set([v1.answer, v2.answer, v3.answer]).size).toBe(3);
});
afterAll(() => Promise.all([origin, ollama, registry].map((server) => server.stop())));

beforeEach(() => wipe(ollama));

const pin = (versions, delivery) => locked(versions, { repositories, ...delivery });
const resources = (model, more) => ({ backend: { concurrency: 2 }, model, ...more });

async function start(model, { more, ...options } = {}) {
  const gate = await startGateOn(ollama.url, resources(model, more), { store: ollama.store, parallel: 2, ...options });
  return { ...gate, pin: (next) => gate.load(resources(next, more)) };
}

async function serving(version, options) {
  const gate = await start(pin([version]), options);
  await converged(gate, version);
  return gate;
}

async function withRegistryDown() {
  await registry.kill();
  onTestFinished(() => registry.restart());
}

/** Streams until stopped, and then gives each answer's digest, or its error. */
function underLoad(clients) {
  const results = [];
  let running = true;
  const callers = clients.map(async (client) => {
    for (let left = 2000; running && left > 0; left--) {
      const { lines, body } = await client.generate({ stream: true, options: { ...ASK.options, num_predict: 60 } });
      const version = [v1, v2, v3].find(({ digest }) => digest === body.inference_provenance?.model_digest);
      const text = lines.map(({ response }) => response).join('');
      results.push(version && text.startsWith(version.answer.slice(0, 4)) ? version.name : JSON.stringify(body));
    }
  });
  return {
    async seen({ name }) {
      const from = results.length;
      await waitFor(`answers of ${name}`, () => results.slice(from).filter((each) => each === name).length >= 4);
    },
    async stop() {
      running = false;
      await Promise.all(callers);
      return [...new Set(results)].sort();
    },
  };
}

describe('a first delivery', () => {
  test('puts the locked digest on an empty server, although the tag has moved', async () => {
    registry.freeze();
    onTestFinished(registry.thaw);
    const gate = await start(pin([v1]));
    await reported(gate, ({ state, bytesTotal }) => state === 'Delivering' && bytesTotal > v1.weights.size);
    expect(await ready(gate)).toBe('delivering');
    registry.thaw();

    expect(await converged(gate, v1)).toEqual({
      resource: 'ai/pin-0',
      model: 'tiny',
      digest: v1.digest,
      state: 'Converged',
      source: repositories[0],
    });
    expect(await ready(gate)).toBe('ok');
    await expectAnswer(gate, v1);
    await expect.poll(() => contentsOf(ollama)).toEqual(exactly(v1));
    const { text } = await clientOf(`http://127.0.0.1:${gate.adminPort}`).call('/metrics');
    const bytes = v1.blobs.reduce((sum, { size }) => sum + size, 0);
    expect(text).toContain(`modelpin_gate_delivery_bytes_total{source="registry"} ${bytes}\n`);
    expect(text).toContain('modelpin_gate_delivery_converged{model="tiny",resource="ai/pin-0"} 1\n');
  });

  test('works with no store, and for a name with a host and capitals', async () => {
    const model = 'hf.co/Org/Tiny-GGUF:Q4_K_M';
    const gate = await start({ ...pin([v1]), model }, { store: undefined });
    await converged(gate, v1);
    expect((await gate.generate({ ...ASK, model })).body.response).toBe(v1.answer);
    await expect.poll(() => contentsOf(ollama)).toEqual({ ...exactly(v1), tags: { [model]: v1.digest } });
  });

  test('keeps the bytes of a manifest that is not compact', async () => {
    const indented = parseManifest(`${JSON.stringify(JSON.parse(v1.text), null, 3)}\n`);
    await expectAnswer(await serving(indented), { ...v1, ...indented });
  });

  test('downloads shared weights once', async () => {
    const before = registry.log().length;
    const gate = await start(undefined, { more: { models: [pin([v1]), { ...pin([v1]), model: 'twin' }] } });
    await Promise.all([converged(gate, v1, 0), converged(gate, v1, 1)]);
    expect(registry.log().slice(before).split(v1.weights.digest)).toHaveLength(2);
  });

  test('preloads with the pinned window, so that the first request loads nothing', async () => {
    const gate = await start({ ...pin([v2], { preload: true }), context: { tokens: 512 } });
    await waitFor('readiness', async () => (await ready(gate)) === 'ok');
    const loaded = async () => (await direct.call('/api/ps')).body.models.find(({ digest }) => digest === v2.digest);
    expect(await loaded()).toMatchObject({ context_length: 512 });
    const loads = () => ollama.log().split(' started in ').length;
    const before = loads();
    await expectAnswer(gate, v2);
    expect([loads(), before > 1]).toEqual([before, true]);
  });

  test('changes nothing for a pin with no delivery', async () => {
    const gate = await start({ digest: v1.digest });
    expect(await gate.generate(ASK)).toMatchObject({ status: 503, code: 'pin_mismatch' });
    expect([await reportsOf(gate), await ready(gate)]).toEqual([[], 'ok']);
    expect((await direct.call('/api/tags')).body.models).toEqual([]);
  });
});

describe('a roll', () => {
  test('and its revert break no stream, whichever table comes first, with the registry down for the revert', async () => {
    const gate = await serving(v1);
    const table = ({ delivery: _, ...model }) => ({ backends: { gpu: { url: gate.url, concurrency: 2 } }, model });
    const sidecar = await startProxy(table(pin([v1])));
    const [viaSidecar, directly] = [underLoad([sidecar, sidecar]), underLoad([gate, gate])];
    await directly.seen(v1);

    gate.pin(pin([v2, v1]));
    await Promise.all([directly.seen(v2), viaSidecar.seen(v1)]);
    const asked = [
      sidecar.call('/health?model=tiny'),
      ...['show', 'pull'].map((verb) => sidecar.call(`/api/${verb}`, { model: 'tiny', stream: false })),
    ];
    for (const { status, headers } of await Promise.all(asked))
      expect([status, headers['modelpin-digest']]).toEqual([200, v1.digest]);
    sidecar.load(table(pin([v2, v1])));
    await viaSidecar.seen(v2);

    await withRegistryDown();
    sidecar.load(table(pin([v1])));
    await Promise.all([directly.seen(v2), viaSidecar.seen(v1)]);
    gate.pin(pin([v1]));
    await directly.seen(v1);

    expect(await Promise.all([viaSidecar.stop(), directly.stop()])).toEqual([
      ['v1', 'v2'],
      ['v1', 'v2'],
    ]);
    expect(await converged(gate, v1)).toMatchObject({ source: 'store' });
    expect(await contentsOf(ollama)).toEqual(exactly(v1, v2));
  });

  describe('that waits for a running stream', () => {
    /** Rolls from `first` to v2 while the end of a stream is held back. What it returns lets the stream end. */
    async function rollDuringStream(first) {
      const [reached, released] = [Promise.withResolvers(), Promise.withResolvers()];
      const link = await startHttpServer(async (call, response) => {
        const body = Buffer.concat(await call.toArray());
        const answer = await direct.open(call.url, body, { method: call.method });
        response.writeHead(answer.statusCode).write(await answer.body.text());
        if (body.includes('"stream":true')) {
          reached.resolve();
          await released.promise;
        }
        response.end();
      });
      const gate = await startGateOn(link.url, resources(first), { store: ollama.store });
      const stream = gate.generate({ ...ASK, stream: true });
      await reached.promise;
      gate.load(resources(pin([v2, v1])));
      await waitFor('the new version', () =>
        gate.logs.some(({ step, digest }) => step === 'install' && digest === v2.digest),
      );
      return async () => {
        released.resolve();
        const { body } = await stream;
        await converged(gate, v2);
        return body;
      };
    }

    test('does so too if it is the first delivery of that name', async () => {
      await (await serving(v1)).stop(0);
      const finish = await rollDuringStream({ digest: v1.digest });
      expect(await ollama.digest('tiny')).toBe(v1.digest);
      expect(await finish()).toMatchObject({ inference_provenance: { model_digest: v1.digest } });
    });

    test('does not take a model that was pulled meanwhile for the version before', async () => {
      const foreign = await ollama.create('foreign', { gguf: tinyGguf({ seed: 9 }) });
      await (await serving(v1)).stop(0);
      const finish = await rollDuringStream(pin([v1]));
      await ollama.copy('foreign', 'tiny');
      await finish();
      expect(await contentsOf(ollama)).toMatchObject({
        tags: { 'foreign:latest': foreign },
        versions: exactly(v2, v1).versions,
      });
    });
  });

  test('that is stuck still fills an empty server with the version before, and mends it', async () => {
    const json = JSON.parse(v2.text);
    json.layers[0].digest = `sha256:${'0'.repeat(64)}`;
    const gate = await start(pin([parseManifest(JSON.stringify(json)), v1]));
    await waitFor('readiness', async () => (await ready(gate)) === 'ok');
    await expectAnswer(gate, v1);
    // The last blob is shared with the new version, and the weights must not go with the names that use it.
    for (const blob of [v1.weights, v1.blobs.at(-1)]) {
      const before = registry.log().length;
      replace(ollama, blobPath(ollama, blob), 'corrupt');
      await waitFor('an answer', async () => (await gate.generate(ASK)).status === 200);
      await expectAnswer(gate, v1);
      expect(registry.log().slice(before).includes(v1.weights.digest)).toBe(blob === v1.weights);
    }
    await reported(gate, ({ state, error }) => state === 'Failed' && error.reason === 'BlobNotFound');
  });

  test('gives a model that had the name, and that the pin does not accept, another name for good', async () => {
    const own = await ollama.create('tiny', { gguf: tinyGguf({ seed: 7 }) });
    const gate = await start(pin([v1], { keep: 0 }));
    const name = versionName('tiny', own, 'replaced');
    expect((await converged(gate, v1)).error).toEqual({
      reason: 'ModelReplaced',
      message: expect.stringContaining(name),
    });
    expect(await ollama.digest(name)).toBe(own);
    await direct.call('/api/delete', { model: name }, { method: 'DELETE' });
    expect(await contentsOf(ollama)).toEqual(exactly(v1));
  });

  test('keeps the versions that served last, and no more', async () => {
    const gate = await serving(v1);
    for (const version of [v2, v1, v3]) {
      gate.pin(pin([version]));
      await converged(gate, version);
    }
    expect(await contentsOf(ollama)).toEqual(exactly(v3, v1));
    gate.pin(pin([v3], { keep: 0 }));
    await expect.poll(() => contentsOf(ollama)).toEqual(exactly(v3));
  });

  test('keeps the model that was there before delivery, if the pin accepts it', async () => {
    const own = await ollama.create('tiny', { gguf: tinyGguf({ seed: 7 }) });
    const gate = await start({ ...pin([v1]), alsoAccept: [own] });
    await converged(gate, v1);
    gate.pin({ digest: own, delivery: {} });
    await converged(gate, { digest: own });
    expect((await gate.generate(ASK)).headers['modelpin-digest']).toBe(own);
  });
});

describe('a repair', () => {
  const unchecked = { deliveryTimes: { checkMs: 3_600_000 } };

  test('of a moved tag, a stray pull or a delete needs no registry, and the request waits for it', async () => {
    const foreign = await ollama.create('foreign', { gguf: tinyGguf({ seed: 2 }) });
    const gate = await serving(v1, unchecked);
    const before = await contentsOf(ollama);
    await withRegistryDown();
    await ollama.copy('foreign', 'tiny');
    await expectAnswer(gate, v1);
    await direct.call('/api/delete', { model: 'tiny' }, { method: 'DELETE' });
    await expectAnswer(gate, v1);
    await ollama.create('tiny', { gguf: tinyGguf({ seed: 2 }) });
    await expectAnswer(gate, v1);
    expect(await contentsOf(ollama)).toEqual({ ...before, replaced: [foreign] });
    expect(before.tags['foreign:latest']).toBe(foreign);
    expect(gate.logs.filter(({ repair }) => repair)).toHaveLength(3);
  });

  test('happens with no request too', async () => {
    await serving(v1, { deliveryTimes: { checkMs: 50 } });
    await direct.call('/api/delete', { model: 'tiny' }, { method: 'DELETE' });
    await expect.poll(() => contentsOf(ollama), { timeout: 20_000 }).toEqual(exactly(v1));
  });

  test('of a wiped store is waited for while it is quick', async () => {
    const gate = await serving(v1, unchecked);
    wipe(ollama);
    await expectAnswer(gate, v1);
    await expect.poll(() => contentsOf(ollama)).toEqual(exactly(v1));
  });

  test('of corrupt weights replaces them, also in the runner that had read them', async () => {
    const gate = await serving(v1, unchecked);
    await direct.call('/api/generate', { model: 'tiny', keep_alive: 0 });
    await waitFor('no runner', async () => !(await direct.call('/api/ps')).text.includes(v1.digest));
    overwrite(blobPath(ollama, v1.weights), readFileSync(registry.blobFile(v2.weights.digest)));
    expect((await direct.generate(ASK)).body.response).toBe(v2.answer);
    await expectAnswer(gate, v1);
    await expect.poll(() => contentsOf(ollama)).toEqual(exactly(v1));
  });

  test('of a corrupt config, which hides the model from the list, fetches that blob alone', async () => {
    const gate = await serving(v1, unchecked);
    const before = registry.log().length;
    replace(ollama, blobPath(ollama, v1.blobs[0]), 'not JSON');
    await expectAnswer(gate, v1);
    expect(blobsAskedSince(registry, before)).toEqual([`sha256:${v1.blobs[0].digest}`]);
    await expect.poll(() => contentsOf(ollama)).toEqual(exactly(v1));
  });

  test('of a corrupt blob that no model uses, or that two pins use', async () => {
    await direct.call(`/api/blobs/sha256:${v1.weights.digest}`, readFileSync(registry.blobFile(v1.weights.digest)));
    writeFileSync(blobPath(ollama, v1.weights), 'left over');
    const more = { models: [pin([v1]), { ...pin([v1]), model: 'twin' }] };
    const gate = await start(undefined, { more, deliveryTimes: { checkMs: 200 } });
    await Promise.all([converged(gate, v1, 0), converged(gate, v1, 1)]);
    replace(ollama, blobPath(ollama, v1.weights), 'corrupt');
    const { blobs } = exactly(v1);
    const whole = {
      blobs,
      replaced: [],
      tags: { 'tiny:latest': v1.digest, 'twin:latest': v1.digest },
      versions: [v1.digest, v1.digest],
    };
    await waitFor('the blob', () => readFileSync(blobPath(ollama, v1.weights)).length === v1.weights.size);
    await expect.poll(() => contentsOf(ollama), { timeout: 20_000 }).toEqual(whole);
    await expectAnswer(gate, v1);
  });

  test('removes no model of anyone else, even to be rid of a corrupt blob', async () => {
    const gate = await serving(v1, unchecked);
    await ollama.copy('tiny', 'foreign');
    const before = await contentsOf(ollama);
    replace(ollama, blobPath(ollama, v1.weights), readFileSync(registry.blobFile(v2.weights.digest)));
    const { status, body } = await gate.generate(ASK);
    expect([status, body.error]).toEqual([503, expect.stringMatching(/is corrupt.*delivery has failed \(BlobInUse\)/)]);
    expect((await reportsOf(gate))[0].error.message).toContain('while foreign:latest uses it');
    expect(await contentsOf(ollama)).toEqual(before);

    await direct.call('/api/delete', { model: 'foreign' }, { method: 'DELETE' });
    await converged(gate, v1);
    await expectAnswer(gate, v1);
  });

  test('lets no wrong answer complete meanwhile', async () => {
    await ollama.create('foreign', { gguf: tinyGguf({ seed: 2 }) });
    const gate = await serving(v1, unchecked);
    const sidecar = await startProxy({ backends: { gpu: { url: gate.url } }, model: { digest: v1.digest } });
    const load = underLoad([gate, sidecar]);
    const harms = [
      () => ollama.copy('foreign', 'tiny'),
      () => overwrite(blobPath(ollama, v1.weights), readFileSync(registry.blobFile(v2.weights.digest))),
      () => direct.call('/api/delete', { model: 'tiny' }, { method: 'DELETE' }),
    ];
    for (const harm of harms) {
      await load.seen(v1);
      await harm();
    }
    await load.seen(v1);
    expect((await load.stop()).filter((result) => !result.startsWith('{"error"'))).toEqual(['v1']);
    await expectAnswer(gate, v1);
  });

  test('of a tag that keeps moving is put off, and reported', async () => {
    await ollama.create('foreign', { gguf: tinyGguf({ seed: 2 }) });
    const gate = await serving(v1, unchecked);
    const statuses = [];
    for (let round = 0; round < 6; round++) {
      await ollama.copy('foreign', 'tiny');
      statuses.push((await gate.generate(ASK)).status);
    }
    expect(statuses).toEqual([200, 200, 200, 200, 200, 503]);
    expect(await converged(gate, v1)).toMatchObject({ error: { reason: 'TagKeepsMoving' } });
    await expectAnswer(gate, v1);
  });
});

test('of two pins on one name, the one that the server follows stays, and the other is a conflict', async () => {
  const gate = await serving(v1);
  gate.load({ models: [{ ...pin([v2]), model: 'new', backends: [{ name: 'gpu', model: 'tiny' }] }, pin([v1])] });
  const { error } = await reported(gate, ({ state }) => state === 'Failed');
  expect(error).toEqual({ reason: 'Conflict', message: expect.stringContaining('ai/pin-1 wants tiny') });
  await converged(gate, v1, 1);
  expect(await contentsOf(ollama)).toEqual(exactly(v1));
});

test('the versions of a pin that has gone are removed in time, and its model stays', async () => {
  const gate = await serving(v1, { deliveryTimes: { sweepMs: 100 } });
  gate.pin(pin([v2, v1]));
  await converged(gate, v2);
  gate.pin({ digest: v2.digest });
  await expect.poll(() => contentsOf(ollama), { timeout: 20_000 }).toEqual({ ...exactly(v2), versions: [] });
});

test('Pass neither shows nor reaches a second name', async () => {
  const gate = await serving(v1, { more: { gate: { unpinned: 'Pass' } } });
  const model = versionName('tiny', v1.digest, 'delivered').toUpperCase();
  expect((await gate.call('/api/tags')).body.models.map(({ name }) => name)).toEqual(['tiny:latest']);
  expect((await gate.call('/api/delete', { model }, { method: 'DELETE' })).status).toBe(403);
  expect((await gate.call('/api/copy', { source: model, destination: 'mine' })).status).toBe(403);
  expect((await gate.generate({ model })).status).toBe(404);
  expect(await contentsOf(ollama)).toEqual(exactly(v1));
});
