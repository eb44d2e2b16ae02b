import { Command, Option } from 'commander';
import { messageOf } from '../core/util/errors.ts';
import { type BenchRequest, BenchTarget, type Measurement } from './bench/measure.ts';
import { formatRows, type Row, summarise } from './bench/report.ts';
import { serverUrl } from './pin/server.ts';
import { printable } from './printable.ts';
import { tokenFile } from './serve/sources.ts';
import { upTo } from './values.ts';

interface Flags extends BenchRequest {
  url: string;
  tokenFile?: string;
  runs: number;
  output: 'table' | 'json';
}

const DETAILS = `
Figures are medians. One uncounted request goes first, to load the model. The
exit code is 1 if no backend answered.

Examples:
  modelpin bench llama3.2:3b --url localhost:11435

  # The default model, from inside an injected pod
  kubectl exec my-pod -c modelpin -- node /app/dist/modelpin.js bench`;

export function command(): Command {
  return new Command('bench')
    .description('Through a sidecar, ask each backend of a model in turn, and report its availability and speed.')
    .argument('[model]', 'a pinned model (default: the one with default: true)')
    .option('--url <url>', 'the sidecar: a URL, or host[:port]', 'localhost:11434')
    .option('--token-file <file>', "holds the sidecar's token, or a gate's key")
    .option('--runs <count>', 'requests for each backend', upTo(1000), 3)
    .option('--prompt <text>', 'what to ask', 'Explain in a few sentences why the sky is blue.')
    .option('--max-tokens <count>', 'the length of each answer', upTo(1_000_000), 64)
    .addOption(new Option('-o, --output <format>', 'how to print it').choices(['table', 'json']).default('table'))
    .addHelpText('after', DETAILS)
    .action(run);
}

async function run(asked: string | undefined, flags: Flags): Promise<void> {
  const url = serverUrl(flags.url);
  if (!/^https?:/.test(url) || !URL.canParse(url)) throw new Error(`--url ${printable(flags.url)} is not an http URL`);
  if (flags.prompt.trim() === '') throw new Error('--prompt is blank');
  const subject = new BenchTarget(url, flags.tokenFile && (await tokenFile(flags.tokenFile).read()));
  const { model, backends } = await subject.describe(asked);

  const rows: Row[] = [];
  for (const backend of backends)
    rows.push(await measure(() => subject.sample(model, backend, flags), backend, flags.runs));
  await subject.close();
  console.log(flags.output === 'json' ? JSON.stringify({ model, backends: rows }, null, 2) : formatRows(rows));
  if (rows.every(({ answered }) => answered === 0)) process.exitCode = 1;
}

async function measure(sample: () => Promise<Measurement>, backend: string, runs: number): Promise<Row> {
  const samples: Measurement[] = [];
  let error: string | null = null;
  await sample().catch(() => {});
  for (let done = 0; done < runs; done++) {
    try {
      samples.push(await sample());
    } catch (failure) {
      error = messageOf(failure);
    }
  }
  return summarise(backend, runs, samples, error);
}
