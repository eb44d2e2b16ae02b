// `npm run bench`. docs/reference/performance.md has the method and the current figures.
import { statSync, writeFileSync } from 'node:fs';
import { availableParallelism, cpus } from 'node:os';
import { resolve } from 'node:path';
import { Argument, Command, InvalidArgumentError, Option } from 'commander';
import { upTo } from '../../cli/values.ts';
import { measureDownload, measureLayers, measurePins } from './download.ts';
import { measureGate } from './gate.ts';
import { measureAffinity, measureFirstToken } from './inference.ts';
import { measureLlama } from './llama.ts';
import { watchSteal } from './measure.ts';
import { measureOperator } from './operator.ts';
import { measureProxies, measureStreams, OWN_SUBJECTS, whyUnfit } from './proxies.ts';
import { chart, markdown } from './report.ts';
import { measureSlots } from './slots.ts';
import { measureStart } from './start.ts';

const PARTS = {
  proxies: measureProxies,
  streams: measureStreams,
  start: measureStart,
  firstToken: measureFirstToken,
  affinity: measureAffinity,
  gate: measureGate,
  slots: measureSlots,
  download: measureDownload,
  layers: measureLayers,
  pins: measurePins,
  llama: measureLlama,
  operator: measureOperator,
};

function peer(text, earlier) {
  const [, name, url] = /^([^=]+)=(http:\/\/(?:127\.0\.0\.1|localhost|\[::1\]):\d+\/.*)$/.exec(text) ?? [];
  if (!url) throw new InvalidArgumentError('Give NAME=URL, with the whole URL of a chat route on loopback.');
  if (OWN_SUBJECTS.includes(name) || earlier.some((other) => other.name === name))
    throw new InvalidArgumentError(`The name ${name} is taken.`);
  return [...earlier, { name, url }];
}

function existingFile(text) {
  const file = resolve(process.env.INIT_CWD ?? '', text);
  if (!statSync(file, { throwIfNoEntry: false })?.isFile()) throw new InvalidArgumentError(`${file} is not a file.`);
  return file;
}

const program = new Command('npm run bench --')
  .description('Measure the shipped bundles beside their peers.')
  .addArgument(new Argument('[parts...]', 'default: all').choices(Object.keys(PARTS)))
  .option('--rounds <count>', 'how many to take the median of', upTo(100), 5)
  .option('--seconds <count>', 'of each run of wrk', upTo(600), 4)
  .option('--file-mb <count>', 'the size of the file that the part "llama" delivers', upTo(100_000), 2000)
  .option('--model <file>', 'a GGUF for the part "slots", in place of the small ones', existingFile)
  .option('--agent-words <count>', 'the length of each prompt of its agents', upTo(3000), 300)
  .addOption(new Option('--server <name>', 'the one server for that part').choices(['ollama', 'llama-server']))
  .addOption(
    new Option('--scene <name>', 'its one measure').choices(['atOnce', 'idle', 'firstToken', 'background', 'agents']),
  )
  .option('--no-peers', 'install and run neither Portkey nor LiteLLM')
  .option(
    '--peer <name=url>',
    'also load a proxy that you have started, with a backend of its own for model tiny',
    peer,
    [],
  )
  .option('--baseline <file>', 'also load dist/sidecar.js of another checkout', existingFile)
  .option('--chart <file>', 'draw the proxies as an SVG')
  .parse();
const options = program.opts();
const parts = program.args.length > 0 ? program.args : Object.keys(PARTS);
if ((options.chart || options.baseline || options.peer.length > 0) && !parts.includes('proxies'))
  program.error('error: --baseline, --chart and --peer need the part "proxies"');
for (const { name, url } of options.peer) {
  const reason = await whyUnfit(url);
  if (reason) program.error(`error: the peer ${name} does not serve a chat: ${reason}`);
}

const results = {};
for (const part of parts) {
  console.error(`measuring ${part}`);
  const stolen = watchSteal();
  results[part] = await PARTS[part]({ ...options, others: options.peer });
  if (stolen() > 0.02) console.error(`warning: the host took ${Math.round(stolen() * 100)}% of the cores meanwhile`);
  console.error(
    JSON.stringify(results[part], (_, value) => (typeof value === 'number' ? Number(value.toPrecision(4)) : value)),
  );
}
console.log(
  `\n${availableParallelism()} cores of ${cpus()[0].model}, Node ${process.versions.node}\n\n${markdown(results)}`,
);
if (options.chart) writeFileSync(options.chart, chart(results.proxies));
process.exit(0);
