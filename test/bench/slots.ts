// How well the gate uses a server's slots, beside the bare server: idle time, yielding, and the prompt cache.
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { request } from 'undici';
import { chatGguf } from '../../scripts/lab/gguf.ts';
import { createLlamaServer } from '../../scripts/lab/llama-server.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { trainedGguf } from '../../scripts/lab/trained-model.ts';
import { LLAMA_BACKEND, lockOf, pinOf } from '../support/llama.ts';
import { inParallel } from '../support/sidecar.ts';
import { VOCABULARY } from './gate-queue.ts';
import { words } from './inference.ts';
import { inRounds, mean, median, timed } from './measure.ts';
import { startGate } from './servers.ts';

const WINDOW = 4096;
const ANSWER_MS = { usual: 1000, long: 4000 };
const [AGENTS, TURNS] = [4, 4];

export async function measureSlots({ rounds, model, server: only, scene: onlyScene, agentWords }) {
  const large = model ? readFileSync(model) : chatGguf({ vocabulary: VOCABULARY });
  // The generated model evaluates a prompt in no time.
  const trained = model ? large : readFileSync(await trainedGguf());
  const results = {};
  for (const [name, start] of Object.entries({ ollama: onOllama, 'llama-server': onLlamaServer })) {
    if (only && only !== name) continue;
    const scenes = {
      atOnce: () => using(start(large, 16), ({ subjects }) => inRounds(1, subjects.slice(1), atOnce)),
      idle: () => onOneSlot(start(large, 1), rounds, idleTime, ANSWER_MS.usual),
      firstToken: () => onOneSlot(start(large, 1), rounds, behindBackground, ANSWER_MS.long),
      background: () => onOneSlot(start(large, 1), 1, backgroundRate, ANSWER_MS.usual, 1),
      agents: () =>
        using(start(trained, 1), (lab) => inRounds(1, lab.subjects, (each) => agents(each, lab, agentWords))),
    };
    results[name] = {};
    for (const [scene, measure] of Object.entries(scenes)) {
      if (onlyScene && onlyScene !== scene) continue;
      results[name][scene] = await measure();
      console.error(`${name}, ${scene}: ${JSON.stringify(results[name][scene])}`);
    }
  }
  return results;
}

async function using(starting, work) {
  const lab = await starting;
  for (const { ask } of lab.subjects) await ask({ tokens: 1 });
  return work(lab).finally(lab.stop);
}

/** The server's slots are the one setting: the gate has no `--parallel`, and its backend no `concurrency`. */
async function gated(server, resources, bare) {
  const gate = await startGate(server, { ...resources, gate: { concurrencyUnset: true } }, [], { parallel: null });
  const subjects = [
    { name: 'direct', ask: (asked) => bare(server.url, asked) },
    { name: 'modelpin', ask: (asked) => askOllama(gate.url, asked) },
  ];
  return { subjects, log: server.log, stop: () => Promise.all([gate.stop(), server.stop()]) };
}

async function onOllama(gguf, slots) {
  const ollama = await startOllama({ env: { OLLAMA_NUM_PARALLEL: `${slots}`, OLLAMA_DEBUG: '1' } });
  const model = { digest: await ollama.create('tiny', { gguf }), context: { tokens: WINDOW, maxOutputTokens: 3000 } };
  return gated(ollama, { model }, askOllama);
}

async function onLlamaServer(gguf, slots) {
  const args = ['--model', 'model.gguf', '--parallel', `${slots}`, '--ctx-size', `${slots * WINDOW}`];
  const server = await createLlamaServer({ files: { 'model.gguf': gguf }, args });
  const model = pinOf(lockOf(gguf), { context: { tokens: WINDOW, maxOutputTokens: 3000 } });
  const lab = await gated(server, { backend: LLAMA_BACKEND, model }, askLlamaServer);
  await server.start();
  return lab;
}

const HELLO = [{ role: 'user', content: 'Write a long story.' }];

async function send(url, body, background) {
  const headers = background ? { 'modelpin-priority': 'background' } : {};
  const sentAt = performance.now();
  const response = await request(url, { method: 'POST', headers, body: JSON.stringify({ model: 'tiny', ...body }) });
  let [firstAt, text] = [undefined, ''];
  for await (const chunk of response.body.setEncoding('utf8')) {
    text += chunk;
    if (firstAt === undefined && /"content":"[^"]/.test(text)) firstAt = performance.now();
  }
  if (response.statusCode !== 200) throw new Error(`${url} answered ${response.statusCode}: ${text}`);
  const endAt = performance.now();
  const last = JSON.parse(text.match(/\{.*\}/g).at(-1));
  return { last, firstAt: firstAt ?? endAt, endAt, firstTokenMs: (firstAt ?? endAt) - sentAt };
}

async function askOllama(url, { messages = HELLO, tokens, stream = false, background }) {
  const options = { num_ctx: WINDOW, num_predict: tokens, seed: 1 };
  const { last, ...times } = await send(`${url}/api/chat`, { messages, stream, options }, background);
  if (!last.done) throw new Error(`no whole answer: ${JSON.stringify(last)}`);
  return { ...times, text: last.message.content, runnerMs: (last.prompt_eval_duration + last.eval_duration) / 1e6 };
}

async function askLlamaServer(url, { messages = HELLO, tokens, stream = false }) {
  const { last, ...times } = await send(`${url}/v1/chat/completions`, {
    messages,
    stream,
    max_tokens: tokens,
    seed: 1,
  });
  const { prompt_ms, predicted_ms } = last.timings;
  return { ...times, text: last.choices[0]?.message?.content, runnerMs: prompt_ms + predicted_ms };
}

/** The most streams that were between their first token and their last at one moment. */
async function atOnce({ ask }) {
  const answers = await inParallel(20, 20, () => ask({ tokens: 80, stream: true }));
  const openAt = (moment) => answers.filter(({ firstAt, endAt }) => firstAt <= moment && moment < endAt - 100).length;
  return { count: Math.max(...answers.map(({ firstAt }) => openAt(firstAt))) };
}

/** `sample` gets the number of tokens that take `answerMs`. With `from` 1, the bare server is left out. */
function onOneSlot(starting, rounds, sample, answerMs, from = 0) {
  return using(starting, async ({ subjects }) => {
    const msPerToken = (await subjects[0].ask({ tokens: 50 })).runnerMs / 50;
    const tokens = Math.min(3000, Math.ceil(answerMs / msPerToken));
    return inRounds(rounds, subjects.slice(from), (subject) => sample(subject, tokens));
  });
}

/** From the end of one stream to the first token of the next, which includes the time for that token. */
async function idleTime({ ask }, tokens) {
  const answers = (await inParallel(7, 3, () => ask({ tokens, stream: true }))).toSorted((a, b) => a.endAt - b.endAt);
  return { ms: mean(answers.slice(1).map(({ firstAt }, before) => firstAt - answers[before].endAt)) };
}

async function behindBackground({ ask }, tokens) {
  const chat = async () => (await ask({ tokens: 8, stream: true })).firstTokenMs;
  const idleMs = median([await chat(), await chat(), await chat()]);
  const work = [0, 1].map(() => ask({ tokens, background: true }));
  await sleep(1000);
  const behindMs = await chat();
  await Promise.all(work);
  return { idleMs, behindMs };
}

/** The time for twenty answers, alone and with a chat in the middle of every tenth. */
async function backgroundRate({ ask }, tokens) {
  async function twenty(withChats) {
    const chats = [];
    let answers = 0;
    async function work() {
      const { runnerMs } = await ask({ tokens, background: true });
      if (withChats && ++answers % 10 === 5)
        chats.push(sleep(runnerMs / 2).then(() => ask({ tokens: 16, stream: true })));
    }
    const { ms } = await timed(() => inParallel(20, 3, work));
    await Promise.all(chats);
    return ms;
  }
  return { aloneMs: await twenty(false), withChatsMs: await twenty(true) };
}

/** Each agent has a prompt of its own, and sends its next turn as soon as it has an answer. */
async function agents({ ask }, { log }, length) {
  const before = evaluated(log());
  const { ms } = await timed(() =>
    inParallel(AGENTS, AGENTS, async () => {
      const messages = [{ role: 'system', content: words(length) }];
      for (let turn = 0; turn < TURNS; turn++) {
        messages.push({ role: 'user', content: words(10) });
        messages.push({ role: 'assistant', content: (await ask({ messages: [...messages], tokens: 4 })).text });
      }
    }),
  );
  return { ms, tokens: evaluated(log()) - before };
}

/** By the log, since Ollama's replies count cached tokens too. Its own runner writes the first, and llama-server the second. */
function evaluated(log) {
  const counts = log.matchAll(/loading cache slot.* remaining=(\d+)|prompt eval time = .* \/ +(\d+) tokens/g);
  return counts.reduce((total, [, own, llama]) => total + Number(own ?? llama), 0);
}
