// The steps that may take long: downloads, installs and trials.
import { messageOf } from '../core/util/errors.ts';
import type { Logger } from '../core/util/log.ts';
import type { DownloadTimes } from './download/download.ts';
import { ModelDownload } from './download/model-download.ts';
import { DeliveryError } from './error.ts';
import type { Version } from './ollama/installed.ts';
import type { ManagedOllama } from './ollama/server.ts';
import type { DeliveredPin } from './pins.ts';
import type { BlobStates, Job } from './plan.ts';
import type { Source } from './sources/source.ts';
import type { DeliveryState } from './state.ts';
import { install, trial } from './steps.ts';
import type { Wanted } from './wanted.ts';

export interface JobSurroundings {
  server: ManagedOllama;
  sources(pins: readonly DeliveredPin[]): Promise<Source[]>;
  /** Waits for a slot of the server, and resolves with what frees it. */
  slot?(model: string, signal: AbortSignal): Promise<() => void>;
  received?(source: string, bytes: number): void;
  downloadTimes?: Partial<DownloadTimes> | undefined;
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
    const { wanted, isRetry, signal } = options;
    const startedAt = performance.now();
    const run = (work: Promise<void>, clear: () => void) => ({
      startedAt,
      isRetry,
      ended: work
        .then(options.succeeded, (error: unknown) => signal.aborted || options.failed(error, startedAt))
        .then(clear),
    });
    if (job.kind === 'fetch') {
      const progress = this.#newDownload(job.blobs, options);
      const clear = (): void => {
        state.download = undefined;
      };
      state.download = { progress, ...run(this.#download(progress, options), clear) };
    } else {
      state.finishing = run(this.#finish(job, wanted, signal), () => {
        state.finishing = undefined;
      });
    }
  }

  endTurn(): void {
    this.#endTurn?.();
    this.#endTurn = undefined;
  }

  #newDownload(blobs: BlobStates, { wanted, signal }: JobOptions): ModelDownload {
    const { server, sources, received, downloadTimes } = this.#around;
    return new ModelDownload({
      server,
      wanted,
      blobs,
      signal,
      times: downloadTimes,
      sources: () => sources(wanted.pins),
      received: (source, bytes) => {
        this.#state.source = source;
        received?.(source, bytes);
      },
    });
  }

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
      if (job.kind === 'install') await install(server, wanted, job.manifest, job.origin);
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
