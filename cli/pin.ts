import { Command, InvalidArgumentError, Option } from 'commander';
import { ROLES } from '../core/llama/lock.ts';
import { messageOf } from '../core/util/errors.ts';
import { deliverySpec } from '../crds/src/delivery.ts';
import { integer, modelName } from '../crds/src/fields.ts';
import { MIN_TOKENS } from '../crds/src/pinned-model.ts';
import { checkedBy } from './arguments.ts';
import { namespaceName, resourceName } from './manifests/metadata.ts';
import { readAccess, withAccessFlags } from './pin/access.ts';
import type { ServiceRef } from './pin/draft.ts';
import { type FileSpec, parseFile, parseWeights } from './pin/files/spec.ts';
import { type PrintOptions, printPins } from './pin/print.ts';
import { parseUrl } from './pin/server.ts';
import { EXIT, update } from './pin/update/run.ts';
import { printable } from './printable.ts';
import { registryFrom, withRegistryFlags } from './registry-flags.ts';
import { storeFolder, upTo } from './values.ts';

interface Options extends PrintOptions {
  update?: boolean;
  check?: boolean;
  accept?: number;
}

const NOT_WITH_UPDATE = [
  'all',
  'lock',
  'fromRegistry',
  'repository',
  'service',
  'name',
  'backendName',
  'context',
  ...ROLES,
];

const EXAMPLES = `
The resources go to standard output, and hints to standard error. Nothing is
pulled, loaded or changed on the server.

For llama-server, --weights locks files, with no server and no download. A SPEC is
a path, hf://ORG/REPO[@REV]/PATH, or for weights hf://ORG/REPO[@REV]:QUANT, which
picks as -hf does. A first shard brings the rest. HF_TOKEN and HF_ENDPOINT are read.

--update moves a lock of files along its branch, if a file's hash has changed.
For Ollama it asks a locked pin's own repository, or else the last that it lists. For
another pin it asks --url, or else the registry in the model's name. With both
--url and --store, it asks that server for every pin. It exits 2 if there is an
error, and with --check it exits 1 if a tag has moved.

Examples:
  # The Ollama on this machine, for 'modelpin serve -f'
  modelpin pin llama3.2:3b --url localhost:11434 > llama.yaml

  # An Ollama in a cluster, read through a port-forward
  kubectl -n ai port-forward service/ollama 11500:11434 &
  modelpin pin qwen2.5:14b --url localhost:11500 --service ai/ollama --context 8192

  # Two more models, for a backend that is in Git already
  modelpin pin gemma3:4b nomic-embed-text --url localhost:11500 -n ai --backend ollama

  # A pin that a gate or 'modelpin sync' can deliver, from a server or with none
  modelpin pin llama3.2:3b --url localhost:11434 --lock --store ~/.ollama/models
  modelpin pin llama3.2:3b --from-registry --service ai/ollama

  # Files for llama-server, from Hugging Face or from this machine
  modelpin pin qwen3:8b --weights hf://unsloth/Qwen3-8B-GGUF:Q4_K_M --service ai/llama
  modelpin pin tuned --weights base.gguf --adapter tuned.gguf --url localhost:8080

  # Move the pins in a folder to what their tags and branches have now
  modelpin pin --update models/`;

export function command(): Command {
  const name = checkedBy(resourceName);
  const command = new Command('pin')
    .description(
      'Print an InferenceBackend and a PinnedModel for models of Ollama, or for files that llama-server loads.',
    )
    .usage(
      '[options] [model...]\n       modelpin pin --weights <spec> [options] <name>\n       modelpin pin --update [options] <path...>',
    )
    .argument(
      '[model...]',
      "models that 'ollama list' shows; with --weights, any name; with --update, files or folders",
    )
    .option('--all', 'every model on the server that can be pinned')
    .option(
      '--url <url>',
      "the Ollama to read, or with --weights the backend's address: a URL, or host[:port]",
      checkUrl,
    )
    .option('--service <namespace/name[:port]>', 'point the backend at this Service instead of the URL', parseService)
    .option('-n, --namespace <name>', "of the resources (default: the Service's, else none)", checkedBy(namespaceName))
    .option('--name <name>', "of the PinnedModel (default: from the model's name)", name)
    .option('--backend-name <name>', "of the InferenceBackend (default: the Service's, else from the URL)", name)
    .addOption(
      new Option('--backend <name>', 'use this InferenceBackend, and print none; with --update, move only its digests')
        .argParser(name)
        .conflicts(['backendName', 'service']),
    )
    .option('--context <tokens>', 'the window (default: the one that the server uses, else 4096)', (text) =>
      checkedBy(integer(MIN_TOKENS))(/^\d+$/.test(text) ? Number(text) : text),
    )
    .option('--lock', "add delivery, with the model's manifest")
    .option('--store <folder>', "the server's models folder, which has the manifest", storeFolder)
    .option(
      '--repository <host/path>',
      'where the blobs are, in order; may be repeated (default: from the name)',
      repository,
    )
    .addOption(
      new Option('--from-registry', 'lock what the tag is in its registry, and ask no Ollama')
        .implies({ lock: true })
        .conflicts(['all', 'store']),
    )
    .addOption(
      new Option('--weights <spec>', 'lock this GGUF model for llama-server')
        .argParser(parseWeights)
        .conflicts(['all', 'store', 'fromRegistry']),
    )
    .option(
      '--projector <spec>',
      'with --weights: its projector (default: for a QUANT, the one that -hf takes)',
      parseFile,
    )
    .option('--no-projector', 'with --weights: lock none')
    .option('--draft <spec>', 'with --weights: its draft model', parseFile)
    .option('--adapter <spec>', 'with --weights: a LoRA adapter; may be repeated', adapter)
    .option('--template <spec>', 'with --weights: a chat template, in Jinja', parseFile)
    .addOption(
      new Option('--update', 'move each pin to what its tag or branch has now, in place').conflicts(NOT_WITH_UPDATE),
    )
    .option('--check', 'with --update: only report')
    .option(
      '--accept <count>',
      'with --update: how many earlier digests stay in alsoAccept (default: 3 if the pin is locked, else 1)',
      upTo(16),
    );
  // A mistyped flag must not pass for a moved tag.
  command.exitOverride(({ exitCode }) =>
    process.exit(exitCode && process.argv.includes('--update') ? EXIT.error : exitCode),
  );
  return withRegistryFlags(withAccessFlags(command)).addHelpText('after', EXAMPLES).action(pin);
}

async function pin(operands: string[], options: Options): Promise<void> {
  if (options.update || options.check) {
    process.exitCode = await updatePins(operands, options).catch((error: unknown) => {
      console.error(`modelpin: ${printable(messageOf(error))}`);
      return EXIT.error;
    });
    return;
  }
  if (options.accept) throw new Error('--accept needs --update');
  for (const model of operands) {
    const { error } = modelName.safeParse(model);
    if (error) throw new Error(`${printable(model)} ${error.issues[0]?.message}`);
  }
  await printPins(operands, options);
}

async function updatePins(paths: string[], options: Options): Promise<number> {
  const { store, check, backend, accept } = options;
  const url = options.url && parseUrl(options.url);
  if (!options.update) throw new Error('--check needs --update');
  if (paths.length === 0) throw new Error('give the files or folders to update');
  if (store && !url) throw new Error('--store needs --url');
  const server = url ? { url, ...(await readAccess({ ...options, url })).access } : undefined;
  return update(paths, { check, accept, backend }, { server, store, registry: await registryFrom(options) });
}

/** Which port is the default depends on the other flags. */
function checkUrl(text: string): string {
  parseUrl(text);
  return text;
}

function adapter(text: string, earlier: FileSpec[] = []): FileSpec[] {
  return [...earlier, parseFile(text)];
}

function repository(text: string, earlier: string[] = []): string[] {
  return checkedBy(deliverySpec)({ repositories: [...new Set([...earlier, text])] }).repositories;
}

function parseService(text: string): ServiceRef {
  const [, namespace, name, port] = /^([^/:]+)\/([^/:]+)(?::(\d+))?$/.exec(text) ?? [];
  if (!name) throw new InvalidArgumentError('It must be NAMESPACE/NAME or NAMESPACE/NAME:PORT, such as ai/ollama.');
  const label = checkedBy(namespaceName);
  return {
    namespace: label(namespace),
    name: label(name),
    port: port ? checkedBy(integer(1, 65535))(Number(port)) : undefined,
  };
}
