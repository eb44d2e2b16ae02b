import { setTimeout as sleep } from 'node:timers/promises';
import type { ServerArguments } from '../../core/llama/arguments.ts';
import type { Stamp } from '../../core/store/stamp.ts';
import type { PinReport } from '../../core/table/delivery.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import type { Target } from '../../core/table/schema.ts';
import type { Table } from '../../core/table/table.ts';
import { isLoopback } from '../../core/upstream/address-guard.ts';
import type { ConnectionPool } from '../../core/upstream/connection-pool.ts';
import { hostAndPort } from '../../core/upstream/dialer.ts';
import { isUpstreamError, UpstreamError } from '../../core/upstream/error.ts';
import { short } from '../../core/upstream/pin.ts';
import type { HttpClient } from '../../core/upstream/short-reply.ts';
import type { Logger } from '../../core/util/log.ts';
import { shared } from '../../core/util/shared.ts';
import { ownIdentity } from '../callers/caller.ts';
import { DeliveryMetrics } from '../delivery/metrics.ts';
import type { FairQueue } from '../queue/fair-queue.ts';
import type { Work } from '../queue/next.ts';
import type { Accepted } from '../server.ts';
import type { Props } from './api.ts';
import { isRefused, OWN_ADDRESS, readProps, StatusError, UNTIMED, versionOf } from './api.ts';
import type { Hold, Host } from './host.ts';
import { allows, confirmSame, modelOf } from './host.ts';
import type { Instance, Start } from './instance.ts';
import type { Knowledge } from './knowledge.ts';
import { bootedAt, serverOn } from './local-process.ts';
import { Locks } from './locks.ts';
import { Place } from './place.ts';
import type { Problem, Standing } from './served-model.ts';
import { refused } from './served-model.ts';
import { Swap } from './swap.ts';
import type { LlamaTransport } from './transport.ts';
import type { View } from './watched-file.ts';

/** While nothing listens, the last refusal has to come close to the server's start: files must be older than that. */
const POLL_MS = { absent: 10, present: 250, swap: 5000 };
const RETRY_MS = 60_000;
const A_ROUTER =
  'llama-server is a router, so the gate needs --store (in a pod, the annotation modelpin.dev/gate-store)';

export interface StartedOptions {
  client: ConnectionPool<LlamaTransport>;
  knowledge: Knowledge;
  view: View;
  /** The server's own, if the gate was told them. */
  args: ServerArguments | undefined;
  queue(): FairQueue;
  log: Logger;
}

/** A server that was started with its models, alone or under llama-swap. The gate checks them, and changes nothing. */
export class StartedHost implements Host {
  readonly #options: StartedOptions;
  readonly #own: Place;
  readonly #closed = new AbortController();
  /** Why llama-swap could not start a model, and when. */
  readonly #failures = new Map<string, { problem: Problem; at: number }>();
  /** By model, so that the log has each problem once. */
  readonly #logged = new Map<string, string | undefined>();
  /** The hashing that the queue will be told of when it ends. */
  readonly #awaited = new WeakSet<Promise<unknown>>();
  #swap: Swap | undefined;
  #table: Table | undefined;
  #locks = new Locks();
  #down: string | undefined = 'it has not answered yet';
  #discovering = false;

  constructor(options: StartedOptions) {
    this.#options = options;
    this.#own = new Place(OWN_ADDRESS, options.knowledge);
    void this.#watch();
  }

  get settled(): boolean {
    return this.#table !== undefined && !this.#down && this.reports().every(({ state }) => state !== 'Delivering');
  }

  readonly version = shared(async () => {
    await this.#options.client.use((client) => this.#look(client));
    const [seen] = (this.#swap?.places ?? [this.#own]).flatMap(({ instance }) => instance ?? []);
    return versionOf(seen?.props ?? { build_info: '' });
  });

  slots(model: string): number {
    return this.#instanceNamed(model)?.props.total_slots ?? 1;
  }

  fits(next: Work, running: readonly Work[]): boolean {
    // With one model, every name means the same process.
    const beside = this.#swap ? running.filter(({ model }) => model === next.model) : running;
    const fits = this.#instanceNamed(next.model)?.fits([next, ...beside].map(({ tokens }) => tokens));
    return (
      (this.#swap?.fits(next, running) ?? true) &&
      (beside.length === 0 || (Boolean(fits) && beside.length < this.slots(next.model)))
    );
  }

  standing(target: Target, accepted: Accepted): Standing {
    const { instance } = this.#placeOf(target);
    const failure = this.#failures.get(target.model);
    if (failure) return { problem: failure.problem };
    if (instance) return this.#judge(instance, target, accepted);
    return refused(
      'ServerError',
      this.#down ? `llama-server is down: ${this.#down}` : 'llama-swap has not started it yet',
    );
  }

  isBlocked(target: Target): boolean {
    const place = this.#placeOf(target);
    return place.isRunning && this.standing(target, undefined).pending !== undefined;
  }

  async take(transport: LlamaTransport, target: Target, accepted: Accepted): Promise<Hold> {
    const own = this.#swap ? undefined : await this.#look(transport);
    const swap = this.#swap;
    const instance = own ?? (await this.#start(transport, target.model));
    const model = modelOf(this.#judge(instance, target, accepted), target);
    const confirm = async (): Promise<void> => {
      // Asking for a model that llama-swap has stopped since would load it again.
      const isThere = !swap || (await swap.survey(transport)).has(target.model);
      confirmSame(instance, model, isThere ? await readProps(transport, instance.address, UNTIMED) : undefined);
    };
    return { instance, model, confirm };
  }

  running(target: Target): Instance | undefined {
    const { isRunning, instance } = this.#placeOf(target);
    return isRunning ? instance : undefined;
  }

  reports(): PinReport[] {
    return (this.#table?.models ?? []).flatMap(({ resource, targets }) =>
      targets.flatMap((target): PinReport | [] => {
        const [digest] = target.digests ?? [];
        if (!digest) return [];
        const report = { resource, model: target.model, digest };
        const { model, problem, pending } = this.standing(target, undefined);
        const isUnseen = !this.#placeOf(target).instance && !this.#failures.has(target.model) && !this.#down;
        if (pending || isUnseen) return { ...report, state: 'Delivering' };
        if (problem) return { ...report, state: 'Failed', error: problem };
        if (model.lock?.digest === digest) return { ...report, state: 'Converged', source: 'store' };
        const message = `llama-server has the files of ${short(model.lock?.digest ?? '')}: start it with those of the pin's digest`;
        return { ...report, state: 'Failed', error: { reason: 'RestartNeeded', message } };
      }),
    );
  }

  blob(digest: string): Stamp | undefined {
    return (this.#swap?.places ?? [this.#own]).map(({ instance }) => instance?.blob(digest)).find(Boolean);
  }

  metrics(): string {
    return new DeliveryMetrics().text(this.reports(), []);
  }

  load(table: Table): void {
    this.#table = table;
    this.#locks = new Locks(table, this.#locks);
    this.#review();
  }

  close(): void {
    this.#closed.abort();
  }

  get #targets(): Target[] {
    return this.#table?.models.flatMap(({ targets }) => targets) ?? [];
  }

  #placeOf({ model }: Pick<Target, 'model'>): Place {
    return this.#swap?.placeOf(model) ?? this.#own;
  }

  #instanceNamed(name: string): Instance | undefined {
    return (this.#swap?.places.find(({ address }) => canonicalName(address.model) === name) ?? this.#own).instance;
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

  /** Undefined if the server is llama-swap. */
  async #look(client: HttpClient): Promise<Instance | undefined> {
    const askedAt = Date.now();
    try {
      const instance = await (this.#swap ? this.#swap.survey(client).then(() => undefined) : this.#lookAtOwn(client));
      this.#down = undefined;
      return instance;
    } catch (error) {
      if (!(error instanceof UpstreamError)) throw error;
      this.#down = error.message;
      if (!isRefused(error)) this.#own.heard();
      else for (const place of [this.#own, ...(this.#swap?.places ?? [])]) place.absent(askedAt);
      throw error;
    }
  }

  async #lookAtOwn(client: HttpClient): Promise<Instance | undefined> {
    const { knowledge, args, client: pool } = this.#options;
    const describe = ({ role }: Props) => {
      if (role === 'router') throw new UpstreamError('error', A_ROUTER);
      return this.#describe(args, hostAndPort(pool.url).port);
    };
    try {
      return await this.#own.look(client, describe);
    } catch (error) {
      // llama-swap has properties only for a model.
      if (!(error instanceof StatusError) || ![400, 404].includes(error.status)) throw error;
      const swap = new Swap(knowledge, (told) => this.#describe(told, Number(told?.get('port')), true));
      await swap.survey(client).catch(() => Promise.reject(error));
      this.#swap ??= swap;
      return undefined;
    }
  }

  /** With nothing better known, a process on this machine began after the machine did. */
  #describe(told: ServerArguments | undefined, port: number, isChild = false): Start {
    const { view, client } = this.#options;
    const { host } = hostAndPort(client.url);
    if (host !== 'localhost' && !isLoopback(host)) return { since: 0, args: told, view };
    const found = serverOn(port);
    return {
      since: found?.startedAt ?? bootedAt(),
      args: isChild ? (found?.args ?? told) : (told ?? found?.args),
      view: { ...view, folder: view.folder ?? found?.folder },
    };
  }

  async #start(client: HttpClient, model: string): Promise<Instance> {
    try {
      const instance = await this.#swap?.look(client, model);
      if (!instance) throw new UpstreamError('unreachable', 'llama-swap has gone');
      this.#failures.delete(model);
      return instance;
    } catch (error) {
      if (error instanceof StatusError || isUpstreamError(error, 'drift')) {
        this.#failures.set(model, {
          problem: { reason: 'ServerError', message: error.message },
          at: performance.now(),
        });
      }
      throw error;
    }
  }

  async #watch(): Promise<void> {
    const { signal } = this.#closed;
    while (!signal.aborted) {
      const isAbsent = await this.version().then(() => false, isRefused);
      this.#review();
      const ms = isAbsent ? POLL_MS.absent : this.#swap ? POLL_MS.swap : POLL_MS.present;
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
    if (this.#swap && !this.#discovering) void this.#discover();
  }

  /** llama-swap tells a model's files only while it runs, so each pinned one is started once, behind all requests. */
  async #discover(): Promise<void> {
    const { client, queue } = this.#options;
    const { signal } = this.#closed;
    const isDue = ({ model }: Target): boolean => {
      const [failure, { instance, isRunning }] = [this.#failures.get(model), this.#placeOf({ model })];
      if (failure) return performance.now() - failure.at > RETRY_MS;
      return !instance || (!isRunning && instance.isOutdated);
    };
    this.#discovering = true;
    try {
      for (const target of this.#targets) {
        if (!isDue(target)) continue;
        const turn = await queue().turn({
          caller: ownIdentity('check'),
          model: canonicalName(target.model),
          background: true,
          signal,
        });
        await client
          .use((connection) => this.#start(connection, target.model), signal)
          .catch(() => {})
          .finally(turn.release);
      }
    } catch {
      // The gate is closing.
    } finally {
      this.#discovering = false;
    }
  }
}
