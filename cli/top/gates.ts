// What `top` knows of a gate, whether that runs in a pod or on this machine.

import type { Duplex } from 'node:stream';
import type { Activity } from '../../core/pod/activity.ts';

/** Only the live view has `Asking`, until a gate's first answer. */
export type GateState =
  'Asking' | 'Ready' | 'ServerDown' | 'Starting' | 'Unreachable' | 'TooOld' | 'Forbidden' | 'NoGate';

/** Why a gate cannot be read. Any other error makes it `Unreachable`. */
export class GateProblem extends Error {
  readonly state: GateState;

  constructor(state: GateState, message: string) {
    super(message);
    this.state = state;
  }
}

export interface FoundGate {
  /** Stays the same from one search to the next. */
  id: string;
  /** What is known without asking it. Null outside a cluster. */
  pod: { namespace: string; name: string; backend: string } | null;
  socket: string | null;
  /** A stream to its socket. Throws a GateProblem if there is known to be none. */
  connect(): Duplex;
}

export interface GateFinder {
  /** As in "no gate runs in namespace ai". */
  where: string;
  /** What to try if there is none. */
  hint: string;
  /** How often a live view searches again. */
  intervalMs: number;
  find(): Promise<FoundGate[]>;
  close(): Promise<void>;
}

/** One gate in the JSON report. Every key is always there, and what is unknown is null. */
export type GateReport = Record<'namespace' | 'pod' | 'socket' | 'message', string | null> & {
  state: GateState;
} & { [Key in keyof Activity]: Activity[Key] | null };

const UNKNOWN = { port: null, server: null, loaded: null, running: null, waiting: null, today: null };

export function reportOf({ pod, socket }: FoundGate, seen: Activity | GateProblem): GateReport {
  const names = { namespace: pod?.namespace ?? null, pod: pod?.name ?? null, socket, backend: pod?.backend ?? null };
  if (seen instanceof GateProblem) return { ...names, state: seen.state, message: seen.message, ...UNKNOWN };
  const { backend, ...rest } = seen;
  const { name, error } = seen.server;
  const [state, message]: [GateState, string | null] =
    error !== null
      ? ['ServerDown', `${name}: ${error}`]
      : backend === null
        ? ['Starting', 'the gate has no table with a backend yet']
        : ['Ready', null];
  return { ...names, backend: names.backend ?? backend, state, message, ...rest };
}
