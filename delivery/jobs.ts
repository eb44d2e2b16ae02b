// The steps that may take long: downloads, installs and trials.
import { messageOf } from '../core/util/errors.ts';
import type { Logger } from '../core/util/log.ts';
import { type DownloadSurroundings, ModelDownload } from './download/model-download.ts';
import { DeliveryError } from './error.ts';
import type { Version } from './ollama/installed.ts';
import type { Job } from './plan.ts';
import type { DeliveryState, Running } from './state.ts';
import { install, trial } from './steps.ts';
import type { Wanted } from './wanted.ts';

export interface JobSurroundings extends DownloadSurroundings {
  /** Waits for a slot of the server, and resolves with a function that frees it. */
  slot?(model: string, signal: AbortSignal): Promise<() => void>;
  log: Logger;
}

export interface JobOptions {
  wanted: Wanted;
  isRetry: boolean;
  signal: AbortSignal;
  succeeded(): void;
  failed(error: unknown, startedAt: number): void;
}

/** Runs the jobs of one name, and shows them in its state while they last. */
export class Jobs {
  readonly #around: JobSurroundings;
  readonly #state: DeliveryState;
  /** One turn lasts from the install, through the trial, to the move. */
  #endTurn: (() => void) | undefined;

  constructor(around: JobSurroundings, state: DeliveryState) {
    this.#around = around;
    this.#state = state;
  }

  start(job: Job, options: JobOptions): void {
    const state = this.#state;
    const { wanted, isRetry, signal, succeeded, failed } = options;
    const startedAt = performance.now();
    function watch(work: Promise<void>, shownAs: 'download' | 'finishing'): Running {
      const reported = work.then(succeeded, (error: unknown) => signal.aborted || failed(error, startedAt));
      const ended = reported.then(() => {
        state[shownAs] = undefined;
      });
      return { startedAt, isRetry, ended };
    }
    if (job.kind === 'fetch') {
      const progress = new ModelDownload({
        ...this.#around,
        wanted,
        blobs: job.blobs,
        signal,
        received: this.#received,
      });
      state.download = { progress, ...watch(this.#download(progress, options), 'download') };
    } else {
      state.finishing = watch(this.#finish(job, wanted, signal), 'finishing');
    }
  }

  endTurn(): void {
    this.#endTurn?.();
    this.#endTurn = undefined;
  }

  readonly #received = (source: string, bytes: number): void => {
    this.#state.source = source;
    this.#around.received?.(source, bytes);
  };

  async #download(progress: ModelDownload, { wanted: { model, digest }, isRetry }: JobOptions): Promise<void> {
    const { log } = this.#around;
    const [began, facts] = [performance.now(), { model, digest, bytes: progress.bytesTotal - progress.bytesDone }];
    if (!isRetry) log.info(facts, 'download started');
    await progress.run();
    log.info({ ...facts, source: this.#state.source, ms: Math.round(performance.now() - began) }, 'download ended');
  }

  async #finish(job: Exclude<Job, { kind: 'fetch' }>, wanted: Wanted, signal: AbortSignal): Promise<void> {
    const { server, log } = this.#around;
    this.#endTurn ??= await server.turns.finish.take();
    try {
      signal.throwIfAborted();
      if (job.kind === 'install') await install(server, wanted, job);
      else await server.turns.trial.run(() => this.#try(job.version, wanted, signal));
    } catch (error) {
      this.endTurn();
      throw error;
    }
    const { digest } = job.kind === 'install' ? job.manifest : job.version;
    log.info({ model: wanted.model, step: job.kind, digest }, 'delivery step');
  }

  async #try({ name, digest }: Version, wanted: Wanted, signal: AbortSignal): Promise<void> {
    const { server, slot } = this.#around;
    const { trials } = this.#state.history;
    const free = await slot?.(name, signal).catch((error: unknown) => {
      throw new DeliveryError('OllamaError', `its trial got no turn: ${messageOf(error)}`);
    });
    try {
      await trial(server, wanted, name, signal);
      trials.set(digest, true);
    } catch (error) {
      if (error instanceof DeliveryError && error.reason !== 'OllamaError') trials.set(digest, false);
      throw error;
    } finally {
      free?.();
    }
  }
}
