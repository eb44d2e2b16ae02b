import { canonicalName } from '../../core/table/model-name.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import { readTags } from '../../core/upstream/ollama-api.ts';
import { messageOf } from '../../core/util/errors.ts';
import { clip } from '../../core/util/text.ts';
import { modelName } from '../../crds/src/fields.ts';
import { ownerOf } from '../../delivery/ollama/names.ts';
import { printable } from '../printable.ts';
import { askServer, observe, type ServedModel, type ServerUrl } from './server.ts';

/** Each of these models once, however it is spelt. One that cannot be pinned is an error. */
export async function observeEach(server: ServerUrl, models: readonly string[]): Promise<ServedModel[]> {
  const observed = new Map<string, ServedModel>();
  for (const model of models) observed.set(canonicalName(model), await observe(server, model));
  return [...observed.values()];
}

/** Sorted by name, so that two runs compare. A model that cannot be pinned is left out, and `skip` is told why. */
export async function observeAll(server: ServerUrl, skip: (reason: string) => void): Promise<ServedModel[]> {
  const tags = await askServer(server, readTags);
  const observed: ServedModel[] = [];
  // The names that delivery made are no models of their own.
  for (const key of [...tags.keys()].filter((key) => !ownerOf(key)).sort()) {
    const name = tags.get(key)?.[0]?.name ?? key;
    try {
      const { error } = modelName.safeParse(name);
      if (error) throw new Error(`its name ${error.issues[0]?.message}`);
      observed.push(await observe(server, name));
    } catch (error) {
      // A server that fails says nothing about the model, and a list with a gap would pass for whole.
      if (error instanceof Error && error.cause instanceof UpstreamError) throw error;
      skip(printable(`${clip(name)} is left out: ${messageOf(error)}`));
    }
  }
  if (observed.length > 0) return observed;
  throw new Error(`${server.url} has no model that can be pinned: run 'ollama pull' there first`);
}
