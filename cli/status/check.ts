import { where } from './cluster-state.ts';
import type { BackendReport, ModelReport, Report } from './report.ts';

/** Why `--check` fails. A report that is empty or out of date proves nothing, so it fails too. */
export function failures({ namespace, models, backends, operator, gates }: Report): string[] {
  const unhealthy = [...models, ...backends]
    .filter((resource) => resource.state !== 'Ready' && !onlySuspended(resource))
    .map(({ namespace, name, state, reason }) => `${namespace}/${name} is ${state} (${reason})`);
  return [
    ...(models.length === 0 ? [`there is no model ${where(namespace)}`] : []),
    ...unhealthy,
    ...(gates?.missing ?? []).map(
      ({ namespace, pod }) => `pod ${namespace}/${pod} has the label of a gate, and no gate`,
    ),
    ...(gates?.mislabelled ?? []).map(
      ({ namespace, pod }) => `the gate label of pod ${namespace}/${pod} names no backend`,
    ),
    ...(operator?.readyReplicas === 0 ? ['no replica of the operator is ready'] : []),
  ];
}

/** A backend is suspended on purpose. A model that is left with no other is NotReady, and still fails. */
function onlySuspended(resource: ModelReport | BackendReport): boolean {
  if (!('targets' in resource)) return resource.reason === 'Suspended';
  const active = resource.targets.filter(({ reason }) => reason !== 'Suspended');
  return (
    resource.state === 'Degraded' &&
    !isBehind(resource) &&
    active.every(({ usable, replicas }) => usable && replicas.every((replica) => replica.usable))
  );
}

/** As the Reconciling condition has it, which the state Degraded hides. */
function isBehind({ targets }: ModelReport): boolean {
  return targets.some(({ delivery }) =>
    delivery.some(({ state }) => ['Waiting', 'Delivering', 'Failed'].includes(state)),
  );
}
