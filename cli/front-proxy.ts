import { Command } from 'commander';
import type { FrontProxyFlags } from './front-proxy/run.ts';
import { runFrontProxy, withFrontProxyFlags } from './front-proxy/run.ts';
import type { TableFlags } from './serve/table-flags.ts';
import { tableSource, withTableFlags } from './serve/table-flags.ts';

const EXAMPLES = `
Examples:
  # One address for the gates of several GPU boxes. Each InferenceBackend has its gate's url, and a gate field.
  modelpin front-proxy -f fleet/ --listen :: --tls-cert tls.crt --tls-key tls.key

  # In a pod, from the table that the operator delivers
  modelpin front-proxy --table /etc/modelpin/table.json`;

export function command(): Command {
  const front = new Command('front-proxy').description(
    "Serve every gated model at one address. The gates check each caller's own key.",
  );
  return withFrontProxyFlags(withTableFlags(front))
    .addHelpText('after', EXAMPLES)
    .action(async (flags: FrontProxyFlags & TableFlags) => runFrontProxy(await tableSource(flags), flags));
}
