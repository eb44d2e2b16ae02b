// The store of Ollama 0.40, as test/support/record-store.ts recorded it, behind a script that gives its recorded list.
import { hash } from 'node:crypto';
import { mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { digestOf, parseManifest } from '../../core/registry/manifest.ts';
import { allNames } from '../../core/store/manifests.ts';
import { versionName } from '../../delivery/ollama/names.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { isAtLeast, OLLAMA_VERSIONS, startOllama } from '../../scripts/lab/ollama.ts';
import { startRegistry } from '../../scripts/lab/registry.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { convertibleModel } from '../support/convertible-model.ts';
import { ASK, blobPath, failed, locked, sync } from '../support/delivery.ts';
import { startGateOn } from '../support/gate.ts';
import { stocked } from '../support/library-model.ts';
import { folderOf, modelpin } from '../support/manifests.ts';
import { done, startScripted } from '../support/scripted-ollama.ts';
import { replace } from '../support/store.ts';

const FOLDER = join(import.meta.dirname, '../fixtures/stores');
const RECORDINGS = readdirSync(FOLDER).map((file) => [
  basename(file, '.json'),
  JSON.parse(readFileSync(join(FOLDER, file))),
]);
const WEIGHTS = new Map(
  [1, 2, 3].map((seed) => tinyGguf({ seed })).map((gguf) => [`blobs/sha256-${hash('sha256', gguf)}`, gguf]),
);
const NAMES = ['tiny', 'localhost:5000/team/tiny:v1', 'old', 'listed'];

describe.each(RECORDINGS)('the recorded store of Ollama %s', (version, { tags, files, convertible }) => {
  const digestAt = (model) => tags.find(({ name }) => [model, `${model}:latest`].includes(name)).digest;
  const textOf = (digest) => files[`blobs/sha256-${digest}`].text;

  async function start() {
    const entries = Object.entries(files);
    const plain = entries.flatMap(([path, { link, text = WEIGHTS.get(path) }]) =>
      link || !text ? [] : [[path, text]],
    );
    const store = folderOf(Object.fromEntries(plain));
    for (const [path, { link }] of entries.filter(([, file]) => file.link)) {
      mkdirSync(dirname(join(store, path)), { recursive: true });
      symlinkSync(link, join(store, path));
    }
    // Like an Ollama on a read-only volume, it changes nothing.
    const refuse = ({ fail }) => fail(500, 'read-only file system');
    const routes = { '/api/pull': refuse, '/api/copy': refuse };
    return Object.assign(await startScripted({ version, listing: tags, routes }), { store });
  }
  const gateFor = ({ url, store }, model, fields) =>
    startGateOn(url, { model: { model, digest: digestAt(model), ...fields } }, { store });

  test.each([...NAMES, 'ollama.com/library/tiny'])(
    '%s is hashed, and is refused once its weights are overwritten',
    async (model) => {
      const ollama = await start();
      const digest = digestAt(model.replace('ollama.com/library/', ''));
      const gate = await startGateOn(ollama.url, { model: { model, digest } }, { store: ollama.store });
      expect((await gate.generate({ model })).body.inference_provenance).toMatchObject({ verified: 'weights' });
      replace(ollama, blobPath(ollama, parseManifest(textOf(digest)).blobs[1]), tinyGguf({ seed: 4 }));
      expect(await gate.generate({ model })).toMatchObject({
        status: 503,
        body: { error: expect.stringContaining('corrupt') },
      });
      expect((await gate.call('/modelpin/delivery')).body.refused).toMatchObject([{ model, reason: 'BlobCorrupt' }]);
    },
  );

  test.each(NAMES)('%s is locked from the store, and its gate gives its manifest and blobs', async (model) => {
    const ollama = await start();
    const { text, digest, blobs } = parseManifest(textOf(digestAt(model)));
    const { code, stdout } = await modelpin(['pin', model, '--url', ollama.url, '--lock', '--store', ollama.store]);
    expect([code, stdout]).toEqual([0, expect.stringContaining(text.trim())]);
    const gate = await gateFor(ollama, model, locked([{ text, digest }]));
    expect((await gate.call(`/modelpin/manifests/${model}`)).text).toBe(text);
    const { body } = await gate.open(`/modelpin/blobs/sha256:${blobs[1].digest}`);
    expect(hash('sha256', Buffer.from(await body.arrayBuffer()))).toBe(blobs[1].digest);
  });

  test('a link that is moved and moved back during an answer fails it', async () => {
    const ollama = await start();
    const gate = await gateFor(ollama, 'tiny');
    const path = 'manifests-v2/ollama.com/library/tiny/latest';
    ollama.answer = ({ body, end }) => {
      if (body.prompt) {
        rmSync(join(ollama.store, path));
        symlinkSync(files[path].link, join(ollama.store, path));
      }
      end(done({ response: 'ok' }));
    };
    expect((await gate.generate()).body.error).toContain('changed on disk');
  });

  test('after a downgrade, the older layout counts', async () => {
    const ollama = await start();
    Object.assign(ollama, { version: '0.24.0', listing: [{ name: 'tiny:latest', digest: digestAt('third') }] });
    const gate = await gateFor(ollama, 'tiny', { digest: digestAt('third') });
    expect((await gate.generate()).body.inference_provenance).toMatchObject({ verified: 'weights' });
    const tinyIn = (layout) =>
      allNames(ollama.store, layout).filter(({ name }) => name.endsWith('library/tiny:latest'));
    const digests = ['manifests', 'manifests-v2'].map((layout) =>
      tinyIn(layout).map(({ manifests }) => manifests[0].digest),
    );
    expect(digests).toEqual([[digestAt('third')], [digestAt('tiny')]]);
  });

  test('a version that Ollama has converted has a status, and is not installed again', async () => {
    const ollama = await start();
    const model = { model: 'llama3', ...locked([{ text: convertible, digest: digestOf(convertible) }]) };
    for (const { digest } of parseManifest(convertible).blobs)
      ollama.routes[`/api/blobs/sha256:${digest}`] = ({ end }) => end();
    const gate = await startGateOn(ollama.url, { model });
    expect((await failed(gate, 'ModelConverted')).error.message).toContain(
      versionName('llama3', model.digest, 'delivered'),
    );
    expect(ollama.requests.filter(({ path }) => /pull|copy|delete/.test(path))).toEqual([]);
  });
});

// Only a supplied Ollama converts: see docs/guides/development.md.
describe.each(OLLAMA_VERSIONS.filter((version) => isAtLeast(version, '0.40') && !isAtLeast(version, '0.40.3')))(
  'the real Ollama %s',
  (version) => {
    test.each(['delivered', 'found'])(
      'converts a model that was %s, and the gate says so and stops',
      async (origin) => {
        const [ollama, registry] = await Promise.all([startOllama({ version }), startRegistry()]);
        onTestFinished(() => Promise.all([ollama.stop(), registry.stop()]));
        const [model, repositories] = [
          await stocked(registry, convertibleModel()),
          [registry.repository('models/tiny')],
        ];
        if (origin === 'found') await sync(ollama, [model], repositories);
        const gate = await startGateOn(
          ollama.url,
          { model: locked([model], { repositories }) },
          { store: ollama.store },
        );
        await waitFor('a refusal', async () => /ModelConverted/.test((await gate.generate(ASK)).text));
        await failed(gate, 'ModelConverted');
        expect(gate.logs.filter(({ step }) => step === 'move').length).toBeLessThan(2);
      },
    );
  },
);
