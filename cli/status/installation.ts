import type { V1Deployment, V1Pod } from '@kubernetes/client-node';
import { GATE_LABEL, GATE_NAME } from '../../core/table/gate.ts';
import { type ClusterState, OPERATOR_SELECTOR } from './cluster-state.ts';

const OPERATOR_CONTAINER = 'operator';
const SIDECAR_CONTAINER = 'modelpin';

export type Installation = ReturnType<typeof inspectInstallation>;
type OperatorReport = ReturnType<typeof reportOperator>[number];

/** A pod with the image of its sidecar or gate, or with the backend that its gate label names. */
export type PodReport = { namespace: string; pod: string } & ({ image: string } | { backend: string });

/** The part of a report that is about modelpin itself. A part that could not be read is null, and a note says why. */
export function inspectInstallation(state: ClusterState) {
  const { pods, deployments } = state;
  const operators = deployments.items?.flatMap(reportOperator) ?? [];
  const operator = operators.length === 1 ? operators[0] : undefined;
  const wanted = operator?.sidecarImage;
  const sidecars = pods.items?.filter((pod) => imageOf(pod, SIDECAR_CONTAINER));
  const doubt = deployments.failure ?? doubtAbout(operators);

  const notes = [
    doubt && `sidecar images are not compared: ${doubt}`,
    pods.failure && `sidecars are not shown: ${pods.failure}`,
    operator?.readyReplicas === 0 && 'no replica of the operator is ready, so this report may be out of date',
  ];
  return {
    operator: operator ?? null,
    sidecars: sidecars ? countPods(sidecars, SIDECAR_CONTAINER, wanted) : null,
    gates: reportGates(state, wanted),
    notes: notes.filter((note) => typeof note === 'string'),
  };
}

function reportGates({ gatePods: { items }, backends }: ClusterState, wanted: string | null | undefined) {
  if (!items) return null;
  const known = new Set(backends.map(({ metadata }) => `${metadata.namespace}/${metadata.name}`));
  const labelled = (pod: V1Pod) => ({ ...identify(pod), backend: pod.metadata?.labels?.[GATE_LABEL] ?? '' });
  return {
    ...countPods(items, GATE_NAME, wanted),
    missing: items.filter((pod) => !imageOf(pod, GATE_NAME)).map(labelled),
    mislabelled: items.map(labelled).filter(({ namespace, backend }) => !known.has(`${namespace}/${backend}`)),
  };
}

/** `outdated` lists the pods whose container has another image than `wanted`, and is null if that is unknown. */
function countPods(pods: readonly V1Pod[], container: string, wanted: string | null | undefined) {
  const outdated = pods.flatMap((pod) => {
    const image = imageOf(pod, container);
    return image && image !== wanted ? { ...identify(pod), image } : [];
  });
  return { pods: pods.length, outdated: wanted ? outdated : null };
}

function doubtAbout(operators: readonly OperatorReport[]): string | undefined {
  const names = operators.map(({ namespace, name }) => `${namespace}/${name}`).join(', ');
  if (operators.length === 0)
    return `found no operator among the Deployments labelled ${OPERATOR_SELECTOR}; unless one runs elsewhere, all of this report is out of date`;
  if (operators.length > 1) return `a cluster takes one operator, and this one has ${names}`;
  return operators[0]?.sidecarImage ? undefined : `${names} has no --sidecar-image`;
}

/** `sidecarImage` is the image that the operator gives to new pods. */
function reportOperator({ metadata: { namespace = '', name = '' } = {}, spec, status }: V1Deployment) {
  const container = spec?.template.spec?.containers.find(({ name }) => name === OPERATOR_CONTAINER);
  if (!container) return [];
  const sidecarImage = container.args?.join(' ').match(/--sidecar-image[= ](\S+)/)?.[1] ?? null;
  return [{ namespace, name, replicas: spec?.replicas ?? 1, readyReplicas: status?.readyReplicas ?? 0, sidecarImage }];
}

function identify({ metadata }: V1Pod): { namespace: string; pod: string } {
  return { namespace: metadata?.namespace ?? '', pod: metadata?.name ?? '' };
}

function imageOf({ spec }: V1Pod, container: string): string | undefined {
  return spec?.initContainers?.find(({ name }) => name === container)?.image;
}
