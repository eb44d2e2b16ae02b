import { ROLES } from '../../core/llama/lock.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import { messageOf } from '../../core/util/errors.ts';
import { LLAMA_SERVER_PORT, OLLAMA_PORT } from '../../core/util/ports.ts';
import { printable } from '../printable.ts';
import { type RegistryFlags, registryFrom } from '../registry-flags.ts';
import { type AccessFlags, readAccess } from './access.ts';
import { type DraftOptions, draft, hasFiles, type PinnableModel } from './draft.ts';
import { type FileFlags, lockFiles } from './files/lock-files.ts';
import { filesAtGate, lock } from './lock.ts';
import { observeAll, observeEach } from './models.ts';
import { observePublished } from './published.ts';
import { withPort } from './server.ts';
import { shareRepository, splitName } from './upstream.ts';

export interface PrintOptions extends Omit<DraftOptions, 'url'>, AccessFlags, RegistryFlags, FileFlags {
  /** As it was typed. */
  url?: string;
  all?: boolean;
  lock?: boolean;
  fromRegistry?: boolean;
  store?: string;
  repository?: string[];
}

/** Prints the resources on standard output, and hints on standard error. */
export async function printPins(models: string[], given: PrintOptions): Promise<void> {
  checkUsage(models, given);
  const options: PrintOptions & DraftOptions = {
    ...given,
    url: withPort(given.url ?? 'localhost', given.weights ? LLAMA_SERVER_PORT : OLLAMA_PORT),
    protocol: given.weights ? 'LlamaServer' : undefined,
  };
  const { url, all, store, repository } = options;
  const { fields, access } = await readAccess(options);
  const repositoriesOf = (model: string): string[] => repository ?? [splitName(model).repository];
  const warn = (reason: string) => console.error(`warning: ${reason}`);

  const pins: PinnableModel[] = [];
  if (options.weights) {
    const { hub } = await registryFrom(options);
    for (const model of models) pins.push(await lockFiles(model, options, hub, repository).catch(inPlainText));
  } else if (options.fromRegistry) {
    const registry = await registryFrom(options);
    for (const model of new Map(models.map((model) => [canonicalName(model), model])).values()) {
      pins.push(await observePublished(registry, model, repositoriesOf(model)));
    }
  } else {
    const server = { url, ...access };
    const served = await (all ? observeAll(server, warn) : observeEach(server, models));
    const sources = options.lock && { server, store, registry: await registryFrom(options) };
    for (const each of served) {
      // With or without --lock, since a pin on llama-server is of no use without it.
      const manifest = await filesAtGate(each, server);
      if (manifest) {
        const files = { manifest, repositories: repository ?? [], published: true };
        const hints = repository ? [] : ['a gate does not tell where its files came from: add delivery.repositories'];
        pins.push({ ...each, lock: files, hints });
        continue;
      }
      try {
        pins.push(sources ? { ...each, lock: await lock(each, repositoriesOf(each.model), sources) } : each);
      } catch (error) {
        if (!all) throw error;
        warn(`${each.model} is pinned with no lock: ${messageOf(error)}`);
        pins.push(each);
      }
    }
  }

  const { yaml, hints } = draft(pins, {
    ...options,
    fields,
    protocol: pins.some(hasFiles) ? 'LlamaServer' : undefined,
  });
  process.stdout.write(yaml);
  for (const hint of hints) console.error(`hint: ${printable(hint)}`);
}

/** The names of files are the hub's to choose. */
function inPlainText(cause: unknown): never {
  throw new Error(printable(messageOf(cause)), { cause });
}

function checkUsage(models: string[], options: PrintOptions): void {
  const { url, service, namespace, all, name, store, repository, weights } = options;
  const companion = ROLES.find((role) => options[role] !== undefined);
  if (companion && !weights) throw new Error(`--${companion} needs --weights`);
  if (weights && models.length !== 1) throw new Error('give the one name that clients will ask for, such as qwen3:8b');
  if (!url && !options.fromRegistry && !weights)
    throw new Error('give --url with the Ollama to read, or --from-registry, or --weights for llama-server');
  if (all && models.length > 0) throw new Error('give models or --all, not both');
  if (!all && models.length === 0) throw new Error("give a model that 'ollama list' shows, or --all");
  if (name && (all || models.length > 1))
    throw new Error('--name is for one model: leave it out, or pin them one by one');
  if (service && namespace && namespace !== service.namespace) {
    throw new Error(`a backend lives in its Service's namespace, ${service.namespace}: leave out --namespace`);
  }
  if ((store || repository) && !options.lock && !weights)
    throw new Error(`--${store ? 'store' : 'repository'} needs --lock`);
  // The repository's tag would be taken for that of each model, now or at the next update.
  if (repository && (all || !shareRepository(models))) {
    throw new Error('--repository is for the tags of one model: leave it out, or pin them one by one');
  }
}
