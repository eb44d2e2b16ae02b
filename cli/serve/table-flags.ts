import { type Command, Option } from 'commander';
import { parseTable } from '../../core/table/table.ts';
import type { TableSource } from './sources.ts';
import { tableFile } from './sources.ts';

export interface TableFlags {
  filename?: string[];
  namespace?: string;
  table?: string;
}

/** Where a routing table comes from: manifests, or the operator's file. */
export function withTableFlags(command: Command): Command {
  return command
    .option('-f, --filename <paths...>', 'manifest files or folders to compile and serve')
    .option('-n, --namespace <name>', 'the namespace of manifests that name none')
    .addOption(new Option('--table <file>', 'a routing table from the operator').conflicts(['filename', 'namespace']));
}

export async function tableSource({ table, filename, namespace }: TableFlags): Promise<TableSource> {
  if (table !== undefined) return tableFile(table);
  if (!filename)
    throw new Error("give -f with manifests, which 'modelpin pin' writes, or --table with a routing table");
  const [{ listFiles }, { compileFiles }] = await Promise.all([
    import('../manifests/files.ts'),
    import('../manifests/table.ts'),
  ]);
  return {
    files: () => listFiles(filename),
    read: async () => parseTable(await compileFiles(filename, { namespace })),
    mayStartEmpty: false,
  };
}
