import { UpstreamError } from '../../core/upstream/error.ts';
import type { Logger } from '../../core/util/log.ts';
import { counter, gauge, Tally } from '../../core/util/metrics.ts';

const FAULTS = { frozen: 'is frozen', lost_slot: 'has lost its slots' };

export type RunnerFault = keyof typeof FAULTS;

export interface StuckRunner {
  model: string;
  fault: RunnerFault;
}

export function describeStuck({ model, fault }: StuckRunner): string {
  return `the runner of ${model} ${FAULTS[fault]}, and could not be replaced`;
}

/** Ends a call on a frozen runner. */
export function frozenError(): UpstreamError {
  return new UpstreamError('stalled', "the model's runner stopped answering", { frozen: true });
}

/** What has been done about faulty runners, for the log, the metrics and readiness. */
export class Recoveries {
  readonly stuck = new Set<StuckRunner>();
  readonly #replaced = new Tally<RunnerFault>(['frozen', 'lost_slot']);
  readonly #log: Logger;

  constructor(log: Logger) {
    this.#log = log;
  }

  replaced(model: string, fault: RunnerFault): void {
    this.#replaced.add(fault);
    this.#log.warn({ model, reason: fault }, 'a faulty runner was unloaded');
  }

  /** Reports the runner as stuck, until what this returns is called. */
  failed(runner: StuckRunner): () => void {
    this.stuck.add(runner);
    this.#log.error({ model: runner.model, reason: runner.fault }, `${describeStuck(runner)}: restart the server`);
    return () => this.stuck.delete(runner);
  }

  metrics(): string {
    const replaced = this.#replaced.samples('reason');
    return (
      counter('modelpin_runners_replaced_total', 'Runners unloaded for being frozen or out of slots.', replaced) +
      gauge('modelpin_runners_stuck', 'Such runners that the server has failed to unload.', this.stuck.size)
    );
  }
}
