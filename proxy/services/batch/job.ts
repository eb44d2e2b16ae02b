import { randomUUID } from 'node:crypto';
import { type ProxyError, STATUSES } from '../../errors.ts';
import type { Item } from './request.ts';

/** What an item or a result costs to keep, besides its text. */
const ENTRY_BYTES = 512;
/** What a job costs besides its items, and what more while its workers wait for their turn. */
const JOB_BYTES = 2048;
const RUNNING_BYTES = 4096;
/** Room for an answer is set aside on submission, so that a job which was accepted never has to be dropped. */
const BYTES_PER_TOKEN = 4;

export interface ItemResult {
  id: Item['id'];
  content: string;
  finish_reason: 'stop' | 'length' | 'error' | 'dry_run';
  /** Generated ones. */
  tokens: number;
  backend: string | null;
  model_digest: string | null;
  error?: ReturnType<typeof describeError>;
}

export function describeError({ message, code }: ProxyError): { message: string; type: string; code: number } {
  return { message, type: code, code: STATUSES[code] };
}

/** A batch's progress. It holds each item only until that has a result. */
export class Job {
  readonly id = `batch-${randomUUID()}`;
  /** Aborts when the job is cancelled. */
  readonly cancelled = new AbortController();
  /** The memory that it holds, and may yet need. */
  bytes: number;
  readonly #entries: (Item | ItemResult)[];
  readonly #reserved: number[];
  #completed = 0;
  #failed = 0;

  /** `mostTokens` gives the longest answer that an item can get. */
  constructor(items: readonly Item[], mostTokens: (item: Item) => number) {
    this.#entries = [...items];
    this.#reserved = items.map((item) => itemBytes(item) + mostTokens(item) * BYTES_PER_TOKEN);
    this.bytes = this.#reserved.reduce((total, bytes) => total + bytes, JOB_BYTES + RUNNING_BYTES);
  }

  indexes(): Iterable<number> {
    return this.#entries.keys();
  }

  /** The item at this place, unless it has its result. */
  pending(index: number): Item | undefined {
    const entry = this.#entries[index];
    return entry && 'request' in entry ? entry : undefined;
  }

  settle(index: number, result: ItemResult): void {
    if (!this.pending(index)) return;
    this.bytes += ENTRY_BYTES + Buffer.byteLength(result.content + (result.error?.message ?? ''));
    this.bytes -= this.#reserved[index] ?? 0;
    this.#entries[index] = result;
    this.#completed += 1;
    if (this.#completed === this.#entries.length) this.bytes -= RUNNING_BYTES;
    if (result.error) this.#failed += 1;
  }

  toJSON(): object {
    const total = this.#entries.length;
    const outcome = this.#failed === total ? 'failed' : 'complete';
    return {
      batch_id: this.id,
      status: this.#completed < total ? 'processing' : outcome,
      total_items: total,
      completed_items: this.#completed,
      results: this.#entries.filter((entry) => !('request' in entry)),
    };
  }
}

export function itemBytes({ request: { messages, sampling } }: Item): number {
  const prompt = messages.reduce((total, { role, text }) => total + 64 + role.length + textBytes(text), 0);
  return ENTRY_BYTES + prompt + Buffer.byteLength(JSON.stringify(sampling.stop) ?? '');
}

/** One letter beyond Latin-1 makes V8 keep every letter of its string in two bytes. */
function textBytes(text: string): number {
  return /[^\0-\xff]/.test(text) ? 2 * text.length : text.length;
}
