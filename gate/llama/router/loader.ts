import { ServerArguments } from '../../../core/llama/arguments.ts';
import { PRESETS_FILE } from '../../../core/llama/preset-options.ts';
import type { ConnectionPool } from '../../../core/upstream/connection-pool.ts';
import { UpstreamError } from '../../../core/upstream/error.ts';
import { Turns } from '../../../core/util/turns.ts';
import { DeliveryError } from '../../../delivery/error.ts';
import { readProps, StatusError } from '../api.ts';
import type { FactCache } from '../fact-cache.ts';
import { type Child, repliesWithin } from '../frozen.ts';
import type { Hold } from '../host.ts';
import { confirmSame, modelOf } from '../host.ts';
import { Instance, identityOf } from '../instance.ts';
import type { ServedModel } from '../served-model.ts';
import type { LlamaTransport } from '../transport.ts';
import type { View } from '../watched-file.ts';
import { WatchedFile } from '../watched-file.ts';
import { childAddress, LoadFailed, RouterApi, unlessStatus } from './api.ts';
import type { Preset } from './presets.ts';
import { writePresets } from './presets.ts';

export interface LoaderOptions {
  client: ConnectionPool<LlamaTransport>;
  facts: FactCache;
  view: View;
  /** The folder of presets.ini. */
  store: string;
}

/** A model that the gate has had the router load. */
interface Loaded {
  preset: Preset;
  instance: Instance;
  users: number;
  usedAt: number;
  /** It takes no new request, and is unloaded when the last has ended. */
  leaving: boolean;
  /** Resolves when its last user has gone, if anyone waits for that. */
  idle?: PromiseWithResolvers<void> | undefined;
}

/** A file changed under a loaded model. Delivery has to look at it before the model is loaded again. */
export class Outdated extends UpstreamError {}

/**
 * Loads and unloads a router's models, one at a time. The router would make room by killing a busy model, so the gate
 * makes room first, and lets that model's answers end.
 */
export class Loader {
  /** The router's `--models-max`. */
  max = Number.POSITIVE_INFINITY;
  readonly #options: LoaderOptions;
  readonly #api: RouterApi;
  readonly #loaded = new Map<string, Loaded>();
  readonly #turns = new Turns(1);
  /** Presets that have loaded only once no other model was in memory. */
  readonly #needAllMemory = new Set<string>();
  #adding: Preset | undefined;

  constructor(options: LoaderOptions) {
    this.#options = options;
    this.#api = new RouterApi(options.client);
  }

  instanceOf(model: string): Instance | undefined {
    return [...this.#loaded.values()].findLast(({ preset }) => preset.model === model)?.instance;
  }

  children(model: string): Child[] {
    const own = [...this.#loaded.values()].filter(({ preset }) => preset.model === model);
    return own.map((loaded) => {
      const [{ name }, { address }] = [loaded.preset, loaded.instance];
      return {
        name,
        answersWithin: (ms) => repliesWithin(this.#options.client.connect(), address.path('/props'), ms),
        unload: () => {
          this.#drop(loaded);
          // A request may have had it replaced first.
          return this.#turns.run(async () => (this.#loaded.has(name) ? undefined : this.#api.unload(name)));
        },
      };
    });
  }

  /** The digests of this model's versions that requests are using. */
  inUse(model: string): string[] {
    return [...this.#loaded.values()].flatMap(({ preset, users }) =>
      preset.model === model && users > 0 ? preset.lock.digest : [],
    );
  }

  /** Writes the presets anew. Throws a DeliveryError, or the file system's error. */
  write(): void {
    writePresets(this.#options.store, [
      ...[...this.#loaded.values()].map(({ preset }) => preset),
      ...(this.#adding ? [this.#adding] : []),
    ]);
  }

  /** For a router that is down. It would not start again on a preset that its next build does not know. */
  forget(): void {
    for (const loaded of this.#loaded.values()) this.#drop(loaded);
  }

  /** Resolves once the preset's process runs and has been checked. */
  async take(transport: LlamaTransport, preset: Preset): Promise<Hold> {
    for (let loads = 0; ; ) {
      const running = this.#loaded.get(preset.name);
      const isNew = !running || running.leaving;
      const loaded = isNew ? await this.#loadFor(preset, transport.signal) : running;
      if (isNew) loads += 1;
      else loaded.users += 1;
      const release = (): void => this.#release(loaded);
      try {
        const { instance } = loaded;
        const props = await readProps(transport, instance.address).catch(unlessStatus);
        let standing = instance.judge([preset.lock]);
        // Its files were hashed before it was loaded, so this is brief.
        if (standing.pending) standing = await standing.pending.then(() => instance.judge([preset.lock]));
        const isCurrent =
          props && identityOf(props) === instance.identity && standing.problem?.reason !== 'RestartNeeded';
        if (isCurrent) return this.#hold(transport, loaded, modelOf(standing, preset), release);
        // None of its answers can be confirmed any more, so they are not waited for.
        this.#drop(loaded);
        if (standing.problem) throw new Outdated('drift', 'its files changed on disk');
        if (loads > 1) throw new LoadFailed('error', 'its process keeps dying');
        release();
      } catch (error) {
        release();
        throw error;
      }
    }
  }

  /** Unloads those that match, each once its requests have ended. */
  unload(matches: (preset: Preset) => boolean): Promise<void> {
    const leaving = [...this.#loaded.values()].filter(({ preset }) => matches(preset));
    for (const loaded of leaving) loaded.leaving = true;
    const stop = async (loaded: Loaded): Promise<void> => {
      await this.#drained(loaded);
      await this.#turns.run(async () =>
        this.#loaded.get(loaded.preset.name) === loaded ? this.#stop(loaded.preset.name) : undefined,
      );
    };
    return Promise.allSettled(leaving.map(stop)).then(() => {});
  }

  #hold(transport: LlamaTransport, loaded: Loaded, model: ServedModel, release: () => void): Hold {
    const { instance } = loaded;
    return {
      instance,
      model,
      release,
      confirm: async () => {
        confirmSame(instance, model, undefined);
        confirmSame(instance, model, await readProps(transport, instance.address));
      },
      unload: () => void this.unload((preset) => preset === loaded.preset),
    };
  }

  #release(loaded: Loaded): void {
    loaded.users -= 1;
    loaded.usedAt = performance.now();
    if (loaded.users === 0) loaded.idle?.resolve();
  }

  #drop(loaded: Loaded): void {
    if (this.#loaded.get(loaded.preset.name) === loaded) this.#loaded.delete(loaded.preset.name);
    loaded.idle?.resolve();
  }

  /** Resolves with the caller counted as a user, so that the next load cannot take the model away first. */
  async #loadFor(preset: Preset, signal: AbortSignal): Promise<Loaded> {
    const load = async (): Promise<Loaded> => {
      const running = this.#loaded.get(preset.name);
      const loaded = running && !running.leaving ? running : await this.#load(preset);
      loaded.users += 1;
      return loaded;
    };
    const loading = this.#turns.run(load, 0, signal);
    const { promise, resolve, reject } = Promise.withResolvers<Loaded>();
    const abort = (): void => reject(signal.reason);
    signal.addEventListener('abort', abort);
    loading.then((loaded) => (signal.aborted ? this.#release(loaded) : resolve(loaded)), reject);
    return promise.finally(() => signal.removeEventListener('abort', abort));
  }

  async #load(preset: Preset): Promise<Loaded> {
    const others = await this.#makeRoom(preset, this.#needAllMemory.has(preset.name) ? 0 : this.max - 1);
    try {
      return await this.#start(preset);
    } catch (error) {
      // It may only have lacked the memory.
      if (!(error instanceof LoadFailed) || error.kind !== 'error' || others === 0) throw error;
      await this.#makeRoom(preset, 0);
      const loaded = await this.#start(preset);
      this.#needAllMemory.add(preset.name);
      return loaded;
    }
  }

  /** Leaves at most `room` models running, and none with the preset's name. Returns how many there are. */
  async #makeRoom({ name }: Preset, room: number): Promise<number> {
    const running = await this.#api.running();
    for (const loaded of this.#loaded.values()) if (!running.includes(loaded.preset.name)) this.#drop(loaded);
    const others = running.filter((id) => id !== name);
    const isBusy = (id: string) => Number(Boolean(this.#loaded.get(id)?.users));
    const usedAt = (id: string) => this.#loaded.get(id)?.usedAt ?? 0;
    others.sort((a, b) => isBusy(a) - isBusy(b) || usedAt(a) - usedAt(b));
    const going = [...others.splice(0, Math.max(0, others.length - room)), ...running.filter((id) => id === name)];
    for (const loaded of going.flatMap((id) => this.#loaded.get(id) ?? [])) loaded.leaving = true;
    for (const id of going) await this.#stop(id);
    return others.length;
  }

  async #drained(loaded: Loaded): Promise<void> {
    while (loaded.users > 0 && this.#loaded.get(loaded.preset.name) === loaded) {
      loaded.idle ??= Promise.withResolvers();
      const { idle } = loaded;
      await idle.promise;
      if (loaded.idle === idle) loaded.idle = undefined;
    }
  }

  async #stop(name: string): Promise<void> {
    const loaded = this.#loaded.get(name);
    if (loaded) await this.#drained(loaded);
    this.#loaded.delete(name);
    await this.#api.unload(name);
  }

  async #start(preset: Preset): Promise<Loaded> {
    const { client, facts, view } = this.#options;
    const { name } = preset;
    try {
      await this.#add(preset);
      // Stamps, and not times, show that nothing changed during the load: the store's clock may be another machine's.
      const before = preset.paths.map((path) => new WatchedFile(path, view));
      const [address, args] = [childAddress(name), new ServerArguments(await this.#api.load(name, preset.timeoutMs))];
      const instance = await client.use(async (connection) =>
        Instance.of(connection, address, await readProps(connection, address), { args, view }, facts),
      );
      if (before.some((file) => file.hasChanged()))
        throw new Outdated('drift', 'its files changed while it was loaded');
      const loaded = { preset, instance, users: 0, usedAt: performance.now(), leaving: false };
      this.#loaded.set(name, loaded);
      return loaded;
    } finally {
      this.#adding = undefined;
    }
  }

  /** That the router then lists the preset is also the proof that it reads this folder. */
  async #add(preset: Preset): Promise<void> {
    this.#adding = preset;
    try {
      this.write();
      if ((await this.#api.reload()).includes(preset.name)) return;
      throw new DeliveryError(
        'StoreMismatch',
        `llama-server does not read the gate's ${PRESETS_FILE}: start it with --models-preset and that file`,
      );
    } catch (error) {
      this.#adding = undefined;
      if (!(error instanceof StatusError)) throw error;
      this.write();
      throw new LoadFailed(
        'unsupported',
        `llama-server refuses its presetOptions: ${error.details.quote ?? error.message}`,
      );
    }
  }
}
