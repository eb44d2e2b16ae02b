import { isDeepStrictEqual } from 'node:util';
import { hexDigest } from '../../../core/registry/digest.ts';
import { bareDigest } from '../../../core/upstream/ollama-api.ts';
import { isObject } from '../../../core/util/json.ts';
import { type ParsedDocument, parseDocuments } from '../../manifests/documents.ts';
import type { Edit } from '../../manifests/layout.ts';
import type { Path } from '../../manifests/problem.ts';
import { valueAt } from '../../manifests/resources.ts';
import { nextEdit } from './edit.ts';
import { pinPaths } from './pins.ts';
import type { Change } from './plan.ts';

export interface PinChanges {
  /** Where the resource is in its document. */
  path: Path;
  changes: readonly Change[];
}

/** Above the number of items that a pin's lists can gain and lose. */
const MAX_EDITS = 200;

/** The file's text with those pins of one document changed that can be, and the others. */
export function rewrite<T extends PinChanges>(
  raw: string,
  document: ParsedDocument,
  pins: readonly T[],
): { raw: string; refused: T[] } {
  const [start = 0, , end = 0] = document.syntax.range ?? [];
  const lineStart = raw.slice(0, rawOffset(raw, document.start + start)).search(/ *$/);
  const [from, to] = [lineStart, rawOffset(raw, document.start + end)];
  const attempt = (chosen: readonly T[]) => rewriteDocument(raw.slice(from, to), document.value, chosen);

  // Pins that share an anchor can only move together.
  let chosen = pins;
  if (attempt(pins) === undefined) {
    chosen = [];
    for (const pin of pins) if (attempt([...chosen, pin]) !== undefined) chosen = [...chosen, pin];
  }
  return {
    raw: raw.slice(0, from) + (attempt(chosen) ?? raw.slice(from, to)) + raw.slice(to),
    refused: pins.filter((pin) => !chosen.includes(pin)),
  };
}

/** YAML has more forms than any editor of its text knows, so every pin has to read back as what was meant. */
function rewriteDocument(before: string, value: unknown, pins: readonly PinChanges[]): string | undefined {
  const newline = /\r\n?|\n/.exec(before)?.[0] ?? '\n';
  let raw = before;
  let parsed = parseDocuments('', raw);
  for (const { path, changes } of pins) {
    for (const change of changes) {
      for (let edits = 0; edits < MAX_EDITS; edits++) {
        const syntax = parsed.documents[0]?.syntax;
        const edit = syntax && nextEdit({ ...parsed, syntax }, [...path, 'spec'], change);
        if (!edit) break;
        raw = applyTo(raw, edit, newline);
        parsed = parseDocuments('', raw);
      }
    }
  }

  const after = parsed.documents[0]?.value;
  const holds = pinPaths(value).every((path) => {
    const wanted = normalised(valueAt(value, [...path, 'spec']));
    const changes = pins.find((pin) => isDeepStrictEqual(pin.path, path))?.changes ?? [];
    for (const { at, key, value } of changes) Object.assign(Object(valueAt(wanted, at)), { [key]: value });
    return isDeepStrictEqual(normalised(valueAt(after, [...path, 'spec'])), wanted);
  });
  return holds ? raw : undefined;
}

/** A copy in which each digest is bare. */
function normalised(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(normalised);
  if (isObject(value)) return Object.fromEntries(Object.entries(value).map(([key, child]) => [key, normalised(child)]));
  return typeof value === 'string' && hexDigest.safeParse(bareDigest(value)).success ? bareDigest(value) : value;
}

function applyTo(raw: string, { from, to, text }: Edit, newline: string): string {
  return raw.slice(0, rawOffset(raw, from)) + text.replaceAll('\n', newline) + raw.slice(rawOffset(raw, to));
}

/** The parser counts without the CR of a CRLF, and without byte order marks. */
function rawOffset(raw: string, offset: number): number {
  let mapped = offset;
  for (const { index } of raw.matchAll(/\r(?=\n)|^\uFEFF/gm)) {
    if (index >= mapped) break;
    mapped++;
  }
  return mapped;
}
