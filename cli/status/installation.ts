import type { V1Deployment, V1Pod } from '@kubernetes/client-node';
import { GATE_LABEL, GATE_NAME } from '../../core/table/gate.ts';
import { type ClusterState, OPERATOR_SELECTOR } from './cluster-state.ts';

const OPERATOR_CONTAINER = 'operator';
const SIDECAR_CONTAINER = 'modelpin';

/** The part of a report that is about modelpin itself. What could not be learned is null, and a note says why. */
export interface Installation {
  operator: OperatorReport | null;
  sidecars: { pods: number; outdated: SidecarReport[] | null } | null;
  gates: { pods: number; outdated: SidecarReport[] | null; missing: LabelledPod[]; mislabelled: LabelledPod[] } | null;
  notes: string[];
}

export interface LabelledPod {
  namespace: string;
  pod: string;
  /** What its gate label says. */
  backend: string;
}

export interface OperatorReport {
  namespace: string;
  name: string;
  replicas: number;
  readyReplicas: number;
  /** What it gives to new pods. */
  sidecarImage: string | null;
}

export interface SidecarReport {
  namespace: string;
  pod: string;
  image: string;
}

export function inspectInstallation(state: ClusterState): Installation {
  const { pods, deployments } = state;
  const operators = deployments.items?.flatMap(reportOperator) ?? [];
  const operator = operators.length === 1 ? operators[0] : undefined;
  const wanted = operator?.sidecarImage;
  const sidecars = pods.items?.flatMap(reportSidecar);
  const doubt = deployments.failure ?? doubtAbout(operators);

  const notes = [
    doubt && `sidecar images are not compared: ${doubt}`,
    pods.failure && `sidecars are not shown: ${pods.failure}`,
    operator?.readyReplicas === 0 && 'no replica of the operator is ready, so this report may be out of date',
  ];
  return {
    operator: operator ?? null,
    sidecars: sidecars
      ? { pods: sidecars.length, outdated: wanted ? sidecars.filter(({ image }) => image !== wanted) : null }
      : null,
    gates: reportGates(state, wanted),
    notes: notes.filter((note) => typeof note === 'string'),
  };
}

function reportGates({ gatePods, backends }: ClusterState, wanted: string | null | undefined): Installation['gates'] {
  if (!gatePods.items) return null;
  const known = new Set(backends.map(({ metadata }) => `${metadata.namespace}/${metadata.name}`));
  const all = gatePods.items.map(({ metadata: { namespace = '', name = '', labels = {} } = {}, spec }) => ({
    labelled: { namespace, pod: name, backend: labels[GATE_LABEL] ?? '' },
    image: spec?.initContainers?.find(({ name }) => name === GATE_NAME)?.image,
  }));
  const gates = all.flatMap(({ labelled: { namespace, pod }, image }) => (image ? { namespace, pod, image } : []));
  return {
    pods: all.length,
    outdated: wanted ? gates.filter(({ image }) => image !== wanted) : null,
    missing: all.flatMap(({ labelled, image }) => (image ? [] : labelled)),
    mislabelled: all
      .map(({ labelled }) => labelled)
      .filter(({ namespace, backend }) => !known.has(`${namespace}/${backend}`)),
  };
}

function doubtAbout(operators: readonly OperatorReport[]): string | undefined {
  const names = operators.map(({ namespace, name }) => `${namespace}/${name}`).join(', ');
  if (operators.length === 0)
    return `found no operator among the Deployments labelled ${OPERATOR_SELECTOR}; unless one runs elsewhere, all of this report is out of date`;
  if (operators.length > 1) return `a cluster takes one operator, and this one has ${names}`;
  return operators[0]?.sidecarImage ? undefined : `${names} has no --sidecar-image`;
}

function reportOperator({
  metadata: { namespace = '', name = '' } = {},
  spec,
  status,
}: V1Deployment): OperatorReport[] {
  const container = spec?.template.spec?.containers.find(({ name }) => name === OPERATOR_CONTAINER);
  if (!container) return [];
  const sidecarImage = container.args?.join(' ').match(/--sidecar-image[= ](\S+)/)?.[1] ?? null;
  return [{ namespace, name, replicas: spec?.replicas ?? 1, readyReplicas: status?.readyReplicas ?? 0, sidecarImage }];
}

function reportSidecar({ metadata: { namespace = '', name = '' } = {}, spec }: V1Pod): SidecarReport[] {
  const image = spec?.initContainers?.find(({ name }) => name === SIDECAR_CONTAINER)?.image;
  return image ? [{ namespace, pod: name, image }] : [];
}
