import { readFileSync } from 'node:fs';
import { posix } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { ModelHeader } from '../../../core/llama/header.ts';
import { capabilitiesOf } from '../../../core/llama/header.ts';
import type { Lock, Role } from '../../../core/llama/lock.ts';
import { filesOf } from '../../../core/llama/lock.ts';
import type { PinReport } from '../../../core/table/delivery.ts';
import type { Target } from '../../../core/table/schema.ts';
import { UpstreamError } from '../../../core/upstream/error.ts';
import { codeOf, messageOf } from '../../../core/util/errors.ts';
import { shared } from '../../../core/util/shared.ts';
import { clip } from '../../../core/util/text.ts';
import { settledWithin, startTimeout } from '../../../core/util/wait.ts';
import { sum } from '../../../delivery/download/room.ts';
import { DeliveryError } from '../../../delivery/error.ts';
import { FileStore } from '../../../delivery/files/file-store.ts';
import { folderSource } from '../../../delivery/files/folder-source.ts';
import type { DeliveredPin } from '../../../delivery/pins.ts';
import type { Failure } from '../../../delivery/retries.ts';
import { failureAfter, isForGood } from '../../../delivery/retries.ts';
import { TagLock } from '../../../delivery/tag-lock.ts';
import { ownIdentity } from '../../callers/caller.ts';
import type { DeliveryMetrics } from '../../delivery/metrics.ts';
import type { DeliveryOptions } from '../../delivery/options.ts';
import { explainDelivery, JOB_WAIT_MS } from '../../delivery/options.ts';
import type { FairQueue } from '../../queue/fair-queue.ts';
import type { Accepted } from '../../server.ts';
import { NotReady } from '../../server.ts';
import type { Hold } from '../host.ts';
import { allows, modelOf } from '../host.ts';
import type { Knowledge } from '../knowledge.ts';
import type { Locks } from '../locks.ts';
import { ModelClient } from '../model-client.ts';
import type { ServedModel, Standing } from '../served-model.ts';
import { refused } from '../served-model.ts';
import type { LlamaTransport } from '../transport.ts';
import type { Loader } from './loader.ts';
import { LoadFailed, Outdated } from './loader.ts';
import type { Preset } from './presets.ts';
import { presetOf } from './presets.ts';
import { tryModel } from './trial.ts';

export interface ModelSurroundings extends DeliveryOptions {
  files: FileStore;
  /** The path of `files`, as the server sees it. */
  serverPath: string;
  /** The folder in which files may lie already. */
  store: string;
  loader: Loader;
  knowledge: Knowledge;
  metrics: DeliveryMetrics;
  queue(): FairQueue;
  connect(): LlamaTransport;
}

/** What a table wants under one name. */
export interface Wish {
  pins: DeliveredPin[];
  /** The pin whose digest the name converges on. */
  first: DeliveredPin;
  targets: Target[];
  locks: Locks;
}

/** A version that has passed its trial, and whose files were whole when it was last looked at. */
interface Version {
  header: ModelHeader;
  model: ServedModel & { lock: Lock };
}

/** One name on a router: its versions on disk, the way to the pinned one, and which of them answers a request. */
export class RouterModel {
  readonly name: string;
  /** Resolves at the end of a pass that began after the call. It never rejects. */
  readonly reconcile = shared(() => this.#pass());
  repairs = 0;
  readonly #around: ModelSurroundings;
  readonly #lock = new TagLock();
  /** By digest. */
  readonly #versions = new Map<string, Version>();
  #wish: Wish;
  #current: string | undefined;
  #abort = new AbortController();
  #passing: Promise<void> | undefined;
  #hasLooked = false;
  #download: { startedAt: number; source?: string; done: Map<string, number>; total: number } | undefined;
  #source = 'store';
  #failure: Failure | undefined;
  #preloaded: { key: string; done: boolean; problem?: string } | undefined;
  #timer: NodeJS.Timeout | undefined;
  #stopped = false;
  /** Resolves when what a waiting request can do may have changed. */
  #step = Promise.withResolvers<void>();

  constructor(name: string, wish: Wish, around: ModelSurroundings) {
    this.name = name;
    this.#wish = wish;
    this.#around = around;
  }

  get isChanging(): boolean {
    return this.#lock.change !== undefined;
  }

  get settled(): boolean {
    const holds = this.#wish.targets.some((target) => this.#versionFor(target, undefined));
    return (holds && this.#preloaded?.done !== false) || (this.#failure !== undefined && isForGood(this.#failure));
  }

  update(wish: Wish): void {
    const terms = ({ pins, targets }: Wish) => JSON.stringify([pins, targets]);
    const [hasMoved, differs] = [wish.first.digest !== this.#wish.first.digest, terms(wish) !== terms(this.#wish)];
    this.#wish = wish;
    if (!differs) return;
    // A download that waits for a source has to learn of the new ones.
    if (hasMoved || this.#failure) this.#abort.abort();
    this.#failure = undefined;
    void this.reconcile();
  }

  /** The server has come back, with no model loaded. */
  restarted(): void {
    this.#preloaded = undefined;
    if (this.#failure?.error.reason === 'ServerError') this.#failure = undefined;
    void this.reconcile();
  }

  standing(target: Target, accepted: Accepted): Standing {
    const version = this.#versionFor(target, accepted);
    if (version) return { model: version.model };
    const [{ first }, failure, download] = [this.#wish, this.#failure, this.#download];
    const isWanted = target.digests?.includes(first.digest) && allows(accepted, first.digest);
    const leftMs = download ? download.startedAt + JOB_WAIT_MS - performance.now() : JOB_WAIT_MS;
    if (!this.#hasLooked || (isWanted && !failure && leftMs > 0)) {
      if (!this.#passing) void this.reconcile();
      return { pending: settledWithin(this.#step.promise, leftMs, startTimeout) };
    }
    if (failure) return refused(failure.error.reason, failure.error.message);
    if (!isWanted && accepted) return refused('Conflict', `the server has no version that the sidecar's table accepts`);
    if (!isWanted) return refused('Conflict', `${first.resource} wants another digest under this name`);
    return refused('BlobNotFound', `it is not on the server${explainDelivery(this.reports()[0])}`);
  }

  async take(transport: LlamaTransport, target: Target, accepted: Accepted, isControl: boolean): Promise<Hold> {
    const leave = this.#lock.enter(isControl);
    if (!leave) throw new NotReady(Promise.resolve(this.#lock.change));
    try {
      const { lock } = modelOf(this.standing(target, accepted), target);
      const version = this.#versions.get(lock?.digest ?? '');
      if (!version) throw new NotReady(this.reconcile());
      const hold = await this.#around.loader.take(
        transport,
        this.#presetOf(version.model.lock, version.header, target),
        target,
      );
      // Only a process tells exactly what its template and its projector can do.
      version.model = { ...hold.model, lock: version.model.lock };
      const release = (): void => {
        hold.release?.();
        leave();
      };
      return { ...hold, release };
    } catch (error) {
      leave();
      if (error instanceof Outdated) throw new NotReady(sleep(50));
      if (error instanceof LoadFailed) throw new UpstreamError('overloaded', error.message);
      throw error instanceof DeliveryError || codeOf(error)
        ? new UpstreamError('drift', this.#around.files.explain(error).message)
        : error;
    }
  }

  reports(): PinReport[] {
    const { pins, first } = this.#wish;
    const [failure, download, problem] = [this.#failure?.error, this.#download, this.#preloaded?.problem];
    return pins.map(({ resource, model, digest }): PinReport => {
      const report = { resource, model, digest, source: download?.source ?? this.#source };
      if (digest !== first.digest) {
        return {
          ...report,
          state: 'Failed',
          error: { reason: 'Conflict', message: `${first.resource} wants another digest under this name` },
        };
      }
      if (this.#current === digest && this.#isWhole(digest)) {
        return {
          ...report,
          state: 'Converged',
          error: problem ? { reason: 'PreloadFailed', message: problem } : undefined,
        };
      }
      const error = failure && { reason: failure.reason, message: failure.message };
      if (error && !download?.done.size) return { ...report, state: 'Failed', error };
      return {
        ...report,
        state: 'Delivering',
        error,
        bytesDone: download && sum(download.done.values()),
        bytesTotal: download?.total,
      };
    });
  }

  stop(): void {
    this.#stopped = true;
    this.#abort.abort();
    clearTimeout(this.#timer);
  }

  /** The one that has the name if it will do. A sidecar's table and the gate's change at different moments. */
  #versionFor({ digests }: Target, accepted: Accepted): Version | undefined {
    const usable = (digests ?? [this.#current ?? '']).filter(
      (digest) => allows(accepted, digest) && this.#isWhole(digest),
    );
    return this.#versions.get(usable.find((digest) => digest === this.#current) ?? usable[0] ?? '');
  }

  #isWhole(digest: string): boolean {
    const version = this.#versions.get(digest);
    try {
      return version !== undefined && this.#around.files.holds(this.name, version.model.lock);
    } catch {
      // The next pass reports it.
      return false;
    }
  }

  /** Pins that share a name share a process, which has the largest of their windows. */
  #presetOf(lock: Lock, header: ModelHeader, { presetOptions: options = {} }: Pick<Target, 'presetOptions'>): Preset {
    const trials = this.#wish.pins.map(({ trial }) => trial);
    const [window, timeoutMs] = [
      Math.max(...trials.map(({ tokens }) => tokens)),
      Math.max(...trials.map((each) => each.timeoutMs)),
    ];
    const folder = posix.join(this.#around.serverPath, FileStore.folderOf(this.name, lock.digest));
    return presetOf({ lock, header, model: this.name, folder, window, timeoutMs, options });
  }

  #advance(): void {
    this.#step.resolve();
    this.#step = Promise.withResolvers();
    this.#around.queue().recheck();
  }

  async #pass(): Promise<void> {
    if (this.#stopped) return;
    this.#abort = new AbortController();
    this.#passing = this.#converge(this.#wish, this.#abort.signal);
    await this.#passing;
    [this.#passing, this.#download, this.#hasLooked] = [undefined, undefined, true];
    this.#advance();
    clearTimeout(this.#timer);
    if (this.#failure && !this.#stopped)
      this.#timer = startTimeout(this.reconcile, Math.max(0, this.#failure.retryAt - performance.now()) + 1);
  }

  async #converge(wish: Wish, signal: AbortSignal): Promise<void> {
    const { files, loader, metrics, log } = this.#around;
    const began = performance.now();
    try {
      await this.#observe(wish);
      if (this.#failure && performance.now() < this.#failure.retryAt) return;
      const lock = wish.locks.get(wish.first.digest);
      if ('reason' in lock) throw new DeliveryError(lock.reason, lock.message);
      if (!this.#isWhole(lock.digest)) await this.#install(lock, wish, signal);
      if (this.#current !== lock.digest) await this.#roll(lock, wish, signal);
      else if (!this.#isWhole(lock.digest)) await this.#observe(wish);
      if (!this.#isWhole(lock.digest))
        throw new DeliveryError('TagKeepsMoving', 'its files keep changing: stop whatever writes to them');
      this.#failure = undefined;
      const wanted = [...wish.pins.flatMap(({ accepted }) => accepted), ...loader.inUse(this.name)];
      await files.trim(this.name, wanted, Math.max(...wish.pins.map(({ delivery }) => delivery.keep)));
      const inForce = wish.targets.flatMap((target) => this.#presetsOf(target));
      void loader.unload(({ model, name }) => model === this.name && !inForce.includes(name));
      this.#preload(wish);
    } catch (cause) {
      if (signal.aborted) return;
      const error =
        cause instanceof UpstreamError
          ? new DeliveryError('ServerError', `llama-server: ${cause.message}`)
          : files.explain(cause);
      if (error.message !== this.#failure?.error.message)
        log.error({ model: this.name, reason: error.reason, problem: error.message }, 'delivery failed');
      metrics.failed(error);
      this.#failure = failureAfter(this.#failure, error.reason, error, performance.now() - began);
    }
  }

  #presetsOf(target: Target): string[] {
    const versions = (target.digests ?? []).flatMap((digest) => this.#versions.get(digest) ?? []);
    return versions.map(({ model, header }) => this.#presetOf(model.lock, header, target).name);
  }

  /** Hashes the accepted versions that have had the name, so that they can answer while another is on its way. */
  async #observe({ pins, locks }: Wish): Promise<void> {
    const { files } = this.#around;
    this.#current = files.current(this.name);
    const tried = files.tried(this.name).filter(({ digest }) => pins.some(({ accepted }) => accepted.includes(digest)));
    for (const digest of this.#versions.keys())
      if (!tried.some((lock) => lock.digest === digest)) this.#versions.delete(digest);
    for (const found of tried) {
      const [lock = found] = locks.of([found.digest]);
      const whole = await Promise.all(lock.files.map((file) => files.blobs.verify(file)));
      if (whole.every(Boolean) && !this.#versions.has(lock.digest))
        this.#versions.set(lock.digest, await this.#describe(lock));
    }
    this.#hasLooked = true;
    this.#advance();
  }

  async #install(lock: Lock, { pins }: Wish, signal: AbortSignal): Promise<void> {
    const { files, store, sources, metrics, downloadTimes, log } = this.#around;
    const changed = await files.install(this.name, lock, {
      signal,
      times: downloadTimes,
      sources: async () => [folderSource(store, [lock]), ...(await sources(pins))],
      begins: (total) => {
        this.#download = { startedAt: performance.now(), done: new Map(), total };
        log.info({ model: this.name, digest: lock.digest, bytes: total }, 'download started');
      },
      progress: ({ digest }, source, bytes) => {
        if (!this.#download) return;
        if (source !== 'store') metrics.received(source, Math.max(0, bytes - (this.#download.done.get(digest) ?? 0)));
        this.#download.done.set(digest, bytes);
        this.#source = source;
      },
    });
    // What was written is read back: a request is served from the disk, and not from the download.
    await Promise.all(lock.files.map((file) => files.blobs.verify(file)));
    this.#download = undefined;
    if (changed && this.#current === lock.digest) this.repairs += 1;
  }

  /** Running answers end first and new requests wait, since two versions may not fit in memory together. */
  async #roll(lock: Lock, { targets, first }: Wish, signal: AbortSignal): Promise<void> {
    const { files, loader, queue, connect, log } = this.#around;
    const { header } = await this.#describe(lock);
    const target = targets.find(({ digests }) => digests?.[0] === first.digest) ?? targets[0];
    if (!target) return;
    const preset = this.#presetOf(lock, header, target);
    const trial = async (): Promise<void> => {
      const turn = await queue().turn({ caller: ownIdentity('trial'), model: this.name, signal });
      const transport = connect();
      const abort = (): void => transport.close();
      const timer = startTimeout(
        () => transport.close(new LoadFailed('stalled', 'it gave no answer in time')),
        preset.timeoutMs,
      );
      signal.addEventListener('abort', abort);
      let hold: Hold | undefined;
      try {
        await loader.unload(({ model, name }) => model === this.name && name !== preset.name);
        hold = await loader.take(transport, preset, target);
        await tryModel(new ModelClient(transport, hold));
        await hold.confirm();
        files.makeCurrent(this.name, lock.digest);
        this.#versions.set(lock.digest, { header, model: { ...hold.model, lock } });
        this.#current = lock.digest;
        log.info({ model: this.name, digest: lock.digest }, 'the new version has the name');
      } catch (error) {
        if (!(error instanceof UpstreamError) || error.kind === 'unreachable') throw error;
        void loader.unload(({ name }) => name === preset.name);
        throw new DeliveryError('TrialFailed', [error.message, error.details.quote].filter(Boolean).join(': '));
      } finally {
        clearTimeout(timer);
        signal.removeEventListener('abort', abort);
        hold?.release?.();
        transport.close();
        turn.release();
      }
    };
    await this.#lock.exclusively(trial, signal);
  }

  async #describe(lock: Lock): Promise<Version> {
    const { files, knowledge } = this.#around;
    const stamps = (role: Role) => filesOf(lock, role).map(({ digest }) => files.blobs.stamp(digest));
    // A router hangs on a file that is no model.
    const header = await knowledge.header(stamps('weights')).catch((error: unknown) => {
      throw new DeliveryError('TrialFailed', `its weights cannot be read as GGUF: ${clip(messageOf(error))}`);
    });
    const [own] = stamps('template');
    const template = own ? readFileSync(own.path, 'utf8') : (header.template ?? '');
    const capabilities = capabilitiesOf(header, stamps('projector').length > 0 ? ['vision'] : [], template);
    return { header, model: { lock, header, capabilities, window: header.trainedTokens, template } };
  }

  /** Again after a change of the pin or an outage of the server, but not when it was merely unloaded. */
  #preload({ pins, targets }: Wish): void {
    const pin = pins.find(({ delivery }) => delivery.preload);
    const key = JSON.stringify([pin?.digest, pin?.trial, targets]);
    if (!pin || key === this.#preloaded?.key) return;
    const preloaded = { key, done: false };
    this.#preloaded = preloaded;
    this.#around.preload(pin).then(
      () => Object.assign(preloaded, { done: true }),
      (error: unknown) => Object.assign(preloaded, { done: true, problem: messageOf(error) }),
    );
  }
}
