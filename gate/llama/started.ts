import { setTimeout as sleep } from 'node:timers/promises';
import type { Stamp } from '../../core/store/stamp.ts';
import type { PinReport } from '../../core/table/delivery.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import type { Target } from '../../core/table/schema.ts';
import { allTargets, type Table } from '../../core/table/table.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import { short } from '../../core/upstream/pin.ts';
import type { HttpClient } from '../../core/upstream/short-reply.ts';
import type { Logger } from '../../core/util/log.ts';
import { shared } from '../../core/util/shared.ts';
import { DeliveryMetrics } from '../delivery/metrics.ts';
import type { Work } from '../queue/next.ts';
import type { Accepted } from '../server.ts';
import { allows } from '../server.ts';
import { isRefused, StatusError, versionOf } from './api.ts';
import type { Child } from './frozen.ts';
import type { Hold, Host } from './host.ts';
import { confirmSame, modelOf } from './host.ts';
import type { Instance } from './instance.ts';
import type { Launcher, LauncherOptions } from './launcher.ts';
import { Locks } from './locks.ts';
import type { Place } from './place.ts';
import type { Standing } from './served-model.ts';
import { refused } from './served-model.ts';
import { Single } from './single.ts';
import { Swap } from './swap.ts';
import type { LlamaTransport } from './transport.ts';

/** While nothing listens, the last refusal has to come close to the server's start: files must be older than that. */
const ABSENT_POLL_MS = 10;

type StartedOptions = Omit<LauncherOptions, 'closed'> & { log: Logger };

/** A server that was started with its models, alone or under llama-swap. The gate checks them, and changes nothing. */
export class StartedHost implements Host {
  readonly #options: StartedOptions;
  readonly #closed = new AbortController();
  /** By model, so that the log has each problem once. */
  readonly #logged = new Map<string, string | undefined>();
  /** The hashing that the queue will be told of when it ends. */
  readonly #awaited = new WeakSet<Promise<unknown>>();
  #launcher: Launcher;
  #table: Table | undefined;
  #targets: Target[] = [];
  #locks = new Locks();
  #down: string | undefined = 'it has not answered yet';

  constructor(options: StartedOptions) {
    this.#options = options;
    this.#launcher = new Single({ ...options, closed: this.#closed.signal });
    void this.#watch();
  }

  get settled(): boolean {
    return this.#table !== undefined && !this.#down && this.reports().every(({ state }) => state !== 'Delivering');
  }

  readonly version = shared(async () => {
    await this.#options.client.use((client) => this.#noting(client, (launcher) => launcher.survey(client)));
    const [seen] = this.#launcher.places.flatMap(({ instance }) => instance ?? []);
    return versionOf(seen?.props ?? { build_info: '' });
  });

  slots(model: string): number {
    return this.#instanceNamed(model)?.props.total_slots ?? 1;
  }

  fits(next: Work, running: readonly Work[]): boolean {
    const beside = this.#launcher.sharing(next, running);
    if (!beside?.length) return beside !== undefined;
    const sizes = [next, ...beside].map(({ tokens }) => tokens);
    return sizes.length <= this.slots(next.model) && Boolean(this.#instanceNamed(next.model)?.fits(sizes));
  }

  standing(target: Target, accepted: Accepted): Standing {
    const [{ instance }, problem] = [this.#placeOf(target), this.#launcher.failure?.(target.model)];
    if (problem) return { problem };
    if (instance) return this.#judge(instance, target, accepted);
    return refused('ServerError', this.#down ? `llama-server is down: ${this.#down}` : 'it has not been started yet');
  }

  isBlocked(target: Target): boolean {
    return this.#placeOf(target).isRunning && this.standing(target, undefined).pending !== undefined;
  }

  async take(transport: LlamaTransport, target: Target, accepted: Accepted): Promise<Hold> {
    const instance = await this.#noting(transport, (launcher) => launcher.reach(transport, target.model));
    const model = modelOf(this.#judge(instance, target, accepted), target);
    return {
      instance,
      model,
      confirm: async () => confirmSame(instance, model, await this.#launcher.recheck(transport, instance)),
    };
  }

  running(target: Target): Instance | undefined {
    const { isRunning, instance } = this.#placeOf(target);
    return isRunning ? instance : undefined;
  }

  async children({ model }: Target): Promise<Child[]> {
    return this.#launcher.children?.(model) ?? [];
  }

  reports(): PinReport[] {
    return (this.#table?.models ?? []).flatMap(({ resource, targets }) =>
      targets.flatMap((target): PinReport | [] => {
        const [digest] = target.digests ?? [];
        if (!digest) return [];
        const report = { resource, model: target.model, digest };
        const { model, problem, pending } = this.standing(target, undefined);
        const isUnseen = !this.#placeOf(target).instance && !this.#launcher.failure?.(target.model) && !this.#down;
        if (pending || isUnseen) return { ...report, state: 'Delivering' };
        if (problem) return { ...report, state: 'Failed', error: problem };
        if (model.lock?.digest === digest) return { ...report, state: 'Converged', source: 'store' };
        const message = `llama-server has the files of ${short(model.lock?.digest ?? '')}: start it with those of the pin's digest`;
        return { ...report, state: 'Failed', error: { reason: 'RestartNeeded', message } };
      }),
    );
  }

  blob(digest: string): Stamp | undefined {
    return this.#launcher.places.map(({ instance }) => instance?.blob(digest)).find(Boolean);
  }

  metrics(): string {
    return new DeliveryMetrics().text(this.reports(), []);
  }

  load(table: Table): void {
    this.#table = table;
    this.#targets = allTargets(table);
    this.#locks = new Locks(table, this.#locks);
    this.#review();
  }

  close(): void {
    this.#closed.abort();
  }

  #placeOf({ model }: Target): Place {
    return this.#launcher.placeOf(model);
  }

  #instanceNamed(name: string): Instance | undefined {
    const target = this.#targets.find(({ model }) => canonicalName(model) === name);
    return target && this.#placeOf(target).instance;
  }

  #judge(instance: Instance, { digests }: Target, accepted: Accepted): Standing {
    if (!digests) return instance.judge(null);
    const locks = this.#locks.of(digests);
    const first = this.#locks.get(digests[0] ?? '');
    if (locks.length === 0 && 'reason' in first) return { problem: first };
    const standing = instance.judge(locks);
    if (standing.pending && !this.#awaited.has(standing.pending)) {
      this.#awaited.add(standing.pending);
      void standing.pending.then(() => this.#options.queue().recheck());
    }
    const digest = standing.model?.lock?.digest;
    if (!digest || allows(accepted, digest)) return standing;
    // Two locks may differ only in a file that the server does not use.
    const other = instance.judge(locks.filter((lock) => allows(accepted, lock.digest)));
    return other.model
      ? other
      : refused('FilesMismatch', `the server has ${digest}, which the sidecar's table does not accept`);
  }

  /** Asks the server, and notes whether it is there and of which kind. */
  async #noting<T>(client: HttpClient, ask: (launcher: Launcher) => Promise<T>): Promise<T> {
    const [launcher, askedAt] = [this.#launcher, Date.now()];
    try {
      const answer = await ask(launcher);
      this.#down = undefined;
      return answer;
    } catch (error) {
      // llama-swap has properties only for a model.
      if (launcher instanceof Single && error instanceof StatusError && [400, 404].includes(error.status)) {
        const swap = new Swap({ ...this.#options, closed: this.#closed.signal });
        await swap.survey(client).catch(() => Promise.reject(error));
        if (this.#launcher === launcher) this.#launcher = swap;
        return this.#noting(client, ask);
      }
      if (isRefused(error)) for (const place of launcher.places) place.absent(askedAt);
      if (error instanceof UpstreamError && (launcher instanceof Single || error.kind === 'unreachable'))
        this.#down = error.message;
      throw error;
    }
  }

  async #watch(): Promise<void> {
    const { signal } = this.#closed;
    while (!signal.aborted) {
      const isAbsent = await this.version().then(() => false, isRefused);
      this.#review();
      const ms = isAbsent ? ABSENT_POLL_MS : this.#launcher.pollMs;
      await sleep(ms, undefined, { ref: false });
    }
  }

  /** Starts to hash what has to be, so that the first request need not wait, and logs what is wrong. */
  #review(): void {
    if (this.#down || this.#closed.signal.aborted) return;
    for (const target of this.#targets.filter((each) => this.#placeOf(each).instance)) {
      const { problem, pending } = this.standing(target, undefined);
      if (pending || problem?.message === this.#logged.get(target.model)) continue;
      this.#logged.set(target.model, problem?.message);
      if (problem)
        this.#options.log.error(
          { model: target.model, reason: problem.reason, problem: problem.message },
          'the model is not served',
        );
    }
    this.#launcher.discover?.(this.#targets.map(({ model }) => model));
  }
}
