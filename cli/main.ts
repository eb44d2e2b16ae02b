import { Command } from 'commander';
import { codeOf } from '../core/util/errors.ts';
import manifest from '../package.json' with { type: 'json' };
import { exitWith } from './exit.ts';

type Entry = [name: string, summary: string, load: () => Promise<{ command(): Command }>];

/** Only the command that runs is loaded: the Kubernetes client alone would double the memory of `serve`. */
const COMMANDS: Entry[] = [
  ['pin', 'Print the resources that pin a model, or update pins in place', () => import('./pin.ts')],
  ['validate', 'Check manifests, with no cluster', () => import('./validate.ts')],
  ['mirror', "Copy locked pins' models to your own registry", () => import('./mirror.ts')],
  ['sync', "Make an Ollama, or a folder of llama-server's files, match the pins", () => import('./sync.ts')],
  ['status', "Show a cluster's models, backends and drift", () => import('./status.ts')],
  ['top', 'Show what each gate has loaded, who runs and waits, and their use', () => import('./top.ts')],
  ['inject', 'Print workloads with the sidecar or the gate added', () => import('./inject.ts')],
  ['serve', 'Run the sidecar proxy, from manifests or a routing table', () => import('./serve.ts')],
  ['gate', 'Run the gate before one Ollama or llama-server, for all its callers', () => import('./gate.ts')],
  ['front-proxy', 'Serve every gated model at one address', () => import('./front-proxy.ts')],
  ['bench', "Time each of a model's backends, through a sidecar", () => import('./bench.ts')],
  ['operator', 'Run the Kubernetes controller', () => import('./operator.ts')],
];

const EXAMPLES = `
Examples:
  # Pin a model of the Ollama on this machine, and serve it on another port
  modelpin pin llama3.2:3b --url localhost:11434 > llama.yaml
  modelpin serve -f llama.yaml --port 11435

  # Lock a model on Hugging Face for llama-server, and download it, verified
  modelpin pin qwen3:8b --weights hf://unsloth/Qwen3-8B-GGUF:Q4_K_M > qwen.yaml
  modelpin sync -f qwen.yaml --dir models

  # Check a Git repository's manifests in CI
  modelpin validate -f models/

  # See which replicas in a cluster are off their pin
  modelpin status -A

Run 'modelpin COMMAND --help' for a command's options.`;

async function main(args: string[]): Promise<void> {
  const program = new Command('modelpin')
    .description(`${manifest.description}.`)
    .version(manifest.version)
    .enablePositionalOptions()
    .configureOutput({ outputError: (text, write) => write(text.replace(/^error:/, 'modelpin:')) })
    .addHelpText('after', EXAMPLES);

  const wanted = args.find((word) => word !== 'help' && word !== '--');
  for (const [name, summary, load] of COMMANDS) {
    const command = name === wanted ? (await load()).command() : new Command();
    command.name(name).summary(summary).configureOutput(program.configureOutput());
    program.addCommand(command.showHelpAfterError(`Run 'modelpin ${name} --help' for usage.`));
  }
  await program.parseAsync(splitShortFlags(args), { from: 'user' });
}

/** kubectl's users write `-n=ai`, whose value commander would take to be `=ai`. Words after `--` are another program's. */
function splitShortFlags(args: string[]): string[] {
  const end = args.includes('--') ? args.indexOf('--') : args.length;
  return args.flatMap((word, index) =>
    index < end && /^-[fno]=/.test(word) ? [word.slice(0, 2), word.slice(3)] : word,
  );
}

for (const stream of [process.stdout, process.stderr]) {
  // A reader such as `head` may leave early, and a terminal may close. That changes neither the work nor the exit code.
  stream.on('error', (error) => {
    if (codeOf(error) !== (stream.isTTY ? 'EIO' : 'EPIPE')) throw error;
  });
}

await main(process.argv.slice(2)).catch(exitWith);
