import { Blobs } from '../core/store/blobs.ts';
import type { PinReport } from '../core/table/delivery.ts';
import { canonicalName } from '../core/table/model-name.ts';
import type { Model } from '../core/table/table.ts';
import { OllamaClient } from '../core/upstream/ollama-client.ts';
import { createLogger } from '../core/util/log.ts';
import { OllamaAdmin } from './ollama/ollama-admin.ts';
import { ManagedOllama } from './ollama/server.ts';
import { folderStore } from './ollama/store.ts';
import { pinsByName } from './pins.ts';
import { Reconciler, type Surroundings } from './reconciler.ts';
import type { RegistryClient } from './registry/client.ts';
import { sourcesOf } from './sources/sources.ts';
import { TagLock } from './tag-lock.ts';

const PROGRESS_MS = 100;

export interface SyncOptions {
  /** Of an Ollama on this machine, which has to reach this process on loopback. */
  url: string;
  /** Its models folder, so that corrupt blobs are found and room is checked. */
  store?: string | undefined;
  /** Those of a gate's table. One with no `delivery` is left alone, and is not reported. */
  models: readonly Model[];
  registry: RegistryClient;
  /** Whether a version must load and answer before it replaces a model. */
  trial: boolean;
  signal: AbortSignal;
  progress(report: PinReport): void;
}

export type SyncResult = PinReport & { changed: boolean };

/** Delivers each pin once, as a gate would, and gives up on one at its first failure. An abort rejects. */
export async function syncModels(options: SyncOptions): Promise<SyncResult[]> {
  const { url, store, registry, signal, progress } = options;
  const groups = pinsByName(options.models);
  const ollama = new OllamaAdmin(new OllamaClient(url));
  const blobs = store === undefined ? undefined : new Blobs(store, []);
  const server = new ManagedOllama({
    ollama,
    store: blobs && folderStore(blobs),
    isDelivered: (name) => groups.has(canonicalName(name)),
  });
  const around: Surroundings = {
    server,
    serving: false,
    trials: options.trial ? 'replacements' : 'none',
    sources: (pins) => sourcesOf(pins, registry),
    log: createLogger('silent'),
  };
  const reconcilers = [...groups.values()].map((pins) => new Reconciler(pins, new TagLock(), around));
  const stop = (): void => {
    for (const reconciler of reconcilers) reconciler.cancel();
    blobs?.close();
  };
  const timer = setInterval(() => {
    for (const report of reconcilers.flatMap((each) => each.reports())) progress(report);
  }, PROGRESS_MS);
  signal.addEventListener('abort', stop);
  try {
    signal.throwIfAborted();
    await Promise.all(reconcilers.map(converge));
    signal.throwIfAborted();
    return reconcilers.flatMap((each) => each.reports().map((report) => ({ ...report, changed: each.state.changed })));
  } finally {
    signal.removeEventListener('abort', stop);
    clearInterval(timer);
    stop();
    ollama.close();
  }
}

/** Takes steps until the name is on its pin, or one has failed. */
export async function converge(reconciler: Reconciler): Promise<void> {
  const { state } = reconciler;
  await reconciler.pass();
  while (state.running) {
    await state.running.ended;
    if (state.retryAt === undefined) await reconciler.pass();
  }
  reconciler.jobs.endTurn();
}
