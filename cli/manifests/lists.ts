import { isObject } from '../../core/util/json.ts';
import type { Path } from './problem.ts';

export interface Item {
  value: unknown;
  /** From the document's root. */
  path: Path;
  apiVersion: unknown;
  kind: unknown;
}

/** The resources in a document: itself, or the items of a List. Those of a PodList do not say that they are Pods. */
export function itemsOf(value: unknown, path: Path = [], implied: Partial<Item> = {}): Item[] {
  const { apiVersion = implied.apiVersion, kind = implied.kind, items } = isObject(value) ? value : {};
  if (!Array.isArray(items) || !String(kind).endsWith('List')) return [{ value, path, apiVersion, kind }];
  const each = { apiVersion, kind: String(kind).replace(/List$/, '') };
  return items.flatMap((item, index) => itemsOf(item, [...path, 'items', index], each));
}
