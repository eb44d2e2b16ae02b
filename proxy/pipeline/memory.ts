import { collectGarbage } from '../../core/util/garbage.ts';
import { ProxyError } from '../errors.ts';

/** Requests up to this size may use the last eighth of the budget, so that a few huge ones cannot shut out the rest. */
const SMALL_BYTES = 256 * 1024;
/** A reserved byte may yet be copied this often, as it is decoded, parsed and written out again. */
const COPIES_TO_COME = 3;
/** A full collection stops everything, so those that make room get at most a fifth of the time. */
const REST_PER_COLLECTION = 4;

/** What the kernel allows the process, and what it has. */
export interface ProcessMemory {
  limit: number;
  used(): number;
}

interface Held {
  reserved: number;
  unsent: number;
}

/** Bounds the bytes that all requests hold at once: the process answers 429 before the kernel would kill it. */
export class MemoryBudget {
  readonly limit: number;
  /** For messages. */
  readonly program: string;
  /** What requests have asked for. */
  reserved = 0;
  /** What waits for clients that are slow to read. It is in memory already, so it is counted and never refused. */
  unsent = 0;
  /** How many times a request has found it full. */
  refusals = 0;
  /** What each caller holds, where callers are told apart. */
  readonly byOwner = new Map<string, Held>();
  readonly #process: ProcessMemory;
  readonly #collect: () => void;
  /** Dropped in large pieces since the last collection. */
  #garbage = 0;
  #restUntil = 0;

  constructor(limit: number, program: string, collect = collectGarbage, own = processMemory()) {
    this.#process = own;
    this.program = program;
    this.limit = limit;
    this.#collect = collect;
  }

  get held(): number {
    return this.reserved + this.unsent;
  }

  /** What callers have unsent beyond their halves. Their own stalled streams are dropped for it, so it stops nobody else. */
  get overdrawn(): number {
    return [...this.byOwner.values()].reduce(
      (sum, own) => sum + Math.max(0, own.reserved + own.unsent - this.limit / 2),
      0,
    );
  }

  add(owner: string | undefined, kind: keyof Held, bytes: number): void {
    this[kind] += bytes;
    if (owner === undefined || bytes === 0) return;
    const own = this.byOwner.get(owner) ?? { reserved: 0, unsent: 0 };
    own[kind] += bytes;
    if (own.reserved + own.unsent > 0) this.byOwner.set(owner, own);
    else this.byOwner.delete(owner);
  }

  /** Open streams, batches and garbage are outside the budget, so the process's real size has the last word. */
  makeRoom(bytes: number): boolean {
    const { limit, used } = this.#process;
    const fits = () => used() + COPIES_TO_COME * (this.reserved + bytes) <= (limit * 7) / 8;
    if (fits()) return true;
    const began = performance.now();
    if (began < this.#restUntil) return false;
    this.#collect();
    this.#restUntil = performance.now() + REST_PER_COLLECTION * (performance.now() - began);
    return fits();
  }

  /** What is dropped stays in memory until V8 collects it, and left to itself V8 waits until past the pod's limit. */
  drop(bytes: number): void {
    if (bytes <= SMALL_BYTES) return;
    this.#garbage += bytes;
    if (this.#garbage < this.limit / 4) return;
    this.#garbage = 0;
    // In the next turn, when the caller no longer holds the dropped memory.
    setImmediate(this.#collect);
  }
}

function processMemory(): ProcessMemory {
  return { limit: process.constrainedMemory() || Number.POSITIVE_INFINITY, used: process.memoryUsage.rss };
}

/** One request's share of the budget. */
export class MemoryReservation {
  readonly budget: MemoryBudget;
  /** Set before anything is taken. One owner's requests together get half of the budget. */
  owner: string | undefined;
  /** Its answer had begun to arrive when there was no more room. */
  lostAnswer = false;
  #bytes = 0;
  #unsent = 0;

  constructor(budget: MemoryBudget) {
    this.budget = budget;
  }

  get bytes(): number {
    return this.#bytes;
  }

  /** Whether a stream that its client does not read has to go. */
  get isOverdrawn(): boolean {
    const { byOwner, held, limit } = this.budget;
    const own = this.owner === undefined ? undefined : byOwner.get(this.owner);
    return (own && own.reserved + own.unsent > limit / 2) || held - this.budget.overdrawn > limit;
  }

  set unsent(bytes: number) {
    this.budget.add(this.owner, 'unsent', bytes - this.#unsent);
    this.#unsent = bytes;
  }

  /** Throws `busy` if others have spent the budget, and `tooLarge` if the request would not fit even alone. */
  take(bytes: number, what: 'body' | 'answer' = 'body', tooLarge?: (message: string) => Error): void {
    const { limit, held, reserved, program } = this.budget;
    const isLarge = this.#bytes + bytes > SMALL_BYTES;
    const [ceiling, used] = isLarge ? [(limit * 7) / 8, held] : [limit, reserved];
    const share = this.owner === undefined ? Number.POSITIVE_INFINITY : limit / 2;
    if (this.#bytes + bytes > Math.min(ceiling, share)) {
      const room = share < ceiling ? `one caller's half of the ${program}'s` : `the ${program}'s`;
      const message = `the ${what} would not fit ${room} memory for ${what === 'body' ? 'requests' : 'answers'} (${Math.min(limit, share)} bytes)`;
      throw tooLarge?.(message) ?? new ProxyError(`${what}_too_large`, message);
    }
    const own = this.owner === undefined ? undefined : this.budget.byOwner.get(this.owner);
    const owned = own ? own.reserved + (isLarge ? own.unsent : 0) : 0;
    if (owned + bytes > share) {
      this.lostAnswer ||= what === 'answer';
      throw new ProxyError(
        'busy',
        `this caller's requests hold their share of the ${program}'s memory (${limit / 2} bytes)`,
      );
    }
    const isFull = used + bytes > ceiling && (!isLarge || used + bytes - this.budget.overdrawn > ceiling);
    // A request may grow a byte at a time, so the kernel is asked only once in each SMALL_BYTES.
    const looks = isLarge && (this.#bytes % SMALL_BYTES) + bytes >= SMALL_BYTES;
    if (isFull || (looks && !this.budget.makeRoom(bytes))) {
      this.budget.refusals += 1;
      this.lostAnswer ||= what === 'answer';
      throw new ProxyError('busy', `the ${program}'s memory for requests and answers is full (${limit} bytes)`);
    }
    this.forgo(-bytes);
  }

  giveBack(bytes: number): void {
    this.forgo(bytes);
    this.budget.drop(bytes);
  }

  /** Gives back what was set aside and never filled, and so leaves nothing to collect. */
  forgo(bytes: number): void {
    this.#bytes -= bytes;
    this.budget.add(this.owner, 'reserved', -bytes);
  }

  release(): void {
    this.giveBack(this.#bytes);
    this.unsent = 0;
  }
}
