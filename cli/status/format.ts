import { abbreviator, serverName, short } from '../../core/upstream/pin.ts';
import { formatBytes } from '../../core/util/bytes.ts';
import type { Health, KeptStatus, UnpinnedStatus } from '../../crds/src/status.ts';
import { count } from '../manifests/problem.ts';
import { printable } from '../printable.ts';
import { where } from './cluster-state.ts';
import type { Installation, PodReport } from './installation.ts';
import type {
  BackendReport,
  DeliveryReport,
  ModelReport,
  ReplicaReport,
  Report,
  ResourceReport,
  TargetReport,
} from './report.ts';
import { type Branch, drawTree } from './tree.ts';

const MARKS = { Ready: '✓', Reconciling: '↓', Degraded: '!', NotReady: '✗', Stalled: '✗', Pending: '?' };

/** After an upgrade, every pod is outdated. */
const MAX_PODS = 20;

export const FORMATS = { tree: formatTree, json: formatJson };

export function formatTree(report: Report): string {
  const { namespace, models, backends, notes } = report;
  const hint = namespace ? '; shared ones live in other namespaces: try -A' : '';
  const branches = models.map((model) => modelBranch(model, backends));
  const sections = [
    models.length > 0 ? drawTree('Models', branches) : printable(`No models ${where(namespace)}${hint}`),
    backends.length > 0 && drawTree('Backends', backends.map(backendBranch)),
    describeInstallation(report),
    notes.map((note) => printable(`Note: ${note}`)).join('\n'),
  ];
  return sections.filter(Boolean).join('\n\n');
}

/** JSON leaves most invisible characters as they are. Escaped, they read back the same. */
export function formatJson(report: object): string {
  const escaped = (unit: string): string => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`;
  return JSON.stringify(report, null, 2).replace(/[^\n -~]/g, escaped);
}

function modelBranch(model: ModelReport, backends: BackendReport[]): Branch {
  const { converged, targets } = model;
  const convergence = converged && (converged.status === 'True' ? 'converged' : `not converged (${converged.reason})`);
  const facts = join(', ', model.model, count(model.contextTokens, 'token'), convergence);
  const inDeliveries = converged?.reason === model.reason && targets.some(({ delivery }) => delivery.length > 0);
  const near = backends.filter(({ namespace }) => namespace === model.namespace);
  const branches = targets.map((each) => targetBranch(each, near.find(({ name }) => name === each.backend)?.protocol));
  return resourceBranch(model, facts, branches, inDeliveries || explains(targets, model.reason));
}

function backendBranch(backend: BackendReport): Branch {
  const { protocol, pinnedRuntime, address, priority, replicas } = backend;
  const facts = `${join(' ', protocol, pinnedRuntime && `pinned to ${pinnedRuntime}`, address && `at ${address}`)}, priority ${priority}`;
  return resourceBranch(
    backend,
    facts,
    [...replicas.map((replica) => replicaBranch(replica, protocol, short)), ...backend.unpinned.map(unpinnedBranch)],
    explains(replicas, backend.reason),
  );
}

function resourceBranch(resource: ResourceReport, facts: string, branches: Branch[], explained: boolean): Branch {
  const { namespace, name, state, reason, message, warnings } = resource;
  const cause = state === 'Ready' || explained ? [] : [{ cells: [`${reason}: ${message}`] }];
  return {
    cells: [`${MARKS[state]} ${namespace}/${name}`, state, facts],
    children: [
      ...cause,
      ...branches,
      ...warnings.map((warning) => ({ cells: [`warning: ${warning.reason}: ${warning.message}`] })),
    ],
  };
}

function targetBranch(target: TargetReport, protocol: string | undefined): Branch {
  const { backend, usable, reason, message, model, pinnedDigests, replicas, delivery } = target;
  const mark = usable && replicas.some((replica) => !replica.usable) ? MARKS.Degraded : markOf(target);
  const show = abbreviator([...pinnedDigests, ...replicas.flatMap(({ digest }) => digest ?? [])]);
  const pin = pinnedDigests.length > 0 ? `pinned to ${pinnedDigests.map(show).join(' or ')}` : 'unverified';
  const cause = !usable && !explains(replicas, reason) && `${reason}: ${message}`;
  return {
    cells: [`${mark} ${backend}`, join('; ', model && `${model} ${pin}`, cause)],
    children: [
      ...replicas.map((replica) => replicaBranch(replica, protocol, show)),
      ...delivery
        .filter(({ state, error, kept }) => state !== 'Converged' || error || kept.length > 0)
        .map(deliveryBranch),
    ],
  };
}

function deliveryBranch({ name, state, message, source, percent, bytesTotal, error, kept }: DeliveryReport): Branch {
  const progress = percent !== null && `${percent}% of ${formatBytes(bytesTotal ?? 0)}`;
  const facts = join(
    '; ',
    join(' ', progress, source && `from ${source}`),
    message,
    error && !(error.reason === 'ModelReplaced' && kept.length > 0) && `${error.reason}: ${error.message}`,
  );
  return {
    cells: [`${state === 'Failed' ? MARKS.NotReady : '↓'} ${name}`, state, facts],
    children: kept.map(keptBranch),
  };
}

function keptBranch({ digest, bytes = 0, remove }: KeptStatus): Branch {
  return { cells: [`kept: ${short(digest)} (${formatBytes(bytes)}); to remove it: ${remove}`] };
}

function unpinnedBranch({ replica, name, bytes = 0, remove }: UnpinnedStatus): Branch {
  return { cells: [`no longer pinned on ${replica}: ${name} (${formatBytes(bytes)}); to remove it: ${remove}`] };
}

function replicaBranch(replica: ReplicaReport, protocol: string | undefined, show: (digest: string) => string): Branch {
  const { name, usable, reason, message, digest, runtime, gated } = replica;
  const seen = join(' on ', digest && show(digest), runtime && `${serverName(protocol)} ${runtime}`);
  return { cells: [`${markOf(replica)} ${name}`, reason, join(', ', usable ? seen : message, gated && 'gated')] };
}

function describeInstallation({ operator, sidecars, gates }: Installation): string {
  const lines = [];
  if (operator) {
    const { namespace, name, readyReplicas, replicas, sidecarImage } = operator;
    const facts = join(', ', `${readyReplicas}/${replicas} ready`, sidecarImage && `injects ${sidecarImage}`);
    lines.push(printable(`Operator ${namespace}/${name}: ${facts}`));
  }
  if (sidecars) lines.push(drawPods('Sidecars', sidecars));
  if (gates && gates.pods > 0) {
    const { missing, mislabelled } = gates;
    lines.push(drawPods('Gates', gates));
    if (missing.length > 0) lines.push(drawTree('Labelled, but with no gate: restart them', podRows(missing)));
    if (mislabelled.length > 0)
      lines.push(drawTree('Labelled for a backend that does not exist', podRows(mislabelled)));
  }
  return lines.join('\n');
}

function drawPods(title: string, { pods, outdated }: NonNullable<Installation['sidecars']>): string {
  const facts = join(', ', count(pods, 'pod'), outdated && `${outdated.length} outdated`);
  return drawTree(`${title}: ${facts}`, podRows(outdated ?? []));
}

function podRows(pods: readonly PodReport[]): Branch[] {
  const rows = pods
    .slice(0, MAX_PODS)
    .map((each) => ({ cells: [`! ${each.namespace}/${each.pod}`, 'image' in each ? each.image : each.backend] }));
  const more = pods.length - rows.length;
  return more > 0 ? [...rows, { cells: [`and ${more} more: see -o json`] }] : rows;
}

/** A cause is given once, at the deepest line that has it. */
function explains(parts: readonly (Health & { replicas?: Health[] })[], reason: string): boolean {
  return parts.some((part) => part.reason === reason || explains(part.replicas ?? [], reason));
}

function markOf({ usable }: Health): string {
  return usable ? MARKS.Ready : MARKS.NotReady;
}

function join(separator: string, ...parts: (string | false | null)[]): string {
  return parts.filter(Boolean).join(separator);
}
