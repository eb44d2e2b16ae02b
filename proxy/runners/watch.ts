import { setTimeout as sleep } from 'node:timers/promises';
import type { StreamWatcher } from '../../core/upstream/abandoned-stream.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import { readVersion } from '../../core/upstream/ollama-api.ts';
import type { Signal } from '../../core/util/abort.ts';
import { type RunnerCall, RunnerCalls } from './calls.ts';
import { askRunner, findFrozen } from './frozen.ts';
import { checkSlots } from './lost-slot.ts';
import type { RunnerTerms } from './probe.ts';
import { describeStuck, frozenError, type Recoveries, type RunnerFault, type StuckRunner } from './recoveries.ts';
import type { RunnerTimes } from './times.ts';
import { unloadRunner } from './unload.ts';

/** The share of a round after which a call that is given up unanswered is a reason to check the slots. */
const GIVEN_UP_SHARE = 0.2;

/** Reading a thousand abandoned streams at once would fill the memory. */
const MAX_LINGERING = 16;

export interface WatchParts {
  times: RunnerTimes;
  recoveries: Recoveries;
  closed: AbortSignal;
  /** The abandoned streams that are still being read, of all runners. */
  lingering: number;
}

/** A reason to think that the runner has lost its last slot. */
interface Suspicion {
  terms: RunnerTerms;
  since: number;
  /** When to check, by the clock. */
  dueAt: number;
  /** Other clients may be waiting too, and all have to withdraw at once. */
  isShared: boolean;
}

/** Watches the runner of one model on one Ollama, and has it replaced if it is frozen or has lost its slots. */
export class RunnerWatch {
  readonly #model: string;
  readonly #parts: WatchParts;
  readonly #calls = new RunnerCalls();
  /** New calls wait for these. */
  readonly #holds = new Set<Promise<unknown>>();
  #closing = 0;
  #suspicion: Suspicion | undefined;
  #stuck: StuckRunner | undefined;
  #isChecking = false;
  #askAt = 0;

  constructor(model: string, parts: WatchParts) {
    this.#model = model;
    this.#parts = parts;
  }

  get isIdle(): boolean {
    return this.#calls.isEmpty && this.#holds.size + this.#closing === 0 && !this.#suspicion && !this.#stuck;
  }

  /** Runs a call, once no check or replacement is under way. `isAnswer` is false for a result that took no slot. */
  async run<T>(
    call: RunnerCall,
    signal: Signal,
    work: (wasHeld: boolean) => Promise<T>,
    isAnswer: () => boolean,
  ): Promise<T> {
    const [{ connection }, calls] = [call, this.#calls];
    // A check that the server did not answer is best repeated now, ahead of any call.
    if (this.#suspicion && !this.#suspicion.isShared && calls.isEmpty) this.#suspicion.dueAt = 0;
    this.#checkSlotsIfDue();
    const wasHeld = this.#holds.size > 0;
    while (this.#holds.size > 0) await this.#released(signal);
    if (this.#stuck) throw new UpstreamError('stalled', describeStuck(this.#stuck));

    const sentAt = performance.now();
    connection.streamWatcher = call.streams ? this.#streamWatcher(call) : undefined;
    calls.add(call);
    try {
      const result = await work(wasHeld);
      if (isAnswer()) calls.answeredAt = performance.now();
      return result;
    } finally {
      const waitedMs = performance.now() - Math.max(sentAt, calls.answeredAt);
      const isGivenUp =
        signal.aborted && !connection.isAnswering && waitedMs > GIVEN_UP_SHARE * this.#parts.times.roundMs;
      calls.remove(call);
      if (!connection.busy) connection.streamWatcher = undefined;
      // With no call left, the check can disturb none.
      if (isGivenUp && calls.isEmpty && !this.#suspicion) this.#suspect(call.terms());
    }
  }

  look(): void {
    const { quietMs, roundMs } = this.#parts.times;
    const { silentMs, open } = this.#calls;
    const [oldest] = open;
    if (this.#suspicion && this.#isWorking(this.#suspicion)) this.#suspicion = undefined;
    if (!oldest) return;
    // Another client may have lost the slot.
    if (!this.#suspicion && silentMs >= roundMs && oldest.isOverdue?.(silentMs)) {
      this.#suspicion = { terms: oldest.terms(), since: performance.now(), dueAt: this.#nextRound(), isShared: true };
    }
    this.#checkSlotsIfDue();
    if (silentMs >= quietMs && performance.now() >= this.#askAt) void this.#checkFrozen();
  }

  #streamWatcher(call: RunnerCall): StreamWatcher {
    return {
      mayLinger: () => this.#parts.lingering < MAX_LINGERING,
      abandoned: (released, hadBegun) => this.#abandoned(call, released, hadBegun),
    };
  }

  #abandoned(call: RunnerCall, released: Promise<boolean>, hadBegun: boolean): void {
    this.#closing += 1;
    this.#parts.lingering += 1;
    const judged = released.then((isReleased) => {
      this.#closing -= 1;
      this.#parts.lingering -= 1;
      if (!isReleased) this.#suspect(call.terms());
    });
    // The check has to be ahead of the next call, which could otherwise be running or waiting.
    if (hadBegun) this.#hold(judged);
  }

  #suspect(terms: RunnerTerms): void {
    this.#suspicion = { terms, since: performance.now(), dueAt: 0, isShared: false };
    this.#checkSlotsIfDue();
  }

  #isWorking({ since }: Suspicion): boolean {
    return this.#calls.answeredAt > since || this.#calls.answering.length > 0;
  }

  #checkSlotsIfDue(): void {
    const suspicion = this.#suspicion;
    if (!suspicion || this.#isChecking || this.#stuck || Date.now() < suspicion.dueAt) return;
    this.#isChecking = true;
    const checked = this.#checkSlots(suspicion).finally(() => {
      this.#isChecking = false;
      if (this.#suspicion !== suspicion) this.#checkSlotsIfDue();
    });
    this.#hold(checked);
  }

  async #checkSlots(suspicion: Suspicion): Promise<void> {
    const [{ terms, isShared }, { times, closed }] = [suspicion, this.#parts];
    const isWorking = () => closed.aborted || this.#isWorking(suspicion);
    const othersMs = isShared ? 2 * times.answerMs : times.answerMs;
    const check = { terms, calls: this.#calls, times, isWorking, othersMs };
    const slots = isWorking() ? 'working' : await checkSlots(check).catch(() => 'unknown');
    if (slots === 'lost') await this.#replace(terms, 'lost_slot', true);
    if (this.#suspicion !== suspicion) return;
    if (slots === 'held') Object.assign(suspicion, { dueAt: this.#nextRound(), isShared: true });
    else if (slots === 'unknown') suspicion.dueAt = Date.now() + times.answerMs;
    // After an unload it is checked once more, since another client's keep_alive can cancel that.
    else this.#suspicion = slots === 'lost' ? { ...suspicion, dueAt: 0 } : undefined;
  }

  async #checkFrozen(): Promise<void> {
    const { times } = this.#parts;
    let pauseMs = times.quietMs;
    this.#askAt = Number.POSITIVE_INFINITY;
    const frozen = await findFrozen(this.#calls, times).catch(() => undefined);
    if (frozen) {
      for (const { connection } of this.#calls.open) connection.close(frozenError());
      const replacing = this.#replace(frozen.terms, 'frozen', frozen.isCertain);
      this.#hold(replacing);
      if (!(await replacing) && !frozen.isCertain) pauseMs = times.roundMs;
    }
    this.#askAt = performance.now() + pauseMs;
  }

  async #replace(terms: RunnerTerms, fault: RunnerFault, isCertain: boolean): Promise<boolean> {
    const { times, recoveries } = this.#parts;
    const isGone = await unloadRunner(terms, times.replaceMs).catch(() => false);
    if (isGone) recoveries.replaced(this.#model, fault);
    else if (isCertain && !this.#stuck) void this.#keepTrying(terms, fault);
    return isGone;
  }

  /** A pod that is not ready gets no requests, so this does not depend on any. */
  async #keepTrying(terms: RunnerTerms, fault: RunnerFault): Promise<void> {
    const { times, recoveries, closed } = this.#parts;
    const isOver = async (): Promise<boolean> => {
      if (await unloadRunner(terms, times.answerMs)) recoveries.replaced(this.#model, fault);
      else return fault === 'frozen' && Boolean((await askRunner(terms, times.answerMs, true))?.answered);
      return true;
    };
    this.#stuck = { model: this.#model, fault };
    const recovered = recoveries.failed(this.#stuck);
    while (!closed.aborted && !(await isOver().catch(() => isDown(terms)))) {
      await sleep(times.lookMs, undefined, { ref: false });
    }
    this.#stuck = undefined;
    recovered();
  }

  /** Processes that share a server have only the clock by which to act together. */
  #nextRound(): number {
    const { roundMs } = this.#parts.times;
    return Math.ceil(Date.now() / roundMs) * roundMs;
  }

  #hold(work: Promise<unknown>): void {
    const hold: Promise<unknown> = work.finally(() => this.#holds.delete(hold));
    this.#holds.add(hold);
  }

  #released(signal: Signal): Promise<unknown> {
    signal.throwIfAborted();
    const { promise, resolve, reject } = Promise.withResolvers<unknown>();
    const abort = (): void => reject(signal.reason);
    signal.addEventListener('abort', abort);
    Promise.all(this.#holds).then(resolve, reject);
    return promise.finally(() => signal.removeEventListener('abort', abort));
  }
}

function isDown({ connect }: RunnerTerms): Promise<boolean> {
  const connection = connect();
  return readVersion(connection)
    .then(
      () => false,
      () => true,
    )
    .finally(() => connection.close());
}
