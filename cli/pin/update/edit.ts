// The edits to a YAML or JSON text that make one field of a pin read as it should. All else stays as it was written.
import { type Document, isMap, isNode, isScalar, isSeq, type Pair, Scalar, type YAMLMap } from 'yaml';
import { HEX_DIGEST } from '../../../core/registry/digest.ts';
import { bareDigest } from '../../../core/upstream/ollama-api.ts';
import { fieldOf, follow } from '../../manifests/documents.ts';
import { blockScalar, flowScalar, jsonScalar } from '../../manifests/exact-text.ts';
import {
  aboveComments,
  type Collection,
  columnOf,
  type Edit,
  endOf,
  lineStart,
  put,
  startOf,
} from '../../manifests/layout.ts';
import type { Path } from '../../manifests/problem.ts';
import type { Change } from './plan.ts';

export interface Source {
  /** With LF line ends. */
  text: string;
  json: boolean;
  syntax: Document;
}

/** Writes a list's item: in a flow list, or after a dash in this column. */
type Spell = (value: string, column?: number) => string;

/**
 * The next edit towards this change, if the text lacks any of it. A value is changed where it is written, so the aliases
 * of an anchor follow it.
 */
export function nextEdit(source: Source, spec: Path, { at, key, value }: Change): Edit | undefined {
  const { text, syntax, json } = source;
  const nodeAt = (path: Path): unknown =>
    path.reduce<unknown>(
      (node, step) =>
        follow(syntax, isSeq(node) ? node.items[Number(step)] : fieldOf(syntax, node, String(step))?.pair.value),
      syntax.contents,
    );
  const parent = nodeAt([...spec, ...at]);
  const digest = nodeAt([...spec, ...at, 'digest']) ?? nodeAt([...spec, 'digest']);
  const spell: Spell = (item, column) => {
    if (key !== 'manifests' && key !== 'repositories') return spellDigest(item, digest, json);
    if (json) return jsonScalar(item);
    if (key === 'repositories' && column !== undefined && !item.startsWith('[')) return item;
    return column === undefined ? flowScalar(item) : blockScalar(item, column);
  };
  const read = (node: unknown): string => {
    const written = String(isScalar(node) && node.value);
    return key === 'manifests' || key === 'repositories' ? written : bareDigest(written);
  };

  const field = fieldOf(syntax, parent, key);
  const node = follow(syntax, field?.pair.value);
  if (typeof value === 'string') {
    if (!isScalar(node) || read(node) === value) return undefined;
    const [from, to] = [startOf(node), endOf(node)];
    const block = node.type?.startsWith('BLOCK');
    return { from, to, text: block ? text.slice(from, to).replace(new RegExp(HEX_DIGEST, 'i'), value) : spell(value) };
  }

  if (isSeq(node) && node.items.length > 0) {
    const items = node.items.map((item) => read(follow(syntax, item)));
    // Items are only ever added in front, so what stays is the end of the wanted list.
    const surplus = items.findLastIndex((item, index) => item !== value.at(index - items.length));
    if (surplus !== -1 && items.length > 1) return remove(text, node, surplus);
    const missing = value.at(surplus === -1 ? -1 - items.length : -1);
    if (missing === undefined) return undefined;
    // A list is never left empty, which would lose its layout.
    return (surplus === -1 ? prepend : replaceOnly)(text, node, missing, spell);
  }
  if (value.length === 0 || !isMap(parent)) return undefined;
  if (field) return fill(text, field.map, field.pair, value, spell);
  const beside = fieldOf(syntax, parent, 'digest');
  return addField(text, beside?.map ?? parent, beside?.pair, json ? `"${key}"` : key, value, spell);
}

/** Writes a digest with the same quotes and prefix as `like`. */
function spellDigest(digest: string, like: unknown, json: boolean): string {
  const { value, type } = isScalar(like) ? like : new Scalar('sha256:');
  const spelt = `${/^sha256:/i.exec(String(value))?.[0] ?? ''}${digest}`;
  if (type === 'QUOTE_SINGLE') return `'${spelt}'`;
  return json || type === 'QUOTE_DOUBLE' || /^[\dbe]+$/.test(spelt) ? `"${spelt}"` : spelt;
}

function prepend(text: string, list: Collection, value: string, spell: Spell): Edit {
  if (list.flow) return put(startOf(list) + 1, `${marginOf(text, list)}${spell(value)},${gapOf(text, list)}`);
  const column = columnOf(text, list);
  return put(aboveComments(text, startOf(list)), `${' '.repeat(column)}- ${spell(value, column)}\n`);
}

/** A comment beside the item is about the item that goes, so it moves to a line of its own. */
function replaceOnly(text: string, list: Collection, value: string, spell: Spell): Edit {
  const [item] = list.items;
  if (list.flow) return { from: startOf(item), to: endOf(item), text: spell(value) };
  const column = columnOf(text, list);
  const gone = remove(text, list, 0);
  const end = text[gone.to - 1] === '\n' ? '\n' : '';
  return { ...gone, text: `${' '.repeat(column)}- ${spell(value, column)}${gone.text ? `\n${gone.text}` : end}` };
}

function remove(text: string, list: Collection, index: number): Edit {
  const [previous, item] = [list.items[index - 1], list.items[index]];
  const [from, to] = [startOf(item), endOf(item)];
  if (list.flow) {
    const comma = /^\s*,[ \t]*/.exec(text.slice(to))?.[0].length;
    const start = text.slice(0, from).search(/\n[ \t]*$/);
    const alone = start !== -1 && text[to + (comma ?? 0)] === '\n';
    if (comma) return { from: alone ? start : from, to: to + comma, text: '' };
    const between = text.slice(endOf(previous), from);
    return { from: endOf(previous), to, text: between.includes('#') ? between : '' };
  }
  const start = lineStart(text, from);
  const end = endOfLine(text, to);
  const comment = /^[|>]\S* +(#.*)/.exec(text.slice(from, to))?.[1] ?? text.slice(to, end).trim();
  if (comment) return { from: start, to: end, text: `${' '.repeat(columnOf(text, list))}${comment}` };
  return { from: start, to: Math.min(end + 1, text.length), text: '' };
}

/** Gives items to `key:`, `key: null` or `key: []`. */
function fill(text: string, map: YAMLMap, { key, value }: Pair, values: string[], spell: Spell): Edit {
  const [from, to] = [startOf(value), endOf(value)];
  if (map.flow || (isNode(value) && to > from)) {
    return { from, to, text: `${text[from - 1] === ':' ? ' ' : ''}${flowList(values, spell)}` };
  }
  return put(endOfLine(text, endOf(key)), blockList(text, map, values, spell));
}

/** After the field `beside`, or else first. */
function addField(text: string, map: YAMLMap, beside: Pair | undefined, key: string, values: string[], spell: Spell) {
  if (map.flow) {
    const field = `${key}: ${flowList(values, spell)}`;
    if (beside) return put(endOf(beside), `,${marginOf(text, map) || ' '}${field}`);
    return put(startOf(map) + 1, map.items.length > 0 ? `${marginOf(text, map)}${field},${gapOf(text, map)}` : field);
  }
  const field = `${' '.repeat(columnOf(text, map))}${key}:${blockList(text, map, values, spell)}`;
  return put(endOfLine(text, endOf(beside ?? map)), `\n${field}`);
}

function flowList(values: string[], spell: Spell): string {
  return `[${values.map((value) => spell(value)).join(', ')}]`;
}

/** Indented as the document's `backends` are. */
function blockList(text: string, map: YAMLMap, values: string[], spell: Spell): string {
  const [, key = '', dash = `${key}  `] = /^( *)backends:.*\n( *)- /m.exec(text) ?? [];
  const column = columnOf(text, map) + dash.length - key.length;
  return values.map((value) => `\n${' '.repeat(column)}- ${spell(value, column)}`).join('');
}

/** What precedes each entry of a flow collection that has one on each line. */
function marginOf(text: string, collection: Collection): string {
  return /\n[ \t]*$/.exec(text.slice(startOf(collection), startOf(collection.items[0])))?.[0] ?? '';
}

function gapOf(text: string, collection: Collection): string {
  return /\s/.test(text.charAt(startOf(collection) + 1)) ? '' : ' ';
}

/** At the line break, or at the end of the text. A block scalar ends just past its own. */
function endOfLine(text: string, offset: number): number {
  const end = text.indexOf('\n', offset - 1);
  return end === -1 ? text.length : end;
}
