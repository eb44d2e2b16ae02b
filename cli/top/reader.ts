import type { Duplex } from 'node:stream';
import { type Activity, activity } from '../../core/pod/activity.ts';
import { formatDuration } from '../../core/util/duration.ts';
import { codeOf, messageOf } from '../../core/util/errors.ts';
import { parseObject } from '../../core/util/json.ts';
import { LineSplitter } from '../../core/util/lines.ts';
import { clip } from '../../core/util/text.ts';
import { settledWithin } from '../../core/util/wait.ts';
import { type FoundGate, GateProblem, type GateReport, reportOf } from './gates.ts';

/** The first answer from a pod also waits for a process to start there. */
const TIMEOUT_MS = { first: 10_000, later: 5000 };
/** Far above a gate's longest answer. Anyone who can make a pod can label it as a gate. */
const MAX_ANSWER_BYTES = 4 * 2 ** 20;

/** Asks one gate what it is doing, over a connection that it keeps until that fails. */
export class GateReader {
  #connection: { stream: Duplex; lines: AsyncIterator<string> } | undefined;

  /** A failure is reported, and never thrown. */
  async read(gate: FoundGate): Promise<GateReport> {
    try {
      return reportOf(gate, await this.#ask(gate));
    } catch (error) {
      this.close();
      if (error instanceof GateProblem) return reportOf(gate, error);
      return reportOf(gate, new GateProblem('Unreachable', clip(messageOf(error) || String(codeOf(error)), 400)));
    }
  }

  close(): void {
    this.#connection?.stream.destroy();
    this.#connection = undefined;
  }

  async #ask(gate: FoundGate): Promise<Activity> {
    const timeoutMs = this.#connection ? TIMEOUT_MS.later : TIMEOUT_MS.first;
    if (!this.#connection) {
      const stream = gate.connect();
      this.#connection = { stream, lines: linesOf(stream) };
    }
    const answer = this.#connection.lines.next();
    this.#connection.stream.write('\n');
    if (!(await settledWithin(answer, timeoutMs))) throw new Error(`no answer within ${formatDuration(timeoutMs)}`);
    const { done, value } = await answer;
    if (done) throw new Error('the gate closed the connection');
    const { data } = activity.safeParse(parseObject(value));
    if (!data) throw new Error("its answer cannot be read: use the modelpin command of the gate's release");
    return data;
  }
}

async function* linesOf(stream: Duplex): AsyncGenerator<string> {
  const splitter = new LineSplitter();
  for await (const chunk of stream) {
    yield* splitter.push(chunk);
    if (splitter.pendingBytes > MAX_ANSWER_BYTES) throw new Error('its answer is too long');
  }
}
