import { Indexer } from './indexer.ts';
import { type ListWatch, type ReflectorContext, reflect } from './reflector.ts';
import { type Named, Store } from './store.ts';

export type WatchContext = Omit<ReflectorContext, 'onSynced'>;

/** A store that fills itself from one list and watch. */
export class Cache<Wire, T extends Named> extends Store<T> {
  /** False while the store may be behind the cluster, as it is at first. */
  synced = false;
  readonly #source: ListWatch<Wire, T>;

  constructor(source: ListWatch<Wire, T>) {
    super();
    this.#source = source;
  }

  /** An index that follows every later change. */
  indexBy(keysOf: (object: T) => readonly string[]): Indexer<T> {
    const indexer = new Indexer(keysOf);
    this.subscribe(({ before, after }) => indexer.replace(before, after));
    return indexer;
  }

  /** Runs until the signal aborts, and calls `onChange` whenever `synced` changes. */
  watch(context: WatchContext, onChange?: () => void): Promise<void> {
    const onSynced = (synced: boolean) => {
      this.synced = synced;
      onChange?.();
    };
    return reflect(this.#source, this, { ...context, onSynced });
  }
}
