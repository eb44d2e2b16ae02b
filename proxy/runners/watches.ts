import { canonicalName } from '../../core/table/model-name.ts';
import type { Logger } from '../../core/util/log.ts';
import { Recoveries } from './recoveries.ts';
import { RUNNER_TIMES, type RunnerTimes } from './times.ts';
import { RunnerWatch, type WatchParts } from './watch.ts';

/** A watch for each runner that is in use. They share one timer, so a call sets none. */
export class RunnerWatches implements WatchParts {
  readonly times: RunnerTimes;
  readonly recoveries: Recoveries;
  readonly closed: AbortSignal;
  lingering = 0;
  readonly #watches = new Map<string, RunnerWatch>();
  #timer: NodeJS.Timeout | undefined;

  constructor(log: Logger, closed: AbortSignal, times?: Partial<RunnerTimes>) {
    this.times = { ...RUNNER_TIMES, ...times };
    this.recoveries = new Recoveries(log);
    this.closed = closed;
  }

  /** `server` is its URL or the path of its socket. The watch is to be used at once, as an idle one is dropped. */
  of(server: string, model: string): RunnerWatch {
    const key = `${server} ${canonicalName(model)}`;
    const watch = this.#watches.get(key) ?? new RunnerWatch(model, this);
    this.#watches.set(key, watch);
    this.#timer ??= setInterval(() => this.#look(), this.times.lookMs).unref();
    return watch;
  }

  #look(): void {
    for (const [key, watch] of this.#watches) {
      if (watch.isIdle || this.closed.aborted) this.#watches.delete(key);
      else watch.look();
    }
    if (this.#watches.size > 0) return;
    clearInterval(this.#timer);
    this.#timer = undefined;
  }
}
