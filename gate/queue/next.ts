// Whose turn it is, and who leaves a full queue.
import { clash, type RunnerUse } from '../../core/upstream/launch.ts';

/** The priority of background work, which alone may be passed over for ever. */
export const BACKGROUND = Number.POSITIVE_INFINITY;
/** After this many, a priority goes next: it keeps a tenth of the turns however busy its betters are. */
const MAX_PASSED_OVER = 9;
/** How long a loaded model may keep another from being loaded, once it has answered. */
const MAX_HOLD_MS = 10_000;

export interface Identity {
  /** Tells callers apart: `namespace/NAME`, `key/NAME` or `anonymous/ADDRESS`. */
  name: string;
  /** For metrics, where all anonymous callers are one. */
  label: string;
  /** Lower goes first. */
  priority: number;
  /** Its requests yield to a better priority, as background work does. */
  preemptible?: boolean | undefined;
}

export interface Work {
  /** The canonical name on the server. */
  model: string;
  priority: number;
  caller: Identity;
  /** Unknown until a pin has been checked, and where tags do not affect each other. */
  runner?: RunnerUse | undefined;
  /** The most that it can take of a cache that the server's slots share. */
  tokens?: number | undefined;
}

export interface Waiting extends Work {
  /** Counts up with each arrival. */
  order: number;
  arrivedAt: number;
  timeoutMs: number;
  retrying: boolean;
  /** How often a lower priority number has gone first since this priority last had a turn on this model. */
  passedOver: number;
}

export interface Running extends Work {
  startedAt: number;
  /** The server has produced output for it. */
  answered: boolean;
  /** Its model is known to be in memory. */
  loaded: boolean;
  /** It has been answered, and its slot waits for its conversation's next turn. */
  isIdle: boolean;
  aheadFrom: number;
  mayYield(): boolean;
}

export interface Load<R extends Running = Running> {
  now: number;
  /** Requests at once for one model. */
  slots(model: string): number;
  /** Requests at once in all. */
  concurrency(): number;
  /** Whether the server has the memory for a request beside these. If it is the next, all wait until there is. */
  fits?: ((next: Work, running: readonly Work[]) => boolean) | undefined;
  /** Requests at once for one caller, if it has such a limit. */
  maxRunning?: ((caller: Identity) => number | undefined) | undefined;
  running: readonly R[];
  /** The server time that its caller has had, running requests included. */
  usedMs(work: Work): number;
  /** What that will be when its running requests have ended, if they take as long as its last. */
  expectedMs(work: Work): number;
  /** Whether two requests may not run together, whatever their runners. */
  keepsApart?: ((a: Work, b: Work) => boolean) | undefined;
  models: {
    isLoaded(model: string): boolean;
    /** The models that loading this one has been seen to unload. */
    evictedBy(model: string): Iterable<string>;
    /** When it first answered after being loaded. */
    servingSince(model: string): number | undefined;
  };
}

/** The request to start, and those that could have started in its place. */
export function chooseNext<W extends Waiting>(all: readonly W[], load: Load): { next: W; startable: W[] } | undefined {
  const waiting = all.filter((request) => !isAtMaxRunning(request, load));
  const { running, keepsApart, fits } = load;
  const conflict = (a: Work, b: Work) => clash(a.runner, b.runner) || keepsApart?.(a, b);
  const wanted = new Map<string, number>();
  for (const { model, priority } of waiting) wanted.set(model, Math.min(priority, wanted.get(model) ?? BACKGROUND));
  const startable = waiting.filter((request) => hasSlot(request, load) && !isHeld(request, wanted, load));
  if (running.length >= load.concurrency()) return undefined;
  for (let left = startable; ; ) {
    const next = first(left, load);
    if (!next || (running.length > 0 && fits?.(next, running) === false)) return undefined;
    if (!running.some((other) => conflict(other, next))) return { next, startable };
    // It keeps its turn on those weights, or a stream of requests that overlap would never let it in.
    left = left.filter((other) => other !== next && !conflict(other, next));
  }
}

export function hasSlot({ model }: Work, { running, slots }: Load): boolean {
  return running.filter((other) => other.model === model).length < slots(model);
}

/** A slot that waits for a conversation's next turn counts, since no other caller can have it. */
export function isAtMaxRunning({ caller }: Work, { running, maxRunning }: Load): boolean {
  const most = maxRunning?.(caller);
  return most !== undefined && running.filter((other) => other.caller.name === caller.name).length >= most;
}

export function isStarved({ passedOver }: Waiting): boolean {
  return passedOver >= MAX_PASSED_OVER;
}

function first<W extends Waiting>(requests: readonly W[], { usedMs }: Load): W | undefined {
  const starved = requests.filter(isStarved);
  const equals = least(starved.length > 0 ? starved : requests, ({ priority }) => priority);
  const lightest = least(equals, usedMs).sort((a, b) => a.order - b.order);
  return lightest.find(({ retrying }) => retrying) ?? lightest[0];
}

/** A request's `passedOver` once `next` has started in its place. */
export function passedOverAfter({ model, priority, passedOver }: Waiting, next: Work): number {
  if (priority === next.priority && model === next.model) return 0;
  return priority > next.priority && priority !== BACKGROUND ? passedOver + 1 : passedOver;
}

/** The newest request of the caller with the most waiting. In a tie, the higher priority number gives way. */
export function chooseShed<W extends Omit<Waiting, 'passedOver'>>(waiting: readonly W[]): W | undefined {
  const byCaller = Map.groupBy(waiting, ({ caller }) => caller.name);
  const fresh = waiting.filter(({ retrying }) => !retrying);
  const heaviest = least(fresh, ({ caller }) => -(byCaller.get(caller.name)?.length ?? 0));
  return least(
    least(heaviest, ({ priority }) => -priority),
    ({ order }) => -order,
  )[0];
}

/**
 * Whether starting a request would unload a model that has work of its own priority or better, and it can still wait.
 * `wanted` has the best priority that waits for each model.
 */
function isHeld(request: Waiting, wanted: ReadonlyMap<string, number>, { now, running, models }: Load): boolean {
  const { model, priority, arrivedAt, timeoutMs } = request;
  if (models.isLoaded(model) || now - arrivedAt >= timeoutMs / 2) return false;
  for (const evicted of models.evictedBy(model)) {
    const waits = models.isLoaded(evicted) ? wanted.get(evicted) : undefined;
    const runs = running.flatMap((other) => (other.model === evicted ? other.priority : []));
    const work = [...runs, waits ?? []].flat().filter((other) => other <= priority);
    if (priority === BACKGROUND && work.some((other) => other < priority)) return true;
    // Counted from arrival alone, a backlog would be overdue all at once, and every request would swap the models.
    const heldSince = Math.max(arrivedAt, models.servingSince(evicted) ?? now);
    if (work.length > 0 && now - heldSince < MAX_HOLD_MS) return true;
  }
  return false;
}

function least<T>(items: readonly T[], score: (item: T) => number): T[] {
  const scores = items.map(score);
  const lowest = scores.reduce((a, b) => Math.min(a, b), Number.POSITIVE_INFINITY);
  return items.filter((_, index) => scores[index] === lowest);
}
