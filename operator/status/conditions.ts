import { clip } from '../../core/util/text.ts';
import type { Condition, Health, ModelStatus, Warning } from '../../crds/src/status.ts';
import { compare } from '../compile/claims.ts';
import type { Problem } from '../compile/resources.ts';
import type { TablePresence } from '../tables/snapshot.ts';
import { listed, MAX_LISTED, MAX_MESSAGE } from './health.ts';

/** The Status column has to share a line with the others. */
const MAX_SUMMARY = 160;

/**
 * The reasons that only an edit can fix. A missing backend or Service is not among them: it may be the next object of the same
 * apply, and GitOps tools give up on a resource as soon as it is Stalled.
 */
const TERMINAL = [
  'InvalidSpec',
  'HostNotAllowed',
  'SocketNotAllowed',
  'PortNotFound',
  'CannotVerify',
  'NameClash',
  'Suspended',
];

const IN_FORCE = { reason: 'InForce', message: 'this generation is in force' };

export function isTerminal({ reason }: Problem): boolean {
  return TERMINAL.includes(reason);
}

export type Pending = Problem & { terminal: boolean };

/** A resource's presence in its consumers' tables. Only models have name clashes. */
export type Presence = Omit<TablePresence, 'clashes'>;

interface Findings {
  ready: Health;
  /** Why this generation is not in force, if it is not. With `terminal`, waiting will not help. */
  pending: Pending | undefined;
  /** Every part that cannot serve, whether or not the whole can. */
  faults: Problem[];
  delivery: Presence;
  summary: string;
  warnings: Warning[];
  /** Only for a pin with `delivery`. */
  converged?: Pick<Condition, 'status' | 'reason' | 'message'> | undefined;
}

/** The resource whose status is being written, and the time. */
export interface StatusContext {
  namespace: string;
  generation: number;
  previous: readonly Condition[] | undefined;
  now: Date;
  /** Nothing that it could be waiting for has moved for too long. */
  overdue?: boolean;
}

/** The fields that the status of both kinds has. */
export function commonStatus(findings: Findings, context: StatusContext) {
  return {
    observedGeneration: context.generation,
    conditions: conditionsOf(findings, context),
    undeliveredIn: undeliveredIn(findings.delivery, context),
    summary: clip(findings.summary, MAX_SUMMARY),
    warnings: findings.warnings.length > 0 ? findings.warnings : undefined,
  };
}

function conditionsOf({ ready, pending, faults, delivery, converged }: Findings, context: StatusContext): Condition[] {
  const delivered = deliveryHealth(delivery);
  const degraded = faults.length > 0 ? combine(faults) : { reason: 'AllUsable', message: 'everything is usable' };
  // Never both: kstatus goes by whichever it reads first.
  const stalled = pending && (pending.terminal || context.overdue) ? pending : undefined;
  const notStalled = { reason: 'NotStalled', message: 'nothing waits for an edit' };
  return [
    condition('Ready', ready.usable, ready, context),
    condition('Degraded', faults.length > 0, degraded, context),
    condition('Stalled', stalled !== undefined, stalled ?? notStalled, context),
    condition('Reconciling', pending !== undefined && !stalled, pending ?? IN_FORCE, context),
    condition('Delivered', delivered.usable, delivered, context),
    ...(converged ? [condition('Converged', converged.status, converged, context)] : []),
  ];
}

/** The condition of this type, if it is True. */
export function holding(status: Pick<ModelStatus, 'conditions'> | undefined, wanted: string): Condition | undefined {
  return status?.conditions?.find(({ type, status }) => type === wanted && status === 'True');
}

/** The first one's reason, and the first few messages. */
export function combine(problems: readonly Problem[]): Problem {
  const messages = problems.map(({ message }) => message);
  return { reason: problems[0]?.reason ?? 'Unknown', message: listed(messages, '; ') };
}

export function deliveryHealth({ namespaces, failures, overflowedIn }: Presence): Health {
  if (failures.length > 0) {
    const messages = failures.map(({ namespace, message }) => `${namespace}: ${message}`).sort(compare);
    return { usable: false, reason: 'WriteFailed', message: `cannot write the table in ${listed(messages, '; ')}` };
  }
  if (overflowedIn.length > 0) return { usable: false, ...overflow(overflowedIn) };
  if (namespaces.length === 0) return { usable: true, reason: 'NoConsumers', message: 'no table needs it' };
  // The message has no count, which would rewrite every shared model whenever a namespace comes or goes.
  return { usable: true, reason: 'Written', message: "every consumer's table is written" };
}

/** A consumer's full quota is that consumer's to mend, and holds up no shared pin. */
export function pendingTable(delivery: Presence, context: StatusContext): Pending | undefined {
  const isOwn = undeliveredIn(delivery, context)?.includes(context.namespace);
  return isOwn ? { ...deliveryHealth(delivery), terminal: false } : undefined;
}

/** The resource's own namespace comes first, so that a health check can tell its owner's trouble from a consumer's. */
function undeliveredIn({ failures, overflowedIn }: Presence, { namespace: own }: StatusContext): string[] | undefined {
  const names = [...new Set([...failures.map(({ namespace }) => namespace), ...overflowedIn])];
  names.sort((a, b) => Number(b === own) - Number(a === own) || compare(a, b));
  return names.length > 0 ? names.slice(0, MAX_LISTED) : undefined;
}

export function overflow(namespaces: readonly string[]): Problem {
  const message = `refuses requests in ${listed(namespaces.toSorted())}, where the table has no room for it`;
  return { reason: 'TableOverflow', message };
}

function condition(
  type: string,
  holds: boolean | Condition['status'],
  { reason, message }: Problem,
  context: StatusContext,
): Condition {
  const status = typeof holds === 'string' ? holds : holds ? 'True' : 'False';
  const unchanged = context.previous?.find((earlier) => earlier.type === type && earlier.status === status);
  return {
    type,
    status,
    reason,
    message: clip(message, MAX_MESSAGE),
    observedGeneration: context.generation,
    lastTransitionTime: unchanged?.lastTransitionTime ?? context.now.toISOString().replace(/\.\d+Z$/, 'Z'),
  };
}
