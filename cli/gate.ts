import { Command, Option } from 'commander';
import { parseTable } from '../core/table/table.ts';
import { type GateFlags, runGate, withGateFlags } from './gate/run.ts';
import { listFiles } from './manifests/files.ts';
import { compileGateFiles } from './manifests/table.ts';
import { type TableSource, tableFile } from './serve/sources.ts';

interface Flags extends GateFlags {
  filename?: string[];
  namespace?: string;
  backend?: string;
  table?: string;
}

const EXAMPLES = `
Examples:
  # On a GPU box: Ollama moves to a loopback port, and the gate takes its place
  OLLAMA_HOST=127.0.0.1:11435 ollama serve &
  modelpin gate -f pins/ --upstream 127.0.0.1:11435 --store ~/.ollama/models

  # Before llama-server, whose files are checked against the pin's lock
  llama-server -m /models/qwen3.gguf --port 8081 &
  modelpin gate -f pins/ --upstream 127.0.0.1:8081 --port 8080

  # For the whole network, with a key for each caller, over TLS
  modelpin gate -f pins/ --upstream 127.0.0.1:11435 --listen :: --keys-dir keys/ --tls-cert tls.crt --tls-key tls.key`;

export function command(): Command {
  const gate = new Command('gate')
    .description(
      'Stand before one Ollama or llama-server: enforce its pins for every caller, and share its time fairly.',
    )
    .option('-f, --filename <paths...>', 'manifest files or folders to compile and serve')
    .option('-n, --namespace <name>', 'the namespace of manifests that name none')
    .option('--backend <name>', 'which InferenceBackend this is, if the manifests have several')
    .addOption(
      new Option('--table <file>', "a gate's table from the operator").conflicts(['filename', 'namespace', 'backend']),
    );
  return withGateFlags(gate)
    .addHelpText('after', EXAMPLES)
    .action((server: string[], flags: Flags) => runGate(sourceOf(flags), flags, server));
}

function sourceOf({ table, filename, namespace, backend }: Flags): TableSource {
  if (table !== undefined) return tableFile(table);
  if (!filename) throw new Error("give -f with manifests, which 'modelpin pin' writes, or --table with a gate's table");
  return {
    files: () => listFiles(filename),
    read: async () => parseTable(await compileGateFiles(filename, { namespace, backend })),
    mayStartEmpty: false,
  };
}
