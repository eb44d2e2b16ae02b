// The entry of the injected container: `modelpin gate --table`, in a bundle that holds nothing else.
import { Command } from 'commander';
import { exitWith } from '../exit.ts';
import { tableFile } from '../serve/sources.ts';
import { type GateFlags, runGate, withGateFlags } from './run.ts';

const command = new Command('gate').requiredOption('--table <file>', "the gate's table from the operator");
const flags = withGateFlags(command).parse().opts<GateFlags & { table: string }>();

await runGate(tableFile(flags.table), flags, command.args, true).catch(exitWith);
