// The cases of delivery/ollama/safeguard.property.test.ts on a real Ollama, which shows the simulated one to be like it.
import * as fc from 'fast-check';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { wipe } from '../support/delivery.ts';
import { anyCase } from '../support/stores/cases.ts';
import { realServer } from '../support/stores/real.ts';
import { runCase } from '../support/stores/run.ts';
import { simulatedServer } from '../support/stores/simulated.ts';

const count = Number(process.env.DELIVERY_REPLAYS ?? 4);

let ollama;
beforeAll(async () => {
  ollama = await startOllama();
});
afterAll(() => ollama.stop());

test(`${count} cases in which a repair is cut off lose nothing on a real Ollama`, {
  timeout: 60_000 * count,
}, async () => {
  const seen = new Set();
  let replayed = 0;
  for (const runs of await fc.sample(anyCase, { seed: Number(process.env.PROPERTY_SEED ?? 1), numRuns: 200 * count })) {
    if (replayed === count || !(await runCase(simulatedServer(), runs)).has('died in a repair')) continue;
    replayed += 1;
    wipe(ollama);
    const server = realServer(ollama);
    for (const kind of await runCase(server, runs).finally(() => server.ollama.close())) seen.add(kind);
  }
  expect([replayed, [...seen]]).toEqual([count, expect.arrayContaining(['Converged', 'repair'])]);
});
