// Looks at the server for one name, and gives the next step.
import type { Descriptor } from '../core/registry/manifest.ts';
import { DeliveryError } from './error.ts';
import { type Installed, installedOf } from './ollama/installed.ts';
import { ORIGINS, versionName } from './ollama/names.ts';
import type { ManagedOllama } from './ollama/server.ts';
import { type Circumstances, isWhole, nextStep, type Step, TABLE_SKEW_MS } from './plan.ts';
import type { DeliveryState } from './state.ts';
import { acceptedBlobs, accepts, type Wanted } from './wanted.ts';

export type Observer = Pick<Circumstances, 'serving' | 'trials'> & { server: ManagedOllama; versionInUse(): boolean };

/** Returns the next step and what it was planned from, and records its findings in `state`. */
export async function observe(wanted: Wanted, state: DeliveryState, observer: Observer): Promise<[Step, Installed]> {
  const { server, serving, trials, versionInUse } = observer;
  const { history } = state;
  const { swaps } = server.repairs;
  const { others } = server.names;
  const blobs = await server.inspect(blobsToInspect(server, wanted));
  // Listed afterwards, as hashing can take minutes.
  const installed = installedOf(wanted.model, await server.tags());
  // A repair takes names away for a moment, and what was seen of them meanwhile is no ground for a step.
  const { swapping } = server.repairs;
  if (server.repairs.swaps !== swaps) return observe(wanted, state, observer);
  const tag = installed.rows[0]?.digest;
  const now = Date.now();

  const tagHolds = accepts(wanted, tag) && (isWhole(blobs) || tag !== wanted.digest);
  if (!wanted.isFallback) history.saw(installed, tagHolds, wanted.digest, now);
  const { displacedAt, trials: passed } = history;
  const canServe = installed.versions.some(({ digest }) => digest === wanted.digest && passed.get(digest));
  const othersTurn = displacedAt !== undefined && (others.active || now - displacedAt < TABLE_SKEW_MS);
  state.yielding = serving && othersTurn && canServe && isWhole(blobs);
  state.holds = tagHolds || state.yielding;
  state.versions = installed.versions;
  state.kept = installed.kept.filter(({ digest }) => !accepts(wanted, digest));

  if (swapping && acceptedBlobs(wanted).some(({ digest }) => digest === swapping.digest)) {
    // This fetch waits for the repair, as it would for another pin's download of the same blob.
    return [{ kind: 'fetch', blobs: { missing: [swapping], corrupt: [] } }, installed];
  }
  const step = nextStep(wanted, installed, blobs, {
    now,
    serving,
    trials,
    history,
    versionInUse: versionInUse(),
    yielding: state.yielding,
    isOthers: (name) => others.made(name),
    readOnly: state.readOnly !== undefined,
  });
  return [step, installed];
}

/** Where Git has no manifest, the store's own tells whether the version there is whole. */
function blobsToInspect({ store }: ManagedOllama, { model, digest, manifest }: Wanted): Descriptor[] {
  if (!(manifest instanceof DeliveryError)) return manifest.blobs;
  const names = [model, ...ORIGINS.map((origin) => versionName(model, digest, origin))];
  return names.flatMap((name) => store?.under(name) ?? []).find((each) => each.digest === digest)?.layers ?? [];
}
