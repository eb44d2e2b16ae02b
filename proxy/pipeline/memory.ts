import { collectGarbage } from '../../core/util/garbage.ts';
import { ProxyError } from '../errors.ts';

/** Requests up to this size may use the last eighth of the budget, so that a few huge ones cannot shut out the rest. */
const SMALL_BYTES = 256 * 1024;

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
  /** What each caller has reserved, where callers are told apart. */
  readonly byOwner = new Map<string, number>();
  readonly #collect: () => void;
  /** Dropped in large pieces since the last collection. */
  #garbage = 0;

  constructor(limit: number, program: string, collect = collectGarbage) {
    this.program = program;
    this.limit = limit;
    this.#collect = collect;
  }

  get held(): number {
    return this.reserved + this.unsent;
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

/** One request's share of the budget. */
export class MemoryReservation {
  readonly budget: MemoryBudget;
  /** Set before anything is taken. One owner's requests together get half of the budget. */
  owner: string | undefined;
  #bytes = 0;
  #unsent = 0;

  constructor(budget: MemoryBudget) {
    this.budget = budget;
  }

  get bytes(): number {
    return this.#bytes;
  }

  set unsent(bytes: number) {
    this.budget.unsent += bytes - this.#unsent;
    this.#charge(bytes - this.#unsent);
    this.#unsent = bytes;
  }

  /** Throws `busy` if others have spent the budget, and `tooLarge` if the request would not fit even alone. */
  take(bytes: number, what: 'body' | 'answer' = 'body', tooLarge?: (message: string) => Error): void {
    const { limit, held, reserved, program } = this.budget;
    const [ceiling, used] = this.#bytes + bytes > SMALL_BYTES ? [(limit * 7) / 8, held] : [limit, reserved];
    const share = this.owner === undefined ? Number.POSITIVE_INFINITY : limit / 2;
    if (this.#bytes + bytes > Math.min(ceiling, share)) {
      const room = share < ceiling ? `one caller's half of the ${program}'s` : `the ${program}'s`;
      const message = `the ${what} would not fit ${room} memory for ${what === 'body' ? 'requests' : 'answers'} (${Math.min(limit, share)} bytes)`;
      throw tooLarge?.(message) ?? new ProxyError(`${what}_too_large`, message);
    }
    const owned = (this.owner && this.budget.byOwner.get(this.owner)) || 0;
    if (owned + bytes > share) {
      throw new ProxyError(
        'busy',
        `this caller's requests hold their share of the ${program}'s memory (${limit / 2} bytes)`,
      );
    }
    if (used + bytes > ceiling) {
      this.budget.refusals += 1;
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
    this.budget.reserved -= bytes;
    this.#charge(-bytes);
  }

  release(): void {
    this.giveBack(this.#bytes);
    this.unsent = 0;
  }

  #charge(bytes: number): void {
    if (this.owner === undefined) return;
    const owned = (this.budget.byOwner.get(this.owner) ?? 0) + bytes;
    if (owned > 0) this.budget.byOwner.set(this.owner, owned);
    else this.budget.byOwner.delete(this.owner);
  }
}
