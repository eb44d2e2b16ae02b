// The commands, pointed at a gate that admits no strangers.

import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { startGateOn } from '../support/gate.ts';
import { backendYaml, folderOf, modelpin, modelYaml, stream } from '../support/manifests.ts';
import { clientOf } from '../support/sidecar.ts';

let ollama;
let digest;
let otherDigest;

beforeAll(async () => {
  ollama = await startOllama();
  digest = await ollama.create('tiny', { gguf: tinyGguf({ contextLength: 8192 }) });
  otherDigest = await ollama.create('other', { gguf: tinyGguf({ seed: 2, contextLength: 8192 }) });
});
afterAll(() => ollama?.stop());

/** To an app, `tiny` is the server's `other`. A command means the server's own `tiny`. */
async function start() {
  const models = [
    { digest: otherDigest, backends: [{ name: 'gpu', model: 'other' }] },
    { model: 'legacy', digest, backends: [{ name: 'gpu', model: 'tiny' }] },
  ];
  const options = { keys: { laptop: 'sesame' }, store: ollama.store };
  const { url } = await startGateOn(ollama.url, { gate: { callers: 'Authenticated' }, models }, options);
  const pins = stream(backendYaml('gpu', { url }), modelYaml('tiny', { model: 'tiny', digest: `sha256:${digest}` }));
  const folder = folderOf({ 'pins.yaml': pins, right: 'sesame\n', wrong: 'barley\n' });
  return { url, file: join(folder, 'pins.yaml'), key: (name) => `--token-file=${join(folder, name)}` };
}

describe.each([
  ['pin', (url) => ['pin', 'tiny', '--url', url], () => digest],
  ['pin --all --lock', (url) => ['pin', '--all', '--lock', '--url', url], () => 'schemaVersion'],
  ['pin --lock', (url) => ['pin', 'tiny', '--lock', '--url', url], () => digest],
  ['pin --update', (url, file) => ['pin', '--update', '--check', file, '--url', url], () => 'no tag has moved'],
  ['validate', (url, file) => ['validate', '-f', file, '--against', url], () => 'no drift'],
  ['sync', (url, file) => ['sync', '-f', file, '--url', url], () => `is at ${digest.slice(0, 12)}`],
  ['bench', (url) => ['bench', 'legacy', '--url', url, '--runs=1', '--max-tokens=2'], () => '1/1'],
])('%s', (_, argsOf, expected) => {
  test('works with a key, and names the flag with none or a wrong one', async () => {
    const { url, file, key } = await start();
    const args = argsOf(url, file);
    const right = await modelpin([...args, key('right')]);
    expect([right.code, right.stdout], right.stderr).toEqual([0, expect.stringContaining(expected())]);
    for (const [flags, words] of [
      [[], /wants a key.*: give --token-file/],
      [[key('wrong')], /refuses the \w+ in --token-file/],
    ]) {
      const { code, stderr } = await modelpin([...args, ...flags]);
      expect([code > 0, stderr]).toEqual([true, expect.stringMatching(words)]);
    }
  });
});

test('a gate with no table is not taken for a server with no models', async () => {
  const { url } = await startGateOn(ollama.url);
  expect(await modelpin(['pin', 'tiny', '--url', url])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('its gate has no table yet'),
  });
});

test("pin takes the window of the gate's pin, and knows that the model has more", async () => {
  const { url } = await startGateOn(ollama.url, { model: { digest, context: { tokens: 6000 } } });
  // The gate lists the trained length once it has read the model's card.
  await waitFor('the card', async () => (await clientOf(url).call('/api/tags')).body.models[0].trained_tokens);
  const { stdout, stderr } = await modelpin(['pin', 'tiny', '--url', url]);
  expect(stdout).toContain('tokens: 6000');
  expect(stderr).toContain('the window is 6000 tokens, and a longer prompt is refused: give --context for more');
});
