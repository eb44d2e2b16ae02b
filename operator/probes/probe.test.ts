import { once } from 'node:events';
import { createServer } from 'node:http';
import { expect, onTestFinished, test } from 'vitest';
import { createDialer } from '../../core/upstream/dialer.ts';
import { DIGEST, OTHER_DIGEST } from '../../test/support/operator-fixtures.ts';
import { probeBackend } from './probe.ts';

/** Answers a path with what its route returns, and any other with an error that says too much. */
async function serve(routes, otherwise = 500) {
  const asked = [];
  const server = createServer(({ url }, response) => {
    asked.push(url);
    response
      .writeHead(routes[url] ? 200 : otherwise)
      .end(JSON.stringify(routes[url]?.() ?? { error: 'its own words' }));
  }).listen(0, '127.0.0.1');
  onTestFinished(() => void server.close());
  await once(server, 'listening');
  const replicas = [{ name: 'pod', url: `http://127.0.0.1:${server.address().port}` }];
  const pins = ['qwen', 'copy'].map((model) => ({ model, digests: [DIGEST] }));
  const context = { dial: createDialer(), signal: new AbortController().signal };
  const probe = (plan) =>
    probeBackend({ backend: { protocol: 'Ollama' }, replicas, pins, known: new Map(), ...plan }, context);
  return { asked, probe, url: replicas[0].url };
}

const tags = (digest) => ({ models: ['qwen', 'copy', 'unpinned'].map((name) => ({ name, digest })) });
const OLLAMA = {
  '/api/version': () => ({ version: '0.24.0' }),
  '/api/tags': () => tags(DIGEST),
  '/api/show': () => ({ model_info: { 'general.architecture': 'llama', 'llama.context_length': 4096 } }),
};

test('one round serves every pin, and a digest is shown only once', async () => {
  const { asked, probe } = await serve(OLLAMA);
  const first = await probe();
  expect([...first.results[0].tags.keys()]).toEqual(['qwen:latest', 'copy:latest']);
  expect(first.trainedTokens).toEqual(new Map([[DIGEST, 4096]]));
  expect(asked.splice(0).filter((path) => path === '/api/show')).toHaveLength(1);

  expect(await probe({ known: first.trainedTokens })).toEqual(first);
  expect(asked).toEqual(['/api/version', '/api/tags', '/api/ps']);
});

test('a failing /api/show costs only the trained length', async () => {
  const { probe } = await serve({ ...OLLAMA, '/api/show': undefined });
  expect(await probe()).toMatchObject({ results: [{ state: 'Listed' }], trainedTokens: new Map() });
});

test('a trained length is dropped if the tag moved while it was read', async () => {
  const digests = [DIGEST, OTHER_DIGEST];
  const { probe } = await serve({ ...OLLAMA, '/api/tags': () => tags(digests.shift()) });
  expect((await probe()).trainedTokens.size).toBe(0);
});

test("an OpenAI server is asked with its query, and an error repeats neither that nor the server's words", async () => {
  const { probe } = await serve({ '/v1/models?key=good': () => ({ data: [] }) });
  const sighted = async (key) => (await probe({ backend: { protocol: 'OpenAI', query: { key } } })).results;
  expect(await sighted('good')).toEqual([{ name: 'pod', state: 'Reachable' }]);
  expect(await sighted('bad')).toEqual([{ name: 'pod', state: 'BackendError', message: '/v1/models answered 500' }]);
});

test("an OpenAI server's URL may end in /v1", async () => {
  const { asked, probe, url } = await serve({ '/v1/models': () => ({ data: [] }) });
  await probe({ backend: { protocol: 'OpenAI' }, replicas: [{ name: 'pod', url: `${url}/v1` }] });
  expect(asked).toEqual(['/v1/models']);
});

test.each([404, 405, 501])('a gateway that answers /v1/models with %i is reachable', async (status) => {
  const { probe } = await serve({}, status);
  expect((await probe({ backend: { protocol: 'OpenAI' } })).results).toEqual([{ name: 'pod', state: 'Reachable' }]);
});
