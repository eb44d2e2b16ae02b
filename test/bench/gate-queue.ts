// The gate's queue beside bare Ollama's, with two small models and room for one.
import { setTimeout as sleep } from 'node:timers/promises';
import { request } from 'undici';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { inRounds, mean, timed } from './measure.ts';
import { startGate } from './servers.ts';

export const TINY_WINDOW = 512;
/** As Qwen's. Ollama reads the whole vocabulary for each request. */
export const VOCABULARY = 152_000;
const TOKENS = 32;
const MODELS = ['first', 'second'];
const [BUSY, QUIET] = ['the-busy-callers-key', 'the-quiet-callers-key'];

export async function post(url, path, body, key = QUIET) {
  const headers = { authorization: `Bearer ${key}` };
  const response = await request(url + path, { method: 'POST', headers, body: JSON.stringify(body) });
  const text = await response.body.text();
  if (response.statusCode !== 200) throw new Error(`${path} answered ${response.statusCode}: ${text}`);
  return JSON.parse(text);
}

export function generate(url, model, key) {
  const options = { num_ctx: TINY_WINDOW, num_predict: TOKENS, temperature: 0 };
  const messages = [{ role: 'user', content: 'Hello' }];
  return post(url, '/api/chat', { model, messages, stream: false, options }, key);
}

export async function tinyPin(ollama, model, gguf) {
  return { model, digest: await ollama.create(model, { gguf }), context: { tokens: TINY_WINDOW } };
}

/** Each client asks again as soon as it has an answer. Returns what stops them and waits for their last. */
export function keepAsking(clients, ask) {
  let stopped = false;
  const loops = Array.from({ length: clients }, async () => {
    while (!stopped) await ask();
  });
  return () => {
    stopped = true;
    return Promise.all(loops);
  };
}

/** With a large `vocabulary` each request is slow, so the shares are counted for longer and the backlog is left out. */
export async function measureQueue(rounds, vocabulary) {
  const ollama = await startOllama({ env: { OLLAMA_MAX_LOADED_MODELS: '1', OLLAMA_NUM_PARALLEL: '1' } });
  const models = [];
  for (const [index, name] of MODELS.entries())
    models.push(await tinyPin(ollama, name, tinyGguf({ seed: index + 1, vocabulary })));
  const gate = await startGate(ollama, { models }, [BUSY, QUIET]);
  const subjects = [
    { name: 'direct', url: ollama.url },
    { name: 'modelpin', url: gate.url },
  ];
  await inRounds(vocabulary ? 2 : 20, subjects, ({ url }) => timed(() => generate(url, MODELS[0])));
  const results = {
    backlog: vocabulary ? undefined : await inRounds(rounds, subjects, behindBacklog),
    shares: await inRounds(vocabulary ? 1 : rounds, subjects, (subject) => shareOfTime(subject, vocabulary ? 10 : 1)),
    swaps: {
      'in turn': await measureSwaps(rounds, subjects, (client, turn) => (client + turn) % 2),
      'at random': await measureSwaps(rounds, subjects, () => Math.round(Math.random())),
    },
  };
  await Promise.all([gate.stop(), ollama.stop()]);
  return results;
}

/** The mean latency of one chat after another, for half a second and at least once. */
async function chatLatency(url) {
  const times = [];
  for (const until = performance.now() + 500; performance.now() < until; ) {
    times.push((await timed(() => generate(url, MODELS[0]))).ms);
  }
  return mean(times);
}

async function behindBacklog({ url }) {
  const aloneMs = await chatLatency(url);
  const stop = keepAsking(60, () => generate(url, MODELS[0], BUSY));
  await sleep(300);
  const behindMs = await chatLatency(url);
  await stop();
  return { aloneMs, behindMs };
}

/** By Ollama's own count of the time spent on each answer, once both callers have their requests in. */
async function shareOfTime({ url }, slowdown) {
  const used = { [BUSY]: 0, [QUIET]: 0 };
  const asking = (key) => async () => {
    const answer = await generate(url, MODELS[0], key);
    used[key] += answer.prompt_eval_duration + answer.eval_duration;
  };
  const stops = [keepAsking(20, asking(BUSY)), keepAsking(2, asking(QUIET))];
  await sleep(300 * slowdown);
  used[BUSY] = used[QUIET] = 0;
  await sleep(1500 * slowdown);
  const percent = (100 * used[BUSY]) / (used[BUSY] + used[QUIET]);
  await Promise.all(stops.map((stop) => stop()));
  return { percent };
}

/** Eight clients send four requests each. In a round, both subjects get the same ones. The number of swaps varies widely. */
function measureSwaps(rounds, subjects, choose) {
  const plan = () => Array.from({ length: 8 }, (_, client) => [0, 1, 2, 3].map((turn) => MODELS[choose(client, turn)]));
  const plans = Array.from({ length: 2 * rounds }, plan);
  async function follow(url, models) {
    for (const model of models) await generate(url, model);
  }
  return inRounds(plans.length, subjects, ({ url }, round) =>
    timed(() => Promise.all(plans[round].map((models) => follow(url, models)))),
  );
}
