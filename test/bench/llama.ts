// The gate beside a bare llama-server with the trained model: the first token, and the throughput of eight clients.

import { readFileSync } from 'node:fs';
import { request } from 'undici';
import { chatGguf } from '../../scripts/lab/gguf.ts';
import { createLlamaServer } from '../../scripts/lab/llama-server.ts';
import { trainedGguf } from '../../scripts/lab/trained-model.ts';
import { LLAMA_BACKEND, lockOf, pinOf } from '../support/llama.ts';
import { inParallel } from '../support/sidecar.ts';
import { WINDOW, words } from './inference.ts';
import { measureLlamaDownload } from './llama-download.ts';
import { inRounds } from './measure.ts';
import { startGate } from './servers.ts';

const CLIENTS = 8;
/** Few, since conda-forge's build writes only about five a second on one thread. */
const ANSWER_TOKENS = 6;
const FAST_ANSWER_TOKENS = 300;
const PROMPT_WORDS = 300;

export async function measureLlama(options) {
  return {
    ...(await measureAnswers(options)),
    fastThroughput: await measureFastModel(options),
    download: await measureLlamaDownload(options),
  };
}

async function startSubjects(gguf) {
  const args = ['--model', 'model.gguf', '--parallel', `${CLIENTS}`, '--ctx-size', `${CLIENTS * WINDOW}`];
  const server = await createLlamaServer({ files: { 'model.gguf': gguf }, args });
  const gate = await startGate(server, {
    backend: { ...LLAMA_BACKEND, concurrency: CLIENTS },
    model: pinOf(lockOf(gguf), { context: { tokens: WINDOW } }),
  });
  await server.start();
  const subjects = [
    { name: 'direct', url: server.url },
    { name: 'modelpin', url: gate.url },
  ];
  return { subjects, stop: () => Promise.all([gate.stop(), server.stop()]) };
}

/** A one-layer model writes thousands of tokens a second, so that the gate's cost for each shows. */
async function measureFastModel({ rounds }) {
  const { subjects, stop } = await startSubjects(chatGguf());
  const measure = () => inRounds(rounds, subjects, (subject) => throughput(subject, FAST_ANSWER_TOKENS));
  await measure();
  return measure().finally(stop);
}

async function measureAnswers({ rounds }) {
  const { subjects, stop } = await startSubjects(readFileSync(await trainedGguf()));
  const cached = ({ url }) => chat(url, 'Hello', 1);
  // The gate hashes the weights meanwhile, and compiles its code.
  await inRounds(2 * rounds, subjects, cached);
  const results = {
    cachedPrompt: await inRounds(6 * rounds, subjects, cached),
    newPrompt: await inRounds(2 * rounds, subjects, ({ url }) => chat(url, words(PROMPT_WORDS), 1)),
    // How the eight prompts fall into batches varies, so this takes many rounds.
    throughput: await inRounds(3 * rounds, subjects, (subject) => throughput(subject, ANSWER_TOKENS)),
  };
  await stop();
  return results;
}

async function throughput({ url }, answerTokens) {
  const began = performance.now();
  const answers = await inParallel(CLIENTS, CLIENTS, () =>
    chat(url, `Write a long story about ${words(4)}.`, answerTokens),
  );
  const tokens = answers.reduce((total, answer) => total + answer.answerTokens, 0);
  return { tokensPerSecond: (1000 * tokens) / (performance.now() - began) };
}

/** A streamed chat on OpenAI's API, which both subjects have. `ms` is the time to its first text. */
async function chat(url, content, max_tokens) {
  const ask = { model: 'tiny', messages: [{ role: 'user', content }], max_tokens, temperature: 0 };
  const began = performance.now();
  const { body } = await request(`${url}/v1/chat/completions`, {
    method: 'POST',
    body: JSON.stringify({ ...ask, stream: true, stream_options: { include_usage: true } }),
  });
  let ms;
  let text = '';
  for await (const chunk of body.setEncoding('utf8')) {
    text += chunk;
    if (ms === undefined && /"content":"[^"]|"finish_reason":"/.test(text)) ms = performance.now() - began;
  }
  const last = /^data: (.*)\s+data: \[DONE\]/m.exec(text)?.[1];
  if (!last || ms === undefined) throw new Error(`no whole answer: ${text}`);
  const { usage } = JSON.parse(last);
  return { ms, promptTokens: usage.prompt_tokens, answerTokens: usage.completion_tokens };
}
