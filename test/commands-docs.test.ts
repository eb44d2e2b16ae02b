import { expect, test } from 'vitest';
import { modelpin } from './support/manifests.ts';
import { linksOf, PAGES, readPage, sectionsOf, shellLinesOf } from './support/markdown.ts';

const PAGE = readPage('docs/reference/commands.md');
const SECTIONS = sectionsOf(PAGE);
const NAMES = (await modelpin(['--help'])).stdout.match(/(?<=^ {2})(?!help)[a-z][a-z-]*(?= {2})/gm);
const COMMANDS = new Map(
  await Promise.all(NAMES.map(async (name) => [name, (await import(`../cli/${name}.ts`)).command()])),
);

const flagsIn = (text) => text.match(/(?<=^|[\s`])--?[a-zA-Z][\w-]*/g) ?? [];
const spellingsOf = ({ options }) => options.flatMap(({ short, long }) => (short ? [short, long] : long));

/** Each flag with its Default cell, from the command's own table and the shared ones that it links to. */
function documented(name) {
  const own = SECTIONS.get(name);
  const shared = linksOf(own).flatMap((link) => (/^#.+-flags$/.test(link) ? SECTIONS.get(link.slice(1)) : []));
  const rows = [own, ...shared].flatMap((section) => [...section.matchAll(/^\| (`-.+?)\|(.*?)\|/gm)]);
  return rows.flatMap(([, flags, cell]) => flagsIn(flags).map((flag) => [flag, cell.replaceAll('`', '').trim()]));
}

/** The words after each `modelpin COMMAND`, up to a pipe, a redirection or a comment. */
function callsIn(text) {
  return shellLinesOf(text).flatMap((line) =>
    [...line.replace(/(^| )#.*/, '').matchAll(/(?:^|[|&] |\w=\S+ |kubectl )modelpin ([a-z][a-z-]*)([^|&>]*)/g)].map(
      ([, name, rest]) => ({ name, flags: flagsIn(rest) }),
    ),
  );
}

test('the page lists the commands that --help does, each with an example', () => {
  expect([...PAGE.matchAll(/^\| \[`([\w-]+)`\]/gm)].map(([, name]) => name).sort()).toEqual(NAMES.toSorted());
  expect(callsIn(PAGE).map(({ name }) => name)).toEqual(expect.arrayContaining(NAMES));
});

test.each(NAMES)('the section of %s has the flags and defaults of its help', (name) => {
  const command = COMMANDS.get(name);
  const rows = documented(name);
  expect(rows.map(([flag]) => flag).sort()).toEqual(spellingsOf(command).sort());

  const cells = new Map(rows);
  for (const { long, mandatory, defaultValue, defaultValueDescription } of command.options) {
    const shown = mandatory ? 'required' : (defaultValueDescription ?? defaultValue);
    // The containers' resources are the chart's, which has a page of its own.
    if (shown !== undefined && !long.endsWith('-resources')) expect(cells.get(long), long).toBe(String(shown));
  }
});

test('every command in the manual has only flags that exist, and those that are required', () => {
  for (const page of PAGES) {
    for (const { name, flags } of callsIn(readPage(page))) {
      expect(NAMES, page).toContain(name);
      const command = COMMANDS.get(name);
      const unknown = flags.filter((flag) => !spellingsOf(command).includes(flag));
      const missing = command.options
        .filter(({ mandatory, short, long }) => mandatory && !flags.includes(short) && !flags.includes(long))
        .map(({ long }) => long);
      expect({ unknown, missing }, `${page}: modelpin ${name}`).toEqual({ unknown: [], missing: [] });
    }
  }
});
