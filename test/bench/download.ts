// Delivery to an empty Ollama: a large model and one of many layers beside `ollama pull`, and many pins beside few.
import { readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { DELIVERY_PATH } from '../../core/table/delivery.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { freePort } from '../../scripts/lab/ports.ts';
import { run } from '../../scripts/lab/process.ts';
import { startRegistry } from '../../scripts/lab/registry.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { ROOT } from '../../scripts/launcher/paths.js';
import { libraryModel, pushModel, withLayers } from '../support/library-model.ts';
import { lockedYaml } from '../support/registry.ts';
import { cpuSeconds, inRounds, timed, watchPeakMib } from './measure.ts';
import { startGate, startNginx } from './servers.ts';

const SIZES = { small: 200e6, large: 2e9 };
const LAYERS = 1172;
const PINS = { few: 20, many: 200 };
const REPOSITORY = 'models/tiny';

export async function measureDownload({ rounds }) {
  await using registry = await startWithCdn();
  const results = {};
  for (const [tag, bytes] of Object.entries(SIZES)) {
    const manifest = await registry.push(tag, libraryModel(1, bytes));
    const subjects = [
      { name: 'pull', fill: (ollama) => pull(ollama, `${registry.host}/${REPOSITORY}:${tag}`, manifest) },
      { name: 'modelpin', fill: (ollama) => deliver(ollama, `http://${registry.host}/${REPOSITORY}`, manifest) },
    ];
    results[tag] = await onEmptyServers(rounds, subjects);
  }
  return results;
}

export async function measureLayers({ rounds }) {
  await using registry = await startWithCdn();
  const manifest = await registry.push('layers', withLayers(LAYERS));
  const results = {};
  // Ollama pulls tensor layers without a redirect too.
  for (const [way, host] of Object.entries({ cdn: registry.host, direct: registry.ownHost })) {
    results[way] = await onEmptyServers(rounds, [
      { name: 'pull', fill: (ollama) => pull(ollama, `${host}/${REPOSITORY}:layers`, manifest) },
      { name: 'modelpin', fill: (ollama) => sync(ollama, `http://${host}/${REPOSITORY}`, manifest) },
    ]);
  }
  return results;
}

export async function measurePins({ rounds }) {
  await using registry = await startWithCdn();
  const repositories = [`http://${registry.host}/${REPOSITORY}`];
  const models = [];
  for (let seed = 0; seed < PINS.many; seed++) {
    const { text, digest } = await registry.push(`m${seed}`, libraryModel(seed));
    models.push({ model: `m${seed}`, digest, delivery: { manifests: [text], repositories } });
  }
  const subjects = Object.entries(PINS).map(([name, count]) => ({
    name,
    fill: (ollama) => deliverAll(ollama, models.slice(0, count)),
  }));
  return await onEmptyServers(rounds, subjects);
}

function onEmptyServers(rounds, subjects) {
  return inRounds(rounds, subjects, async ({ fill }) => {
    const ollama = await startOllama();
    return fill(ollama).finally(ollama.stop);
  });
}

/**
 * crane's registry, with nginx as its CDN. Ollama pulls a blob only through a redirect to another host, and crane would
 * hash the whole blob for each of the 16 ranges that Ollama asks for.
 */
async function startWithCdn() {
  const [crane, cdn] = [await startRegistry(), `127.0.0.2:${await freePort()}`];
  const front = await startNginx(
    undefined,
    (site) => `server { listen ${cdn}; root ${dirname(crane.blobFile('any'))}; sendfile on; }
      server { ${site} location / { proxy_pass ${crane.url}; }
        location ~ /blobs/sha256:(\\w+)$ { return 307 http://${cdn}/$1; } }`,
  );
  return {
    host: new URL(front.url).host,
    ownHost: new URL(crane.url).host,
    async push(tag, model) {
      await pushModel(crane.url, REPOSITORY, tag, model);
      // What is left to be written would otherwise slow the first subject.
      await run('sync', []);
      return { text: model.text, digest: model.digest };
    },
    [Symbol.asyncDispose]: () => Promise.all([front.stop(), crane.stop()]),
  };
}

async function pull(ollama, name, { digest }) {
  const time = await timed(async () => {
    const { code, stderr } = await run(ollama.binary, ['pull', '--insecure', name], {
      env: { OLLAMA_HOST: ollama.url },
    });
    if (code !== 0) throw new Error(`ollama pull failed: ${stderr.slice(-500)}`);
  });
  await checkDigest(ollama, name, digest);
  return time;
}

/** From the gate's start until it reports the pin as converged. */
async function deliver(ollama, repository, { text, digest }) {
  const began = performance.now();
  const delivery = { manifests: [text], repositories: [repository] };
  const gate = await startGate(ollama, { model: { digest, delivery } });
  const endWatch = watchPeakMib(gate.pid);
  async function outcome() {
    const { pins } = await (await fetch(`${gate.url}${DELIVERY_PATH}`)).json();
    return pins.find(({ state }) => state !== 'Delivering');
  }
  const { state, error } = await waitFor('the delivery', outcome, 600_000);
  const [ms, peakMib] = [performance.now() - began, endWatch()];
  await gate.stop();
  if (state !== 'Converged') throw new Error(`the delivery failed: ${error?.message}`);
  await checkDigest(ollama, 'tiny', digest);
  return { ms, peakMib };
}

async function sync(ollama, repository, { text, digest }) {
  const args = [join(ROOT, 'bin/modelpin.js'), 'sync', '-f', '-', '--url', ollama.url, '--store', ollama.store];
  const time = await timed(async () => {
    const { code, stderr } = await run(process.execPath, args, {
      input: lockedYaml('tiny', 'tiny', [text], [repository]),
    });
    if (code !== 0) throw new Error(`modelpin sync failed: ${stderr.slice(-500)}`);
  });
  await checkDigest(ollama, 'tiny', digest);
  return time;
}

/** The processor time of the gate, and of Ollama with its runners, until every pin has converged. */
async function deliverAll(ollama, models) {
  const [began, before] = [performance.now(), cpuSeconds(ollama.pid(), true)];
  const gate = await startGate(ollama, { models });
  // By the log, since each report would have Ollama list its models.
  const moves = () => readFileSync(gate.log, 'utf8').match(/"step":"move"/g)?.length ?? 0;
  await waitFor('the first pin', moves, 600_000);
  const firstSeconds = (performance.now() - began) / 1000;
  await waitFor('every pin', () => moves() >= models.length, 1_800_000);
  const [gateSeconds, ollamaSeconds] = [cpuSeconds(gate.pid), cpuSeconds(ollama.pid(), true) - before];
  const seconds = (performance.now() - began) / 1000;
  await gate.stop();
  for (const { model, digest } of models) await checkDigest(ollama, model, digest);
  return { firstSeconds, seconds, gateSeconds, cpuSeconds: gateSeconds + ollamaSeconds };
}

async function checkDigest(ollama, name, wanted) {
  const found = await ollama.digest(name);
  if (found !== wanted) throw new Error(`${name} arrived as ${found}, not ${wanted}`);
}
