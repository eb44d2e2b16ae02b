// The live view. Each gate is read on its own schedule, so a slow one holds up no other.

import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../core/util/errors.ts';
import { printable } from '../printable.ts';
import { fit } from '../progress.ts';
import { formatTables } from './format.ts';
import { type FoundGate, type GateFinder, GateProblem, type GateReport, type GateState, reportOf } from './gates.ts';
import { GateReader } from './reader.ts';
import { openScreen } from './screen.ts';

const DRAW_MS = 250;
const READ_MS = 1000;
/** In a cluster, each new try starts a process in the gate's pod and is a line in the audit log. */
const RETRY_MS: Partial<Record<GateState, number>> = { Unreachable: 5000, TooOld: 30_000, Forbidden: 30_000 };

class FollowedGate {
  gate: FoundGate;
  report: GateReport;
  readonly #reader = new GateReader();
  #timer: NodeJS.Timeout | undefined;
  #stopped = false;

  constructor(gate: FoundGate) {
    this.gate = gate;
    this.report = reportOf(gate, new GateProblem('Asking', 'no answer yet'));
    void this.#read();
  }

  stop(): void {
    this.#stopped = true;
    clearTimeout(this.#timer);
    this.#reader.close();
  }

  async #read(): Promise<void> {
    this.report = await this.#reader.read(this.gate);
    if (!this.#stopped) this.#timer = setTimeout(() => this.#read(), RETRY_MS[this.report.state] ?? READ_MS);
  }
}

/** Runs until the user leaves. A search that fails keeps the gates of the last one: a cluster comes back. */
export async function showLive(finder: GateFinder, first: readonly FoundGate[]): Promise<void> {
  let followed = new Map<string, FollowedGate>();
  let warning: string | undefined;

  function follow(gates: readonly FoundGate[]): void {
    const before = followed;
    followed = new Map(
      gates.map((gate) => [gate.id, Object.assign(before.get(gate.id) ?? new FollowedGate(gate), { gate })]),
    );
    for (const [id, gate] of before) if (!followed.has(id)) gate.stop();
  }

  async function search(signal: AbortSignal): Promise<void> {
    while (await sleep(finder.intervalMs, true, { signal }).catch(() => false)) {
      try {
        const gates = await finder.find();
        if (!signal.aborted) follow(gates);
        warning = undefined;
      } catch (error) {
        warning = `warning: ${messageOf(error)}`;
      }
    }
  }

  const screen = openScreen((size) => {
    const reports = [...followed.values()].map(({ report }) => report);
    // A gate's own row has too little room to say which rights are missing.
    const urgent = warning ?? reports.find(({ state }) => state === 'Forbidden')?.message;
    const above = urgent ? [fit(printable(urgent), size.columns)] : [];
    return [...above, ...formatTables(reports, finder, { ...size, rows: size.rows - above.length }, '  (q quits)')];
  });
  try {
    follow(first);
    void search(screen.signal);
    do screen.draw();
    while (await sleep(DRAW_MS, true, { signal: screen.signal }).catch(() => false));
  } finally {
    screen.close();
    follow([]);
  }
}
