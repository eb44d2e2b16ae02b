import { setTimeout as sleep } from 'node:timers/promises';
import { waitFor } from '../../../scripts/lab/wait.ts';
import { DIALECT_TABLE } from '../../support/dialect-table.ts';
import { inParallel, tally } from '../../support/sidecar.ts';
import { clientFor, timed } from '../client.ts';
import { randomFor } from '../random.ts';
import { listed, seconds } from '../report.ts';
import { judge, VIOLATIONS } from './checker.ts';
import { disturbLlama } from './faults.ts';
import { startLlamaFleet } from './fleet.ts';
import { createModels, IMAGE, takeSamples } from './models.ts';

const ROUNDS = { short: 1, long: 4 };
const CLIENTS_PER_BACKEND = 3;
const HUNG_MS = 30_000;
const EXAMPLES = 3;
/** These models end an answer only at its limit, which the strict route refuses. */
const ROWS = DIALECT_TABLE.filter(({ embeds, refusesCuts }) => !embeds && !refusesCuts);
const CHAT_ROWS = ROWS.filter(({ name }) => name.startsWith('/api/chat'));

/** Mixed traffic through a sidecar and gates to llama-servers, while files change and every process is killed. */
export async function llama({ dist, report, seed, long }) {
  report.section('Requests through gates to a llama-server with one model, and to a router with room for one of two');
  const began = performance.now();
  const models = createModels(seed);
  const all = [models.started, ...models.routed];
  await takeSamples(all, seed);
  const fleet = await startLlamaFleet(dist, models);
  const client = clientFor(fleet.subject);
  const records = [];

  async function ask(model, sample, row) {
    const seen = await timed(() => send(client, row, model, sample), HUNG_MS);
    const record = { model, sample, row, seen, verdict: judge(sample, seen) };
    records.push(record);
    return record;
  }

  /** Resolves once each model has answered through the sidecar, from the version that it is pinned to. */
  async function served({ models: own }) {
    for (const model of own) {
      for (const sample of model.spares) {
        await waitFor(`${model.name} to be served`, async () => {
          const { verdict, seen } = await ask(model, sample, CHAT_ROWS[0]);
          if (verdict === 'answered' && seen.provenance.model_digest === model.pinned[0].digest) return true;
          throw new Error(`${verdict}: ${seen.error ?? seen.text}`);
        });
      }
    }
  }

  let over = false;
  const keepAsking = (backend) =>
    inParallel(CLIENTS_PER_BACKEND, CLIENTS_PER_BACKEND, async (place) => {
      for (let turn = 0; !over; turn++) {
        await backend.quiet;
        const random = randomFor(seed, 'llama request', backend.name, place, turn);
        const model = random.pick(backend.models);
        const sample = random.pick(model.samples);
        const { seen } = await ask(model, sample, random.pick(sample.hasImage ? CHAT_ROWS : ROWS));
        await sleep(seen.completed ? random.between(0, 20) : 50);
      }
    });

  for (const backend of fleet.backends) backend.served = () => served(backend);
  await Promise.all(fleet.backends.map(served));
  const traffic = Promise.all(fleet.backends.map(keepAsking));
  const history = await disturbLlama(fleet, seed, long ? ROUNDS.long : ROUNDS.short);
  over = true;
  await traffic;
  const afterwards = await Promise.allSettled(fleet.backends.map(served));

  const kinds = listed(tally(history.map(({ kind }) => kind)));
  report.note(`${records.length} requests in ${seconds(performance.now() - began)}: ${kinds}`);
  judgeRecords(report, records);
  const lasting = history.filter(({ error }) => error);
  report.require(lasting.length === 0, `${lasting.length} of ${history.length} faults were not got over`);
  for (const { kind, backend, error } of lasting) report.note(`${kind}, at the ${backend}: ${error}`);
  const problems = afterwards.flatMap(({ reason }) => reason?.message ?? []);
  report.require(problems.length === 0, problems.join('; ') || `${all.length} models are served afterwards`);

  client.close();
  await fleet.stop();
}

async function send(client, row, { name }, { prompt, maxTokens, hasImage }) {
  let reply;
  async function call(path, body, options) {
    if (hasImage) body.messages[0].images = [IMAGE];
    reply = await client.call(path, body, options);
    return reply;
  }
  const seen = await row.send({ ...client, call }, { model: name, prompt, maxTokens });
  return { ...seen, error: reply?.body?.error };
}

function judgeRecords(report, records) {
  const verdicts = Map.groupBy(records, ({ verdict }) => verdict);
  report.note(listed(tally(records.flatMap(({ verdict }) => (verdict in VIOLATIONS ? [] : verdict)))));
  report.note(`slowest request ${seconds(Math.max(...records.map(({ seen }) => seen.ms)))}`);
  for (const [verdict, words] of Object.entries(VIOLATIONS)) {
    const found = verdicts.get(verdict) ?? [];
    report.require(found.length === 0, `${found.length} ${words}`);
    for (const { model, row, sample, seen } of found.slice(0, EXAMPLES))
      report.note(`${model.name} at ${row.name}, asked ${JSON.stringify(sample)}: ${JSON.stringify(seen)}`);
  }
  // Refusing all but the simplest request would break no other rule.
  const answered = verdicts.get('answered') ?? [];
  const streams = answered.filter(({ row }) => row.streams).length;
  const kinds = new Set(answered.map(({ row }) => row)).size;
  report.require(streams > 0, `${streams} streams were answered, and ${kinds} of ${ROWS.length} kinds of request`);
}
