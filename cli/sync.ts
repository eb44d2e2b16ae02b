import { Command, Option } from 'commander';
import type { PinReport } from '../core/table/delivery.ts';
import type { Model } from '../core/table/table.ts';
import { isThisMachine } from '../core/upstream/address-guard.ts';
import { hostAndPort } from '../core/upstream/dialer.ts';
import { readTags } from '../core/upstream/ollama-api.ts';
import { short } from '../core/upstream/pin.ts';
import { type SyncResult, syncModels } from '../delivery/sync.ts';
import { checkedBy } from './arguments.ts';
import { namespaceName } from './manifests/metadata.ts';
import { count, type Diagnostic, printProblems } from './manifests/problem.ts';
import { readManifests } from './manifests/read.ts';
import { parseVariable, type Variables } from './manifests/variables.ts';
import { type KeyFlag, keyOption, readKey } from './pin/access.ts';
import { askServer, parseUrl } from './pin/server.ts';
import { printable } from './printable.ts';
import { type RegistryFlags, registryFrom, withRegistryFlags } from './registry-flags.ts';
import { syncPins } from './sync/folder.ts';
import { untilInterrupted } from './sync/interrupt.ts';
import { locksFor } from './sync/locks.ts';
import { modelsFor } from './sync/models.ts';
import { keptLines, type Outcome, outcomesOf } from './sync/outcomes.ts';
import { storeFolder } from './values.ts';

interface Options extends RegistryFlags, KeyFlag {
  filename: string[];
  url?: string;
  dir?: string;
  store?: string;
  trial: boolean;
  backend?: string;
  namespace?: string;
  var?: Variables;
}

const DETAILS = `
With --url, each locked pin's digest is put under its name in that Ollama. A version
replaces a model only after it has loaded and answered, and a model that sync did
not put there is kept under another name. A pin with no lock is only checked. The
backends need not be in the files. The exit code is 1 if a pin does not hold at the end.

With --dir, each lock of files becomes DIR/PIN/FILE for llama-server, where PIN is the
resource's name. Every file is verified, and a model's files change in one step.
Files that are in DIR already are copied in place of a download, and are left alone.

Examples:
  modelpin sync -f models/ --dir /models
  modelpin sync -f models/ --url localhost:11434

  # Only what one backend serves, and with every blob hashed
  modelpin sync -f models/ --url localhost:11434 --backend cpu --store ~/.ollama/models`;

export function command(): Command {
  const sync = new Command('sync')
    .description("Make an Ollama on this machine, or a folder of llama-server's files, match the pins.")
    .requiredOption('-f, --filename <path...>', 'files, directories (recursive), or - for standard input')
    .option('--url <url>', 'the Ollama to change: a URL, or host[:port]', parseUrl)
    .addOption(
      new Option('--dir <folder>', "where llama-server's files go").conflicts(['url', 'store', 'trial', 'tokenFile']),
    )
    .option(
      '--store <folder>',
      "Ollama's models folder, so that corrupt blobs are found and room is checked",
      storeFolder,
    )
    .option('--no-trial', 'replace a model without loading the new version first')
    .option('--backend <name>', "only this backend's pins, with its names and digests (default: all)")
    .option('-n, --namespace <name>', 'for resources that name none', checkedBy(namespaceName))
    .option('--var <name=value>', 'the value of a Flux variable; may be repeated', parseVariable)
    .addOption(keyOption());
  return withRegistryFlags(sync).addHelpText('after', DETAILS).action(run);
}

async function run(options: Options): Promise<void> {
  const { filename, url, dir, backend } = options;
  if (!url && !dir) throw new Error("give --url with an Ollama, or --dir with a folder for llama-server's files");
  const reading = await readManifests(filename, options.namespace, options.var ?? new Map());
  /** Prints the problems, and returns how many are errors. */
  const check = (found: readonly unknown[], problems: Diagnostic[], wanted: string): number => {
    const { errors } = printProblems([...problems, ...reading.problems]);
    if (found.length > 0) return errors;
    const none = `no PinnedModel with ${wanted}${backend ? ` on backend ${backend}` : ''} in ${filename.join(', ')}`;
    throw new Error(errors > 0 ? `${count(errors, 'error')} in the files` : printable(none));
  };

  if (dir) {
    const { pins, problems } = locksFor(reading.manifests, backend);
    const unreadable = check(pins, problems, 'a lock of files');
    const outcomes = await syncPins(pins, dir, await registryFrom(options));
    if (outcomes) report(outcomes, [], unreadable);
  } else if (url) {
    const { models, problems } = modelsFor(reading.manifests, url, backend);
    const hasFiles = locksFor(reading.manifests, backend).pins.length > 0;
    const unreadable = check(models, problems, hasFiles ? 'a digest for Ollama (files go to --dir)' : 'a digest');
    await syncOllama(models, { ...options, url }, unreadable);
  }
}

async function syncOllama(models: Model[], options: Options & { url: string }, unreadable: number): Promise<void> {
  const { url } = options;
  const server = { url, ...(await readKey(options)) };
  const gated = await askServer(server, (connection) => readTags(connection).then(() => connection.isGate));
  const { host } = hostAndPort(url);
  if (gated)
    console.error(`warning: ${url} is a gate, so the pins are only checked; to sync them, give Ollama's own port`);
  else if (!isThisMachine(host))
    console.error(`warning: unless ${host} is this machine, its Ollama cannot be given a model`);
  const results = gated ? [] : await deliver(models, options);
  if (results) report(outcomesOf(models, results, await askServer(server, readTags)), keptLines(results), unreadable);
}

function report(outcomes: readonly Outcome[], notes: readonly string[], unreadable: number): void {
  for (const { label, state, message } of outcomes) {
    console[state === 'failed' ? 'error' : 'log'](printable(`${label}: ${message}`));
  }
  for (const line of notes) console.log(printable(line));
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

async function deliver(models: Model[], options: Options & { url: string }): Promise<SyncResult[] | undefined> {
  const { url, store, trial } = options;
  const registry = await registryFrom(options);
  return untilInterrupted((signal, bars) => {
    const progress = ({ model, digest, state, source, bytesDone, bytesTotal, error }: PinReport): void => {
      const label = `${model} ${short(digest)}`;
      if (state !== 'Delivering') bars.finish(label);
      else if (bytesTotal) {
        const status = error ? `waiting (${error.reason})` : source ? `from ${source}` : 'connecting';
        bars.update(label, { status, bytesDone, bytesTotal });
      } else bars.update(label, { status: source ? 'installing' : 'checking' });
    };
    return syncModels({ url, store, trial, models, registry, signal, progress });
  });
}
