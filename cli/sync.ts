import { constants } from 'node:os';
import { Command } from 'commander';
import type { PinReport } from '../core/table/delivery.ts';
import type { Model } from '../core/table/table.ts';
import { isThisMachine } from '../core/upstream/address-guard.ts';
import { hostAndPort } from '../core/upstream/dialer.ts';
import { readTags } from '../core/upstream/ollama-api.ts';
import { short } from '../core/upstream/pin.ts';
import { type SyncResult, syncModels } from '../delivery/sync.ts';
import { checkedBy } from './arguments.ts';
import { namespaceName } from './manifests/metadata.ts';
import { count, printProblems } from './manifests/problem.ts';
import { readManifests } from './manifests/read.ts';
import { parseVariable, type Variables } from './manifests/variables.ts';
import { type KeyFlag, keyOption, readKey } from './pin/access.ts';
import { askServer, parseUrl } from './pin/server.ts';
import { printable } from './printable.ts';
import { createProgress } from './progress.ts';
import { type RegistryFlags, registryFrom, withRegistryFlags } from './registry-flags.ts';
import { modelsFor } from './sync/models.ts';
import { keptLines, outcomesOf } from './sync/outcomes.ts';
import { storeFolder } from './values.ts';

interface Options extends RegistryFlags, KeyFlag {
  filename: string[];
  url: string;
  store?: string;
  trial: boolean;
  backend?: string;
  namespace?: string;
  var?: Variables;
}

const DETAILS = `
Each locked pin's digest is put under its name, from the pin's repositories. A version
replaces a model only after it has loaded and answered, and a model that sync did
not put there is kept under another name. A pin with no lock is only checked. The
backends need not be in the files. The exit code is 1 if a pin does not hold at the end.

Examples:
  modelpin sync -f models/ --url localhost:11434

  # Only what one backend serves, and with every blob hashed
  modelpin sync -f models/ --url localhost:11434 --backend cpu --store ~/.ollama/models`;

export function command(): Command {
  const sync = new Command('sync')
    .description('Make an Ollama on this machine match the pins, with no gate or cluster.')
    .requiredOption('-f, --filename <path...>', 'files, directories (recursive), or - for standard input')
    .requiredOption('--url <url>', 'the Ollama to change: a URL, or host[:port]', parseUrl)
    .option('--store <folder>', 'its models folder, so that corrupt blobs are found and room is checked', storeFolder)
    .option('--no-trial', 'replace a model without loading the new version first')
    .option('--backend <name>', "only this backend's pins, with its names and digests (default: all)")
    .option('-n, --namespace <name>', 'for resources that name none', checkedBy(namespaceName))
    .option('--var <name=value>', 'the value of a Flux variable; may be repeated', parseVariable)
    .addOption(keyOption());
  return withRegistryFlags(sync).addHelpText('after', DETAILS).action(run);
}

async function run(options: Options): Promise<void> {
  const { filename, url, backend } = options;
  const reading = await readManifests(filename, options.namespace, options.var ?? new Map());
  const { models, problems } = modelsFor(reading.manifests, url, backend);
  const { errors: unreadable } = printProblems([...problems, ...reading.problems]);
  if (models.length === 0) {
    const none = `no PinnedModel with a digest${backend ? ` on backend ${backend}` : ''} in ${filename.join(', ')}`;
    throw new Error(unreadable > 0 ? `${count(unreadable, 'error')} in the files` : printable(none));
  }

  const server = { url, ...(await readKey(options)) };
  const gated = await askServer(server, (connection) => readTags(connection).then(() => connection.isGate));
  const { host } = hostAndPort(url);
  if (gated)
    console.error(`warning: ${url} is a gate, so the pins are only checked; to sync them, give Ollama's own port`);
  else if (!isThisMachine(host))
    console.error(`warning: unless ${host} is this machine, its Ollama cannot be given a model`);
  const results = gated ? [] : await deliver(models, options);
  if (!results) return;

  const outcomes = outcomesOf(models, results, await askServer(server, readTags));
  for (const { resource, model, state, message } of outcomes) {
    console[state === 'failed' ? 'error' : 'log'](printable(`${model} (${resource}): ${message}`));
  }
  for (const line of keptLines(results)) console.log(printable(line));
  const [failed = 0, synced = 0] = ['failed', 'synced'].map(
    (is) => outcomes.filter(({ state }) => state === is).length,
  );
  const all = count(outcomes.length, 'model');
  const errors = [
    failed && `${failed} of ${all} off the pin`,
    unreadable && `${count(unreadable, 'error')} in the files`,
  ];
  if (failed + unreadable > 0) throw new Error(errors.filter(Boolean).join(', and '));
  console.log(synced > 0 ? `${synced} of ${all} synced` : `nothing to do: ${all} in sync`);
}

/** Undefined if a signal ended it. A second signal ends the process at once. */
async function deliver(models: Model[], options: Options): Promise<SyncResult[] | undefined> {
  const registry = await registryFrom(options);
  const interrupt = new AbortController();
  const { signal } = interrupt;
  const stop = (name: NodeJS.Signals): void => {
    process.exitCode = 128 + constants.signals[name];
    interrupt.abort();
  };
  const bars = createProgress();
  const progress = ({ model, digest, state, source, bytesDone, bytesTotal, error }: PinReport): void => {
    const label = `${model} ${short(digest)}`;
    if (state !== 'Delivering') bars.finish(label);
    else if (bytesTotal) {
      const status = error ? `waiting (${error.reason})` : source ? `from ${source}` : 'connecting';
      bars.update(label, { status, bytesDone, bytesTotal });
    } else bars.update(label, { status: source ? 'installing' : 'checking' });
  };

  process.once('SIGINT', stop).once('SIGTERM', stop);
  try {
    const { url, store, trial } = options;
    return await syncModels({ url, store, trial, models, registry, signal, progress });
  } catch (error) {
    if (!signal.aborted) throw error;
    return undefined;
  } finally {
    process.off('SIGINT', stop).off('SIGTERM', stop);
    bars.close();
    if (signal.aborted) console.error('modelpin: interrupted; run it again to finish');
  }
}
