// The entry of the injected container: `modelpin serve --table`, in a bundle that holds nothing else.
import { Command } from 'commander';
import { startSidecar } from '../sidecar/sidecar.ts';
import { exitWith } from './exit.ts';
import { type ServeFlags, withServeFlags } from './serve/options.ts';
import { runProxy } from './serve/run.ts';
import { tableFile } from './serve/sources.ts';

const command = new Command('sidecar').requiredOption('--table <file>', 'the routing table from the operator');
const flags = withServeFlags(command).parse().opts<ServeFlags & { table: string }>();

await runProxy(tableFile(flags.table), flags, startSidecar).catch(exitWith);
