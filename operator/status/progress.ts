// How long a resource has been waiting with nothing moving. This stays in memory, to spare status writes.
import type { BackendProbe } from '../probes/probe.ts';

export const STALL_MS = 120_000;

/** The state of the servers that a resource waits on, as last probed. */
export interface Observation {
  /** A new generation restarts the clock. */
  generation: string;
  /** Only a milestone not seen before is progress, so a server that goes round in circles makes none. */
  milestones: string[];
  /** Bytes by download. */
  downloads: Map<string, { bytes: number; failing: boolean }>;
  /** A gate is at a step that it times itself and that has no measure, such as a trial. */
  working: boolean;
}

interface Wait {
  generation: string;
  milestones: Set<string>;
  bytes: Map<string, number>;
  working: boolean;
  since: number;
}

/** `concerns` picks pins by their `deliveryKey`. */
export function observe(
  generation: string,
  probes: readonly (readonly [backend: string, probe: BackendProbe])[],
  concerns: (key: string) => boolean,
): Observation {
  const seen: Observation = { generation, milestones: [], downloads: new Map(), working: false };
  for (const [backend, { results, deliveries = [] }] of probes) {
    seen.milestones.push(...results.map(({ name, state }) => `${backend} ${name} ${state}`));
    for (const answer of deliveries) {
      if (answer.state !== 'Reported') continue;
      for (const [key, { state, error, bytesTotal = 0 }] of answer.pins) {
        if (!concerns(key)) continue;
        const place = `${backend} ${answer.name} ${key}`;
        if (state === 'Converged') seen.milestones.push(place);
        if (state !== 'Delivering') continue;
        const bytes = answer.bytesDone?.get(key) ?? 0;
        seen.downloads.set(place, { bytes, failing: error !== undefined });
        seen.working ||= !error && (bytes === 0 || bytes >= bytesTotal);
      }
    }
  }
  return seen;
}

export class ProgressClocks {
  readonly #waits = new Map<string, Wait>();
  readonly #stallMs: number;

  constructor(stallMs = STALL_MS) {
    this.#stallMs = stallMs;
  }

  /** How long until it is overdue; zero or less if it is. `stalled` is what its stored status says. */
  remainingMs(id: string, seen: Observation, stalled: boolean, now = performance.now()): number {
    const last = this.#waits.get(id);
    const known = last?.generation === seen.generation ? last : undefined;
    const wait = known ?? { ...seen, milestones: new Set<string>(), bytes: new Map<string, number>(), since: now };
    const moved = advance(wait, seen);
    // A restart of the operator is no progress.
    if (!last && stalled && !seen.working) wait.since = now - this.#stallMs;
    else if (moved) wait.since = now;
    this.#waits.set(id, wait);
    return wait.since + this.#stallMs - now;
  }

  /** For a resource that waits for nothing, or has gone. */
  forget(id: string): void {
    this.#waits.delete(id);
  }
}

function advance(wait: Wait, { milestones, downloads, working }: Observation): boolean {
  let moved = working || wait.working || milestones.some((each) => !wait.milestones.has(each));
  wait.working = working;
  for (const each of milestones) wait.milestones.add(each);
  for (const [place, { bytes, failing }] of downloads) {
    const before = wait.bytes.get(place) ?? 0;
    // A retry that fetches the same bytes again gets no further.
    if (failing ? bytes <= before : bytes === before) continue;
    wait.bytes.set(place, bytes);
    moved = true;
  }
  return moved;
}
