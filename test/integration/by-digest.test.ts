// Ollama 0.40 lists a tag that was moved and moved back just as before. pinned.test.ts shows that on a real one.
import { expect, test } from 'vitest';
import { startGateOn } from '../support/gate.ts';
import { done, startScripted } from '../support/scripted-ollama.ts';
import { DIGEST, OTHER_DIGEST, startProxy } from '../support/sidecar.ts';

const BY_DIGEST = `sha256-${DIGEST}`;
const row = (fields) => ({ name: 'tiny:latest', digest: DIGEST, ...fields });
const askedFor = (ollama) => ollama.prompts().map(({ body }) => body.model);
const sidecarFor = ({ url }, model) => startProxy({ backends: { gpu: { url } }, model });

test('the pinned weights answer even if the tag is elsewhere just then', async () => {
  const answer = ({ body: { model }, end }) => end(done({ model, response: model === BY_DIGEST ? 'right' : 'wrong' }));
  const ollama = await startScripted({ version: '0.40.0', answer });
  for (const proxy of [await sidecarFor(ollama), await startGateOn(ollama.url, { model: {} })]) {
    expect((await proxy.generate()).body).toMatchObject({ model: 'tiny', response: 'right' });
    const strict = await proxy.call('/strict/tiny/api/generate', { model: 'tiny', prompt: 'Hi', stream: false });
    expect(strict.body).toMatchObject({ model: 'tiny', response: 'right' });
  }
});

test('a manifest that an older Ollama wrote is asked for by digest once, and then by its tag', async () => {
  const answer = ({ body, end, fail }) =>
    body.model === BY_DIGEST ? fail(404, `model '${body.model}' not found`) : end(done({ response: 'ok' }));
  const ollama = await startScripted({ version: '0.40.0', answer });
  const proxy = await sidecarFor(ollama);
  expect([(await proxy.generate()).status, (await proxy.generate()).status]).toEqual([200, 200]);
  expect(askedFor(ollama)).toEqual([BY_DIGEST, 'tiny:latest', 'tiny:latest']);
});

test.each([
  ['before 0.40', { version: '0.33.0' }, {}],
  ['among several manifests', { listing: [row(), row({ digest: OTHER_DIGEST })] }, { alsoAccept: [OTHER_DIGEST] }],
  ['for Gemma 4', { listing: row({ details: { family: 'gemma4' } }) }, {}],
  ['for deepseek-r1', { listing: row({ name: 'deepseek-r1:8b' }) }, { model: 'deepseek-r1:8b' }],
])('the tag is used %s', async (_, script, pin) => {
  const ollama = await startScripted({ version: '0.40.0', ...script });
  const { model = 'tiny:latest' } = pin;
  await (await sidecarFor(ollama, pin)).generate({ model });
  expect(askedFor(ollama)).toEqual([model]);
});
