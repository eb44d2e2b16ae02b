import { existsSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { Command, InvalidArgumentError } from 'commander';
import { parseRepository, type Repository } from '../core/registry/repository.ts';
import { short } from '../core/upstream/pin.ts';
import { messageOf } from '../core/util/errors.ts';
import { isObject } from '../core/util/json.ts';
import { userStateDir } from '../core/util/state-dir.ts';
import { modelSpec } from '../crds/src/pinned-model.ts';
import { DownloadError } from '../delivery/download/download.ts';
import { DeliveryError } from '../delivery/error.ts';
import { folderSource } from '../delivery/files/folder-source.ts';
import { SavedUploads } from '../delivery/registry/saved-uploads.ts';
import { count, printProblems } from './manifests/problem.ts';
import { readManifests } from './manifests/read.ts';
import { parseVariable, type Variables } from './manifests/variables.ts';
import { type Copy, copyVersion, storeSource } from './mirror/copy.ts';
import { type Plan, planMirror } from './mirror/plan.ts';
import { printable } from './printable.ts';
import { createProgress, type Progress } from './progress.ts';
import { type RegistryFlags, registryFrom, withRegistryFlags } from './registry-flags.ts';

interface Options extends RegistryFlags {
  filename: string[];
  to: string;
  store?: string;
  dir?: string[];
  var?: Variables;
}

const DETAILS = `
Each pin that has delivery goes to a repository under --to that is named after
its model. Every manifest keeps its exact bytes and is tagged digest-HEX, and the
pinned one also gets the model's tag. What the registry already has is skipped,
and an upload that broke off goes on from where it was.
The exit code is 1 if anything could not be copied.

Examples:
  modelpin mirror -f models/ --to registry.example.com/models

  # A model that exists only on this machine
  modelpin mirror -f tuned.yaml --store ~/.ollama/models --to registry.example.com/models

  # Files for llama-server that were locked from this machine
  modelpin mirror -f tuned.yaml --dir ~/models --to registry.example.com/models`;

export function command(): Command {
  const command = new Command('mirror')
    .description("Copy locked pins' blobs and manifests to your own OCI registry, so that they outlive their source.")
    .requiredOption('-f, --filename <path...>', 'files, directories (recursive), or - for standard input')
    .requiredOption('--to <registry/path>', 'where the repositories go; write http:// for plain HTTP', parseTo)
    .option('--store <folder>', "an Ollama's models folder, to take blobs from before the repositories", parseStore)
    .option('--dir <folder>', "a folder with llama-server's files, to take them from first; may be repeated", parseDir)
    .option('--var <name=value>', 'the value of a Flux variable; may be repeated', parseVariable);
  return withRegistryFlags(command).addHelpText('after', DETAILS).action(mirror);
}

function parseTo(text: string): string {
  const to = text.replace(/\/+$/, '');
  const path = parseRepository(`${to}/model`)?.path;
  // As for Docker, a first part with no dot or port is not a host.
  if (!path || !/^https?:\/\/|^[^/]*[.:]|^localhost(\/|$)/.test(to)) {
    throw new InvalidArgumentError('Give HOST/PATH with no tag, such as registry.example.com/models.');
  }
  if (path !== path.toLowerCase()) throw new InvalidArgumentError('A registry takes no capitals in a path.');
  return to;
}

function parseStore(folder: string): string {
  if (existsSync(join(folder, 'blobs'))) return folder;
  throw new InvalidArgumentError(
    'It has no blobs folder that can be read. Give the models folder, such as ~/.ollama/models.',
  );
}

function parseDir(folder: string, earlier: string[] = []): string[] {
  if (statSync(folder, { throwIfNoEntry: false })?.isDirectory()) return [...earlier, folder];
  throw new InvalidArgumentError('There is no such folder.');
}

async function mirror(options: Options): Promise<void> {
  const registry = await registryFrom(options);
  const { manifests, problems } = await readManifests(options.filename, undefined, options.var ?? new Map());
  const { errors } = printProblems(problems);
  const store = options.store === undefined ? [] : [storeSource(options.store)];
  const saved = new SavedUploads(userStateDir('uploads'));
  const { signal } = new AbortController();
  const progress = createProgress();
  const tagged = new Map<string, string>();
  const additions: string[] = [];
  let [locked, failed] = [0, 0];

  for (const { kind, metadata, spec, written } of manifests) {
    if (kind !== 'PinnedModel') continue;
    const label = `${metadata.namespace}/${metadata.name}`;
    if (!isObject(written) || !written.delivery) {
      progress.finish(label, "skipped, as it has no delivery: see 'modelpin pin --lock'");
      continue;
    }
    locked++;
    try {
      if (!spec) throw new Error('its spec could not be read, as said above');
      const plan = planMirror(modelSpec.parse(spec), options.to, tagged);
      const locks = plan.versions.flatMap(({ manifest }) => ('files' in manifest ? manifest : []));
      const folders = locks.length > 0 ? (options.dir ?? []).map((dir) => folderSource(dir, locks, dir)) : [];
      const sources = [...store, ...folders, ...plan.sources.flatMap((name) => registry.sourceNamed(name) ?? [])];
      const copy = { registry, repository: plan.destination, sources, saved, signal };
      if (!(await mirrorPin(label, plan, progress, copy))) failed++;
      else if (!plan.listed) additions.push(printable(`  ${label}: ${plan.destination.name}`));
    } catch (error) {
      progress.finish(label, `failed: ${messageOf(error)}`);
      failed++;
    }
  }
  progress.close();

  if (additions.length > 0) {
    console.log(
      ["Add to each pin's delivery.repositories, and the host to allowedRegistries:", ...additions].join('\n'),
    );
  } else if (locked > 0 && failed === 0) console.log('Each pin already names its mirror.');
  if (failed > 0) throw new Error(`${failed} of ${count(locked, 'locked pin')} could not be mirrored in full`);
  if (errors > 0) throw new Error(`${count(errors, 'error')} in the files`);
  if (locked === 0) throw new Error("no pin in these files has delivery: see 'modelpin pin --lock'");
}

/** Whether the whole pin is in the mirror. An old version that its source has lost does not keep the others out. */
async function mirrorPin(label: string, plan: Plan, progress: Progress, copy: Copy): Promise<boolean> {
  const { destination, versions, problems, warning } = plan;
  let whole = problems.length === 0;
  for (const problem of problems) progress.finish(label, `failed: ${problem}`);
  if (warning) progress.finish(label, `warning: ${warning}`);
  for (const version of versions) {
    const task = `${label} ${short(version.manifest.digest)}`;
    progress.update(task, { status: `checking ${destination.name}` });
    try {
      progress.finish(task, await copyVersion(version, copy, (now) => progress.update(task, now)));
    } catch (error) {
      progress.finish(
        task,
        `failed: ${describeFailure(error, destination, 'files' in version.manifest ? '--dir' : '--store')}`,
      );
      whole = false;
    }
  }
  return whole;
}

/** A failed download names its sources. The client's errors do not say which registry they are about. */
function describeFailure(error: unknown, destination: Repository, flag: string): string {
  if (error instanceof DownloadError) return error.message + (error.reason === 'NoSource' ? `: give ${flag}` : '');
  return error instanceof DeliveryError ? `${destination.name}: ${error.message}` : messageOf(error);
}
