import { Command, Option } from 'commander';
import { createApi } from '../operator/kube/api.ts';
import { type ClusterFlags, chooseCluster, withClusterFlags } from './cluster-flags.ts';
import { printable } from './printable.ts';
import { failures } from './status/check.ts';
import { readClusterState } from './status/cluster-state.ts';
import { FORMATS } from './status/format.ts';
import { buildReport } from './status/report.ts';
import { watchReports } from './status/watch.ts';

interface Options extends ClusterFlags {
  check?: boolean;
  watch?: boolean;
  output: keyof typeof FORMATS;
}

const DETAILS = `
It shows what the operator last saw, and dials no backend itself. Without --check,
the exit code is 0 whenever there is a report.

Examples:
  modelpin status -n ai
  kubectl modelpin status -A

  # Follow a rollout, and then fail a job if anything is off its pin
  modelpin status -n ai --watch
  modelpin status -n ai --check

  # The pods that a restart would give a newer sidecar
  modelpin status -A -o json | jq '.sidecars.outdated'`;

export function command(): Command {
  return withClusterFlags(new Command('status'))
    .description('Show models, backends, replicas and drift, and the pods whose sidecar is outdated.')
    .addOption(new Option('-o, --output <format>', 'how to print it').choices(Object.keys(FORMATS)).default('tree'))
    .option('--check', 'exit with 1 on drift or a failed delivery, or if anything else is not Ready')
    .addOption(new Option('-w, --watch', 'print the report again whenever it changes').conflicts('check'))
    .addHelpText('after', DETAILS)
    .action(status);
}

async function status(options: Options): Promise<void> {
  const { output, check, watch } = options;
  const { config, namespace } = chooseCluster(options);
  const api = createApi(config);
  try {
    if (watch) return await watchReports(api, namespace, output);
    const report = buildReport(await readClusterState(api, namespace));
    console.log(FORMATS[output](report));
    for (const failure of check ? failures(report) : []) {
      console.error(`modelpin: ${printable(failure)}`);
      process.exitCode = 1;
    }
  } finally {
    await api.close();
  }
}
