// `npm run chaos`. docs/reference/faults.md says what it does and checks.

import { randomInt } from 'node:crypto';
import { cpSync } from 'node:fs';
import { availableParallelism, cpus } from 'node:os';
import { join } from 'node:path';
import { Command, Option } from 'commander';
import { upTo } from '../../cli/values.ts';
import { tempDir } from '../../scripts/lab/cleanup.ts';
import { ROOT } from '../../scripts/launcher/paths.js';
import { gates } from './gates/gates.ts';
import { llama } from './llama/llama.ts';
import { beginLongWait, leaveFrozen } from './patience.ts';
import { growth } from './pressure/growth.ts';
import { pressure } from './pressure/pressure.ts';
import { Report } from './report.ts';
import { startFleet } from './storm/fleet.ts';
import { takeSamples } from './storm/samples.ts';
import { bareOllama, storm } from './storm/storm.ts';
import { stuck } from './stuck.ts';

const MAX_SEED = 2 ** 31;

async function faults(options) {
  const fleet = await startFleet();
  const samples = await takeSamples(fleet.backends[0].ollama, options.seed);
  await storm(options, fleet, samples);
  await leaveFrozen(options, fleet);
  await bareOllama(options, fleet, samples);
  await fleet.stop();
}

const PARTS = { faults, gates, llama, stuck, pressure, growth };

const {
  seed = randomInt(1, MAX_SEED),
  short,
  only,
  load,
} = new Command('npm run chaos --')
  .description('Tries to break the built sidecar and gate. Needs Linux.')
  .option('--seed <number>', 'chooses the prompts, requests and faults (default: a new one)', upTo(MAX_SEED))
  .option('--short', 'fewer requests and loads, and no wait for a slow server')
  .addOption(new Option('--only <part>', 'run one part').choices(Object.keys(PARTS)))
  .option('--load <texts...>', 'of the pressure part, only the loads whose names have one of these', [''])
  .parse()
  .opts();

// A build in the meantime must not change what is being tested.
const dist = tempDir('dist').path;
cpSync(join(ROOT, 'dist'), dist, { recursive: true });

const report = new Report();
const form = short
  ? { long: false, requests: 2000, frozenMs: 15_000 }
  : { long: true, requests: 15_000, frozenMs: 5000 };
const options = { ...form, seed, load, dist, report };
console.log(`Seed ${seed}; Node ${process.version} on ${availableParallelism()} cores of ${cpus()[0]?.model}`);

const endLongWait = short || only ? undefined : await beginLongWait(options);
for (const part of only ? [PARTS[only]] : Object.values(PARTS)) await part(options);
await endLongWait?.();

const { length: failed } = report.failures;
console.log(`\n${failed ? `${failed} failed` : 'All held'}, with --seed ${seed}${short ? ' --short' : ''}`);
process.exit(failed ? 1 : 0);
