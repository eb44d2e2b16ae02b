// With LLAMA_SWAP set, these hold the real program to what the stand-in does.
import { expect, test } from 'vitest';
import { chatGguf, loraGguf } from '../../scripts/lab/gguf.ts';
import { startLlamaSwap } from './llama-swap.ts';

async function start() {
  const swap = await startLlamaSwap({
    files: { 'my lora.gguf': loraGguf() },
    models: {
      'tiny:1b': { gguf: chatGguf({ contextLength: 65_536 }), window: 65_536, aliases: ['nick'], concurrencyLimit: 1 },
      'org/b': {
        gguf: chatGguf({ seed: 2 }),
        args: (path) => ['--lora', path('my lora.gguf')],
        env: { LLAMA_ARG_ALIAS: 'from-env' },
        unlisted: true,
      },
      broken: { args: ['--model', 'missing.gguf'] },
    },
  });
  const get = async (path) => {
    const response = await fetch(swap.url + path);
    return { status: response.status, ...(await response.json()) };
  };
  return { ...swap, get };
}

test('it lists its models, loads one on demand and shows its command', async () => {
  const { get, fileOf, path, restart } = await start();
  expect((await get('/running')).running).toEqual([]);
  expect((await get('/v1/models')).data).toMatchObject([
    { id: 'broken', owned_by: 'llama-swap' },
    { id: 'tiny:1b', meta: { llamaswap: { aliases: ['nick'] } }, status: { value: 'unloaded' } },
  ]);
  expect((await get('/upstream/nick/props')).model_path).toBe(fileOf('tiny:1b'));
  expect((await get('/upstream/org%2Fb/props')).model_alias).toBe('from-env');
  expect((await get('/running')).running).toMatchObject([
    { model: 'org/b', state: 'ready', cmd: expect.stringContaining(`\n  --lora "${path('my lora.gguf')}"\n`) },
  ]);
  await restart();
  expect((await get('/running')).running).toEqual([]);

  for (const route of ['/props', '/props?model=none', '/upstream/none/props']) {
    expect(await get(route)).toMatchObject({ status: 404, src: 'llama-swap', error: { code: 'not_found' } });
  }
  expect(await get('/upstream/broken/props')).toMatchObject({ status: 500, error: { code: 'internal_error' } });
  expect((await get('/running')).running).toEqual([]);
});

test('a running answer counts against the limit, and keeps its model until the caller hangs up', async () => {
  const { get, url } = await start();
  const body = JSON.stringify({ prompt: 'x', stream: true, n_predict: 60_000 });
  const stream = (await fetch(`${url}/upstream/tiny:1b/completion`, { method: 'POST', body })).body.getReader();
  expect(await get('/upstream/nick/props')).toMatchObject({ status: 429, error: { code: 'concurrency_limit' } });

  const other = get('/upstream/org/b/props');
  for (let i = 0; i < 20; i++) expect((await stream.read()).done).toBe(false);
  expect((await get('/running')).running).toMatchObject([{ model: 'tiny:1b', state: 'ready' }]);
  await stream.cancel();
  expect((await other).status).toBe(200);
  expect((await get('/running')).running).toMatchObject([{ model: 'org/b' }]);
});
