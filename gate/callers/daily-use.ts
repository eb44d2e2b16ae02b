import { join } from 'node:path';
import * as z from 'zod';
import { readStateFile, writeStateFile } from '../../core/store/state-file.ts';
import { messageOf } from '../../core/util/errors.ts';
import type { Logger } from '../../core/util/log.ts';

const FILE_VERSION = 1;
/** A kill loses the counts of this long at most. */
const WRITE_AFTER_MS = 1000;
const DAY_MS = 86_400_000;
/**
 * Further callers of each kind share one count, so that none goes uncounted. The kinds have separate room, since
 * addresses are easy to come by.
 */
const MAX_CALLERS = { named: 4096, anonymous: 2048 };
const OTHER_CALLERS = { named: 'other', anonymous: 'anonymous/other' };
/** Once there are this many rows with a model's name, a caller's further models share one row. */
const MAX_MODEL_ROWS = 4096;
const OTHER_MODELS = '(other)';

const count = z.int().min(0);
const row = z.object({
  caller: z.string(),
  model: z.string(),
  requests: count,
  promptTokens: count,
  outputTokens: count,
});
const stored = z.object({ version: z.literal(FILE_VERSION), day: z.iso.date(), rows: z.array(row) });

export type UseRow = z.output<typeof row>;
type Amounts = Partial<Omit<UseRow, 'caller' | 'model'>>;

interface Account {
  tokens: number;
  byModel: Map<string, UseRow>;
}

/** What each caller has used of each model since 00:00 UTC. With a folder, the counts outlast a restart. */
export class DailyUse {
  readonly #file: string | undefined;
  readonly #log: Logger;
  readonly #now: () => number;
  readonly #accounts = new Map<string, Account>();
  /** Each row as the file last had it. Anything more that is found there was counted by another gate. */
  readonly #saved = new Map<string, UseRow>();
  #sizes = { named: 0, anonymous: 0, modelRows: 0 };
  /** Days since 1970. */
  #day = 0;
  #timer: NodeJS.Timeout | undefined;
  #lastWriteFailed = false;
  #closed = false;

  constructor(stateDir: string | undefined, log: Logger, now = () => Date.now()) {
    this.#file = stateDir === undefined ? undefined : join(stateDir, 'daily-use.json');
    this.#log = log;
    this.#now = now;
    this.#turnDay();
    const problem = this.#read();
    if (problem) log.warn({ file: this.#file, error: problem }, "cannot read today's use; counting from 0");
  }

  /** `caller` is a name such as `key/NAME` or `anonymous/ADDRESS`. */
  add(caller: string, model: string, amounts: Amounts): void {
    this.#turnDay();
    this.#count(caller, model, amounts);
    // A request that a stop has cut off is counted after `close`.
    if (this.#closed) this.#write();
    else if (this.#file) this.#timer ??= setTimeout(() => this.#write(), WRITE_AFTER_MS).unref();
  }

  /** Prompt and output together, over all models. */
  tokensOf(caller: string): number {
    this.#turnDay();
    return this.#accounts.get(this.#countedAs(caller))?.tokens ?? 0;
  }

  today(): UseRow[] {
    this.#turnDay();
    return [...this.#accounts.values()].flatMap(({ byModel }) => [...byModel.values()].map((each) => ({ ...each })));
  }

  /** When the counts start again from 0. */
  nextDay(): { at: Date; inMs: number } {
    this.#turnDay();
    const at = (this.#day + 1) * DAY_MS;
    return { at: new Date(at), inMs: at - this.#now() };
  }

  close(): void {
    this.#closed = true;
    if (this.#timer || this.#lastWriteFailed) this.#write();
  }

  #count(wanted: string, model: string, { requests = 0, promptTokens = 0, outputTokens = 0 }: Amounts): void {
    const caller = this.#countedAs(wanted);
    const account: Account = this.#accounts.get(caller) ?? { tokens: 0, byModel: new Map() };
    if (!this.#accounts.has(caller)) this.#sizes[kindOf(caller)] += 1;
    this.#accounts.set(caller, account);
    const name = account.byModel.has(model) || this.#sizes.modelRows < MAX_MODEL_ROWS ? model : OTHER_MODELS;
    const use = account.byModel.get(name) ?? { caller, model: name, requests: 0, promptTokens: 0, outputTokens: 0 };
    if (!account.byModel.has(name) && name !== OTHER_MODELS) this.#sizes.modelRows += 1;
    account.byModel.set(name, use);
    use.requests += requests;
    use.promptTokens += promptTokens;
    use.outputTokens += outputTokens;
    account.tokens += promptTokens + outputTokens;
  }

  #countedAs(caller: string): string {
    const kind = kindOf(caller);
    return this.#accounts.has(caller) || this.#sizes[kind] < MAX_CALLERS[kind] ? caller : OTHER_CALLERS[kind];
  }

  #turnDay(): void {
    const day = Math.floor(this.#now() / DAY_MS);
    if (day === this.#day) return;
    this.#day = day;
    this.#accounts.clear();
    this.#saved.clear();
    this.#sizes = { named: 0, anonymous: 0, modelRows: 0 };
  }

  #date(): string {
    return new Date(this.#day * DAY_MS).toISOString().slice(0, 10);
  }

  /** Adds what is new in the file. Returns why it cannot be read, if it cannot. */
  #read(): string | undefined {
    try {
      const last = this.#file === undefined ? undefined : readStateFile(this.#file, stored);
      for (const each of last?.day === this.#date() ? last.rows : []) {
        this.#count(each.caller, each.model, growth(this.#saved.get(keyOf(each)), each));
        this.#saved.set(keyOf(each), each);
      }
      return undefined;
    } catch (error) {
      return error instanceof z.ZodError ? `it is no file of version ${FILE_VERSION}` : messageOf(error);
    }
  }

  #write(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    const file = this.#file;
    if (file === undefined) return;
    // A gate that is being replaced still counts while it drains, and may have written since.
    this.#read();
    try {
      const rows = this.today();
      writeStateFile(file, { version: FILE_VERSION, day: this.#date(), rows });
      for (const each of rows) this.#saved.set(keyOf(each), each);
      this.#lastWriteFailed = false;
    } catch (error) {
      if (!this.#lastWriteFailed)
        this.#log.warn({ file, error: messageOf(error) }, "cannot save today's use; a restart will lose it");
      this.#lastWriteFailed = true;
    }
  }
}

function keyOf({ caller, model }: UseRow): string {
  return JSON.stringify([caller, model]);
}

function growth(before: UseRow | undefined, after: UseRow): Amounts {
  const of = (field: keyof Amounts) => Math.max(0, after[field] - (before?.[field] ?? 0));
  return { requests: of('requests'), promptTokens: of('promptTokens'), outputTokens: of('outputTokens') };
}

function kindOf(caller: string): keyof typeof MAX_CALLERS {
  return caller.startsWith('anonymous/') ? 'anonymous' : 'named';
}
