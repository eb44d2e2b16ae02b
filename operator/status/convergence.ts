// How far a pin's `delivery` is: on each replica, and as a whole.
import { digestOf } from '../../core/registry/manifest.ts';
import { judgePin, short } from '../../core/upstream/pin.ts';
import type { Condition, ReplicaDelivery, TargetStatus } from '../../crds/src/status.ts';
import type { CompiledModel, CompiledTarget } from '../compile/model.ts';
import type { Problem } from '../compile/resources.ts';
import { type DeliveryProbe, deliveryKey, type Progress } from '../probes/delivery.ts';
import type { ProbeResult } from '../probes/probe.ts';
import { combine, type Pending } from './conditions.ts';
import { strayManifests } from './delivery-warnings.ts';
import type { ModelFacts, TargetFacts } from './facts.ts';
import { getAGate, listed, MAX_LISTED } from './health.ts';

export type Convergence = Pick<Condition, 'status' | 'reason' | 'message'> & {
  /** A gate is at work, or has failed. That says more than a model that is missing. */
  explains?: boolean;
};

type Place = NonNullable<CompiledTarget['value']>;

/** The gate's words for a server that failed a call. */
const SERVER_ERRORS = ['OllamaError', 'ServerError'];
/** Someone has to start llama-server again, with the pin's files. */
const RESTARTS = ['FilesMismatch', 'RestartNeeded'];
const STATES = ['Failed', 'Delivering', 'Waiting', 'Unreachable', 'NotProbed', 'Converged'];

const failure = (reason: string, message: string): Progress => ({ state: 'Failed', error: { reason, message } });
const waiting = (message: string): Progress => ({ state: 'Waiting', message });

/** How far each replica's delivery is. The failed ones come first. */
export function replicaDeliveries(model: CompiledModel, place: Place, facts: TargetFacts): ReplicaDelivery[] {
  const { deliveries = [], results } = facts.lastProbe;
  const byName = new Map(results.map((result) => [result.name, result]));
  return deliveries
    .map((answer) => ({ name: answer.name, ...progressOf(model, place, facts, answer, byName.get(answer.name)) }))
    .sort((a, b) => rank(a) - rank(b))
    .slice(0, MAX_LISTED);
}

function rank(replica: ReplicaDelivery): number {
  return hasFailed(replica) ? 0 : STATES.indexOf(replica.state);
}

/** `result` is undefined for a replica that is not ready. */
function progressOf(
  model: CompiledModel,
  { target, backend }: Place,
  { noRoomForDelivery, lastProbe }: TargetFacts,
  answer: DeliveryProbe,
  result: ProbeResult | undefined,
): Progress {
  const listing = result?.state === 'Listed' ? judgePin(target, result.runtime, result.tags).listing : undefined;
  const holds = listing?.digest === target.digests?.[0];
  const down = result && result.state !== 'Listed' && 'message' in result ? result.message : undefined;

  switch (answer.state) {
    case 'NotProbed':
      return { state: answer.state };
    case 'Unreachable':
      if (result?.state === 'Listed' && !holds) return waiting(`its gate gave no report: ${answer.message}`);
      return { state: answer.state, message: answer.message };
    case 'NotGated':
      if (holds) return { state: 'Converged' };
      if (down) return { state: 'Unreachable', message: down };
      if (!result) return waiting('it is not ready');
      return failure('NotGated', `it has no gate to deliver the model: ${getAGate(backend)}`);
    case 'Reported': {
      if (noRoomForDelivery) return failure('TableOverflow', "its gate's table has no room for spec.delivery");
      const reported = answer.pins.get(deliveryKey(model.id, target.model));
      if (!reported) return waiting("its gate does not have this pin's table yet");
      const silent =
        down !== undefined || lastProbe.notReady?.some(({ name, runtime }) => name === answer.name && !runtime);
      if (silent && reported.error && SERVER_ERRORS.includes(reported.error.reason))
        return { state: 'Unreachable', message: reported.error.message };
      if (reported.state !== 'Converged' || holds || !result) return withCause(reported, model);
      return down ? { state: 'Unreachable', message: down } : waiting('its gate has yet to repair the model');
    }
  }
}

/** A gate never sees a manifest that has another digest, so it cannot say that there is one. */
function withCause(progress: Progress, model: CompiledModel): Progress {
  const [stray] = progress.error?.reason === 'NoManifest' ? strayManifests(model) : [];
  return stray ? { ...progress, error: { reason: 'NoManifest', message: stray.message } } : progress;
}

/** A retry after a failure counts as failed too, so that the condition does not change with each try. */
function hasFailed({ state, error }: ReplicaDelivery): boolean {
  return state === 'Failed' || (state === 'Delivering' && error !== undefined);
}

/** The Converged condition. `ready` gives the cause where there is no replica. */
export function convergenceOf(targets: readonly TargetStatus[], ready: Problem & { usable: boolean }): Convergence {
  if (targets.every(({ delivery = [] }) => delivery.length === 0)) {
    const none = { reason: 'NoReplicas', message: 'no backend with a pinned digest has a replica' };
    const { reason, message } = ready.usable ? none : ready;
    return { status: 'False', reason, message };
  }

  const problems = problemsOf(targets);
  const [worst] = problems;
  if (worst) {
    const explains = worst.state === 'Failed' || worst.state === 'Delivering';
    return { status: worst.state === 'NotProbed' ? 'Unknown' : 'False', ...combine(problems), explains };
  }
  const digests = targets.flatMap(({ delivery, pinnedDigests = [] }) => (delivery ? pinnedDigests.slice(0, 1) : []));
  const message = `every replica has ${listed([...new Set(digests)].map(short), ' or ')}`;
  return { status: 'True', reason: 'Converged', message };
}

/** The replicas that hold up a generation. One that is asleep or away does not, and nor does one that cannot be asked. */
export function pendingReplicas(facts: ModelFacts, targets: readonly TargetStatus[]): Pending | undefined {
  const behind = problemsOf(targets).filter(({ state }) => state !== 'Unreachable' && state !== 'NotProbed');
  const hopeless = behind.filter(
    ({ reason, digest }) => needsEdit(reason, digest, facts) || needsRestart(reason, facts, targets),
  );
  if (hopeless.length > 0) return { ...combine(hopeless), terminal: true };
  return behind.length > 0 ? { ...combine(behind), terminal: false } : undefined;
}

/**
 * A commit that changes both a pin and its server's files has the old pod report this until the new one takes over. So
 * it does not count while a pod is starting that has not failed in that way.
 */
export function needsRestart(reason: string, facts: ModelFacts, targets: readonly TargetStatus[]): boolean {
  if (!RESTARTS.includes(reason)) return false;
  return targets.every(({ delivery = [] }, at) => {
    const failed = delivery.filter(({ error }) => error && RESTARTS.includes(error.reason)).map(({ name }) => name);
    return (facts.targets[at]?.lastProbe.notReady ?? []).every(({ name }) => failed.includes(name));
  });
}

/** The spec is asked too, since a gate reports a failure for some seconds after the edit that mends it. */
function needsEdit(reason: string, digest: string | undefined, { model, notAllowed = [] }: ModelFacts): boolean {
  if (reason === 'NoManifest') return !model.delivery?.manifests.some((text) => digestOf(text) === digest);
  if (reason === 'RegistryNotAllowed')
    return notAllowed.length > 0 && notAllowed.length === model.delivery?.repositories.length;
  return reason === 'ManifestInvalid';
}

/** The replicas that have not converged, the worst first. */
function problemsOf(targets: readonly TargetStatus[]): (Problem & { state: string; digest: string | undefined })[] {
  return targets
    .flatMap(({ backend, pinnedDigests, delivery = [] }) =>
      delivery.map((each) => ({ ...each, backend, digest: pinnedDigests?.[0] })),
    )
    .filter(({ state }) => state !== 'Converged')
    .sort((a, b) => rank(a) - rank(b))
    .map((each) => ({ ...each, reason: reasonOf(each), message: `${each.backend} (${each.name}): ${describe(each)}` }));
}

function reasonOf({ state, error }: ReplicaDelivery): string {
  return error?.reason ?? (state === 'Waiting' ? 'Delivering' : state);
}

function describe({ state, message, source, percent, error }: ReplicaDelivery): string {
  if (state === 'NotProbed') return 'the operator cannot ask it';
  if (state !== 'Delivering') return message ?? error?.message ?? 'the delivery failed';
  const progress = `delivering${source ? ` from ${source}` : ''}${percent === undefined ? '' : `, ${percent}%`}`;
  return error ? `${progress}, after: ${error.message}` : progress;
}
