import { isObject } from '../../core/util/json.ts';
import { INFERENCE_BACKEND, PINNED_MODEL } from '../../crds/src/kinds.ts';
import type { BackendStatus, ModelStatus } from '../../crds/src/status.ts';
import { GATE_PODS, GATE_TABLES } from '../gates/objects.ts';
import { Cache, type WatchContext } from './cache.ts';
import { INJECTED_PODS, NAMESPACES, resources, SERVICES, SLICES, TABLES } from './objects.ts';

const NAMES = [
  'models',
  'backends',
  'namespaces',
  'services',
  'slices',
  'pods',
  'tables',
  'gatePods',
  'gateTables',
] as const;
export type CacheName = (typeof NAMES)[number];

/** The operator's copy of the cluster. */
export class Caches {
  readonly models = new Cache(resources<ModelStatus>(PINNED_MODEL));
  readonly backends = new Cache(resources<BackendStatus>(INFERENCE_BACKEND));
  readonly namespaces = new Cache(NAMESPACES);
  readonly services = new Cache(SERVICES);
  readonly slices = new Cache(SLICES);
  readonly pods = new Cache(INJECTED_PODS);
  readonly tables = new Cache(TABLES);
  readonly gatePods = new Cache(GATE_PODS);
  readonly gateTables = new Cache(GATE_TABLES);

  readonly slicesByService = this.slices.indexBy(({ service }) => [service]);
  readonly podsByNamespace = this.pods.indexBy(({ metadata }) => [metadata.namespace]);
  readonly gatePodsByNamespace = this.gatePods.indexBy(({ metadata }) => [metadata.namespace]);
  readonly gatedBackendsByNamespace = this.backends.indexBy(({ metadata, spec }) =>
    isObject(spec) && 'gate' in spec ? [metadata.namespace] : [],
  );

  /** Runs every watch until the signal aborts. `onChange` is told which caches may be behind. At first all are. */
  async watch(context: WatchContext, onChange: (behind: ReadonlySet<CacheName>) => void): Promise<void> {
    const report = () => onChange(new Set(NAMES.filter((name) => !this[name].synced)));
    await Promise.all(NAMES.map((name) => this[name].watch(context, report)));
  }
}
