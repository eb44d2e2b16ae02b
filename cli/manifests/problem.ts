import { formatPath } from '../../core/util/json.ts';
import { clip } from '../../core/util/text.ts';
import { printable } from '../printable.ts';

export type Path = readonly PropertyKey[];

/** A whole file has no line. */
export interface SourceLocation {
  file: string;
  line?: number;
  column?: number;
}

export interface Diagnostic extends SourceLocation {
  path?: Path;
  message: string;
  /** The problem may not exist in the cluster, which holds more than these files. */
  warning?: boolean;
}

export function formatPlace({ file, line, column }: SourceLocation): string {
  return [file, line, column].filter((part) => part !== undefined).join(':');
}

/** One line for each problem, in the form that editors and CI logs link: `file:line:column: field: cause`. */
export function formatProblems(problems: readonly Diagnostic[]): string[] {
  const lines = problems
    .toSorted((a, b) => a.file.localeCompare(b.file) || (a.line ?? 0) - (b.line ?? 0))
    .map(({ path = [], message, warning, ...place }) =>
      [formatPlace(place), warning && 'warning', clip(formatPath(path)), message].filter(Boolean).join(': '),
    );
  return [...new Set(lines)].map(printable);
}

/** Prints them on standard error, and counts the lines. */
export function printProblems(problems: readonly Diagnostic[]): { errors: number; warnings: number } {
  const lines = formatProblems(problems);
  for (const line of lines) console.error(line);
  const errors = formatProblems(problems.filter(({ warning }) => !warning)).length;
  return { errors, warnings: lines.length - errors };
}

export function count(amount: number, noun: string): string {
  return `${amount} ${noun}${amount === 1 ? '' : 's'}`;
}
