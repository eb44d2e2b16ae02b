// Lost slots and frozen runners under a real Ollama that passes every check, with the shipped timeouts.

import { setTimeout as sleep } from 'node:timers/promises';
import { childrenOf, freezeChildren } from '../../scripts/lab/children.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { inParallel } from '../support/sidecar.ts';
import { clientFor, timed } from './client.ts';
import { startGateProcess } from './gates/process.ts';
import { randomFor } from './random.ts';
import { seconds } from './report.ts';
import { startSubject } from './subject.ts';

const STREAMS = { short: 50, long: 1000 };
const CLIENTS = 2;
const WINDOW = 8192;
const HUNG_MS = 90_000;
/** Nothing mends a bare Ollama, so it is not waited for as long. */
const BARE_HUNG_MS = 10_000;
const LONG = { model: 'tiny', prompt: 'hello', options: { num_predict: WINDOW - 100, temperature: 2 } };
const SHORT = { model: 'tiny', prompt: 'hello', stream: false, options: { num_predict: 2 } };

/** More requests at once than Ollama has slots, so that one is nearly always waiting inside it. */
const backend = { concurrency: CLIENTS };

async function startGate(dist, ollama, resources) {
  const gate = await startGateProcess(dist, ollama, { backend, ...resources }, {}, [`--parallel=${CLIENTS}`]);
  return { ...gate, stop: gate.kill };
}

const SUBJECTS = {
  'a sidecar alone': (dist, { url }, model) => startSubject(dist, { backends: { gpu: { url, ...backend } }, model }),
  'a gate': (dist, ollama, model) => startGate(dist, ollama, { model }),
  'a gate, with no pin': (dist, ollama) => startGate(dist, ollama, { gate: { unpinned: 'Pass' }, models: [] }),
};

export async function stuck({ dist, report, seed, long }) {
  const count = long ? STREAMS.long : STREAMS.short;

  async function tryThrough([name, start]) {
    const { ollama, model } = await startWithOneSlot();
    const subject = await start(dist, ollama, model);
    const client = clientFor(subject);
    const { abandoned, failed, slowestMs } = await abandonStreams(client, { count, seed, hungMs: HUNG_MS });
    const cleared = subject.output().match(/"reason":"lost_slot"/g)?.length ?? 0;
    const freezes = await freezeRunners(client, ollama);
    report.section(`Abandoned streams and frozen runners, through ${name}`);
    report.note(`${cleared} lost slots were cleared; slowest request ${seconds(slowestMs)}`);
    report.require(
      abandoned === count && !failed,
      `${abandoned} streams were abandoned; ${failed ?? 'no request hung or failed'}`,
    );
    for (const finding of freezes) report.require(...finding);
    client.close();
    await Promise.all([subject.stop(), ollama.stop()]);
  }
  // Side by side, since most of the time goes to waiting.
  await Promise.all(Object.entries(SUBJECTS).map(tryThrough));

  report.section('The same streams on a bare Ollama');
  const { ollama } = await startWithOneSlot();
  const bare = clientFor(ollama);
  const { abandoned, failed } = await abandonStreams(bare, { count, seed, hungMs: BARE_HUNG_MS });
  report.note(`${failed ?? 'no request hung'} after ${abandoned} streams`);
  bare.close();
  await ollama.stop();
}

async function startWithOneSlot() {
  const ollama = await startOllama({ env: { OLLAMA_NUM_PARALLEL: '1' } });
  const gguf = tinyGguf({ contextLength: WINDOW });
  const digest = await ollama.create('tiny', { gguf, parameters: { num_ctx: WINDOW } });
  return { ollama, model: { digest, context: { tokens: WINDOW } } };
}

/** Each client leaves a stream soon after its first tokens, and now and then asks for a whole answer. Stops at a failure. */
async function abandonStreams(client, { count, seed, hungMs }) {
  const result = { abandoned: 0, failed: undefined, slowestMs: 0 };
  async function leave(random) {
    const response = await client.open('/api/generate', LONG);
    // Some stop reading first.
    if (random.chance(0.7)) response.resume();
    await sleep(random.between(0, 20));
    response.on('error', () => {}).destroy();
    return { status: response.statusCode };
  }
  async function judge(work) {
    const { status, hung, lost, ms } = await timed(work, hungMs);
    result.slowestMs = Math.max(result.slowestMs, ms);
    if (status !== 200) result.failed ??= hung ? 'a request hung' : `a request failed (${lost ?? status})`;
    return status === 200;
  }

  await inParallel(count, CLIENTS, async (index) => {
    const random = randomFor(seed, 'abandoned', index);
    if (result.failed || !(await judge(() => leave(random)))) return;
    result.abandoned += 1;
    if (random.chance(0.2) || index === count - 1) await judge(() => client.call('/api/generate', SHORT));
  });
  return result;
}

/** Returns, for each moment, whether all went well and what happened. */
async function freezeRunners(client, ollama) {
  const ask = (body) => timed(() => client.call('/api/generate', body), HUNG_MS);
  const busy = async (stream) => {
    const asking = ask({ ...LONG, stream, options: { ...LONG.options, num_predict: 3000 } });
    await sleep(200);
    return { asking };
  };
  const unload = () => clientFor(ollama).call('/api/generate', { model: 'tiny', keep_alive: 0 });
  const moments = {
    'while idle': async () => ({}),
    'during a stream': () => busy(true),
    'during an answer that is not streamed': () => busy(false),
    // Ollama lists such a runner just as one that is still loading.
    async 'during its first answer'() {
      const [old, loads] = [childrenOf(ollama.pid()), loadsIn(ollama)];
      await unload();
      await waitFor('the unload', () => !childrenOf(ollama.pid()).some((pid) => old.includes(pid)));
      const asking = ask({ ...LONG, stream: false, options: { ...LONG.options, num_predict: 3000 } });
      await waitFor('the load', () => loadsIn(ollama) > loads);
      await sleep(400);
      return { asking };
    },
  };

  const findings = [];
  for (const [moment, prepare] of Object.entries(moments)) {
    await ask(SHORT);
    const { asking } = await prepare();
    const frozen = childrenOf(ollama.pid());
    freezeChildren(ollama.pid());
    const frozenAt = performance.now();
    const first = await (asking ?? ask(SHORT));
    const next = await ask(SHORT);
    const isGone = !childrenOf(ollama.pid()).some((pid) => frozen.includes(pid));
    const isAnswered = first.body?.done === true;
    const ms = next.ended - frozenAt - (first.body?.eval_duration ?? 0) / 1e6;
    findings.push([
      isGone && next.status === 200 && !first.hung && (isAnswered || moment === 'during a stream'),
      `frozen ${moment}: ${isGone ? 'replaced' : 'not replaced'} after ${seconds(ms)}; its request ${isAnswered ? 'was answered' : 'failed'}`,
    ]);
  }
  return findings;
}

const loadsIn = (ollama) => ollama.log().match(/llama(-server| runner) started in/g)?.length ?? 0;
