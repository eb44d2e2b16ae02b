import { DIALECT_TABLE } from '../../support/dialect-table.ts';
import { tally } from '../../support/sidecar.ts';
import { overwrite } from '../../support/store.ts';
import { clientFor } from '../client.ts';
import { listed, seconds } from '../report.ts';
import { judge } from '../storm/checker.ts';
import { startFleet, tableOf } from '../storm/fleet.ts';
import { takeSamples } from '../storm/samples.ts';
import { sendTraffic } from '../storm/traffic.ts';
import { judgeTraffic } from '../storm/verdicts.ts';
import { startSubject } from '../subject.ts';
import { disturbGates, impostorOf, readWeights, writeWeights } from './faults.ts';
import { startGateProcess } from './process.ts';

const ROUNDS = { short: 1, long: 10 };
/** Traffic lasts as long as the faults do, but must be enough for every kind of request to be answered. */
const REQUESTS = { least: 250, most: 50_000 };
const UNGATED_REQUESTS = 24;

/** Mixed traffic through a sidecar and gates, while the stores are changed on disk and the gates are killed. */
export async function gates({ dist, report, seed, long }) {
  const fleet = await startFleet();
  const { backends } = fleet;
  fleet.weights = readWeights(backends[0].ollama);
  report.section(`Requests through ${backends.length} gates, whose stores change on disk`);
  const samples = await takeSamples(backends[0].ollama, seed);
  const resources = {
    backend: { concurrency: 2 },
    models: tableOf(fleet).models.map(({ backends, ...model }) => model),
  };
  for (const backend of backends) backend.gate = await startGateProcess(dist, backend.ollama, resources);
  const gated = Object.fromEntries(backends.map(({ name, gate }) => [name, { url: gate.url, concurrency: 4 }]));
  const subject = await startSubject(dist, tableOf(fleet, gated, 'WhenBusy'));
  const client = clientFor(subject);
  const traffic = (count, enough) => sendTraffic({ client, rows: DIALECT_TABLE, samples, seed, count, enough });

  const began = performance.now();
  let over = false;
  const faults = disturbGates(fleet, seed, long ? ROUNDS.long : ROUNDS.short).finally(() => {
    over = true;
  });
  const [history, records] = await Promise.all([
    faults,
    traffic(REQUESTS.most, (sent) => over && sent >= REQUESTS.least),
  ]);
  const kinds = listed(tally(history.map(({ kind }) => kind)));
  report.note(`${records.length} requests in ${seconds(performance.now() - began)}: ${kinds}`);
  judgeTraffic(report, records, { fleet, history, subject });

  // A gate that refused for good after its first fault would break no other rule.
  const [sample] = samples.fitting;
  const recovered = await Promise.all(backends.map(({ gate }) => answersRightly(gate, sample)));
  report.require(
    !recovered.includes(false),
    `${recovered.filter(Boolean).length} gates serve hashed weights afterwards`,
  );

  await Promise.all(backends.map(({ gate }) => gate.kill()));
  await subject.load(tableOf({ ...fleet, backends: backends.slice(0, 1) }));
  writeWeights(fleet, backends[0].ollama, overwrite, impostorOf);
  await backends[0].ollama.restart();
  const ungated = (await traffic(UNGATED_REQUESTS)).filter(({ seen }) => seen);
  const wrong = ungated.filter(({ sample, seen }) => judge(sample, seen, [false]) === 'wrongModel').length;
  report.require(wrong > 0, `with no gate, overwritten weights gave ${wrong} wrong-model answers in ${ungated.length}`);

  client.close();
  await Promise.all([subject.stop(), fleet.stop()]);
}

async function answersRightly(gate, { prompt, text }) {
  const client = clientFor(gate);
  const ask = { model: 'tiny', prompt, stream: false, options: { num_predict: text.length } };
  const { body } = await client.call('/api/generate', ask);
  client.close();
  return body.response === text && body.inference_provenance.verified === 'weights';
}
