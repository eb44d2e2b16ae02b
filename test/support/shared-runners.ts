// Tags on one weights file, on a real Ollama from 0.30 or on a script of what 0.40 was seen to do with them.
import { hash } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { onTestFinished } from 'vitest';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { str } from '../../scripts/lab/gguf-format.ts';
import { withMetadata } from '../../scripts/lab/model-metadata.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { OWN_JINJA } from '../../scripts/lab/ollama-cases.ts';
import { RECORDINGS } from './recorded-ollama.ts';
import { done, startScripted, token } from './scripted-ollama.ts';

/** `jinja` and `jinja2` use the file's template, and `go` and `go2` their own. `apart` has other weights. */
const TAGS = {
  jinja: { template: null },
  jinja2: { template: null, parameters: { top_k: 7 } },
  go: {},
  go2: { template: '{{ range .Messages }}{{ .Content }}{{ end }}' },
  apart: {},
};

export async function startRealRunners() {
  const ollama = await startOllama({ env: { OLLAMA_NUM_PARALLEL: '2' } });
  onTestFinished(ollama.stop);
  const models = {};
  for (const [name, settings] of Object.entries(TAGS)) {
    const weights = tinyGguf({ seed: name === 'apart' ? 2 : 1, contextLength: 65536 });
    const gguf = withMetadata(weights, { 'tokenizer.chat_template': str(OWN_JINJA) });
    const digest = await ollama.create(name, { gguf, ...settings });
    const paths = [`blobs/sha256-${digest}`, `manifests/registry.ollama.ai/library/${name}/latest`];
    const text = readFileSync(paths.map((path) => join(ollama.store, path)).find(existsSync), 'utf8');
    models[name] = { digest, text };
  }
  return { ...ollama, models, launches: () => ollama.log().match(/starting llama-server/g)?.length ?? 0 };
}

function scriptedModel(name, replies) {
  const jinja = TAGS[name].template === null;
  const weights = hash('sha256', name === 'apart' ? 'other weights' : 'weights');
  const card = JSON.parse(replies[jinja ? 'show own' : 'show go'].body.replace(/(?<=sha256-)\w{64}/, weights));
  const blob = (mediaType, digest) => ({ mediaType, digest: `sha256:${digest}`, size: 1 });
  const text = JSON.stringify({
    schemaVersion: 2,
    mediaType: 'application/vnd.docker.distribution.manifest.v2+json',
    config: blob('application/vnd.docker.container.image.v1+json', hash('sha256', name)),
    layers: [blob('application/vnd.ollama.image.model', weights)],
  });
  return { jinja, weights, card, text, digest: hash('sha256', text) };
}

/** `beforePrompt` runs after a prompt has arrived and before it is given a runner. */
export async function startScriptedRunners() {
  const [version, replies] = RECORDINGS.find(([each]) => each === '0.40.0');
  const models = Object.fromEntries(Object.keys(TAGS).map((name) => [name, scriptedModel(name, replies)]));
  const tagged = (name) => (/:[^/]*$/.test(name) ? name : `${name}:latest`);
  const tags = new Map(Object.entries(models).map(([name, model]) => [tagged(name), model]));
  const find = (name) => tags.get(tagged(name)) ?? [...tags.values()].find(({ digest }) => name === `sha256-${digest}`);
  const row = (name, { digest }) => ({ name, digest, capabilities: ['completion'] });
  const runners = new Map();
  let launches = 0;
  const retire = (runner) => runner.expired && runner.users === 0 && runners.delete(runner.model.weights);

  async function answer({ path, body, response, write, end, fail }) {
    if (path.startsWith('/api/blobs/')) return end();
    response.setHeader('Content-Type', 'application/x-ndjson');
    const model = find(body.model);
    if (!model) return fail(404, `model '${body.model}' not found`);
    if (body.keep_alive === 0) {
      const [runner, now] = [runners.get(model.weights), new Date().toISOString()];
      if (runner) retire(Object.assign(runner, { expired: true, expires_at: now }));
      return end(done({ done_reason: 'unload', created_at: now }));
    }
    await ollama.beforePrompt?.(body);
    if (!runners.has(model.weights)) {
      launches += 1;
      const expires_at = new Date(Date.now() + 300_000).toISOString();
      runners.set(model.weights, { name: tagged(body.model), model, users: 0, expires_at });
    }
    const runner = runners.get(model.weights);
    runner.users += 1;
    for (let left = body.options?.num_predict ?? 1; left !== 0 && !response.destroyed; left--) {
      if (body.stream) write(token('a'));
      await sleep(1);
    }
    runner.users -= 1;
    retire(runner);
    const own = model.jinja ? (runner.model.jinja ? 62 : 24) : 21;
    end(done({ response: 'a', done_reason: 'length', prompt_eval_count: own }));
  }

  const loaded = () =>
    [...runners.values()].map(({ name, model, expires_at }) => ({ ...row(name, model), expires_at }));
  const routes = {
    '/api/tags': ({ end }) => end({ models: [...tags].map(([name, model]) => row(name, model)) }),
    '/api/ps': ({ response }) =>
      response.setHeader('Content-Type', 'application/json').end(JSON.stringify({ models: loaded() })),
    '/api/show': ({ body, end, fail }) => (find(body.model) ? end(find(body.model).card) : fail(404, 'not found')),
    '/api/copy': ({ body, end }) => tags.set(tagged(body.destination), find(body.source)) && end(),
    '/api/delete': ({ body, end }) => tags.delete(tagged(body.model)) && end(),
  };
  const ollama = await startScripted({ version, answer, routes });
  return Object.assign(ollama, { models, launches: () => launches });
}
