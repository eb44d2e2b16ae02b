// The entry of the chart's container: `modelpin front-proxy --table`, in a bundle that holds nothing else.

import { Command } from 'commander';
import { exitWith } from '../exit.ts';
import { tableFile } from '../serve/sources.ts';
import type { FrontProxyFlags } from './run.ts';
import { runFrontProxy, withFrontProxyFlags } from './run.ts';

const command = new Command('front-proxy').requiredOption('--table <file>', 'the routing table from the operator');
const flags = withFrontProxyFlags(command).parse().opts<FrontProxyFlags & { table: string }>();

await runFrontProxy(tableFile(flags.table), flags, true).catch(exitWith);
