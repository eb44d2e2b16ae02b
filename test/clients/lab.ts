// A real Ollama and a real llama-server with generated models, the ways to reach them, and a clean place to run a client in.
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll } from 'vitest';
import { tempDir } from '../../scripts/lab/cleanup.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { embeddingGguf } from '../../scripts/lab/gguf-bert.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { run } from '../../scripts/lab/process.ts';
import { toolGguf, toolModel } from '../../scripts/lab/tool-model.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { TOOLS_DIR } from '../../scripts/launcher/paths.js';
import { createRouter, startSidecarBefore } from '../support/llama.ts';
import { startProxy } from '../support/sidecar.ts';

export const DIRECT = 'directly';
export const PINNED = 'through modelpin';
const LLAMA = 'through modelpin, on llama-server';
export const ROUTES = [DIRECT, PINNED, LLAMA];

/** One generated model, as each kind of server takes it. */
export const chatModel = (options) => ({ ollama: toolModel(options), llama: toolGguf(options) });
export const embeddingModel = (options) => ({
  ollama: { gguf: tinyGguf({ ...options, embedding: true }) },
  llama: embeddingGguf(options),
});

/** `models` maps names to `{ files, context }`. Returns a function that gives a route's URL, inside a test. */
export function withModels(models) {
  let ollama;
  const pins = [];
  beforeAll(async () => {
    // On a CPU, flash attention about doubles the time that an agent's long prompt takes.
    ollama = await startOllama({ env: { OLLAMA_FLASH_ATTENTION: '0' } });
    for (const [model, { files, context }] of Object.entries(models)) {
      const digest = await ollama.create(model, { ...files.ollama, parameters: { num_ctx: context.tokens } });
      pins.push({ model, digest, context });
    }
  });
  afterAll(() => ollama.stop());
  const starts = {
    [DIRECT]: () => ollama,
    [PINNED]: () => startProxy({ backends: { gpu: { url: ollama.url } }, models: pins }),
    [LLAMA]: () => startOnLlamaServer(models),
  };
  return async (route) => (await starts[route]()).url;
}

/** A sidecar, a gate and a router that has been given every model. */
async function startOnLlamaServer(models) {
  const { publish, pin, start } = await createRouter({ args: ['--flash-attn', 'off'] });
  const pins = Object.entries(models).map(([model, { files, context }]) =>
    pin(publish(files.llama), { model, context }),
  );
  const gate = await start(pins);
  const isDelivered = async () => (await gate.report()).pins.every(({ state }) => state === 'Converged');
  await waitFor('every model', isDelivered, 90_000);
  return startSidecarBefore(gate, pins);
}

/**
 * Runs a client in an empty home that holds `files`, with none of the user's variables. Its HTTP proxy refuses
 * everything, which stops a client that has no switch for some download or report. Returns the home too.
 */
export async function runClient([command, ...args], { env, files = {} } = {}) {
  const home = tempDir('client').path;
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(home, name)), { recursive: true });
    writeFileSync(join(home, name), text);
  }

  await using refuser = createServer((_, response) => response.writeHead(403).end()).listen(0, '127.0.0.1');
  await once(refuser, 'listening');
  const proxy = `http://127.0.0.1:${refuser.address().port}`;
  const clean = {
    ...Object.fromEntries(Object.keys(process.env).map((name) => [name, undefined])),
    PATH: process.env.PATH,
    HOME: home,
    TMPDIR: join(home, 'tmp'),
    HTTP_PROXY: proxy,
    HTTPS_PROXY: proxy,
    NO_PROXY: '127.0.0.1',
    NODE_USE_ENV_PROXY: '1',
    DO_NOT_TRACK: '1',
    PYTHONPYCACHEPREFIX: join(TOOLS_DIR, 'pycache'),
    LITELLM_LOCAL_MODEL_COST_MAP: 'True',
  };
  mkdirSync(clean.TMPDIR);
  return { ...(await run(command, args, { cwd: home, env: { ...clean, ...env } })), home };
}
