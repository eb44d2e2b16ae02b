import { Command, Option } from 'commander';
import { messageOf } from '../core/util/errors.ts';
import { type ClusterFlags, chooseCluster, withClusterFlags } from './cluster-flags.ts';
import { printable } from './printable.ts';
import { formatJson } from './status/format.ts';
import { clusterGates } from './top/cluster.ts';
import { formatTables, noGate } from './top/format.ts';
import type { FoundGate, GateFinder, GateReport } from './top/gates.ts';
import { showLive } from './top/live.ts';
import { localGates } from './top/local.ts';
import { GateReader } from './top/reader.ts';
import { UNBOUNDED } from './top/table.ts';

interface Options extends ClusterFlags {
  local?: boolean;
  stateDir?: string;
  once?: boolean;
  output: 'table' | 'json';
}

const CLUSTER_FLAGS = ['namespace', 'allNamespaces', 'kubeconfig', 'context'];

const DETAILS = `
In a terminal it redraws until you press q. Piped, or with -o json, it prints once.
In a cluster it needs the verb list on pods, and get and create on pods/exec. On
one machine, run it as the gate's user or as root.

Examples:
  kubectl modelpin top -A

  # The gates that you run on this machine
  modelpin top --local

  # Who waits, as JSON
  modelpin top -n ai -o json | jq '.gates[].waiting'`;

export function command(): Command {
  return withClusterFlags(new Command('top'))
    .description("Show each gate's loaded models, who is running and waiting, and each caller's use today.")
    .addOption(new Option('--local', 'your gates on this machine, and no cluster').conflicts(CLUSTER_FLAGS))
    .addOption(
      new Option('--state-dir <folder>', 'the local gates that have this --state-dir').conflicts(CLUSTER_FLAGS),
    )
    .addOption(new Option('-o, --output <format>', 'how to print it').choices(['table', 'json']).default('table'))
    .option('--once', 'print once, even in a terminal')
    .addHelpText('after', DETAILS)
    .action(top);
}

async function top(options: Options): Promise<void> {
  const finder = finderFor(options);
  const live = options.output === 'table' && !options.once && process.stdout.isTTY && process.env.TERM !== 'dumb';
  try {
    const found = await finder.find();
    if (found.length === 0) throw new Error(noGate(finder));
    if (live) return await showLive(finder, found);
    const gates = await Promise.all(found.map(readOnce));
    console.log(options.output === 'json' ? formatJson({ gates }) : formatTables(gates, finder, UNBOUNDED).join('\n'));
    const refused = gates.find(({ state }) => state === 'Forbidden');
    if (refused) {
      console.error(`modelpin: ${printable(String(refused.message))}`);
      process.exitCode = 1;
    }
  } catch (error) {
    throw new Error(printable(messageOf(error)));
  } finally {
    await finder.close();
  }
}

function finderFor(options: Options): GateFinder {
  if (options.local || options.stateDir !== undefined) return localGates(options.stateDir);
  try {
    const { config, namespace } = chooseCluster(options);
    return clusterGates(config, namespace);
  } catch (error) {
    throw new Error(`${messageOf(error)}; for a gate on this machine, give --local`);
  }
}

async function readOnce(gate: FoundGate): Promise<GateReport> {
  const reader = new GateReader();
  return reader.read(gate).finally(() => reader.close());
}
