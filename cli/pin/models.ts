import { canonicalName } from '../../core/table/model-name.ts';
import type { Access } from '../../core/upstream/access.ts';
import type { Dialer } from '../../core/upstream/dialer.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import { readTags } from '../../core/upstream/ollama-api.ts';
import { messageOf } from '../../core/util/errors.ts';
import { clip } from '../../core/util/text.ts';
import { modelName } from '../../crds/src/fields.ts';
import { ownerOf } from '../../delivery/ollama/names.ts';
import { printable } from '../printable.ts';
import { askServer, observe, type ServedModel } from './server.ts';

/** Each of these models once, however it is spelt. One that cannot be pinned is an error. */
export async function observeEach(
  dial: Dialer,
  url: string,
  models: readonly string[],
  access?: Access,
): Promise<ServedModel[]> {
  const observed = new Map<string, ServedModel>();
  for (const model of models) observed.set(canonicalName(model), await observe(dial, url, model, access));
  return [...observed.values()];
}

/** In the order of their names, so that two runs compare. One that cannot be pinned is left out, and `skip` told why. */
export async function observeAll(
  dial: Dialer,
  url: string,
  skip: (reason: string) => void,
  access?: Access,
): Promise<ServedModel[]> {
  const tags = await askServer(dial, url, readTags, access);
  const observed: ServedModel[] = [];
  // The names that delivery made are no models of their own.
  for (const key of [...tags.keys()].filter((key) => !ownerOf(key)).sort()) {
    const name = tags.get(key)?.[0]?.name ?? key;
    try {
      const { error } = modelName.safeParse(name);
      if (error) throw new Error(`its name ${error.issues[0]?.message}`);
      observed.push(await observe(dial, url, name, access));
    } catch (error) {
      // A server that fails says nothing about the model, and a list with a gap would pass for whole.
      if (error instanceof Error && error.cause instanceof UpstreamError) throw error;
      skip(printable(`${clip(name)} is left out: ${messageOf(error)}`));
    }
  }
  if (observed.length === 0) throw new Error(`${url} has no model that can be pinned: run 'ollama pull' there first`);
  return observed;
}
