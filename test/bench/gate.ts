// The gate beside bare Ollama: what it adds to a request, and what hashing costs.
import { readdirSync, readFileSync, statSync, utimesSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { run } from '../../scripts/lab/process.ts';
import { createTrainedModel } from '../../scripts/lab/trained-model.ts';
import { generate, keepAsking, measureQueue, post, TINY_WINDOW, tinyPin, VOCABULARY } from './gate-queue.ts';
import { firstToken, WINDOW, words } from './inference.ts';
import { inRounds, memoryMib, timed } from './measure.ts';
import { startGate, startSidecar } from './servers.ts';

const INSTALLED = 200;

export async function measureGate({ rounds }) {
  return {
    ...(await measureQueue(rounds)),
    ...(await measureTrained(rounds)),
    embedding: await measureEmbedding(20 * rounds),
    large: { ...(await measureQueue(rounds, VOCABULARY)), embedding: await measureEmbedding(5 * rounds, VOCABULARY) },
  };
}

/** A sidecar, a gate and Ollama in a row. */
async function withChain(ollama, models, work) {
  const gate = await startGate(ollama, { models });
  const sidecar = await startSidecar(undefined, { backends: { gpu: { url: gate.url } }, models });
  const subjects = [
    { name: 'direct', url: ollama.url },
    { name: 'modelpin', url: sidecar.url },
  ];
  const results = await work(subjects, gate);
  await Promise.all([sidecar, gate, ollama].map((server) => server.stop()));
  return results;
}

async function measureEmbedding(times, vocabulary) {
  const ollama = await startOllama();
  const pin = await tinyPin(ollama, 'embedder', tinyGguf({ embedding: true, vocabulary }));
  for (let count = 1; count < INSTALLED; count++) await ollama.copy('embedder', `copy-${count}`);
  const embed = ({ url }) =>
    timed(() => post(url, '/api/embed', { model: 'embedder', input: words(20), options: { num_ctx: TINY_WINDOW } }));
  return withChain(ollama, [pin], async (subjects) => {
    await inRounds(times / 5, subjects, embed);
    return inRounds(times, subjects, embed);
  });
}

async function measureTrained(rounds) {
  const ollama = await startOllama({ env: { OLLAMA_MAX_LOADED_MODELS: '2' } });
  const trained = { digest: await createTrainedModel(ollama, 'tiny'), context: { tokens: WINDOW } };
  return withChain(ollama, [trained, await tinyPin(ollama, 'other', tinyGguf())], async (subjects, gate) => {
    await inRounds(1, subjects, firstToken);
    await sleep(3000);
    return {
      idleMib: memoryMib(gate.pid, 'RssAnon'),
      firstToken: await inRounds(4 * rounds, subjects, firstToken),
      hashing: await measureHashing(rounds, ollama, gate),
    };
  });
}

async function measureHashing(rounds, ollama, gate) {
  const folder = join(ollama.store, 'blobs');
  const blobs = readdirSync(folder).map((name) => join(folder, name));
  const [weights] = blobs.toSorted((a, b) => statSync(b).size - statSync(a).size);
  const hashes = () =>
    readFileSync(gate.log, 'utf8')
      .split('\n')
      .filter((line) => line.includes('"hashing ended"'));
  async function byGate() {
    const before = hashes().length;
    utimesSync(weights, new Date(), new Date());
    await firstToken(gate);
    if (hashes().length === before) throw new Error('the gate did not hash a file that had changed');
    return { ms: JSON.parse(hashes().at(-1)).ms };
  }
  async function bySha256sum() {
    const { stdout } = await run('sha256sum', [weights]);
    if (!weights.endsWith(stdout.slice(0, 64)) || !stdout) throw new Error(`sha256sum printed "${stdout}"`);
  }
  await generate(gate.url, 'other');
  const stop = keepAsking(1, () => generate(gate.url, 'other'));
  const subjects = [
    { name: 'sha256sum', hash: () => timed(bySha256sum) },
    { name: 'modelpin', hash: byGate },
  ];
  const results = await inRounds(rounds, subjects, ({ hash }) => hash());
  await stop();
  return results;
}
