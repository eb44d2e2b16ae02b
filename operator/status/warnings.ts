import { isDeepStrictEqual } from 'node:util';
import { meshRefusal, partsRequests } from '../../core/table/mesh.ts';
import type { Model, Target } from '../../core/table/table.ts';
import { describeRows, isManifestList, judgePin, refusesOverflow, runsOnMlx } from '../../core/upstream/pin.ts';
import { clip } from '../../core/util/text.ts';
import type { TargetStatus, Warning } from '../../crds/src/status.ts';
import { compare, describeConflict } from '../compile/claims.ts';
import type { TablePresence } from '../tables/snapshot.ts';
import { overflow } from './conditions.ts';
import { deliveryWarnings } from './delivery-warnings.ts';
import type { ModelFacts, TargetFacts } from './facts.ts';
import { listed, MAX_LISTED, MAX_MESSAGE } from './health.ts';
import { describeLeftGpu } from './placement.ts';

export function warningsOf(facts: ModelFacts, targets: readonly TargetStatus[]): Warning[] {
  const { clashes, overflowedIn } = facts.delivery;
  return [
    ...describeClashes(clashes),
    ...(overflowedIn.length > 0 ? [overflow(overflowedIn)] : []),
    ...deliveryWarnings(facts, targets),
    ...targets.flatMap((target, at) =>
      Array.from(targetWarnings(facts, target, at), ([reason, text]) => ({
        reason,
        message: `${target.backend}: ${text}`,
      })),
    ),
  ]
    .slice(0, MAX_LISTED)
    .map(({ reason, message }) => ({ reason, message: clip(message, MAX_MESSAGE) }));
}

/** A warning for each name that the model lost, however many namespaces it was lost in. */
export function describeClashes(clashes: TablePresence['clashes']): Warning[] {
  return [...Map.groupBy(clashes, ({ conflict }) => describeConflict(conflict))]
    .map(([conflict, places]) => `${conflict} (in ${listed(places.map(({ namespace }) => namespace).sort())})`)
    .sort(compare)
    .map((message) => ({ reason: 'NameClash', message }));
}

/** A warning about one target, before its backend's name is put in front. */
type Finding = [reason: string, message: string];

function* targetWarnings(
  { model, targets, meshes = [] }: ModelFacts,
  status: TargetStatus,
  at: number,
): Generator<Finding> {
  const facts = targets[at];
  const compiled = model.targets[at]?.value;
  if (!facts || !compiled || !model.value) return;
  const { target, backend } = compiled;
  const { tokens, admission } = model.value.context;
  const serving = status.replicas?.filter(({ usable }) => usable) ?? [];

  const trained = Math.min(...serving.flatMap(({ digest = '' }) => facts.lastProbe.trainedTokens.get(digest) ?? []));
  if (tokens > trained) {
    const limit =
      backend.protocol === 'LlamaServer'
        ? `llama-server gives a request ${trained}: the model was trained on no more, or --ctx-size leaves no more for each slot`
        : `the model was trained on ${trained}, and Ollama uses no more`;
    yield ['WindowTooLarge', `context.tokens is ${tokens}, but ${limit}`];
  }

  const otherWindows = facts.sameWeights.flatMap(({ id, value }) =>
    value && value.context.tokens !== tokens ? [`${id} (${value.context.tokens})`] : [],
  );
  if (otherWindows.length > 0) yield ['WindowConflict', reloads('another window', otherWindows)];

  for (const mesh of meshes) {
    if (!target.digests || backend.gate || !partsRequests(mesh, backend)) continue;
    yield ['MeshRefused', `meshed pods do not use it, as ${meshRefusal(mesh)}`];
  }
  if (backend.protocol !== 'Ollama') return;
  const leftGpu = describeLeftGpu(status.replicas);
  if (leftGpu) yield ['LeftGpu', leftGpu];
  yield* runnerWarnings(model.value, target, facts);

  const old = serving.flatMap(({ name, runtime }) =>
    runtime && !refusesOverflow(runtime) ? [`${name} (${runtime})`] : [],
  );
  if (admission === 'Exact' && old.length > 0) {
    const message = `admission is Conservative on ${listed(old)}, as Ollama before 0.12.6 cannot refuse an overflow`;
    yield ['ConservativeFallback', message];
  }
}

function* runnerWarnings(
  { defaults }: Pick<Model, 'defaults'>,
  target: Target,
  { lastProbe, sameWeights }: TargetFacts,
): Generator<Finding> {
  const loadsOtherwise = ({ backend, runnerOptions }: Target) =>
    backend === target.backend && !isDeepStrictEqual(runnerOptions, target.runnerOptions);
  const conflicting = sameWeights.filter(({ value }) => value?.targets.some(loadsOtherwise)).map(({ id }) => id);
  if (conflicting.length > 0) yield ['RunnerOptionsConflict', reloads('other runnerOptions', conflicting)];

  const onPin = lastProbe.results.flatMap((probeResult) => {
    if (probeResult.state !== 'Listed') return [];
    const { listing, drift } = judgePin(target, probeResult.runtime, probeResult.tags);
    return drift ? [] : [{ name: probeResult.name, listing }];
  });

  const mlx = onPin.filter(({ listing }) => runsOnMlx(listing)).map(({ name }) => name);
  if (mlx.length > 0) {
    const passedOver = defaults?.stop?.length
      ? 'defaults.stop keeps requests from it: remove that'
      : 'requests with format or stop are not sent there';
    const cause = `on ${listed(mlx)} the model may run on MLX, which ignores format, stop and num_ctx`;
    yield ['MlxRunner', `${cause}; ${passedOver}`];
  }

  const several = onPin.find(({ listing }) => isManifestList(listing));
  if (several) {
    const cause = `on ${several.name} the name has several manifests (${describeRows(several.listing)})`;
    yield ['SeveralManifests', `${cause}, and Ollama does not say which one answers`];
  }
}

function reloads(difference: string, pins: string[]): string {
  return `the same model has ${difference} in ${listed(pins.sort())}, and each switch reloads it`;
}
