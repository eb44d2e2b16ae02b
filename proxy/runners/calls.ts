import type { Connection } from '../../core/upstream/connection.ts';
import type { RunnerTerms } from './probe.ts';

/** A call to Ollama that is under way. */
export interface RunnerCall {
  connection: Connection;
  streams: boolean;
  /** Made only when needed, which for most calls is never. */
  terms(): RunnerTerms;
  /** Whether, at the speed that the model has shown, the call would have ended long before this time. */
  isOverdue?(ms: number): boolean;
}

/** This process's calls to one model on one server, oldest first. */
export class RunnerCalls {
  /** When a call was last answered in full. */
  answeredAt = Number.NEGATIVE_INFINITY;
  readonly #calls: RunnerCall[] = [];

  get open(): RunnerCall[] {
    return this.#calls.filter(({ connection }) => !connection.closed);
  }

  /** Those whose answer has begun. Each of them has a slot. */
  get answering(): RunnerCall[] {
    return this.open.filter(({ connection }) => connection.isAnswering);
  }

  get isEmpty(): boolean {
    return this.#calls.length === 0;
  }

  add(call: RunnerCall): void {
    this.#calls.push(call);
  }

  remove(call: RunnerCall): void {
    this.#calls.splice(this.#calls.indexOf(call), 1);
  }

  /** How long calls have waited with no output for any of them. */
  get silentMs(): number {
    const silences = (calls: RunnerCall[]) => calls.map(({ connection }) => connection.silentMs);
    const longest = Math.max(0, ...silences(this.open));
    return Math.min(longest, performance.now() - this.answeredAt, ...silences(this.answering));
  }
}
