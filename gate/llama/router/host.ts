import { join, posix, relative, resolve } from 'node:path';
import { sizeOf } from '../../../core/llama/lock.ts';
import { PRESETS_FILE } from '../../../core/llama/preset-options.ts';
import type { Stamp } from '../../../core/store/stamp.ts';
import type { PinReport, UnpinnedModel } from '../../../core/table/delivery.ts';
import { canonicalName } from '../../../core/table/model-name.ts';
import type { Target } from '../../../core/table/schema.ts';
import { allTargets, type Table } from '../../../core/table/table.ts';
import { UpstreamError } from '../../../core/upstream/error.ts';
import { shared } from '../../../core/util/shared.ts';
import { FileStore } from '../../../delivery/files/file-store.ts';
import { isDelivered, pinsByName } from '../../../delivery/pins.ts';
import { DeliveryMetrics } from '../../delivery/metrics.ts';
import { DELIVERY_TIMES } from '../../delivery/options.ts';
import type { Work } from '../../queue/next.ts';
import type { Accepted, ServerParts } from '../../server.ts';
import { isRefused, readProps, versionOf } from '../api.ts';
import type { Child } from '../frozen.ts';
import type { Hold, Host } from '../host.ts';
import type { Instance } from '../instance.ts';
import { Locks } from '../locks.ts';
import type { Standing } from '../served-model.ts';
import { refused } from '../served-model.ts';
import type { LlamaTransport } from '../transport.ts';
import type { LoaderOptions } from './loader.ts';
import { Loader } from './loader.ts';
import type { ModelSurroundings } from './model.ts';
import { RouterModel } from './model.ts';
import { slotsOf } from './presets.ts';

/** Within the store. Nothing outside it is changed, but for the presets. */
const OWN_FOLDER = 'modelpin';
const NO_ROUTER =
  'llama-server was started with a model, so the gate must have no --store (in a pod, modelpin.dev/gate-store: none)';
const POLL_MS = 500;

export interface RouterOptions extends ServerParts, LoaderOptions {
  store: string;
}

/** A router, which has no model but those that the gate delivers and has it load. */
export class RouterHost implements Host {
  readonly #options: RouterOptions;
  readonly #around: ModelSurroundings;
  readonly #models = new Map<string, RouterModel>();
  readonly #timers: NodeJS.Timeout[];
  /** Since when no pin has claimed each of the store's other names. */
  #unclaimed = new Map<string, number>();
  #table: Table | undefined;
  #targets: Target[] = [];
  #locks = new Locks();
  #isUp = false;
  #settled = false;
  #storeProblem: string | undefined;

  constructor(options: RouterOptions) {
    const { view, facts, times } = options;
    const { checkMs } = { ...DELIVERY_TIMES, ...times };
    const store = resolve(options.store);
    const serverPath = posix.join('/', relative(view.root, store), OWN_FOLDER);
    if (relative(view.root, store).startsWith('..')) throw new Error('--store must lie within --server-root');
    if (/[,;#\p{C}]/u.test(serverPath))
      throw new Error(`--store goes into ${PRESETS_FILE}, so its path can have no , ; or #`);
    this.#options = options;
    this.#around = {
      ...options,
      store,
      serverPath,
      files: new FileStore(join(store, OWN_FOLDER), facts.hashes),
      loader: new Loader({ ...options, store }),
      metrics: new DeliveryMetrics(),
    };
    // A router exits if the file is missing.
    this.#writePresets();
    this.#timers = [
      setInterval(() => this.#check(), checkMs),
      setInterval(() => this.version().catch(() => {}), POLL_MS),
    ];
    for (const timer of this.#timers) timer.unref();
  }

  /** Once true it stays so, as later damage is only repaired. */
  get settled(): boolean {
    this.#settled ||= this.#table !== undefined && [...this.#models.values()].every(({ settled }) => settled);
    return this.#settled;
  }

  readonly version = shared(async () => {
    const { loader } = this.#around;
    try {
      const props = await this.#options.client.use((connection) => readProps(connection));
      if (props.role !== 'router') throw new UpstreamError('error', NO_ROUTER);
      loader.max = props.max_instances && props.max_instances > 0 ? props.max_instances : Number.POSITIVE_INFINITY;
      if (!this.#isUp) for (const model of this.#models.values()) model.restarted();
      this.#isUp = true;
      return versionOf(props);
    } catch (error) {
      if (isRefused(error)) {
        this.#isUp = false;
        loader.forget();
        this.#writePresets();
      }
      throw error;
    }
  });

  slots(model: string): number {
    const target = this.#targets.find((each) => canonicalName(each.model) === model);
    return this.#around.loader.instanceOf(model)?.props.total_slots ?? slotsOf(target?.presetOptions);
  }

  fits(next: Work, running: readonly Work[]): boolean {
    const { loader } = this.#around;
    const sizes = [next, ...running.filter(({ model }) => model === next.model)].map(({ tokens }) => tokens);
    const models = new Set([next, ...running].map(({ model }) => model));
    return models.size <= loader.max && (loader.instanceOf(next.model)?.fits(sizes) ?? true);
  }

  standing(target: Target, accepted: Accepted): Standing {
    const noLock = 'a router serves only what the gate delivers, so the pin needs a digest and delivery.manifests';
    return this.#modelOf(target)?.standing(target, accepted) ?? refused('NoManifest', noLock);
  }

  isBlocked(target: Target): boolean {
    return Boolean(this.#modelOf(target)?.isChanging);
  }

  async take(transport: LlamaTransport, target: Target, accepted: Accepted, isControl: boolean): Promise<Hold> {
    if (!this.#isUp) await this.version();
    const model = this.#modelOf(target);
    if (model) return model.take(transport, target, accepted, isControl);
    throw new UpstreamError(
      'drift',
      `${target.model} is not served: ${this.standing(target, accepted).problem?.message}`,
    );
  }

  running({ model }: Target): Instance | undefined {
    return this.#around.loader.instanceOf(canonicalName(model));
  }

  async children({ model }: Target): Promise<Child[]> {
    await this.version();
    return this.#around.loader.children(canonicalName(model));
  }

  reports(): PinReport[] {
    return [...this.#models.values()].flatMap((model) => model.reports());
  }

  unpinned(): UnpinnedModel[] {
    const { files, serverPath } = this.#around;
    return [...this.#unclaimed.keys()].flatMap((name) => {
      const [lock] = this.#orLogged(() => files.versions(name)) ?? [];
      return lock
        ? { name, digest: lock.digest, bytes: sizeOf(lock), folder: posix.join(serverPath, FileStore.folderOf(name)) }
        : [];
    });
  }

  blob(digest: string): Stamp | undefined {
    const stamp = this.#around.files.blobs.stamp(digest);
    return stamp.value && (this.#options.facts.hashes.known(stamp) ?? digest) === digest ? stamp : undefined;
  }

  metrics(): string {
    return this.#around.metrics.text(
      this.reports(),
      [...this.#models].map(([name, { repairs }]) => [name, repairs.total]),
    );
  }

  load(table: Table): void {
    this.#table = table;
    this.#targets = allTargets(table);
    const locks = new Locks(table, this.#locks);
    this.#locks = locks;
    const groups = pinsByName(table.models);
    for (const [name, model] of this.#models) {
      if (groups.has(name)) continue;
      model.stop();
      this.#models.delete(name);
      void this.#around.loader.unload((preset) => preset.model === name);
    }
    for (const [name, group] of groups) {
      const pins = group.filter(isDelivered);
      const first = pins.find(({ named }) => named) ?? pins[0];
      if (!first) continue;
      const desired = {
        pins,
        first,
        locks,
        targets: this.#targets.filter(({ model }) => canonicalName(model) === name),
      };
      const known = this.#models.get(name);
      const model = known ?? new RouterModel(name, desired, this.#around);
      this.#models.set(name, model);
      if (known) known.update(desired);
      else model.reconcile();
    }
    this.#sweep();
  }

  close(): void {
    for (const timer of this.#timers) clearInterval(timer);
    for (const model of this.#models.values()) model.stop();
  }

  #modelOf({ model }: Target): RouterModel | undefined {
    return this.#models.get(canonicalName(model));
  }

  #check(): void {
    for (const model of this.#models.values()) model.reconcile();
    this.#sweep();
  }

  /** A pin that is invalid for now still claims its names, and a table with no backend says nothing of any. */
  #sweep(): void {
    const [{ files }, table] = [this.#around, this.#table];
    if (!table || Object.keys(table.backends).length === 0) return;
    const { sweepMs } = { ...DELIVERY_TIMES, ...this.#options.times };
    const claimed = new Set(
      [...this.#targets.map(({ model }) => model), ...table.refusals.flatMap(({ names }) => names)].map(canonicalName),
    );
    const now = performance.now();
    const names = (this.#orLogged(() => files.names()) ?? []).filter((name) => !claimed.has(name));
    this.#unclaimed = new Map(names.map((name) => [name, this.#unclaimed.get(name) ?? now]));
    const due = table.gate?.prune ? names.filter((name) => now - (this.#unclaimed.get(name) ?? now) >= sweepMs) : [];
    // Collecting also frees the blobs of a model whose folder a person has removed.
    void Promise.all(due.map((name) => files.remove(name)))
      .then(() => files.collect())
      .catch((error: unknown) => this.#logProblem(error));
  }

  #writePresets(): void {
    this.#orLogged(() => this.#around.loader.write());
  }

  #orLogged<T>(work: () => T): T | undefined {
    try {
      return work();
    } catch (error) {
      this.#logProblem(error);
      return undefined;
    }
  }

  #logProblem(cause: unknown): void {
    const { reason, message } = this.#around.files.explain(cause);
    if (message !== this.#storeProblem)
      this.#options.log.error({ reason, problem: message }, 'the store cannot be used');
    this.#storeProblem = message;
  }
}
