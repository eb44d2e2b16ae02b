import { canonicalName } from '../../core/table/model-name.ts';
import { messageOf } from '../../core/util/errors.ts';
import { type RegistryFlags, registryFrom } from '../registry-flags.ts';
import { type AccessFlags, readAccess } from './access.ts';
import { type DraftOptions, draft, type PinnableModel } from './draft.ts';
import { lock } from './lock.ts';
import { observeAll, observeEach } from './models.ts';
import { observePublished } from './published.ts';
import { OLLAMA_PORT } from './server.ts';
import { shareRepository, splitName } from './upstream.ts';

export interface PrintOptions extends Omit<DraftOptions, 'url'>, AccessFlags, RegistryFlags {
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
  const options = { ...given, url: given.url ?? `http://localhost:${OLLAMA_PORT}` };
  const { url, all, store, repository } = options;
  const { fields, access } = await readAccess(options);
  const repositoriesOf = (model: string): string[] => repository ?? [splitName(model).repository];
  const warn = (reason: string) => console.error(`warning: ${reason}`);

  const pins: PinnableModel[] = [];
  if (options.fromRegistry) {
    const registry = await registryFrom(options);
    for (const model of new Map(models.map((model) => [canonicalName(model), model])).values()) {
      pins.push(await observePublished(registry, model, repositoriesOf(model)));
    }
  } else {
    const server = { url, ...access };
    const served = await (all ? observeAll(server, warn) : observeEach(server, models));
    const sources = options.lock && { server, store, registry: await registryFrom(options) };
    for (const each of served) {
      try {
        pins.push(sources ? { ...each, lock: await lock(each, repositoriesOf(each.model), sources) } : each);
      } catch (error) {
        if (!all) throw error;
        warn(`${each.model} is pinned with no lock: ${messageOf(error)}`);
        pins.push(each);
      }
    }
  }

  const { yaml, hints } = draft(pins, { ...options, fields });
  process.stdout.write(yaml);
  for (const hint of hints) console.error(`hint: ${hint}`);
}

function checkUsage(models: string[], options: PrintOptions): void {
  const { url, service, namespace, all, name, store, repository } = options;
  if (!url && !options.fromRegistry) throw new Error('give --url with the Ollama to read, or --from-registry');
  if (all && models.length > 0) throw new Error('give models or --all, not both');
  if (!all && models.length === 0) throw new Error("give a model that 'ollama list' shows, or --all");
  if (name && (all || models.length > 1))
    throw new Error('--name is for one model: leave it out, or pin them one by one');
  if (service && namespace && namespace !== service.namespace) {
    throw new Error(`a backend lives in its Service's namespace, ${service.namespace}: leave out --namespace`);
  }
  if ((store || repository) && !options.lock) throw new Error(`--${store ? 'store' : 'repository'} needs --lock`);
  // The repository's tag would be taken for that of each model, now or at the next update.
  if (repository && (all || !shareRepository(models))) {
    throw new Error('--repository is for the tags of one model: leave it out, or pin them one by one');
  }
}
