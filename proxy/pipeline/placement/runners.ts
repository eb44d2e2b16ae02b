import type { Launches } from '../../../core/upstream/launches.ts';
import { type LoadedModel, readLoaded, readTags } from '../../../core/upstream/ollama-api.ts';
import { rowsOf } from '../../../core/upstream/pin.ts';
import { launchedBy } from '../../../core/upstream/placement.ts';
import type { HttpClient } from '../../../core/upstream/short-reply.ts';
import type { PinnedConnection } from '../pinned-connection.ts';
import { scopeOf, UNTIL_LOADED } from '../shared-runner.ts';

export interface Runners {
  /** Those that hold the model's weights. */
  own: LoadedModel[];
  /** If it has none: those whose tag has gone, and which may hold any weights. */
  untagged: LoadedModel[];
}

/** Ollama finds a runner by its weights, and lists it as whichever model launched it. The caller limits the time. */
export async function findRunners(client: HttpClient, pinned: PinnedConnection, launches: Launches): Promise<Runners> {
  const { listing } = pinned.check;
  if (!listing) return { own: [], untagged: [] };
  const loaded = await readLoaded(client, UNTIL_LOADED);
  const own = launchedBy(listing, loaded);
  if (own.length > 0 || loaded.length === 0) return { own, untagged: [] };

  const scope = scopeOf(pinned);
  const launch = await launches.ofName(client, scope, rowsOf(listing));
  if (!launch) return { own, untagged: [] };
  const isUnknown = ({ digest }: LoadedModel) => launches.known(scope, digest) === undefined;
  const onWeights = () => loaded.filter(({ digest }) => launches.known(scope, digest)?.weights === launch.weights);
  if (onWeights().length === 0 && loaded.some(isUnknown)) {
    const tags = await readTags(client);
    for (const runner of loaded.filter(isUnknown)) await launches.ofRunner(client, scope, runner, tags);
  }
  return { own: onWeights(), untagged: onWeights().length > 0 ? [] : loaded.filter(isUnknown) };
}
