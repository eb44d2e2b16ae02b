import { Command } from 'commander';
import { startSidecar } from '../sidecar/sidecar.ts';
import { type ServeFlags, withServeFlags } from './serve/options.ts';
import { runProxy } from './serve/run.ts';
import type { TableFlags } from './serve/table-flags.ts';
import { tableSource, withTableFlags } from './serve/table-flags.ts';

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
  const serve = new Command('serve').description(
    'Serve pinned models: each request gets a whole answer from the pinned weights, or an error.',
  );
  return withServeFlags(withTableFlags(serve))
    .addHelpText('after', EXAMPLES)
    .action(async (flags: ServeFlags & TableFlags) => runProxy(await tableSource(flags), flags, startSidecar));
}
