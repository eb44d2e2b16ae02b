import { clip } from '../../core/util/text.ts';
import type { BackendStatus, ModelStatus, TargetStatus } from '../../crds/src/status.ts';
import type { Problem } from '../compile/resources.ts';
import { replicaFaults } from './backend.ts';
import { holding } from './conditions.ts';
import { MAX_MESSAGE } from './health.ts';
import { faultsOf } from './model.ts';

const MAX_EVENTS_PER_CHANGE = 8;

export type Status = ModelStatus & BackendStatus;

/** Causes with the same reason and `place` count as one, however the message changes from one try to the next. */
type Cause = Problem & { place?: string };

export type StatusEvent = Problem & { type: 'Normal' | 'Warning' };

/**
 * An Event for each thing that is new in a status. The stored status is the only memory, so neither a restart nor
 * another replica of the operator raises an Event twice.
 */
export function eventsBetween(before: Status | undefined, after: Status): StatusEvent[] {
  const known = new Set(before ? causesIn(before).map(identify) : []);
  const causes = causesIn(after).filter((cause) => !known.has(identify(cause)));
  const state = stateOf(after);
  const changed = state && state.reason !== (before && stateOf(before))?.reason;
  return [
    ...causes.slice(0, MAX_EVENTS_PER_CHANGE).map(warn),
    ...(changed ? [state] : []),
    ...convergence(before, after),
  ];
}

/** The message names the digest, so a roll that ends between two probes has its Event too. */
function convergence(before: Status | undefined, after: Status): StatusEvent[] {
  const [was, message] = [before, after].map((status) => holding(status, 'Converged')?.message);
  return message === undefined || message === was ? [] : [{ type: 'Normal', reason: 'Converged', message }];
}

function stateOf(status: Status): StatusEvent | undefined {
  const ready = status.conditions?.find(({ type }) => type === 'Ready');
  if (!ready) return undefined;
  const { message } = ready;
  const stalled = holding(status, 'Stalled');
  if (stalled) return { type: 'Warning', reason: 'Stalled', message: stalled.message };
  if (!holding(status, 'Ready')) return { type: 'Warning', reason: 'NotReady', message };
  const degraded = holding(status, 'Degraded');
  if (degraded) return { type: 'Warning', reason: 'Degraded', message: degraded.message };
  return { type: 'Normal', reason: 'Ready', message };
}

function causesIn({ conditions = [], targets = [], replicas = [], warnings = [] }: Status): Cause[] {
  const unwritten = conditions.filter(({ reason }) => reason === 'WriteFailed');
  return [
    ...targets.flatMap(deliveryErrors),
    ...targets.flatMap(faultsOf),
    ...replicaFaults(replicas),
    ...warnings,
    ...unwritten,
  ];
}

function deliveryErrors({ backend, delivery = [] }: TargetStatus): Cause[] {
  return delivery.flatMap(({ name, error }) => {
    const place = `${backend} (${name})`;
    return error ? { reason: error.reason, message: `${place}: ${error.message}`, place } : [];
  });
}

/** A dying server resets, times out and refuses in turn. That is one outage, so only its place counts. */
function identify({ reason, message, place }: Cause): string {
  if (place !== undefined) return `${reason} ${place}`;
  return `${reason} ${['Unreachable', 'BackendError', 'WriteFailed'].includes(reason) ? message.split(': ')[0] : message}`;
}

function warn({ reason, message }: Problem): StatusEvent {
  return { type: 'Warning', reason, message: clip(message, MAX_MESSAGE) };
}
