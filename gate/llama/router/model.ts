import { posix } from 'node:path';
import type { Lock } from '../../../core/llama/lock.ts';
import type { PinReport } from '../../../core/table/delivery.ts';
import type { Target } from '../../../core/table/schema.ts';
import { UpstreamError } from '../../../core/upstream/error.ts';
import { codeOf } from '../../../core/util/errors.ts';
import { shared } from '../../../core/util/shared.ts';
import { sum } from '../../../core/util/sum.ts';
import { settledWithin, startTimeout } from '../../../core/util/wait.ts';
import { DeliveryError } from '../../../delivery/error.ts';
import { FileStore } from '../../../delivery/files/file-store.ts';
import { folderSource } from '../../../delivery/files/folder-source.ts';
import type { DeliveredPin } from '../../../delivery/pins.ts';
import type { Failure } from '../../../delivery/retries.ts';
import { failureAfter, isForGood, Repairs } from '../../../delivery/retries.ts';
import { TagLock } from '../../../delivery/tag-lock.ts';
import type { DeliveryMetrics } from '../../delivery/metrics.ts';
import type { DeliveryOptions } from '../../delivery/options.ts';
import { explainDelivery, JOB_WAIT_MS } from '../../delivery/options.ts';
import { Preloading } from '../../delivery/preloading.ts';
import type { Accepted } from '../../server.ts';
import { allows, NotReady } from '../../server.ts';
import type { FactCache } from '../fact-cache.ts';
import type { Hold } from '../host.ts';
import { modelOf } from '../host.ts';
import type { Locks } from '../locks.ts';
import type { Problem, Standing } from '../served-model.ts';
import { refused } from '../served-model.ts';
import type { LlamaTransport } from '../transport.ts';
import { LoadFailed } from './api.ts';
import { Outdated } from './loader.ts';
import type { Preset } from './presets.ts';
import { presetOf } from './presets.ts';
import type { TrialParts } from './trial.ts';
import { runTrial } from './trial.ts';
import type { Version } from './versions.ts';
import { learnFrom, Versions } from './versions.ts';

export interface ModelSurroundings extends DeliveryOptions, TrialParts {
  files: FileStore;
  /** The path of `files`, as the server sees it. */
  serverPath: string;
  /** The folder in which files may lie already. */
  store: string;
  facts: FactCache;
  metrics: DeliveryMetrics;
}

/** What a table wants under one name. */
export interface Desired {
  pins: DeliveredPin[];
  /** The pin whose digest the name converges on. */
  first: DeliveredPin;
  targets: Target[];
  locks: Locks;
}

interface Download {
  startedAt: number;
  bytesTotal: number;
  /** By blob. */
  done: Map<string, number>;
}

/** One name on a router: the way to its pinned version, and which version answers a request meanwhile. */
export class RouterModel {
  readonly name: string;
  readonly repairs = new Repairs();
  readonly #around: ModelSurroundings;
  readonly #versions: Versions;
  readonly #preloading: Preloading;
  readonly #lock = new TagLock();
  readonly #pass = shared(() => this.#converge());
  readonly #observe = shared(() => this.#versions.observe(this.#accepted).finally(() => this.#advance()));
  #desired: Desired;
  #abort = new AbortController();
  #hasLooked = false;
  #download: Download | undefined;
  #source = 'store';
  #failure: Failure | undefined;
  #timer: NodeJS.Timeout | undefined;
  #stopped = false;
  /** Resolves when what a waiting request can do may have changed. */
  #step = Promise.withResolvers<void>();

  constructor(name: string, desired: Desired, around: ModelSurroundings) {
    this.name = name;
    this.#desired = desired;
    this.#around = around;
    this.#versions = new Versions(name, around.files, around.facts);
    this.#preloading = new Preloading(around.preload);
  }

  get isChanging(): boolean {
    return this.#lock.change !== undefined;
  }

  get settled(): boolean {
    const holds = this.#desired.targets.some((target) => this.#versions.for(target, undefined));
    return (holds && this.#preloading.settled) || (this.#failure !== undefined && isForGood(this.#failure));
  }

  /** A pass may be in a long download, so the versions that serve are looked at beside it. */
  readonly reconcile = (): void => {
    if (this.#stopped) return;
    this.#observe().catch(() => {});
    void this.#pass();
  };

  update(desired: Desired): void {
    const [last, terms] = [this.#desired, ({ pins, targets }: Desired) => JSON.stringify([pins, targets])];
    if (terms(desired) === terms(last)) return;
    this.#desired = desired;
    // A download that has yet to get a byte has to learn of new sources.
    if (desired.first.digest !== last.first.digest || this.#download?.done.size === 0) this.#abort.abort();
    [this.#failure, this.#hasLooked] = [undefined, false];
    this.reconcile();
  }

  /** The server has come back, with no model loaded. */
  restarted(): void {
    this.#preloading.follow(undefined);
    if (this.#failure?.error.reason === 'ServerError') this.#failure = undefined;
    this.reconcile();
  }

  standing(target: Target, accepted: Accepted): Standing {
    const model = this.#versions.for(target, accepted);
    if (model) return { model };
    const [{ first }, failure, download] = [this.#desired, this.#failure, this.#download];
    const isWanted = target.digests?.includes(first.digest) && allows(accepted, first.digest);
    const leftMs = download ? download.startedAt + JOB_WAIT_MS - performance.now() : JOB_WAIT_MS;
    if (!this.#hasLooked || (isWanted && !failure && leftMs > 0)) {
      void this.#pass();
      return { pending: settledWithin(this.#step.promise, leftMs > 0 ? leftMs : JOB_WAIT_MS, startTimeout) };
    }
    if (failure) return refused(failure.error.reason, failure.error.message);
    if (isWanted) return refused('BlobNotFound', `it is not on the server${explainDelivery(this.reports()[0])}`);
    return accepted
      ? refused('Conflict', "it has no version that the sidecar's table accepts")
      : { problem: this.#conflict };
  }

  async take(transport: LlamaTransport, target: Target, accepted: Accepted, isControl: boolean): Promise<Hold> {
    const leave = this.#lock.enter(isControl);
    if (!leave) throw new NotReady(Promise.resolve(this.#lock.change));
    try {
      const version = this.#versions.whole(modelOf(this.standing(target, accepted), target).lock?.digest ?? '');
      if (!version) throw new NotReady(this.#observe());
      const hold = await this.#around.loader.take(transport, this.#presetOf(version, target));
      learnFrom(version, hold.model);
      const release = (): void => {
        hold.release?.();
        leave();
      };
      return { ...hold, release };
    } catch (error) {
      leave();
      if (error instanceof Outdated) throw new NotReady(this.#observe());
      if (error instanceof LoadFailed) throw new UpstreamError('overloaded', error.message);
      const isStoreFault = error instanceof DeliveryError || (codeOf(error) && !transport.closed);
      throw isStoreFault ? new UpstreamError('drift', this.#around.files.explain(error).message) : error;
    }
  }

  reports(): PinReport[] {
    const [failure, download] = [this.#failure?.error, this.#download];
    const error = failure && { reason: failure.reason, message: failure.message };
    return this.#desired.pins.map(({ resource, model, digest }): PinReport => {
      const report = { resource, model, digest, source: this.#source };
      if (digest !== this.#desired.first.digest) return { ...report, state: 'Failed', error: this.#conflict };
      if (this.#holds(digest)) return { ...report, state: 'Converged', error: this.#preloading.warning };
      if (error && !download?.done.size) return { ...report, state: 'Failed', error };
      const progress = download && { bytesDone: sum(download.done.values()), bytesTotal: download.bytesTotal };
      return { ...report, state: 'Delivering', error, ...progress };
    });
  }

  stop(): void {
    this.#stopped = true;
    this.#abort.abort();
    this.#step.resolve();
    clearTimeout(this.#timer);
  }

  get #accepted(): string[] {
    return this.#desired.pins.flatMap(({ accepted }) => accepted);
  }

  get #conflict(): Problem {
    return { reason: 'Conflict', message: `${this.#desired.first.resource} wants another digest under this name` };
  }

  #holds(digest: string): boolean {
    return this.#versions.current === digest && this.#versions.whole(digest) !== undefined;
  }

  /** Pins that share a name share a process, which has the largest of their windows. */
  #presetOf({ lock, header }: Version, target: Target | undefined): Preset {
    const most = (key: 'tokens' | 'timeoutMs') => Math.max(...this.#desired.pins.map(({ trial }) => trial[key]));
    const folder = posix.join(this.#around.serverPath, FileStore.folderOf(this.name, lock.digest));
    const options = target?.presetOptions ?? {};
    return presetOf({
      lock,
      header,
      model: this.name,
      folder,
      window: most('tokens'),
      timeoutMs: most('timeoutMs'),
      options,
    });
  }

  #advance(): void {
    this.#hasLooked = true;
    this.#step.resolve();
    this.#step = Promise.withResolvers();
    this.#around.queue().recheck();
  }

  async #converge(): Promise<void> {
    if (this.#stopped) return;
    this.#abort = new AbortController();
    const [{ signal }, began] = [this.#abort, performance.now()];
    try {
      await this.#observe();
      signal.throwIfAborted();
      if (this.#failure && performance.now() < this.#failure.retryAt) return;
      await this.#deliver(signal);
      this.#failure = undefined;
      if (!signal.aborted) await this.#tidy();
    } catch (cause) {
      if (!signal.aborted) this.#fail(cause, performance.now() - began);
    } finally {
      this.#download = undefined;
      this.#advance();
      clearTimeout(this.#timer);
      if (this.#failure && !this.#stopped)
        this.#timer = startTimeout(this.reconcile, Math.max(0, this.#failure.retryAt - performance.now()) + 1);
    }
  }

  async #deliver(signal: AbortSignal): Promise<void> {
    const { first, locks, targets } = this.#desired;
    const [versions, lock] = [this.#versions, locks.get(first.digest)];
    if ('reason' in lock) throw new DeliveryError(lock.reason, lock.message);
    if (!versions.whole(lock.digest)) await this.#install(lock, signal);
    if (versions.current !== lock.digest) {
      const version = await versions.describe(lock);
      const preset = this.#presetOf(
        version,
        targets.find(({ digests }) => digests?.[0] === lock.digest),
      );
      // Running answers end first, and new requests wait.
      await this.#lock.exclusively(
        async () => versions.promote(learnFrom(version, await runTrial(this.#around, preset, signal))),
        signal,
      );
      this.#around.log.info({ model: this.name, digest: lock.digest }, 'the new version has the name');
    } else if (!versions.whole(lock.digest)) await this.#observe();
    if (!this.#holds(lock.digest))
      throw new DeliveryError('TagKeepsMoving', 'its files keep changing: stop whatever writes to them');
  }

  async #install(lock: Lock, signal: AbortSignal): Promise<void> {
    const { files, store, sources, metrics, downloadTimes, log } = this.#around;
    const isRepair = this.#versions.current === lock.digest;
    const tooSoon =
      isRepair && this.repairs.dueAt(performance.now()) > performance.now() && this.repairs.warning(performance.now());
    if (tooSoon) throw tooSoon;
    const done = new Map<string, number>();
    const changed = await files.install(this.name, lock, {
      signal,
      times: downloadTimes,
      sources: async () => [folderSource(store, [lock]), ...(await sources(this.#desired.pins))],
      begins: (bytesTotal) => {
        this.#download = { startedAt: performance.now(), bytesTotal, done };
        log.info({ model: this.name, digest: lock.digest, bytes: bytesTotal }, 'download started');
      },
      progress: ({ digest }, source, bytes) => {
        if (source !== 'store') metrics.received(source, Math.max(0, bytes - (done.get(digest) ?? 0)));
        done.set(digest, bytes);
        this.#source = source;
      },
    });
    // What was written is read back, since that is what the server will load.
    await this.#versions.verify(lock);
    this.#download = undefined;
    if (changed && isRepair) this.repairs.made(performance.now());
  }

  /** Removes the versions, and stops the processes, that the table no longer needs. */
  async #tidy(): Promise<void> {
    const { files, loader } = this.#around;
    const { pins, targets } = this.#desired;
    const inForce = targets.flatMap((target) =>
      (target.digests ?? [])
        .flatMap((digest) => this.#versions.whole(digest) ?? [])
        .map((version) => this.#presetOf(version, target).name),
    );
    void loader.unload(({ model, name }) => model === this.name && !inForce.includes(name));
    this.#preloading.follow(pins.find(({ delivery }) => delivery.preload));
    await files.trim(
      this.name,
      [...this.#accepted, ...loader.inUse(this.name)],
      Math.max(...pins.map(({ delivery }) => delivery.keep)),
    );
  }

  #fail(cause: unknown, tookMs: number): void {
    const { files, metrics, log } = this.#around;
    const error =
      cause instanceof UpstreamError
        ? new DeliveryError('ServerError', `llama-server: ${cause.message}`)
        : files.explain(cause);
    const { reason, message } = error;
    if (message !== this.#failure?.error.message)
      log.error({ model: this.name, reason, problem: message }, 'delivery failed');
    metrics.failed(error);
    this.#failure = failureAfter(this.#failure, reason, error, tookMs);
  }
}
