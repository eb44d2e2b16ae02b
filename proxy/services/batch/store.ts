import { formatDuration } from '../../../core/util/duration.ts';
import { quoted } from '../../../core/util/text.ts';
import { ClientGone, ProxyError } from '../../errors.ts';
import type { Limits } from '../../limits.ts';
import type { Caller } from '../../pipeline/context.ts';
import type { Job } from './job.ts';

type Owner = Pick<Caller, 'name' | 'anonymous'> | undefined;

/** Jobs in memory, oldest first. One leaves only when it is deleted or has aged, never to make room. */
export class JobStore {
  readonly #limits: Limits;
  readonly #program: string;
  readonly #jobs = new Map<string, Job>();
  readonly #owners = new WeakMap<Job, Owner>();
  readonly #expiries = new Map<string, NodeJS.Timeout>();

  constructor({ limits, program }: { limits: Limits; program: string }) {
    this.#program = program;
    this.#limits = limits;
  }

  all(): Job[] {
    return [...this.#jobs.values()];
  }

  /** A caller sees only its own. */
  of(owner: string | undefined): Job[] {
    return this.all().filter((job) => this.#owners.get(job)?.name === owner);
  }

  /** An anonymous caller's address may change, as between the replicas of a proxy, so the id alone leads to its job. */
  get(id: string, asker: Owner): Job {
    const job = this.#jobs.get(id);
    const owner = job && this.#owners.get(job);
    if (job && (owner?.name === asker?.name || (owner?.anonymous && asker?.anonymous))) return job;
    throw new ProxyError(
      'not_found',
      `no batch ${quoted(id)}: ${this.#lifetime()}, and do not outlive the ${this.#program}`,
    );
  }

  add(job: Job, owner: Owner): void {
    const { batchBytes } = this.#limits;
    const share = owner === undefined ? batchBytes : batchBytes / 2;
    if (job.bytes > share) {
      throw new ProxyError(
        'body_too_large',
        `the batch and its answers need ${job.bytes} bytes, and ${owner === undefined ? 'the store' : "one caller's half of the store"} has ${share}: split it`,
      );
    }
    if (this.all().reduce((total, { bytes }) => total + bytes, job.bytes) > batchBytes) {
      throw new ProxyError(
        'busy',
        `the store of batches is full: DELETE those that you have read, or wait; ${this.#lifetime()}`,
      );
    }
    if (this.of(owner?.name).reduce((total, { bytes }) => total + bytes, job.bytes) > share) {
      throw new ProxyError(
        'busy',
        "this caller's batches fill their half of the store: DELETE those that you have read",
      );
    }
    this.#jobs.set(job.id, job);
    this.#owners.set(job, owner);
  }

  /** Starts the job's time to live. */
  finished(job: Job): void {
    if (!this.#jobs.has(job.id)) return;
    this.#expiries.set(job.id, setTimeout(() => this.remove(job), this.#limits.batchTtlMs).unref());
  }

  /** Cancels what is left of the job, and forgets it. */
  remove(job: Job): void {
    job.cancelled.abort(new ClientGone());
    clearTimeout(this.#expiries.get(job.id));
    this.#expiries.delete(job.id);
    this.#jobs.delete(job.id);
  }

  #lifetime(): string {
    return `finished ones are kept for ${formatDuration(this.#limits.batchTtlMs)}`;
  }
}
