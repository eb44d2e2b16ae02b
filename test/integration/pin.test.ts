import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { compileFiles } from '../../cli/manifests/table.ts';
import { observe } from '../../cli/pin/server.ts';
import { parseTable } from '../../core/table/table.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { OLLAMA_VERSIONS, startOllama } from '../../scripts/lab/ollama.ts';
import { folderOf, modelpin } from '../support/manifests.ts';
import { clientOf } from '../support/sidecar.ts';

const tableOf = async (files) => parseTable(await compileFiles([folderOf(files)]));

describe.each(OLLAMA_VERSIONS)('pin against Ollama %s', (version) => {
  let ollama;
  beforeAll(async () => {
    ollama = await startOllama({ version });
    await ollama.create('Short_1:Q4', { gguf: tinyGguf({ contextLength: 512 }) });
    await ollama.create('tuned', { gguf: tinyGguf({ contextLength: 2 ** 21 }), parameters: { num_ctx: 2 ** 20 } });
  });
  afterAll(() => ollama?.stop());

  test('prints two models that serve from one folder as they are', async () => {
    const short = await modelpin(['pin', 'library/short_1:q4', '--url', `127.0.0.1:${ollama.port}`]);
    const tuned = await modelpin(['pin', 'tuned', '--url', `${ollama.url}/`]);
    const { backends, models } = await tableOf({ 'short.yaml': short.stdout, 'tuned.yaml': tuned.stdout });

    expect(Object.values(backends)).toMatchObject([{ address: { url: ollama.url }, runtimeVersion: version }]);
    expect(models).toMatchObject([
      { model: 'Short_1:Q4', digest: await ollama.digest('Short_1:Q4'), context: { tokens: 512 } },
      { model: 'tuned:latest', digest: await ollama.digest('tuned'), context: { tokens: 2 ** 20 } },
    ]);
    expect(tuned.stderr).not.toContain('the window is');
    expect(tuned.stderr.includes('cannot refuse a long prompt')).toBe(version === '0.11.11');
  });

  test('prints the backend once for several models, and none with --backend', async () => {
    const pin = (...args) => modelpin(['pin', '--url', ollama.url, ...args]);
    const kinds = ({ stdout }) => stdout.match(/(?<=^kind: ).*/gm);
    const [named, all, bare] = await Promise.all([
      pin('short_1:q4', 'tuned', 'tuned:latest'),
      pin('--all'),
      pin('tuned', '--backend', 'gpu'),
    ]);
    expect(kinds(named)).toEqual(['InferenceBackend', 'PinnedModel', 'PinnedModel']);
    expect(named.stderr.match(/^hint: for a cluster, give --service/gm)).toHaveLength(1);
    expect(all).toEqual(named);
    expect(kinds(bare)).toEqual(['PinnedModel']);
    expect(bare.stdout).toContain('- name: gpu\n');
  });

  test('takes the window of a model that is loaded', async () => {
    await ollama.create('plain', { gguf: tinyGguf({ contextLength: 16384 }) });
    onTestFinished(() => clientOf(ollama.url).call('/api/delete', { model: 'plain' }, { method: 'DELETE' }));
    const window = async () => (await observe({ url: ollama.url }, 'plain')).loadedTokens;
    expect(await window()).toBeUndefined();
    await clientOf(ollama.url).generate({ model: 'plain', prompt: '', options: { num_ctx: 8192 } });
    expect(await window()).toBe(8192);
  });

  test('lists what is there when the model is not', async () => {
    expect(await modelpin(['pin', 'short_1', '--url', ollama.url])).toEqual({
      code: 1,
      stdout: '',
      stderr: `modelpin: ${ollama.url} has no model short_1; did you mean Short_1:Q4? It has:\n  Short_1:Q4\n  tuned:latest\n`,
    });
  });
});
