// Tables that fit a terminal. Every cell is made printable here, so no caller's text can steer it or forge a line.

import { clip } from '../../core/util/text.ts';
import { printable } from '../printable.ts';
import { fit } from '../progress.ts';

const GAP = '  ';
const MAX_CELL_LENGTH = 500;
/** A name is not shortened below this. */
const MIN_WIDTH = 12;
/** Names give way for this much of a column of text. */
const TEXT_WIDTH = 24;

export interface Column {
  title: string;
  /** A name may be shortened, a number stands to the right, and other text is cut only by the terminal's edge. */
  kind: 'name' | 'number' | 'text';
}

export interface Table {
  columns: Column[];
  rows: string[][];
  /** Rows that a gate left out. */
  omitted: number;
}

export interface Size {
  columns: number;
  rows: number;
}

export const UNBOUNDED: Size = { columns: Number.POSITIVE_INFINITY, rows: Number.POSITIVE_INFINITY };

/** The tables, each after a blank line. Short ones are shown whole, and the others share the lines that are left. */
export function drawTables(tables: readonly Table[], size: Size): string[] {
  const needs = ({ rows, omitted }: Table) => rows.length + Math.min(omitted, 1);
  const heights = new Map<Table, number>();
  let room = size.rows - 2 * tables.length;
  for (const table of tables.toSorted((a, b) => needs(a) - needs(b))) {
    const height = Math.max(1, Math.min(needs(table), Math.floor(room / (tables.length - heights.size))));
    heights.set(table, height);
    room -= height;
  }
  return tables.flatMap((table) => ['', ...draw(table, heights.get(table) ?? 1, size.columns)]).slice(0, size.rows);
}

function draw({ columns, rows, omitted }: Table, height: number, width: number): string[] {
  const shown = rows.slice(0, rows.length <= height && omitted === 0 ? height : height - 1);
  const cells = [
    columns.map(({ title }) => title),
    ...shown.map((row) => row.map((cell) => printable(clip(cell, MAX_CELL_LENGTH)))),
  ];
  const widths = widthsOf(columns, cells, width);
  const lines = cells.map((row) =>
    row
      .map((cell, index) => {
        const most = widths[index] ?? 0;
        return columns[index]?.kind === 'number' ? cell.padStart(most) : shorten(cell, most).padEnd(most);
      })
      .join(GAP)
      .trimEnd(),
  );
  const more = rows.length - shown.length + omitted;
  return [...lines, ...(more > 0 ? [`and ${more} more`] : [])].map((line) => fit(line, width));
}

/** The widest name gives way first. */
function widthsOf(columns: readonly Column[], cells: readonly string[][], width: number): number[] {
  const widths = columns.map((_, index) => cells.reduce((most, row) => Math.max(most, row[index]?.length ?? 0), 0));
  const counted = widths.map((each, index) => (columns[index]?.kind === 'text' ? Math.min(each, TEXT_WIDTH) : each));
  for (let over = counted.reduce((sum, each) => sum + each + GAP.length, -GAP.length) - width; over > 0; over--) {
    const names = widths.map((each, index) => (columns[index]?.kind === 'name' ? each : 0));
    const widest = Math.max(...names);
    if (widest <= MIN_WIDTH) break;
    widths[names.indexOf(widest)] = widest - 1;
  }
  return widths;
}

/** From the middle, since pods, addresses and tags differ at their ends. */
function shorten(text: string, width: number): string {
  if (text.length <= width) return text;
  const tail = Math.floor(width / 2);
  return fit(text, width - tail) + text.slice(-tail).toWellFormed();
}
