import { Command } from 'commander';
import { KINDS } from '../crds/src/kinds.ts';
import { checkedBy, namespaces } from './arguments.ts';
import { crossCheck, validModels } from './manifests/cross-check.ts';
import { namespaceName } from './manifests/metadata.ts';
import { count, printProblems } from './manifests/problem.ts';
import { type ManifestSet, readManifests } from './manifests/read.ts';
import { parseVariable, type Variables } from './manifests/variables.ts';
import { type KeyFlag, keyOption, readKey } from './pin/access.ts';
import { parseUrl } from './pin/server.ts';
import { compareWith } from './validate/against.ts';
import { type ComparedServer, protocolsOf } from './validate/entries.ts';
import { checkLock, checkRivals } from './validate/locks.ts';
import { checkServers } from './validate/servers.ts';

interface Options extends KeyFlag {
  filename: string[];
  namespace?: string;
  sharedNamespaces?: string[];
  var?: Variables;
  against?: ComparedServer[];
  credentialsDir?: string;
}

const DETAILS = `
It takes the documents that 'kubectl apply' takes, and then checks them against
each other: name clashes, duplicates and references to backends. Each manifest of
a locked pin must hash to one of its digests, and a pin on a llama-server with a
gate needs the lock of its files. A pod's gate label must name a backend, and an
Ollama's image must be within that backend's runtimeVersion.

Each problem is a line of file:line:column: field: cause. The exit code is 1 if
there is an error; warnings leave it 0. Helm templates in a directory, and Flux
variables with no value or default, are skipped with a warning.

Examples:
  modelpin validate -f models.yaml
  modelpin validate -f models/ --shared-namespaces ai,platform
  kustomize build overlays/prod | modelpin validate -f -

  # Compare the pins of backend gpu with the server itself
  modelpin validate -f models --var DOMAIN=example.com --against gpu=localhost:11500`;

export function command(): Command {
  return new Command('validate')
    .description('Check PinnedModel and InferenceBackend manifests, with no cluster.')
    .requiredOption('-f, --filename <path...>', 'files, directories (recursive), or - for standard input')
    .option(
      '-n, --namespace <name>',
      'for resources that name none (default: the only one that the others name, else "default")',
      checkedBy(namespaceName),
    )
    .option(
      '--shared-namespaces <names>',
      "the operator's sharedNamespaces, with commas between; their models must not clash either",
      namespaces,
    )
    .option('--var <name=value>', 'the value of a Flux variable; may be repeated', parseVariable)
    .option(
      '--against <[backend=]url>',
      'also compare the pins with this live Ollama or gate; may be repeated',
      parseServer,
    )
    .option('--credentials-dir <folder>', 'holds the credential of a backend that --against names, as NAMESPACE.NAME')
    .addOption(keyOption())
    .addHelpText('after', DETAILS)
    .action(validate);
}

function parseServer(text: string, earlier: ComparedServer[] = []): ComparedServer[] {
  const [, backend, address = text] = /^([a-z0-9./-]+)=(.*)$/s.exec(text) ?? [];
  return [...earlier, { backend, url: parseUrl(address) }];
}

async function validate(options: Options): Promise<void> {
  const { filename, namespace, sharedNamespaces = [], against, credentialsDir } = options;
  const reading = await readManifests(filename, namespace, options.var ?? new Map());
  const models = validModels(reading.manifests);
  const protocols = protocolsOf(reading.manifests);
  const problems = [
    ...reading.problems,
    ...crossCheck(reading, { to: 'cluster', sharedNamespaces }),
    ...models.flatMap((model) => checkLock(model, protocols)),
    ...checkRivals(models),
    ...checkServers(reading, options.var ?? new Map()),
  ];
  const valid = problems.every(({ warning }) => warning);
  const comparison =
    against && valid
      ? await compareWith(against, reading.manifests, credentialsDir, await readKey(options))
      : undefined;
  const { errors, warnings } = printProblems([...problems, ...(comparison?.problems ?? [])]);
  const warned = warnings > 0 ? `, ${count(warnings, 'warning')}` : '';
  if (errors > 0) throw new Error(`${count(errors, 'error')}${warned}`);
  console.log(`${summarize(reading)}${warned}`);
  if (comparison) console.log(comparison.summary);
}

function summarize({ manifests, files }: ManifestSet): string {
  const where = `in ${count(files, 'file')}`;
  if (manifests.length === 0) return `no ${KINDS.map(({ kind }) => kind).join(' or ')} ${where}: nothing to check`;
  const counts = KINDS.map(({ kind }) => count(manifests.filter((manifest) => manifest.kind === kind).length, kind));
  return `valid: ${counts.join(' and ')} ${where}`;
}
