import { Command, Option } from 'commander';
import { parseTable } from '../core/table/table.ts';
import { startSidecar } from '../sidecar/sidecar.ts';
import { type ServeFlags, withServeFlags } from './serve/options.ts';
import { runProxy } from './serve/run.ts';
import { type TableSource, tableFile } from './serve/sources.ts';

interface Flags extends ServeFlags {
  filename?: string[];
  namespace?: string;
  table?: string;
}

const EXAMPLES = `
Examples:
  # With no cluster, beside an Ollama that has port 11434. Edits to the files take effect at once.
  modelpin serve -f pins/ --port 11435
  OLLAMA_HOST=localhost:11435 ollama run llama3.2:3b

  # One proxy for a whole network
  modelpin serve -f pins/ --listen 0.0.0.0 --token-file token.txt

  # In a pod, from the table that the operator delivers
  modelpin serve --table /etc/modelpin/table.json`;

export function command(): Command {
  const serve = new Command('serve')
    .description('Serve pinned models: each request gets a whole answer from the pinned weights, or an error.')
    .option('-f, --filename <paths...>', 'manifest files or folders to compile and serve')
    .option('-n, --namespace <name>', 'the namespace of manifests that name none')
    .addOption(new Option('--table <file>', 'a routing table from the operator').conflicts(['filename', 'namespace']));
  return withServeFlags(serve)
    .addHelpText('after', EXAMPLES)
    .action(async (flags: Flags) => runProxy(await sourceOf(flags), flags, startSidecar));
}

async function sourceOf({ table, filename, namespace }: Flags): Promise<TableSource> {
  if (table !== undefined) return tableFile(table);
  if (!filename)
    throw new Error("give -f with manifests, which 'modelpin pin' writes, or --table with a routing table");
  const [{ listFiles }, { compileFiles }] = await Promise.all([
    import('./manifests/files.ts'),
    import('./manifests/table.ts'),
  ]);
  return {
    files: () => listFiles(filename),
    read: async () => parseTable(await compileFiles(filename, { namespace })),
    mayStartEmpty: false,
  };
}
