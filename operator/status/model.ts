import { short } from '../../core/upstream/pin.ts';
import type { Health, ModelStatus, TargetStatus } from '../../crds/src/status.ts';
import type { CompiledModel, CompiledTarget } from '../compile/model.ts';
import type { Problem } from '../compile/resources.ts';
import { combine, commonStatus, deliveryHealth, isTerminal, pendingTable, type StatusContext } from './conditions.ts';
import { convergenceOf, needsRestart, pendingReplicas, replicaDeliveries } from './convergence.ts';
import type { ModelFacts, TargetFacts } from './facts.ts';
import { backendHealth, countUsable, listReplicas, replicaStatus, unusable, usable } from './health.ts';
import { withPlacement } from './placement.ts';
import { describeClashes, warningsOf } from './warnings.ts';

/** The status of a PinnedModel. The same facts give the same status, so a steady cluster needs no write. */
export function summariseModel(facts: ModelFacts, context: StatusContext): ModelStatus {
  const { model, delivery } = facts;
  const targets = model.targets.map((target, at) => targetStatus(model, target, facts.targets[at], facts.stored));
  const faults = targets.length === 0 && model.problem ? [model.problem] : targets.flatMap(faultsOf);
  const [clash] = describeClashes(
    delivery.clashes.filter(({ conflict }) => conflict.name && conflict.name === model.names[0]),
  );
  const health = modelHealth(targets, faults);
  const converged = model.delivery && convergenceOf(targets, health);
  const cause = clash ?? (!health.usable && converged?.explains ? converged : undefined);
  const ready = cause ? unusable(cause) : health;
  const behind = pendingReplicas(facts, targets);
  const isHopeless = faults.every((fault) => isTerminal(fault) || needsRestart(fault.reason, facts, targets));
  const terminal = clash !== undefined || isHopeless || behind?.terminal === true;
  const pending = ready.usable ? (behind ?? pendingTable(delivery, context)) : { ...ready, terminal };
  const delivered = deliveryHealth(delivery);
  const warnings = warningsOf(facts, targets);

  const headline = [
    !ready.usable && ready,
    converged?.explains === true && converged,
    faults.length > 0 && combine(faults),
    !delivered.usable && delivered,
    converged?.status === 'False' && converged,
  ];
  const summary = headline.find((problem) => problem !== false)?.message ?? describeHealthy(ready, warnings);
  return {
    ...commonStatus({ ready, pending, faults, delivery, converged, summary, warnings }, context),
    shortDigest: shortDigest(model),
    usableTargets: countUsable(targets),
    targets: targets.map((target) => ({ ...target, replicas: target.replicas && listReplicas(target.replicas) })),
  };
}

/** A target's unusable replicas, each by name; or the target itself, if the fault lies with none of them. */
export function faultsOf(target: TargetStatus): Problem[] {
  const { backend, reason, message, replicas = [] } = target;
  if (replicas.length === 0 || reason === 'Suspended') {
    return target.usable ? [] : [{ reason, message: `${backend}: ${message}` }];
  }
  return replicas
    .filter((replica) => !replica.usable)
    .map(({ name, reason, message }) => ({ reason, message: `${backend} (${name}): ${message}` }));
}

function targetStatus(
  model: CompiledModel,
  { name, value, problem }: CompiledTarget,
  facts: TargetFacts | undefined,
  stored: ModelStatus | undefined,
): TargetStatus {
  if (problem) return { backend: name, ...unusable(problem) };
  const { target, backend } = value;
  const results = facts?.lastProbe.results ?? [];
  const replicas = results.map((result) =>
    withPlacement(replicaStatus(result, backend, target), result, value, stored),
  );
  const isDelivered = facts && model.delivery && target.digests && !backend.suspend;
  return {
    backend: name,
    model: target.model,
    ...backendHealth(replicas, backend),
    pinnedDigests: target.digests ?? undefined,
    pinnedRuntime: backend.runtimeVersion,
    replicas,
    delivery: isDelivered ? replicaDeliveries(model, value, facts) : undefined,
  };
}

function modelHealth(targets: readonly TargetStatus[], faults: readonly Problem[]): Health {
  const serving = targets.filter((target) => target.usable);
  // The weakest assurance among them: a request may land on any.
  const weakest = ['Unverified', 'NotProbed', 'Verified'].find((reason) => serving.some((t) => t.reason === reason));
  return weakest ? usable(weakest, `${countUsable(targets)} targets usable`) : unusable(combine(faults));
}

function describeHealthy({ reason }: Health, warnings: readonly Problem[]): string {
  const flags = [...new Set(warnings.map((warning) => warning.reason))];
  return flags.length > 0 ? `${reason}; see warnings: ${flags.join(', ')}` : reason;
}

function shortDigest({ value }: CompiledModel): string | undefined {
  const digest = value?.digest ?? value?.targets.find(({ digests }) => digests)?.digests?.[0];
  return digest && short(digest);
}
