import { isDeepStrictEqual } from 'node:util';
import type { PinReport } from '../core/table/delivery.ts';
import { messageOf } from '../core/util/errors.ts';
import { DeliveryError } from './error.ts';
import { type JobSurroundings, Jobs } from './jobs.ts';
import { type Observer, observe } from './observe.ts';
import { installedOf } from './ollama/installed.ts';
import { Outdated } from './ollama/safeguard.ts';
import { type DeliveredPin, isDelivered, type PinOnServer } from './pins.ts';
import type { Change, Job, Step } from './plan.ts';
import { failureAfter } from './retries.ts';
import { DeliveryState, type Track } from './state.ts';
import { perform } from './steps.ts';
import type { TagLock } from './tag-lock.ts';
import { chooseWanted, fallbackOf, type Wanted } from './wanted.ts';

export interface Surroundings extends JobSurroundings, Pick<Observer, 'serving' | 'trials'> {
  failed?(error: DeliveryError): void;
}

interface Plan {
  step: Step;
  wanted: Wanted;
  track: Track;
}

/** The steps that are taken for an earlier version while the pinned one fails. */
const FALLBACK_STEPS: readonly Step['kind'][] = ['fetch', 'save', 'install', 'trial', 'move'];
/** A step that finds the server changed, or that someone undoes, is taken again at once, but not for ever. */
const MAX_REPEATS = 3;

/** Brings one name on one server to its pins' digest. Passes must not overlap. */
export class Reconciler {
  readonly state = new DeliveryState();
  readonly jobs: Jobs;
  /** The requests that are being answered from a second name. */
  versionUsers = 0;
  readonly #around: Surroundings;
  readonly #observer: Observer;
  readonly #lock: TagLock;
  #pins: readonly PinOnServer[];
  #cancel = new AbortController();
  /** The last step that Ollama accepted, and how often in a row. */
  #last: { step: Step; count: number } | undefined;

  constructor(pins: readonly PinOnServer[], lock: TagLock, around: Surroundings) {
    this.#lock = lock;
    this.#pins = pins;
    this.#around = around;
    this.#observer = { ...around, versionInUse: () => this.versionUsers > 0 };
    this.jobs = new Jobs(around, this.state);
  }

  /** True if the pins have changed. A download goes on unless its digest or one of its repositories has gone. */
  update(pins: readonly PinOnServer[]): boolean {
    const { state } = this;
    if (isDeepStrictEqual(pins, this.#pins)) return false;
    this.#pins = pins;
    state.failure = undefined;
    state.fallback = undefined;
    state.readOnly = undefined;
    state.converged = false;
    state.history.displacedAt = undefined;
    const same = pins.filter(isDelivered).filter(({ digest }) => digest === state.wanted?.digest);
    const left = repositoriesOf(same);
    if (same.length === 0 || !repositoriesOf(state.wanted?.pins ?? []).every((name) => left.includes(name))) {
      this.cancel();
      this.#cancel = new AbortController();
      state.source = undefined;
    }
    return true;
  }

  cancel(): void {
    this.#cancel.abort();
    this.jobs.endTurn();
  }

  /** Takes steps until none is left that can be taken now. */
  async pass(): Promise<void> {
    const { state } = this;
    state.retryAt = undefined;
    for (let outdated = 0; !this.#cancel.signal.aborted; ) {
      const [pins, { signal }, { download, finishing }] = [this.#pins, this.#cancel, state];
      const startedAt = performance.now();
      let plan: Plan | undefined;
      try {
        plan = await this.#plan(pins);
        // The plan may be older than a new table, or than the end of a job.
        if (pins !== this.#pins || download !== state.download || finishing !== state.finishing) continue;
        if (!(await this.#take(plan, signal))) break;
      } catch (error) {
        if (pins !== this.#pins || signal.aborted || (error instanceof Outdated && ++outdated < MAX_REPEATS)) continue;
        this.#fail(plan?.track ?? state, plan?.step.kind ?? 'observe', error, startedAt);
        // Once more, for an earlier version.
        if (plan?.track !== state) break;
      }
    }
    if (!state.finishing) this.jobs.endTurn();
  }

  reports(): PinReport[] {
    return this.state.reports(this.#pins.filter(isDelivered), this.#around.serving);
  }

  async #plan(pins: readonly PinOnServer[]): Promise<Plan> {
    const { state } = this;
    const { server, serving } = this.#around;
    // Only pins that disagree need the server's list to choose among them.
    const agree = state.wanted && pins.every(({ digest }) => digest === pins[0]?.digest);
    const before = installedOf(pins[0]?.model ?? '', agree ? new Map() : await server.tags());
    const wanted = chooseWanted(pins, before);
    // After a start, earlier versions can answer while the wanted one is still being hashed.
    if (!state.wanted) state.versions = before.versions;
    state.wanted = wanted;
    const [step, installed] = await observe(wanted, state, this.#observer);
    const settled = step.kind === 'done' || step.kind === 'yield';
    if (pins === this.#pins) state.converged = settled || (state.converged && step.kind === 'remove');
    if (state.failure?.step === 'observe' || settled) state.failure = undefined;

    const { failure, running } = state;
    const stuck = failure?.step === step.kind && (failure.retryAt > performance.now() || running !== undefined);
    const earlier = stuck && serving ? fallbackOf(wanted, installed) : undefined;
    // A failure to look at the earlier version must not hide why the pinned one has failed.
    const [fallback] = earlier ? await observe(earlier, state, this.#observer).catch(() => []) : [];
    if (earlier && fallback && FALLBACK_STEPS.includes(fallback.kind)) {
      state.fallback ??= {};
      if (!running) state.retryAt = failure?.retryAt;
      return { step: fallback, wanted: earlier, track: state.fallback };
    }
    if (stuck || !failure) state.fallback = undefined;
    return { step, wanted, track: state };
  }

  /** Returns whether to plan again at once. */
  async #take(plan: Plan, signal: AbortSignal): Promise<boolean> {
    const { state } = this;
    const { step, track } = plan;
    if (!isDeepStrictEqual(step, this.#last?.step)) this.#last = undefined;
    if (step.kind === 'done' || step.kind === 'yield') return false;
    // Beside an install or a trial, only the tag is looked after.
    const aboutTag = step.kind === 'save' || step.kind === 'move';
    if ((state.finishing && !aboutTag) || (state.download && step.kind === 'fetch')) return false;
    if (this.#last?.count === MAX_REPEATS) {
      this.#last = undefined;
      throw new DeliveryError('OllamaError', `Ollama accepted the step "${step.kind}", which changed nothing`);
    }
    const now = performance.now();
    const failure = track.failure?.step === step.kind ? track.failure : undefined;
    const dueAt = Math.max(failure?.retryAt ?? now, this.#isRepair(step) ? state.repairs.dueAt(now) : now);
    if (dueAt > now) {
      state.retryAt = Math.min(dueAt, state.retryAt ?? dueAt);
      return false;
    }
    if (step.kind === 'refuse') throw step.error;
    if (step.kind === 'fetch' || step.kind === 'install' || step.kind === 'trial') {
      this.#start(step, plan, signal);
      return false;
    }
    await this.#change(step, plan, signal);
    return true;
  }

  #start(job: Job, { wanted, track }: Plan, signal: AbortSignal): void {
    const { state } = this;
    const repair = this.#isRepair(job);
    this.jobs.start(job, {
      wanted,
      signal,
      isRetry: track.failure?.step === job.kind,
      succeeded: () => {
        track.failure = undefined;
        state.changed = true;
        if (repair) state.repairs.made(performance.now());
        if (job.kind === 'install') this.#accepted(job);
      },
      failed: (error, startedAt) => this.#fail(track, job.kind, error, startedAt),
    });
  }

  async #change(step: Change, { wanted, track }: Plan, signal: AbortSignal): Promise<void> {
    const { state } = this;
    const { server, log } = this.#around;
    const { model } = wanted;
    const repair = this.#isRepair(step);
    if (step.kind === 'move') {
      // The wait for running requests must not hold up other models.
      if (this.#lock.inUse) this.jobs.endTurn();
      await this.#lock.exclusively(() => this.#move(step, wanted), signal);
    } else {
      try {
        await perform(server, wanted, step);
      } catch (error) {
        if (!state.holds || !(error instanceof DeliveryError) || error.reason !== 'StoreReadOnly') throw error;
        if (state.readOnly) throw error;
        state.readOnly = error;
        log.warn({ model, problem: error.message }, 'the model is served, but cannot be repaired or changed');
        return;
      }
      this.#accepted(step);
    }
    if (repair) state.repairs.made(performance.now());
    if (track.failure?.step === step.kind) track.failure = undefined;
    state.readOnly = undefined;
    state.changed = true;
    const digest = step.kind === 'move' ? step.version.digest : step.kind === 'save' ? step.digest : wanted.digest;
    const name = step.kind === 'save' ? step.as : step.kind === 'remove' ? step.name : undefined;
    log[repair ? 'warn' : 'info']({ model, step: step.kind, digest, name, repair }, 'delivery step');
  }

  async #move(step: Extract<Change, { kind: 'move' }>, wanted: Wanted): Promise<void> {
    const { server, log } = this.#around;
    const { model } = wanted;
    await perform(server, wanted, step);
    this.state.history.moved(step.version.digest, Date.now());
    this.state.source ??= 'store';
    if (!step.replaces) return;
    // Ollama would go on with the runner of a model that has the same weights, and with that model's template.
    await server.ollama.unload(step.replaces).catch((error: unknown) => {
      log.warn({ model, problem: messageOf(error) }, 'cannot unload the version before');
    });
  }

  #accepted(step: Step): void {
    this.#last = { step, count: (this.#last?.count ?? 0) + 1 };
  }

  #isRepair(step: Step): boolean {
    if (step.kind === 'move') return step.version.digest === this.state.history.placed;
    return step.kind === 'fetch' && step.blobs.corrupt.length > 0;
  }

  #fail(track: Track, step: string, cause: unknown, startedAt: number): void {
    const { state } = this;
    const error = cause instanceof DeliveryError ? cause : new DeliveryError('OllamaError', messageOf(cause));
    const last = track.failure;
    track.failure = failureAfter(last, step, error, performance.now() - startedAt);
    // When a source comes back, the pinned version should be the first to ask.
    if (state.failure?.step === 'fetch') track.failure.retryAt = Math.max(track.failure.retryAt, state.failure.retryAt);
    state.converged = false;
    state.retryAt = Math.min(track.failure.retryAt, state.failure?.retryAt ?? Number.POSITIVE_INFINITY);
    this.#around.failed?.(error);
    if (last?.error.message === error.message) return;
    const facts = { model: this.#pins[0]?.model, reason: error.reason, problem: error.message };
    this.#around.log[step === 'observe' && !state.wanted ? 'info' : 'error'](facts, 'delivery failed; trying again');
  }
}

function repositoriesOf(pins: readonly DeliveredPin[]): string[] {
  return pins.flatMap(({ delivery }) => delivery.repositories);
}
