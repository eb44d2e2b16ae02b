import { isDeepStrictEqual } from 'node:util';
import { type Document, isAlias, isCollection, isMap, isNode, isScalar, isSeq, type YAMLMap, type YAMLSeq } from 'yaml';
import { isObject, type JsonObject } from '../../core/util/json.ts';
import { MAX_ALIASES } from '../manifests/documents.ts';
import { type Collection, type Edit, insert, replace } from '../manifests/layout.ts';

/**
 * The edits that make a document, which reads as `before`, read as `after`, which removes nothing from it. Editing the text
 * keeps every comment, quote and number as its author wrote it, where printing the document again would not.
 */
export function splice(source: string, syntax: Document, before: JsonObject, after: JsonObject): Edit[] {
  const edits: Edit[] = [];
  /** By anchor. An alias of a node that grows must not grow too: a selector often shares its pods' labels. */
  const grown = new Map<string, boolean>();

  function visit(parent: Collection, node: unknown, old: unknown, wanted: unknown): void {
    if (!isNode(node)) return;
    const changed = !isDeepStrictEqual(old, wanted);
    if (!isAlias(node) && node.anchor) grown.set(node.anchor, changed);

    const filled = isCollection(node) && node.items.length > 0;
    if (filled && isMap(node) && isObject(old) && isObject(wanted)) visitMap(node, old, wanted);
    else if (filled && isSeq(node) && Array.isArray(old) && Array.isArray(wanted)) visitSeq(node, old, wanted);
    else if (changed || (isAlias(node) && grown.get(node.source))) edits.push(replace(source, parent, node, wanted));
  }

  function visitMap(map: YAMLMap, old: JsonObject, wanted: JsonObject): void {
    const written = new Set<string>();
    for (const { key, value } of map.items) {
      if (isScalar(key) && key.source === '<<' && isNode(value)) {
        const merged: unknown = value.toJS(syntax, { maxAliasCount: MAX_ALIASES });
        visit(map, value, merged, merged);
      } else {
        const name = String(isScalar(key) ? key.value : key);
        written.add(name);
        visit(map, value, old[name], wanted[name]);
      }
    }
    // These go last, where they override what a merge key brought in.
    const more = Object.entries(wanted).filter(
      ([name, value]) => !written.has(name) && !isDeepStrictEqual(old[name], value),
    );
    if (more.length > 0) edits.push(insert(source, map, map.items.length, Object.fromEntries(more)));
  }

  function visitSeq(seq: YAMLSeq, old: unknown[], wanted: unknown[]): void {
    // Words that are not all there any more, as arguments with a new port, have been replaced where they stood.
    const inPlace = old.length === wanted.length || (!old.some(isObject) && !includes(wanted, old));
    let index = 0;
    for (const item of wanted) {
      const kept = index < old.length && (inPlace || sameName(item, old[index]) || includes(item, old[index]));
      if (kept) visit(seq, seq.items[index], old[index++], item);
      else edits.push(insert(source, seq, index, [item]));
    }
  }

  if (isMap(syntax.contents)) visitMap(syntax.contents, before, after);
  return edits;
}

/** The edits must be in the order of the text, as `splice` gives them. */
export function applyEdits(source: string, edits: readonly Edit[]): string {
  const pieces = edits.map(({ from, text }, index) => source.slice(edits[index - 1]?.to ?? 0, from) + text);
  return pieces.join('') + source.slice(edits.at(-1)?.to ?? 0);
}

function sameName(one: unknown, other: unknown): boolean {
  return isObject(one) && isObject(other) && one.name !== undefined && one.name === other.name;
}

/** Whether `whole` is `part`, or `part` with additions. */
function includes(whole: unknown, part: unknown): boolean {
  if (Array.isArray(whole) && Array.isArray(part)) {
    let found = 0;
    for (const item of whole) if (found < part.length && includes(item, part[found])) found++;
    return found === part.length;
  }
  if (isObject(whole) && isObject(part)) {
    return Object.entries(part).every(
      ([key, value]) => key in whole && (value === null || includes(whole[key], value)),
    );
  }
  return whole === part;
}
