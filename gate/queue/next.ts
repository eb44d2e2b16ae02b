// Whose turn it is, and who leaves a full queue.
import { clash, type RunnerUse } from '../../core/upstream/launch.ts';

/** The priority of background work, which alone may be passed over for ever. */
export const BACKGROUND = Number.POSITIVE_INFINITY;
/** After this many, a priority goes next: it keeps a tenth of the turns however busy its betters are. */
const MAX_PASSED_OVER = 9;
/** How long a loaded model may keep another from being loaded, once it has answered. */
const MAX_HOLD_MS = 10_000;

export interface Work {
  /** The canonical name on the server. */
  model: string;
  priority: number;
  caller: { name: string };
  /** Unknown until a pin has been checked, and where tags do not affect each other. */
  runner?: RunnerUse | undefined;
}

export interface Waiting extends Work {
  /** Whether a request that holds a slot is waiting for this one, which may then start on a full server. */
  borrows?: (() => boolean) | undefined;
  arrivedAt: number;
  timeoutMs: number;
  retrying: boolean;
  /** How often a lower priority number has gone first since this priority last had a turn on this model. */
  passedOver: number;
}

export interface Server {
  now: number;
  concurrency: number;
  parallel: number;
  running: readonly Work[];
  /** The server time that its caller has had, running requests included. */
  usedMs(work: Work): number;
  models: {
    isLoaded(model: string): boolean;
    /** The models that loading this one has been seen to unload. */
    evictedBy(model: string): Iterable<string>;
    /** When it first answered after being loaded. */
    servingSince(model: string): number | undefined;
  };
}

/** The request to start, and those that could have started in its place. `waiting` is in order of arrival. */
export function chooseNext<W extends Waiting>(
  waiting: readonly W[],
  server: Server,
): { next: W; startable: W[] } | undefined {
  const { running, concurrency, parallel } = server;
  const full = running.length >= concurrency;
  const hasSlot = ({ model }: W) => running.filter((other) => other.model === model).length < parallel;
  const startable = waiting.filter(
    (request) => request.borrows?.() || (!full && hasSlot(request) && !isHeld(request, waiting, server)),
  );
  for (let left = startable; ; ) {
    const next = first(left, server);
    if (!next) return undefined;
    if (!running.some(({ runner }) => clash(runner, next.runner))) return { next, startable };
    // It keeps its turn on those weights, or a stream of requests that overlap would never let it in.
    left = left.filter((other) => other !== next && !clash(other.runner, next.runner));
  }
}

function first<W extends Waiting>(requests: readonly W[], { usedMs }: Server): W | undefined {
  const starved = requests.filter(({ passedOver }) => passedOver >= MAX_PASSED_OVER);
  const equals = least(starved.length > 0 ? starved : requests, ({ priority }) => priority);
  const lightest = least(equals, usedMs);
  return lightest.find(({ retrying }) => retrying) ?? lightest[0];
}

/** A request's `passedOver` once `next` has started in its place. */
export function passedOverAfter({ model, priority, passedOver }: Waiting, next: Work): number {
  if (priority === next.priority && model === next.model) return 0;
  return priority > next.priority && priority !== BACKGROUND ? passedOver + 1 : passedOver;
}

/** The newest request of the caller with the most waiting. In a tie, the higher priority number gives way. */
export function chooseShed<W extends Waiting>(waiting: readonly W[]): W | undefined {
  const byCaller = Map.groupBy(waiting, ({ caller }) => caller.name);
  const fresh = waiting.filter(({ retrying }) => !retrying);
  const heaviest = least(fresh, ({ caller }) => -(byCaller.get(caller.name)?.length ?? 0));
  return least(heaviest, ({ priority }) => -priority).at(-1);
}

/** Whether starting it would unload a model that has work of its own priority or better, and it can still wait. */
function isHeld(request: Waiting, waiting: readonly Waiting[], { now, running, models }: Server): boolean {
  const { model, priority, arrivedAt, timeoutMs } = request;
  if (models.isLoaded(model) || now - arrivedAt >= timeoutMs / 2) return false;
  for (const evicted of models.evictedBy(model)) {
    const work = [...running, ...(models.isLoaded(evicted) ? waiting : [])].filter(
      (other) => other.model === evicted && other.priority <= priority,
    );
    if (priority === BACKGROUND && work.some((other) => other.priority < priority)) return true;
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
