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

export function warningsOf(facts: ModelFacts, targets: readonly TargetStatus[]): Warning[] {
  const { clashes, overflowedIn } = facts.delivery;
  return [
    ...describeClashes(clashes),
    ...(overflowedIn.length > 0 ? [overflow(overflowedIn)] : []),
    ...deliveryWarnings(facts, targets),
    ...targets.flatMap((target, at) => [...targetWarnings(facts, target, at)]),
  ]
    .slice(0, MAX_LISTED)
    .map(({ reason, message }) => ({ reason, message: clip(message, MAX_MESSAGE) }));
}

/** One for each name lost, however many namespaces it was lost in. */
export function describeClashes(clashes: TablePresence['clashes']): Warning[] {
  return [...Map.groupBy(clashes, ({ conflict }) => describeConflict(conflict))]
    .map(([conflict, places]) => `${conflict} (in ${listed(places.map(({ namespace }) => namespace).sort())})`)
    .sort(compare)
    .map((message) => ({ reason: 'NameClash', message }));
}

function* targetWarnings(
  { model, targets, meshes = [] }: ModelFacts,
  { backend, replicas = [] }: TargetStatus,
  at: number,
): Generator<Warning> {
  const facts = targets[at];
  if (!facts || !model.value) return;
  const { tokens, admission } = model.value.context;
  const serving = replicas.filter(({ usable }) => usable);

  const trained = Math.min(...serving.flatMap(({ digest = '' }) => facts.lastProbe.trainedTokens.get(digest) ?? []));
  if (tokens > trained) {
    yield {
      reason: 'WindowTooLarge',
      message: `${backend}: context.tokens is ${tokens}, but the model was trained on ${trained}, and Ollama uses no more`,
    };
  }

  const conflicting = facts.sameWeights.flatMap(({ id, value }) =>
    value && value.context.tokens !== tokens ? [`${id} (${value.context.tokens})`] : [],
  );
  if (conflicting.length > 0) {
    yield {
      reason: 'WindowConflict',
      message: `${backend}: the same model has another window in ${listed(conflicting.sort())}, and each switch reloads it`,
    };
  }

  const { target, backend: server } = model.targets[at]?.value ?? {};
  for (const mesh of meshes) {
    if (!target?.digests || !server || server.gate || !partsRequests(mesh, server)) continue;
    yield { reason: 'MeshRefused', message: `${backend}: meshed pods do not use it, as ${meshRefusal(mesh)}` };
  }
  if (target) {
    for (const { reason, message } of runnerWarnings(model.value, target, facts)) {
      yield { reason, message: `${backend}: ${message}` };
    }
  }

  const old = serving.flatMap(({ name, runtime }) =>
    runtime && !refusesOverflow(runtime) ? [`${name} (${runtime})`] : [],
  );
  if (admission === 'Exact' && old.length > 0) {
    yield {
      reason: 'ConservativeFallback',
      message: `${backend}: admission is Conservative on ${listed(old)}, as Ollama before 0.12.6 cannot refuse an overflow`,
    };
  }
}

function* runnerWarnings(
  { defaults }: Pick<Model, 'defaults'>,
  target: Target,
  { lastProbe, sameWeights }: TargetFacts,
): Generator<Warning> {
  const loadsOtherwise = ({ backend, runnerOptions }: Target) =>
    backend === target.backend && !isDeepStrictEqual(runnerOptions, target.runnerOptions);
  const conflicting = sameWeights.filter(({ value }) => value?.targets.some(loadsOtherwise)).map(({ id }) => id);
  if (conflicting.length > 0) {
    yield {
      reason: 'RunnerOptionsConflict',
      message: `the same model has other runnerOptions in ${listed(conflicting.sort())}, and each switch reloads it`,
    };
  }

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
    yield {
      reason: 'MlxRunner',
      message: `on ${listed(mlx)} the model may run on MLX, which ignores format, stop and num_ctx; ${passedOver}`,
    };
  }

  const several = onPin.find(({ listing }) => isManifestList(listing));
  if (several) {
    yield {
      reason: 'SeveralManifests',
      message: `on ${several.name} the name has several manifests (${describeRows(several.listing)}), and Ollama does not say which one answers`,
    };
  }
}
