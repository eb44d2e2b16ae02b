import { isCollection, isNode, isPair, type Node, stringify, type YAMLMap, type YAMLSeq } from 'yaml';
import { KUBECTL_YAML } from './yaml-schema.ts';

// Where new text goes in a YAML source, and how it looks there.

export interface Edit {
  from: number;
  to: number;
  text: string;
}

export type Collection = YAMLMap | YAMLSeq;

/** `compat` quotes what kubectl would not read as a string, such as `on` and `0644`. Each scalar stays on one line. */
const BLOCK_STYLE = {
  compat: KUBECTL_YAML.customTags,
  aliasDuplicateObjects: false,
  blockQuote: false,
  doubleQuotedAsJSON: true,
  lineWidth: 0,
  singleQuote: false,
};

/** Puts a value in the place of a node of `parent`. */
export function replace(source: string, parent: Collection, node: Node, value: unknown): Edit {
  const [from, to] = [startOf(node), endOf(node)];
  const gap = source[from - 1] === ' ' ? '' : ' ';
  if (parent.flow || typeof value !== 'object' || Object.keys(value ?? {}).length === 0) {
    return { from, to, text: gap + JSON.stringify(value) };
  }

  const lines = block(value, columnOf(source, parent) + 2);
  const lead = source.slice(lineStart(source, from), from);
  if (/^ *- $/.test(lead)) return { from, to, text: lines.trim() };
  // The rest of the line is a comment at most, and stays beside its key.
  const end = lineEnd(source, to);
  const comment = source.slice(to, end).trim();
  return { from: from - (lead.length - lead.trimEnd().length), to: end, text: `${comment && ` ${comment}`}\n${lines}` };
}

/** Adds the entries of `more` to a collection that has some, before the one at `index`. */
export function insert(source: string, collection: Collection, index: number, more: object): Edit {
  const previous = collection.items[index - 1];
  if (collection.flow) {
    const opening = startOf(collection) + 1;
    // JSON is usually laid out with one entry on each line.
    const margin = /^[ \t]*(\n[ \t]*)/.exec(source.slice(opening, startOf(collection.items[0])))?.[1];
    const entries = margin
      ? JSON.stringify(more, null, 2).slice(1, -2).replaceAll('\n  ', margin)
      : ` ${JSON.stringify(more, null, 1).slice(1, -1).trim().replace(/\n */g, ' ')}`;
    return previous ? put(endOf(previous), `,${entries}`) : put(opening, `${entries},`);
  }

  const offset = previous ? lineEnd(source, endOf(previous)) : aboveComments(source, startOf(collection));
  return put(offset, block(more, columnOf(source, collection)));
}

export function put(offset: number, text: string): Edit {
  return { from: offset, to: offset, text };
}

function block(value: unknown, column: number): string {
  return stringify(value, BLOCK_STYLE).replace(/[^\n]+/g, (line) => ' '.repeat(column) + line);
}

export function startOf(item: unknown): number {
  if (isPair(item)) return startOf(item.key);
  return (isNode(item) && item.range?.[0]) || 0;
}

/** The end of its last value. A block collection's own range may run on over the comments below it. */
export function endOf(item: unknown): number {
  if (isPair(item)) return endOf(item.value ?? item.key);
  if (isCollection(item) && !item.flow) return endOf(item.items.at(-1));
  return (isNode(item) && item.range?.[1]) || 0;
}

/** A first key may have an anchor before it, so this counts indentation and dashes instead. */
export function columnOf(source: string, collection: Collection): number {
  const start = startOf(collection);
  return /^[ -]*/.exec(source.slice(lineStart(source, start), start))?.[0].length ?? 0;
}

export function lineStart(source: string, offset: number): number {
  return offset === 0 ? 0 : source.lastIndexOf('\n', offset - 1) + 1;
}

/** Just past the line break. A block scalar ends there already. */
function lineEnd(source: string, offset: number): number {
  return source.indexOf('\n', offset - 1) + 1;
}

/** The comments above an entry are about that entry. */
export function aboveComments(source: string, offset: number): number {
  const start = lineStart(source, offset);
  const above = source.slice(lineStart(source, start - 1), start);
  return above.trimStart().startsWith('#') ? aboveComments(source, start - 1) : start;
}
