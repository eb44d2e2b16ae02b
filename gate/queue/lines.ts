import type { Waiting } from './next.ts';

export interface InLine extends Omit<Waiting, 'passedOver'> {
  /** Keeps apart requests that are alike in all else. */
  group: string;
}

/** Requests that differ only in when they came, and in size. Its own fields are those of the first. */
export interface Line<W> extends Waiting {
  waiters: [W, ...W[]];
}

/** The waiting requests, in lines. Only a line's first can be next, so a long backlog costs no more than a short one. */
export class Lines<W extends InLine> {
  readonly #lines = new Map<string, Line<W>>();

  get isEmpty(): boolean {
    return this.#lines.size === 0;
  }

  all(): Line<W>[] {
    return [...this.#lines.values()];
  }

  of(waiter: W): Line<W> {
    const line = this.#lines.get(keyOf(waiter));
    if (!line) throw new Error(`${waiter.caller.name} has no such request in the queue`);
    return line;
  }

  /** Moves a request to the line that these fields put it in. */
  change(waiter: W, fields: Partial<Pick<InLine, 'model' | 'runner'>>): void {
    const { passedOver } = this.of(waiter);
    this.remove(waiter);
    this.add(Object.assign(waiter, fields), passedOver);
  }

  /** `passedOver` is for a new line that has no other of its priority and model to go by. */
  add(waiter: W, passedOver = 0): void {
    const key = keyOf(waiter);
    const line = this.#lines.get(key);
    if (line) {
      line.waiters.splice(line.waiters.findLastIndex(({ order }) => order < waiter.order) + 1, 0, waiter);
      lead(line);
      return;
    }
    const { caller, model, priority, runner, retrying, order, arrivedAt, timeoutMs, tokens } = waiter;
    const alike = this.all().find((other) => other.priority === priority && other.model === model);
    this.#lines.set(key, {
      caller,
      model,
      priority,
      runner,
      retrying,
      order,
      arrivedAt,
      timeoutMs,
      tokens,
      passedOver: alike?.passedOver ?? passedOver,
      waiters: [waiter],
    });
  }

  remove(waiter: W): void {
    const key = keyOf(waiter);
    const line = this.#lines.get(key);
    if (!line || line.waiters.length === 1) {
      this.#lines.delete(key);
      return;
    }
    line.waiters.splice(line.waiters.indexOf(waiter), 1);
    lead(line);
  }
}

function lead(line: Line<InLine>): void {
  const [{ order, arrivedAt, timeoutMs, tokens }] = line.waiters;
  Object.assign(line, { order, arrivedAt, timeoutMs, tokens });
}

function keyOf({ caller, priority, model, retrying, group, runner }: InLine): string {
  return JSON.stringify([caller.name, priority, model, retrying, group, runner?.launch, runner?.guarded]);
}
