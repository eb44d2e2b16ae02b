import { expect, test } from 'vitest';
import { forAll } from '../../test/support/property.ts';
import { anyCase } from '../../test/support/stores/cases.ts';
import { runCase } from '../../test/support/stores/run.ts';
import { simulatedServer } from '../../test/support/stores/simulated.ts';

const cases = Number(process.env.DELIVERY_CASES ?? 400);

test(`in ${cases} random histories, every model that delivery did not put there keeps a name and its blobs`, {
  timeout: 60_000 + 200 * cases,
}, async () => {
  const seen = new Set();
  const check = async (runs) => {
    for (const kind of await runCase(simulatedServer(), runs)) seen.add(kind);
  };
  await forAll([anyCase], check, cases);
  const kinds = ['Converged', 'BlobInUse', 'TrialFailed', 'kept', 'meanwhile', 'repair', 'died in a repair'];
  expect([...seen]).toEqual(expect.arrayContaining(kinds));
});
