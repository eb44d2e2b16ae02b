import { ESCAPE, readAtom, Unsafe, writeAtom } from './characters.ts';

/** The grammar's parser fails on a higher count, and the runner then crashes. */
export const MAX_REPEAT = 2000;
const BLOCK = 1000;
/** Two levels of counts reach this far. A higher limit is lowered to it, as no answer is that long. */
const MAX_COUNT = MAX_REPEAT * BLOCK;
const MAX_LENGTH = 200_000;
const MAX_NESTING = 100;
/** A runner follows every way to match nothing, one by one, at each token. */
const MAX_EMPTY_MATCHES = 10_000;

const QUANTIFIER = String.raw`(?<quantifier>[*+?]|\{ *(?:\d+ *|\d*, *\d*)\})(?<lazy>\?)?`;
const OPENING = String.raw`\((?:\?(?::|P?<\w+>|<?.?))?`;
const LOOKAROUND = /^\(\?<?[=!]/;
const TOKEN = new RegExp(String.raw`${QUANTIFIER}|${OPENING}|\[(?:[^\]\\]|\\.)*\]|${ESCAPE}|.`, 'gsu');

/** Atoms that Ollama reads as they are. It loops for ever on a lone `]` or `}`, and knows few escapes. */
const KNOWN_ESCAPE = String.raw`\\[\\"[\]trn]|\\[xuU][\da-fA-F]+`;
const KNOWN_ATOM = new RegExp(
  String.raw`^(?:[^\\\]{}\0]|\\[$^.()|{}*+?]|${KNOWN_ESCAPE}|\[(?!\^\])(?:[^\\\0]|\\[\\"[\]trnxU]|\\u(?!\{))+\])$`,
  'u',
);
/** After any other atom, Ollama applies a quantifier to one byte of it, or to the text before it as well. */
const REPEATABLE = /^(?:[ !#-~]|\[.*)$/s;

/** An e-mail address of earlier releases of zod 4 and pydantic's Decimal, each with its form without lookaheads. */
const WELL_KNOWN = new Map([
  [
    String.raw`^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$`,
    String.raw`^([A-Za-z0-9_'+\-]+\.)*[A-Za-z0-9_'+\-]*[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$`,
  ],
  [String.raw`^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$`, String.raw`^[+-]?(\d+\.?\d*|\.\d+)$`],
]);

/** A part of the rewritten pattern, and in how many ways it matches the empty string. */
interface Term {
  text: string;
  empty: number;
}

/** A group's branches. The last one is still being read. */
type Group = Term[][];

/** The pattern itself if Ollama can take it, or else one that it can and that matches no other strings. */
export function safePattern(pattern: string): string {
  const equivalent = WELL_KNOWN.get(pattern);
  if (equivalent) return safePattern(equivalent);
  // Ollama refuses these by itself.
  if (!pattern.startsWith('^') || !pattern.endsWith('$')) return pattern;
  if (pattern.length > MAX_LENGTH) throw new Unsafe('is too long');

  const body = pattern.slice(1, -1);
  const outer: Group[] = [];
  let group: Group = [[]];
  let [previous, known, innerAnchor, written] = ['', true, false, 0];
  for (const { 0: token, index, groups: { quantifier, lazy } = {} } of body.matchAll(TOKEN)) {
    const terms = group.at(-1) ?? [];
    if (quantifier) {
      const [term, [min, max]] = [terms.pop(), readCounts(quantifier)];
      if (!term) throw new Unsafe(`has ${quantifier} with nothing to repeat`);
      const repeated = repeat(term, min, max);
      terms.push(repeated);
      written += repeated.text.length - term.text.length;
      known &&= !lazy && max > 0 && isSmall(min, max) && REPEATABLE.test(previous);
    } else if (token.startsWith('(')) {
      if (!/^\((\?:|\?P?<\w+>)?$/.test(token)) throw new Unsafe(`uses ${token}…), which a grammar cannot express`);
      if (outer.push(group) > MAX_NESTING) throw new Unsafe('is nested too deeply');
      group = [[]];
      known &&= token === '(';
    } else if (token === ')') {
      const parent = outer.pop();
      if (!parent) throw new Unsafe('has a ) that closes nothing');
      parent.at(-1)?.push(close(group));
      group = parent;
    } else if (token === '|') {
      group.push([]);
    } else if (token === '^' || token === '$') {
      const atEdge = token === '^' ? terms.length === 0 : /^\|?$/.test(body.charAt(index + 1));
      innerAnchor ||= outer.length > 0 || !atEdge;
    } else {
      if (token === '[' || token === '\\') throw new Unsafe(`has a ${token} that is not closed`);
      const text = writeAtom(readAtom(token));
      terms.push({ text, empty: 0 });
      written += text.length;
      known &&= KNOWN_ATOM.test(token);
    }
    if (written > 5 * MAX_LENGTH) throw new Unsafe('is too long');
    previous = token;
  }
  if (outer.length > 0) throw new Unsafe('has a ( that is not closed');
  const { text } = close(group);
  if (known) return pattern;
  if (innerAnchor) throw new Unsafe('has ^ or $ in the middle');
  return `^${text}$`;
}

/** Whether it has a lone bracket, a named group, flags, nothing to repeat, or counts that allow no repeat. */
export function isMalformed(pattern: string): boolean {
  if (pattern.length > MAX_LENGTH) return true;
  const open: string[] = [];
  let previous = '(';
  for (const { 0: token, groups: { quantifier } = {} } of pattern.slice(1, -1).matchAll(TOKEN)) {
    const [min, max] = readCounts(quantifier ?? '?');
    if (token.startsWith('(')) open.push(token);
    const closed = token === ')' ? open.pop() : undefined;
    if (/^[[\]}]$/.test(token) || min > max || open.length > MAX_NESTING) return true;
    if (max === 0 || /^\(\?(?!:|<?[=!])/.test(token)) return true;
    if (quantifier && /^[(|]/.test(previous)) return true;
    // The converter skips a lookaround by counting brackets, those in a class too, and that leaves nothing to repeat.
    if (token.startsWith('[') && open.some((each) => LOOKAROUND.test(each)) && !isBalanced(token)) return true;
    previous = closed && LOOKAROUND.test(closed) ? closed : token;
  }
  return false;
}

function isBalanced(text: string): boolean {
  let depth = 0;
  for (const character of text.replace(/\\./gs, '')) {
    depth += Number(character === '(') - Number(character === ')');
    if (depth < 0) return false;
  }
  return depth === 0;
}

/** A pattern for any string of `min` to `max` characters. */
export function lengthPattern(min: number, max: number): string {
  return `^${repeat({ text: writeAtom(readAtom('[^]')), empty: 0 }, min, max).text}$`;
}

export function isSmall(min: number, max: number): boolean {
  return min <= MAX_REPEAT && (max <= MAX_REPEAT || max === Infinity);
}

function readCounts(quantifier: string): [min: number, max: number] {
  if (quantifier.length === 1) return [quantifier === '+' ? 1 : 0, quantifier === '?' ? 1 : Infinity];
  const [min, max = min] = quantifier.slice(1, -1).split(',');
  return [Number(min), max?.trim() ? Math.min(Number(max), MAX_COUNT) : Infinity];
}

function close(group: Group): Term {
  let empty = 0;
  for (const terms of group) {
    let run = 1;
    for (const term of terms) run = checkEmpty(run * term.empty) || 1;
    if (terms.every((term) => term.empty > 0)) empty += run;
  }
  return { text: `(${group.map((terms) => terms.map(({ text }) => text).join('')).join('|')})`, empty };
}

function repeat({ text, empty }: Term, min: number, max: number): Term {
  if (min > max || min > MAX_COUNT) throw new Unsafe('has a least count that is too high');
  const ways = empty === 0 ? Number(min === 0) : checkEmpty((max - min + 1) * (empty === 1 ? 1 : empty ** max));
  return { text: `(${counted(text, min, max === Infinity ? max : Math.min(max, MAX_COUNT))})`, empty: ways };
}

/** High counts are made of blocks, such that each length has one reading: a runner keeps every reading in memory. */
function counted(text: string, min: number, max: number): string {
  if (max === 0) return '';
  if (isSmall(min, max)) return `${text}{${min},${max === Infinity ? '' : max}}`;
  const blocks = (least: number, most: number) => counted(`(${counted(text, BLOCK, BLOCK)})`, least, most);
  const exactly = (count: number, least: number) =>
    blocks(Math.floor(count / BLOCK), Math.floor(count / BLOCK)) + counted(text, least, count % BLOCK);
  if (min > 0) return `${exactly(min, min % BLOCK)}(${counted(text, 0, max - min)})`;
  return `${blocks(0, Math.floor(max / BLOCK) - 1)}${counted(text, 0, BLOCK - 1)}|${exactly(max, 0)}`;
}

function checkEmpty(ways: number): number {
  if (ways > MAX_EMPTY_MATCHES) throw new Unsafe('repeats a part that can be empty');
  return ways;
}
