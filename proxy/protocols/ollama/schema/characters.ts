// Sets of characters: read from a regular expression, and written in the few forms that llama.cpp's grammars take.

/** Inclusive ranges of code points. */
export type Ranges = [from: number, to: number][];

/** Why a keyword cannot be sent. The message follows the keyword's path. */
export class Unsafe extends Error {}

const LAST = 0x10ffff;
const BACKSLASH = 0x5c;
const CONTROLS: Record<string, number> = { t: 9, n: 10, v: 11, f: 12, r: 13, '0': 0 };
/** What JSON writes after a backslash for each of these. */
const JSON_ESCAPES = Object.entries({ '"': 0x22, '\\': BACKSLASH, t: 9, n: 10, r: 13 });

export const ESCAPE = String.raw`\\(?:x[\da-fA-F]{2}|u[\da-fA-F]{4}|U[\da-fA-F]{8}|u\{[\da-fA-F]{1,6}\}|.)`;
const MEMBER = new RegExp(`(${ESCAPE}|.)(?:-(${ESCAPE}|.))?`, 'gsu');

const CLASSES: Record<string, Ranges> = {
  d: readClass('0-9'),
  w: readClass('0-9A-Z_a-z'),
  s: readClass('\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff'),
};
const NEEDS_ESCAPE = readClass('\0-\x1f"\\\\\x7f\ud800-\udfff');

/** The characters that one atom matches: a character, an escape, a class or a dot. */
export function readAtom(atom: string): Ranges {
  if (atom === '.') return complement(readClass('\n\r\u2028\u2029'));
  if (atom.startsWith('[^')) return complement(readClass(atom.slice(2, -1)));
  return atom.startsWith('[') ? readClass(atom.slice(1, -1)) : readCharacter(atom);
}

function readClass(members: string): Ranges {
  return [...members.matchAll(MEMBER)].flatMap(([range, first = '', last]): Ranges => {
    if (last === undefined) return readCharacter(first);
    const [from, to] = [codePoint(first), codePoint(last)];
    if (from === undefined || to === undefined) return [first, '-', last].flatMap(readCharacter);
    if (from > to) throw new Unsafe(`has the range ${range}, which runs backwards`);
    return [[from, to]];
  });
}

function readCharacter(text: string): Ranges {
  const point = codePoint(text);
  if (point !== undefined) return [[point, point]];
  const name = text.slice(1);
  const ranges = CLASSES[name.toLowerCase()];
  if (!ranges) throw new Unsafe(`uses ${text}, which a grammar cannot express`);
  return name in CLASSES ? ranges : complement(ranges);
}

function codePoint(text: string): number | undefined {
  if (!text.startsWith('\\')) return text.codePointAt(0);
  if (/^\\[xuU]./.test(text)) return Number.parseInt(text.slice(2).replace('{', ''), 16);
  return CONTROLS[text.slice(1)] ?? (/^\\[^a-zA-Z\d]/.test(text) ? text.codePointAt(1) : undefined);
}

function complement(ranges: Ranges): Ranges {
  const gaps: Ranges = [];
  let next = 0;
  for (const [from, to] of [...ranges.toSorted(([a], [b]) => a - b), [LAST + 1, LAST + 1] as const]) {
    if (from > next && next <= LAST) gaps.push([next, Math.min(from - 1, LAST)]);
    next = Math.max(next, to + 1);
  }
  return gaps;
}

/** Ollama matches a pattern against the JSON text, so a quote or a line break has to be spelt as JSON spells it. */
export function writeAtom(ranges: Ranges): string {
  const plain = complement([...complement(ranges), ...NEEDS_ESCAPE]);
  const escaped = JSON_ESCAPES.filter(([, point]) => ranges.some(([from, to]) => from <= point && point <= to));
  const forms = [
    plain.length > 0 &&
      `[${plain.map(([from, to]) => (from < to ? `${spell(from)}-${spell(to)}` : spell(to))).join('')}]`,
    escaped.length > 0 && `[${spell(BACKSLASH)}][${escaped.map(([letter]) => spell(letter.charCodeAt(0))).join('')}]`,
  ].filter(Boolean);
  if (forms.length === 0) throw new Unsafe('has a part that matches no printable character');
  return escaped.length > 0 ? `(${forms.join('|')})` : forms.join('');
}

function spell(point: number): string {
  const character = String.fromCodePoint(point);
  if (/\w/.test(character)) return character;
  return point < 0x100 ? `\\x${point.toString(16).padStart(2, '0')}` : `\\U${point.toString(16).padStart(8, '0')}`;
}
