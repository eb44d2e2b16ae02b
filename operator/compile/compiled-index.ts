import { EventEmitter } from 'node:events';
import { isDeepStrictEqual } from 'node:util';
import { canonicalName } from '../../core/table/model-name.ts';
import type { Target } from '../../core/table/table.ts';
import { messageOf } from '../../core/util/errors.ts';
import { backendSpec } from '../../crds/src/inference-backend.ts';
import type { Caches } from '../kube/caches.ts';
import { Indexer } from '../kube/indexer.ts';
import type { Stored } from '../kube/objects.ts';
import type { Change } from '../kube/store.ts';
import type { Locator } from './address.ts';
import { type CompiledBackend, compileBackend } from './backend.ts';
import { type Backends, type CompiledModel, compileModel } from './model.ts';
import { failed, type Resolved, type Resource } from './resources.ts';

export type BackendEntry = Resolved<CompiledBackend> & {
  id: string;
  /** The Service that it names, as `namespace/name`, whether or not that exists. */
  service: { id: string; port: number } | undefined;
};

interface IndexEvents {
  backend: [id: string];
  model: [change: Change<CompiledModel>];
}

/**
 * Every resource, compiled once for each change to it or to what it names. An entry is replaced and never altered,
 * so a probe or a table that holds the current entry is known to be about the current spec.
 */
export class CompiledIndex extends EventEmitter<IndexEvents> {
  readonly backends = new Map<string, BackendEntry>();
  readonly models = new Map<string, CompiledModel>();

  readonly backendsByService = new Indexer<BackendEntry>(({ service }) => (service ? [service.id] : []));
  readonly modelsByBackend = new Indexer<CompiledModel>(backendIds);
  readonly modelsByNamespace = new Indexer<CompiledModel>(({ namespace }) => [namespace]);
  readonly #modelsByWeights = new Indexer<CompiledModel>(({ value }) => value?.targets.flatMap(weightKeys) ?? []);

  readonly #caches: Caches;
  readonly #locate: Locator;

  constructor(caches: Caches, locate: Locator) {
    super();
    this.#caches = caches;
    this.#locate = locate;
    caches.models.subscribe((change) => {
      if (specChanged(change)) this.#compileModel(change.key);
    });
    caches.backends.subscribe((change) => {
      if (specChanged(change)) this.#setBackend(change.key, this.#compileBackend(change.key));
    });
    caches.services.subscribe(({ key }) => {
      for (const entry of [...this.backendsByService.get(key)]) {
        const fresh = this.#compileBackend(entry.id);
        if (!isDeepStrictEqual(fresh, entry)) this.#setBackend(entry.id, fresh);
      }
    });
  }

  /** The models that load the same weights on the same backend as this target, by name or by digest. */
  modelsSharing(target: Target): CompiledModel[] {
    return [...new Set(weightKeys(target).flatMap((key) => [...this.#modelsByWeights.get(key)]))];
  }

  #compileBackend(id: string): BackendEntry | undefined {
    const resource = this.#caches.backends.get(id);
    if (!resource) return undefined;
    let service: BackendEntry['service'];
    try {
      const named = backendSpec.safeParse(resource.spec).data?.service;
      service = named && { id: `${resource.metadata.namespace}/${named.name}`, port: named.port };
      return { id, service, ...compileBackend(resource, this.#locate) };
    } catch (error) {
      return { id, service, ...uncompilable(error) };
    }
  }

  #setBackend(id: string, entry: BackendEntry | undefined): void {
    this.backendsByService.replace(this.backends.get(id), entry);
    if (entry) this.backends.set(id, entry);
    else this.backends.delete(id);
    for (const model of [...this.modelsByBackend.get(id)]) this.#compileModel(model.id);
    this.emit('backend', id);
  }

  #compileModel(key: string): void {
    const resource = this.#caches.models.get(key);
    const before = this.models.get(key);
    const after = resource && compileOrRefuse(resource, (id) => this.backends.get(id));
    for (const indexer of [this.modelsByBackend, this.modelsByNamespace, this.#modelsByWeights]) {
      indexer.replace(before, after);
    }
    if (after) this.models.set(key, after);
    else this.models.delete(key);
    this.emit('model', { key, before, after });
  }
}

/** A spec that makes the compiler throw is refused like any invalid one. Its last good entry must not stay in force. */
export function uncompilable(error: unknown): ReturnType<typeof failed> {
  return failed('InvalidSpec', `the spec cannot be compiled: ${messageOf(error)}`);
}

export function compileOrRefuse(resource: Resource, backends: Backends): CompiledModel {
  try {
    return compileModel(resource, backends);
  } catch (error) {
    // A spec with no context is invalid, and so compiles to its names alone.
    const claim = compileModel({ ...resource, spec: { ...(resource.spec as object), context: undefined } }, backends);
    return { ...claim, value: undefined, ...uncompilable(error) };
  }
}

/** The backends that a model names, whether or not they exist. */
export function backendIds({ namespace, targets }: CompiledModel): string[] {
  return targets.map(({ name }) => `${namespace}/${name}`);
}

function weightKeys({ backend, model, digests }: Target): string[] {
  return [canonicalName(model), ...(digests ?? [])].map((weights) => `${backend} ${weights}`);
}

/** The uid matters after a relist, which can find an object deleted and made again at the same generation. */
function specChanged({ before, after }: Change<Stored<unknown>>): boolean {
  return before?.metadata.uid !== after?.metadata.uid || before?.metadata.generation !== after?.metadata.generation;
}
