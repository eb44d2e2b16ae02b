import {
  type Document,
  type ErrorCode,
  isAlias,
  isMap,
  isNode,
  isScalar,
  isSeq,
  LineCounter,
  type Pair,
  parseAllDocuments,
  type YAMLError,
  type YAMLMap,
} from 'yaml';
import { messageOf } from '../../core/util/errors.ts';
import { parseObject } from '../../core/util/json.ts';
import { clip } from '../../core/util/text.ts';
import type { Diagnostic, Path, SourceLocation } from './problem.ts';
import { KUBECTL_YAML } from './yaml-schema.ts';

/** One YAML or JSON document as plain data, with the way back to its source. */
export interface LocatedDocument {
  value: unknown;
  /** Where this field is written or, if it is not, its nearest parent. */
  locationOf(path: Path): SourceLocation;
}

export interface ParsedDocument extends LocatedDocument {
  syntax: Document;
  /** Where in the file's text the ranges of `syntax` count from. */
  start: number;
}

export interface ParsedFile {
  /** With LF line ends, and no byte order mark. */
  text: string;
  /** Whether it is one or more JSON objects. */
  json: boolean;
  documents: ParsedDocument[];
  problems: Diagnostic[];
}

/** Far above what anchors are used for by hand, and far below a document that expands to fill the memory. */
export const MAX_ALIASES = 10_000;

const ADVICE: Partial<Record<ErrorCode, string>> = {
  DUPLICATE_KEY: 'this key is given twice: remove one, or put a line of --- between two resources',
  RESOURCE_EXHAUSTION: 'this is nested too deeply to be read: flatten it',
  TAB_AS_INDENT: 'YAML takes no tab as indentation: use spaces',
  BLOCK_AS_IMPLICIT_KEY: "not valid YAML: check the indentation here and below, and quote a value that holds ': '",
};

export function parseDocuments(file: string, source: string): ParsedFile {
  // Files that were concatenated keep their byte order marks.
  const text = source.replace(/\r\n?/g, '\n').replace(/^\uFEFF/gm, '');
  const lines = new LineCounter();
  lines.addNewLine(0);
  for (const { index } of text.matchAll(/\n/g)) lines.addNewLine(index + 1);

  const placeAt = (offset: number): SourceLocation => {
    const { line, col } = lines.linePos(offset);
    return { file, line, column: col };
  };

  // The parser lets a NUL through, and UTF-16 with no byte order mark is full of them.
  if (text.includes('\0')) {
    const message = 'YAML takes no NUL character: remove it, or save the file as UTF-8';
    return { text, json: false, documents: [], problems: [{ ...placeAt(text.indexOf('\0')), message }] };
  }

  const spans = splitJsonStream(text);
  const documents: ParsedDocument[] = [];
  const problems: Diagnostic[] = [];
  for (const { start, end } of spans ?? [{ start: 0, end: text.length }]) {
    for (const document of parseAllDocuments(text.slice(start, end), KUBECTL_YAML)) {
      const locationOf = (path: Path): SourceLocation => placeAt(start + offsetOf(document, path));
      for (const error of telling(document.errors)) {
        problems.push({ ...placeAt(start + error.pos[0]), message: advise(error, text.slice(start)) });
      }
      if (document.errors.length > 0) continue;
      try {
        // By way of JSON, as kubectl sends it. That also refuses an anchor that holds itself.
        const value: unknown = JSON.parse(JSON.stringify(document.toJS({ maxAliasCount: MAX_ALIASES })));
        documents.push({ value, locationOf, syntax: document, start });
      } catch (error) {
        problems.push({ ...locationOf([]), message: `not valid YAML: ${clip(messageOf(error).replace(/\n.*/s, ''))}` });
      }
    }
  }
  return { text, json: spans !== undefined, documents, problems };
}

/** Once the parser has lost its way, its further errors only mislead. */
function telling(errors: YAMLError[]): YAMLError[] {
  const lost = errors.findIndex(({ code }) => code !== 'DUPLICATE_KEY');
  return lost === -1 ? errors : errors.slice(0, lost + 1);
}

/** Fences and no-break spaces come along when YAML is copied from a web page. They are hard to see, so name them. */
function advise({ code, message, pos: [offset] }: YAMLError, text: string): string {
  const line = text.slice(text.lastIndexOf('\n', offset) + 1).replace(/\n.*/s, '');
  if (line.startsWith('```')) return 'this line is a Markdown fence: remove it';
  if (line.includes('\u00A0')) return 'this line has a no-break space (U+00A0): replace it with a plain one';
  return ADVICE[code] ?? `not valid YAML: ${clip(message)}`;
}

/** JSON objects one after another, as jq prints them. kubectl reads that, though it is not YAML. */
function splitJsonStream(text: string): { start: number; end: number }[] | undefined {
  if (!/^\s*\{/.test(text)) return undefined;
  const spans = [];
  let start = 0;
  let depth = 0;
  for (const { 0: token, index } of text.matchAll(/"[^"\\]*(?:\\.[^"\\]*)*"|[{}]/g)) {
    if (token === '{') depth++;
    if (token !== '}' || --depth > 0) continue;
    if (!parseObject(text.slice(start, index + 1))) return undefined;
    spans.push({ start, end: index + 1 });
    start = index + 1;
  }
  return text.slice(start).trim() === '' ? spans : undefined;
}

/** A map's field, and the map where it is written: that one, or one that it merges. */
export function fieldOf(document: Document, node: unknown, name: string): { map: YAMLMap; pair: Pair } | undefined {
  const map = follow(document, node);
  if (!isMap(map)) return undefined;
  const named = (wanted: string) => map.items.find(({ key }) => isScalar(key) && key.source === wanted);
  const pair = named(name);
  if (pair) return { map, pair };
  const merged = follow(document, named('<<')?.value);
  return (isSeq(merged) ? merged.items : [merged]).map((source) => fieldOf(document, source, name)).find(Boolean);
}

export function follow(document: Document, node: unknown): unknown {
  return isAlias(node) ? node.resolve(document) : node;
}

function offsetOf(document: Document, path: Path): number {
  let node: unknown = document.contents;
  let offset = document.contents?.range?.[0] ?? 0;
  for (const step of path) {
    const parent = follow(document, node);
    const pair = fieldOf(document, parent, String(step))?.pair;
    node = isSeq(parent) ? parent.items[Number(step)] : pair?.value;
    const marker = pair?.key ?? node;
    if (!isNode(marker)) break;
    offset = marker.range?.[0] ?? offset;
  }
  return offset;
}
