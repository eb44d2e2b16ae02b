import { isDeepStrictEqual } from 'node:util';

export interface Named {
  metadata: { name: string; namespace?: string | undefined };
}

/** `namespace/name`, or the bare name of an object that has no namespace. */
export function keyOf({ metadata: { name, namespace } }: Named): string {
  return namespace ? `${namespace}/${name}` : name;
}

export function namespaceOf(key: string): string {
  return key.slice(0, key.indexOf('/'));
}

export interface Change<T> {
  key: string;
  before: T | undefined;
  after: T | undefined;
}

/** Objects by key. Subscribers hear only of real changes, so an update to a field that was trimmed off is free. */
export class Store<T extends Named> {
  readonly #objects = new Map<string, T>();
  readonly #subscribers: ((change: Change<T>) => void)[] = [];

  get(key: string): T | undefined {
    return this.#objects.get(key);
  }

  get size(): number {
    return this.#objects.size;
  }

  values(): Iterable<T> {
    return this.#objects.values();
  }

  subscribe(subscriber: (change: Change<T>) => void): void {
    this.#subscribers.push(subscriber);
  }

  /** Undefined removes the object. If a subscriber throws, so does this, once the others have heard. */
  set(key: string, after: T | undefined): void {
    const before = this.#objects.get(key);
    if (isDeepStrictEqual(before, after)) return;
    if (after) this.#objects.set(key, after);
    else this.#objects.delete(key);
    const errors: unknown[] = [];
    for (const subscriber of this.#subscribers) {
      try {
        subscriber({ key, before, after });
      } catch (error) {
        errors.push(error);
      }
    }
    if (errors.length > 0) throw errors[0];
  }

  /** One object's error does not hold up the rest. */
  replaceAll(objects: readonly T[], onError: (key: string, error: unknown) => void): void {
    const listed = new Map(objects.map((object) => [keyOf(object), object]));
    const gone = [...this.#objects.keys()].filter((key) => !listed.has(key));
    for (const key of [...gone, ...listed.keys()]) {
      try {
        this.set(key, listed.get(key));
      } catch (error) {
        onError(key, error);
      }
    }
  }
}
