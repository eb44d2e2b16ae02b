import { asListed, lookUp } from '../../core/store/manifests.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import { OllamaClient } from '../../core/upstream/ollama-client.ts';
import { runtimeMatches } from '../../core/upstream/pin.ts';
import { OllamaAdmin } from '../../delivery/ollama/ollama-admin.ts';
import { ManagedOllama } from '../../delivery/ollama/server.ts';
import { folderStore } from '../../delivery/ollama/store.ts';
import { answersOnly } from '../../proxy/protocols/index.ts';
import { ollama as byDigest, ollamaByTag } from '../../proxy/protocols/ollama/session.ts';
import { Delivery } from '../delivery/delivery.ts';
import { trialTurn } from '../delivery/turns.ts';
import type { GatedServer, ServerParts } from '../server.ts';
import { StoreFaults } from '../store/faults.ts';
import { Weights } from '../store/weights.ts';
import { PinChecker } from './check.ts';
import { installedOn, reportOf } from './models.ts';
import { passUnpinned } from './pass.ts';
import { localSlots } from './slots.ts';

export function gatedOllama(around: ServerParts): GatedServer {
  const { url, dial, crashes, store, stateDir, state, queue, ...shared } = around;
  const { log } = shared;
  const ollama = new OllamaClient(url, dial);
  const weights = store === undefined ? undefined : new Weights({ store, stateDir, ollama, log });
  const admin = new OllamaAdmin(ollama);
  const server = new ManagedOllama({
    ollama: admin,
    store: weights && folderStore(weights.blobs),
    isDelivered: (name) => delivery.of(name) !== undefined,
  });
  const faults = weights && server.store && new StoreFaults(weights, server.store.proof, log);
  const slot = (model: string, signal: AbortSignal) => trialTurn(queue(), ollama, state().launches, model, signal);
  const delivery: Delivery = new Delivery({ ...shared, server, slot });
  const parts = { ollama, queue, crashes, delivery, faults };

  return {
    name: 'Ollama',
    protocol: answersOnly(faults ? ollamaByTag : byDigest),
    limits: { sendsAhead: true },
    slots: localSlots(url),
    // From 0.30 its runner is llama-server.
    losesCache: (runtime) => runtime !== undefined && !runtimeMatches(runtime, '>=0.30.0-0'),
    routes: {},
    middleware: passUnpinned(parts),
    get settled() {
      return delivery.settled;
    },
    version: ollama.version,
    installed: (table, accepted) => installedOn(parts, state().modelInfo, table, accepted),
    loaded: ollama.loaded,
    checker: (accepted, purpose) => new PinChecker(parts, accepted, purpose),
    report: (table) => reportOf(parts, table),
    blob(digest) {
      const blob = weights?.blobs.current(digest);
      return blob?.stamp.value && (blob.hash ?? digest) === digest ? blob.stamp : undefined;
    },
    async manifest(model) {
      const listed = ((await ollama.tags()).get(canonicalName(model)) ?? []).map(({ digest }) => digest);
      const [manifest, second] = (weights && asListed(lookUp(weights.path, model), listed)) ?? [];
      return second ? undefined : manifest?.text;
    },
    metrics: () => delivery.metrics(),
    load(table) {
      weights?.load(table);
      void faults?.proving();
      delivery.load(table);
    },
    close() {
      for (const part of [delivery, weights, admin, ollama]) part?.close();
    },
  };
}
